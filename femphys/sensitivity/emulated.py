"""Sobol' indices through a checked surrogate, with its effect in their errors."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from femphys.core.chunks import chunks
from femphys.core.errors import Untrustworthy
from femphys.core.estimate import Estimate
from femphys.runs import Runs
from femphys.runs.outcomes import Fields
from femphys.sensitivity.indices import flatten
from femphys.sensitivity.layout import Layout, Rows
from femphys.sensitivity.sums import ROUND_OFF, IndexTable, Sums, is_cancellation, refine
from femphys.surrogates.emulation import patching
from femphys.surrogates.emulation.emulator import Emulator
from femphys.surrogates.emulation.examining import can_examine, examined
from femphys.surrogates.emulation.placement import widened_prior

_MOST_ROWS = 2**22
_ROUGH_ALIGNED = 0.25  # errors at kinks and jumps are local, and change sign from run to run
_GLANCE = 0.1  # a sampling error
_FINE = 0.01  # of an output's deviation: a miss that matters to a committee
_DRAWS = 2**14  # on which a patchwork is judged
_NOTICEABLE = 0.01  # a squared error at one point, over the output's variance


def through_surrogate(
    runs: Runs, layout: Layout, tolerance: float, rng: np.random.Generator
) -> Iterator[IndexTable]:
    """Ever better indices, until the surrogate can be refined no further and says why."""
    emulator = Emulator(cast(Runs, _WithoutRoundOff(runs)), rng)
    try:
        yield from _by_polynomial(emulator, runs, layout, tolerance)
    except Untrustworthy:
        if emulator.failed.any():
            raise
        if can_examine(emulator):
            yield from _by_committee(emulator, layout, tolerance)
        elif patching.ready_to_patch(emulator):
            yield from _by_patchwork(emulator, layout, tolerance)
        raise


def _by_polynomial(
    emulator: Emulator, runs: Runs, layout: Layout, tolerance: float
) -> Iterator[IndexTable]:
    target, seen = 0.6 * tolerance, np.zeros(1)
    while True:
        try:
            errors, stop = emulator.cover_prior(target), None
            seen = _spot_check(emulator, runs)
        except Untrustworthy as error:
            errors, stop = _errors_so_far(emulator), error
        misfit = np.maximum(_flat(errors), seen)
        effect = yield from _indices(emulator, emulator, layout, misfit, tolerance, last=bool(stop))
        if stop:
            raise stop
        if effect is None:
            return
        target *= max(0.6 * tolerance / effect, 0.1)


def _by_patchwork(emulator: Emulator, layout: Layout, tolerance: float) -> Iterator[IndexTable]:
    """For a model with kinks. Indices are found once they could be within the tolerance."""

    def blended(z: np.ndarray) -> Fields:
        return {name: patchwork.blended(name, z) for name in emulator.outputs}

    closing, spent = patching.Closing(emulator), False
    while not spent:
        z, weight = widened_prior(layout.prior, _DRAWS, emulator.rng)
        patchwork, errors, relative = patching.patchwork_of(emulator, [z]), {}, {}
        for name, values in blended(layout.prior.draw(2048, emulator.rng)).items():
            pieces = chunks(len(z), 8 * values[0].size)
            errors[name] = np.sqrt(
                sum(weight[at] @ patchwork.variance(name, z[at]) for at in pieces)
            )
            std = values.std(axis=0).ravel()
            relative[name] = np.minimum(errors[name] / np.where(std > 0, std, np.inf), 1)
        worst = _flat(relative).max()
        excess = (_ROUGH_ALIGNED * worst + worst**2) / (0.7 * tolerance)
        if (spent := closing.is_spent(excess)) or excess <= 1:
            misfit = _flat(errors)
            yield from _indices(emulator, blended, layout, misfit, tolerance, _ROUGH_ALIGNED)
        if not spent:  # the outputs that are furthest off count most
            scales = {
                n: np.where(r > 0, errors[n] / (r**2 + 1e-300), np.inf) for n, r in relative.items()
            }
            doubt = weight * sum(patchwork.disagreement(n, z, scales[n]) for n in scales)
            closing.run(z, patchwork.likeliest(z), doubt)


def _by_committee(emulator: Emulator, layout: Layout, tolerance: float) -> Iterator[IndexTable]:
    """For a rough model of many inputs."""
    scales = {}
    for name, outputs in emulator.outputs.items():
        std = outputs.std(axis=0) * (np.ptp(outputs, axis=0) > 0)  # a constant may yet vary
        scales[name] = _FINE * np.where(std > 0, std, std.max() or 1)
    for exam in examined(emulator, scales, lambda count: layout.prior.draw(count, emulator.rng)):
        misfit = np.sqrt(exam.squares_by_output) * _flat(scales)
        yield from _indices(emulator, exam.committee, layout, misfit, tolerance, _ROUGH_ALIGNED)


def _indices(
    emulator: Emulator,
    surrogate: Callable[[np.ndarray], Fields],
    layout: Layout,
    misfit: np.ndarray,
    tolerance: float,
    aligned: float = 1.0,
    last: bool = True,
) -> Generator[IndexTable, None, float | None]:
    """From ever more samples. Returns the surrogate's effect, if that is what falls short.

    A glance at the indices tells that, and is enough unless this is the `last` surrogate.
    """
    failing = emulator.seems_to_fail(layout.prior.draw(4096, emulator.rng)).mean()
    rows, budget = Rows(layout.prior, emulator.rng, normal=True), _MOST_ROWS * layout.runs_per_row
    for sampled in refine(lambda z: flatten(surrogate(z)), rows, Sums(layout), 256, budget):
        table, effect = _with_misfit(sampled, misfit, failing, aligned)
        yield table
        enough = 2 * effect if last else max(2 * effect, _GLANCE)
        if effect > 0.75 * tolerance and sampled.indices.error.max() < enough:
            return effect
    return None


def _flat(errors: Fields) -> np.ndarray:
    return flatten({name: np.asarray(rms)[None] for name, rms in errors.items()})[0]


class _WithoutRoundOff:
    """Runs whose outputs are exactly constant if nearly so, since no surrogate can follow noise."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._bands: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runs, name)

    def __call__(self, x: np.ndarray) -> dict[str, np.ndarray]:
        fields = dict(self._runs(x))
        for name, values in fields.items():
            flat = values.reshape(len(x), math.prod(values.shape[1:]))
            if name not in self._bands:
                self._bands[name] = _round_off_band(flat[np.isfinite(flat).all(axis=1)])
            centre, width = self._bands[name]
            snapped = np.where(np.abs(flat - centre) <= width, centre, flat)
            fields[name] = snapped.reshape(values.shape)
        return fields


