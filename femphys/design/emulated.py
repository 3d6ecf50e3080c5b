"""A surrogate in place of the model, refined until it no longer moves the information."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from femphys.core.chunks import in_chunks
from femphys.core.errors import OutOfRuns
from femphys.design.experiment import Source
from femphys.design.experiment.candidates import Candidate
from femphys.design.experiment.features import Features
from femphys.design.rough import Predictor, StandIn, stand_in
from femphys.runs import Runs
from femphys.surrogates.emulation.emulator import Emulator
from femphys.surrogates.emulation.examining import can_examine
from femphys.surrogates.emulation.field import FieldFit
from femphys.surrogates.emulation.progress import USUAL_FALL, Progress

#: From the features' map and an older and a newer source, the error of each quantity.
Effect = Callable[[Features, Source, Source], np.ndarray]

_MOST_FOR_CHEAP_MODELS = 500
_SPOT_CHECKS = 32
_OLDER = 0.75  # the fit to compare with has at most this share of the runs


def _source(fits: dict[str, FieldFit], z: np.ndarray, features: Features) -> Source:
    """A fit is linear in its data, so it gives the features without forming the fields."""
    each = {name: _of_field(name, fit, z, features) for name, fit in fits.items()}
    return lambda points, wanted: features.joined(lambda name: each[name](points), wanted)


def _of_field(
    name: str, fit: FieldFit, z: np.ndarray, features: Features
) -> Callable[[np.ndarray], np.ndarray]:
    values = features.of_field(name, fit(z[: len(fit.worked)][fit.worked]))
    sizes = values.std(axis=0)
    plain = all(part.is_plain for part in features.parts)  # and so in units of the noise
    return fit.through(values, sizes, plain * 1e-3 / max(sizes.max(), 100))


@dataclass(frozen=True)
class Surrogate:
    """`error` is its effect on each quantity, and `doubt` the mass where runs might fail."""

    features: Features
    source: Source
    older: Source
    error: np.ndarray
    doubt: float
    fault: str


def emulate(
    runs: Runs,
    candidates: Sequence[Candidate],
    scales: dict[str, np.ndarray],
    z: np.ndarray,
    features_of: Callable[[dict[str, np.ndarray]], Features],
    effect: Effect,
    tolerance: float,
    frugal: bool,
    rng: np.random.Generator,
) -> Surrogate:
    """A surrogate that holds at the draws z of the belief. `scales` is each output's noise.

    If runs are dear, it is `frugal`: it may take half the tolerance, and its errors may exceed the
    noise. If they are cheap, the model itself is better than a doubtful surrogate.
    """
    emulator = Emulator(runs, rng, scales=scales)
    progress = Progress(runs.prior.dimension, np.inf if frugal else _MOST_FOR_CHEAP_MODELS)
    history = [(len(emulator.z), emulator.fits)]
    focus = dict.fromkeys(scales, z[:256]) if any(c.values is not None for c in candidates) else {}
    # The first runs reach for the tails, and could all miss a feature in the bulk.
    if (spot_checks := min(_SPOT_CHECKS, runs.remaining // 3)) >= 4:
        emulator.add(z[:spot_checks], focus)
        history.append((len(emulator.z), emulator.fits))
    centre = z.mean(axis=0)
    wider = np.vstack([z, centre + 1.3 * (z[: len(z) // 4] - centre)])
    wider = wider[runs.prior.log_density(wider) > -np.inf]
    allowed, fault = tolerance * (0.5 if frugal else 0.1), ""

    def judged() -> Surrogate:
        features = features_of(emulator(z[:512]))
        earlier = [fit for count, fit in history if count <= _OLDER * len(emulator.z)]
        older = _source((earlier or [history[0][1]])[-1], emulator.z, features)
        newest, fails = _source(emulator.fits, emulator.z, features), emulator.failed.any()

        def source(points: np.ndarray, wanted: np.ndarray | None) -> np.ndarray:
            values = newest(points, wanted)
            if fails:
                values[emulator.seems_to_fail(points)] = np.nan
            return values

        doubt = float(np.mean(emulator.on_the_edge(z)))
        return Surrogate(features, source, older, effect(features, older, newest), doubt, fault)

    while True:
        excesses = _excesses(emulator, candidates, z, tolerance, frugal)
        edge = emulator.on_the_edge(wider)
        excess = max(*excesses.values(), 10 * edge[: len(z)].mean() / allowed)
        if excess <= 1 and history[0][0] <= _OLDER * len(emulator.z):
            surrogate = judged()
            if surrogate.error.max() <= allowed:
                return surrogate
            if frugal and can_examine(emulator) and not emulator.failed.any():
                excess = surrogate.error.max() / allowed  # if that stalls, a committee does better
        fall = emulator.least_fall(excess) if frugal else USUAL_FALL
        if progress.has_stalled(excess, len(emulator.z), fall) and excess > 1:
            fault = "The surrogate's error has stopped falling: is the model steep, rough or noisy?"
            if frugal and (found := stand_in(emulator, z, allowed)):
                return _of_stand_in(found, emulator, z, features_of, allowed)
            return judged()
        try:
            if not frugal and len(emulator.z) > _MOST_FOR_CHEAP_MODELS:
                raise OutOfRuns("")
            squares = {name: fit.spread(wider) ** 2 for name, fit in emulator.fits.items()}
            unclear = 10 * edge / len(edge) / allowed
            shares = {n: max(excesses[n], 0.1) * s / s.sum() + unclear for n, s in squares.items()}
            emulator.refine(wider, shares, focus)
        except OutOfRuns:
            if excess > 1 or not frugal:
                fault = f"The surrogate is not yet accurate enough after {len(emulator.z):,} runs."
            return judged()
        history.append((len(emulator.z), emulator.fits))


def _of_stand_in(
    found: StandIn,
    emulator: Emulator,
    z: np.ndarray,
    features_of: Callable[[dict[str, np.ndarray]], Features],
    allowed: float,
) -> Surrogate:
    def source(field: Predictor) -> Source:
        def of_field(name: str, points: np.ndarray) -> np.ndarray:
            width = 8 * emulator.scales[name].size
            return in_chunks(lambda some: features.of_field(name, field(name, some)), points, width)

        return lambda points, wanted: features.joined(lambda name: of_field(name, points), wanted)

    features = features_of({name: found.newest(name, z[:512]) for name in emulator.scales})
    fault = (
        f"After {len(emulator.z):,} runs, a jump, a steep slope or noise in the model's output "
        f"leaves {found.doubt:.2g} nats in doubt."
    ) * (found.doubt > allowed)
    newest, older, failing = source(found.newest), source(found.older), emulator.seems_to_fail(z)
    return Surrogate(features, newest, older, np.array([found.doubt]), 2 * failing.mean(), fault)


def _excesses(
    emulator: Emulator,
    candidates: Sequence[Candidate],
    z: np.ndarray,
    tolerance: float,
    frugal: bool,
) -> dict[str, float]:
    """How many times too large the errors on unseen runs are.

    Two fits agree on what both have missed, so their effect alone would not show fine structure.
    """
    values, excesses = emulator(z[:64]), {}
    for name, rms in emulator.rms_errors(z[:1024], np.full(1024, 1 / 1024)).items():
        noise = emulator.scales[name].ravel()
        errors = rms.ravel() / noise
        signal = np.nanmax(values[name].std(axis=0).ravel() / noise)
        if frugal:
            allowed = max(0.1, 0.3 * tolerance * signal)
        else:
            allowed = max(0.1 * np.clip(1, 1e-4 * signal, 1e-2 * signal), 1e-6)
        worst = np.nanmax(errors) / allowed
        for taken in (c for c in candidates if c.field == name and c.values is not None):
            worst = max(
                worst, float(np.linalg.norm(errors[taken.entries])) / np.sqrt(9 * tolerance)
            )
        excesses[name] = float(worst)
    return excesses
