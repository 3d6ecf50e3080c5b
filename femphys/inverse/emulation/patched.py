"""Posteriors of a rough model through a patchwork, whose runs close in on jumps and borders.

Between runs, any of several patches could hold. The likelihood is their average, so it has mass
wherever one of them has, and their disagreement is its error.
"""

from dataclasses import dataclass, replace

import numpy as np

from femphys.core.estimate import Estimate
from femphys.inverse.emulation.problems import Hedged, log_average
from femphys.inverse.fit import Fit
from femphys.inverse.goal import ROUGH, Goal, errors_of, spread_over, worst_of
from femphys.inverse.problem import Method, Problem
from femphys.surrogates.emulation.emulator import Emulator
from femphys.surrogates.emulation.patching import Closing, patchwork_of

_FINEST = 3e-4  # nats; a RIIG that asks for more keeps its error
_DRAWS = 2**15
# Doubts around different runs cancel like independent errors, but for a part that they have in
# common. That is small at a clear border, and larger where patches are all slightly off.
_IN_COMMON_AT_BORDERS, _IN_COMMON = 0.1, 0.5
_BEYOND_THE_RUNS = 0.5  # the doubt where no patch can contradict another
_PATCHWORK_SHARE = 0.7  # of the allowed error; the method has the rest


@dataclass(frozen=True)
class _Doubts:
    """Points of a posterior, the run nearest to each, and what each could add to its `error`."""

    z: np.ndarray
    nearest: np.ndarray
    sizes: np.ndarray
    error: float
    hidden: float  # the mass where runs seem to fail
    lost: float  # and where they surely do
    blurring: float  # the gain that averaging over patches loses

    @classmethod
    def of(cls, hedged: Hedged, emulator: Emulator, target: int, fit: Fit) -> "_Doubts":
        z, weight = fit.into_the_tails(_DRAWS, emulator.rng)
        runs, chance, logs = hedged.by_rival(target, z)
        average = log_average(chance, logs)
        weight = weight * (average > -np.inf)
        average = np.where(weight > 0, average, 0)
        ratio = np.exp(np.minimum(logs - average[:, None], 50))
        logs = np.where(ratio > 0, logs, 0)

        # What each patch, if it held, would add to the evidence and to the gain.
        effects = np.stack([ratio, ratio * (logs - weight @ average - 1)])
        effects -= np.sum(chance * effects, axis=2, keepdims=True)
        beyond = (np.diff(np.sort(runs, axis=1), axis=1) == 0).any(axis=1)
        doubt = np.maximum(
            np.sum(chance * np.abs(effects), axis=2).max(axis=0), beyond * _BEYOND_THE_RUNS
        )
        model_z = z[:, : hedged.likelihood.model_dimension]
        failing = emulator.seems_to_fail(model_z) & (not hedged.likelihood.cuts_prior)
        unclear = failing & emulator.on_the_edge(model_z)  # deeper in, more runs only fail too
        doubt = weight * np.where(failing, unclear, doubt)

        nearest = runs[np.arange(len(z)), chance.argmax(axis=1)]
        in_common = doubt @ np.where(ratio.min(axis=1) < 0.01, _IN_COMMON_AT_BORDERS, _IN_COMMON)
        error = 2 * np.linalg.norm(np.bincount(nearest, doubt)) + in_common
        blurring = weight @ np.sum(chance * ratio * (logs - average[:, None]), axis=1)
        hidden, lost = weight @ failing, weight @ (failing & ~unclear)
        return cls(model_z, nearest, doubt, *map(float, (error, hidden, lost, blurring)))

    def counted_in(self, fit: Fit) -> Fit:
        gain = fit.gain + Estimate(self.blurring, 0.0)
        return replace(fit, gain=gain, hidden=self.hidden).with_more_error(self.error)


def mend(
    method: Method,
    exact: Problem,
    emulator: Emulator,
    goal: Goal,
    fits: list[Fit],
    late: np.ndarray,
    seed: int,
) -> dict[int, tuple[Fit, Problem]]:
    """For each `late` target a new fit, and the problem that it solves."""
    guides, fits = spread_over(late), list(fits)
    shapes: list[np.ndarray] = []

    def fit_each(targets: np.ndarray, tolerances: np.ndarray) -> dict[int, _Doubts]:
        found = dict(zip(targets.tolist(), method(hedged, targets, tolerances, seed), strict=True))
        doubts: dict[int, _Doubts] = {}
        for target, fit in found.items():
            if len(fit.z):
                own = _Doubts.of(hedged, emulator, target, fit)
                fit = own.counted_in(fit)
                doubts |= {target: own} if target in guides else {}
            fits[target] = fit
        return doubts

    closing, margin = Closing(emulator), _PATCHWORK_SHARE
    while True:
        patchwork = patchwork_of(emulator, shapes, with_failures=exact.likelihood.cuts_prior)
        hedged = Hedged(exact.likelihood, patchwork)
        doubts = fit_each(guides, np.full(len(guides), max(ROUGH, goal.tolerance)))
        allowed = np.maximum(goal.allowed(fits), min(goal.required, _FINEST))
        excess = max((own.error / allowed[target] for target, own in doubts.items()), default=0)
        spent = closing.is_spent(excess) or margin < 0.2 or not doubts
        spent |= any(own.lost > goal.required for own in doubts.values())
        if spent or excess <= margin:
            doubts = fit_each(late, (1 - _PATCHWORK_SHARE) * allowed[late] * max(excess, 1))
            overshoot = errors_of(fits)[late] / allowed[late]
            if spent or overshoot.max() <= 1:
                return {target: (fits[target], hedged) for target in late.tolist()}
            worst = late[worst_of(overshoot)]
            margin *= 0.7 if np.isin(worst, guides).all() else 0.95
            guides = np.union1d(guides, worst)
        steering = [(doubts[target], target) for target in guides if target in doubts]
        shapes = [fits[target].draw(512, emulator.rng) for _, target in steering]
        columns = ((own.z, own.nearest, own.sizes / allowed[target]) for own, target in steering)
        closing.run(*map(np.concatenate, zip(*columns, strict=True)))