def _round_off_band(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(sample) < 4:
        return np.zeros(1), np.zeros(1)
    size, centre = np.abs(sample).max(axis=0), np.median(sample, axis=0)
    noise = is_cancellation(sample) | (size < ROUND_OFF * size.max())
    width = np.where(noise, 100 * size, ROUND_OFF * size)
    return centre, np.where(np.abs(sample - centre).max(axis=0) <= width, width, 0.0)


def _spot_check(emulator: Emulator, runs: Runs) -> np.ndarray:
    """Each output's RMS error at fresh random runs, which may find a jump that the fit has missed.

    The surrogate is then refined where they failed, or where it was furthest off.
    """
    count = 64 if runs.expensive else int(np.clip(runs.remaining // 8, 256, 4096))
    count = min(count, runs.remaining // 2)
    if not count:
        return np.zeros(1)
    z = runs.prior.draw(count, emulator.rng)
    predicted, shares, misfits = emulator(z), {}, []
    for name, values in emulator.runs(runs.prior.from_normal(z)).items():
        outputs = np.ma.masked_invalid(values.reshape(count, -1))
        squares = (outputs - predicted[name].reshape(count, -1)) ** 2
        shares[name] = (squares / (outputs.var(axis=0) + 1e-300)).filled(1.0).max(axis=1)
        misfits.append(np.sqrt(squares.mean(axis=0).filled(np.inf)))
    if max(map(np.max, shares.values())) > _NOTICEABLE and runs.remaining >= 4:
        emulator.refine(z, shares)
    return np.concatenate(misfits)


def _errors_so_far(emulator: Emulator) -> dict[str, np.ndarray]:
    """Doubled, because a surrogate that has not converged misjudges itself."""
    z = emulator.prior.draw(2048, emulator.rng)
    errors = emulator.rms_errors(z, np.full(len(z), 1 / len(z)))
    return {name: 2 * rms for name, rms in errors.items()}


def _with_misfit(
    table: IndexTable, misfit: np.ndarray, failing: float, aligned: float
) -> tuple[IndexTable, float]:
    """The table with the surrogate's effect in its errors, and the largest such effect.

    An index is cos²θ, with θ the angle between the centred output and a space of functions. A
    relative RMS misfit of ε turns the output by about ε at most, which changes the index by no
    more than ε |sin 2θ| + ε². Only the `aligned` share of a misfit counts in the first term.
    """
    std = np.where(table.constant, np.inf, np.sqrt(np.abs(table.variance)))
    relative, share = np.minimum(misfit / std, 1), np.clip(table.indices.value, 0, 1)
    effect = 2 * aligned * relative * np.sqrt(share * (1 - share)) + relative**2 + 10 * failing
    indices = Estimate(table.indices.value, table.indices.error + effect)
    return replace(table, indices=indices), float(effect.max())
