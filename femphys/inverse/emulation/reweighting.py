"""Mending posteriors on a surrogate with true runs, whose scatter gives the error.

With few parameters the surrogate stays the polynomial. With many it is a committee, which learns
from those runs and starts afresh for as long as that saves more runs than it costs.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from femphys.inverse.emulation.correction import Correction
from femphys.inverse.emulation.modes import where_unsure
from femphys.inverse.emulation.problems import Emulated
from femphys.inverse.emulation.schooling import School
from femphys.inverse.fit import Fit
from femphys.inverse.goal import Goal
from femphys.inverse.problem import Method, Problem
from femphys.surrogates.emulation.emulator import MAX_FITTED_RUNS, TRACE, Emulator

_FIRST, _MOST = 64, 5_000  # runs for one posterior
_METHOD_SHARE = 0.2  # of the tolerance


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
    polynomial, school, mended = Emulated(exact.likelihood, emulator), School(exact, emulator), {}
    for position, target in enumerate(late.tolist()):
        budget = min(emulator.runs.remaining // (len(late) - position), _MOST)
        if budget >= _FIRST // 2:
            end = emulator.runs.used + budget
            job = _Job(method, emulator, school, target, goal.required, end, seed)
            mended[target] = job.finish(fits[target], polynomial)
        elif target == goal.prior_target:
            mended[target] = fits[target].with_more_error(np.inf), polynomial
    return mended


@dataclass(frozen=True)
class _Job:
    """One target, which may run the model until the analysis has used `end` runs."""

    method: Method
    emulator: Emulator
    school: School
    target: int
    tolerance: float
    end: int
    seed: int

    @property
    def _left(self) -> int:
        return self.end - self.emulator.runs.used

    def finish(self, fit: Fit, polynomial: Emulated) -> tuple[Fit, Problem]:
        surrogate: Problem = polynomial
        unseen: Callable[[int], float]
        learns = not self.emulator.is_enclosed and bool(surrogate.likelihood.observes(self.target))
        rng, needed = np.random.default_rng([self.seed, self.target]), np.inf
        while True:
            if learns:
                tests = min(max(len(self.school) // 16, 12), self._left // 8)
                surrogate, is_lost = self.school.teach(self.target, fit, tests)
            own = np.array([_METHOD_SHARE * self.tolerance])
            [fit] = self.method(surrogate, np.array([self.target]), own, self.seed)
            if fit.fault or not len(fit.z):
                return fit.with_more_error(np.inf), surrogate
            if learns:
                fit, unseen = fit.with_more_error(np.inf if is_lost else 0), _unseen_by_committee
            else:
                fit = fit.with_more_error(_doubt_elsewhere(fit, self.target, polynomial))
                unseen = _unseen_by_polynomial(self.emulator, fit)
            correction = Correction(
                fit, surrogate, self.target, self.school, unseen, self._left, rng
            )
            if self._correct(correction, fit, learns, needed):
                return correction.applied(), correction.witnessed()
            needed = self._needed(correction)

    def _needed(self, correction: Correction) -> float:
        return correction.runs_for((1 - _METHOD_SHARE) * self.tolerance)

    def _correct(self, correction: Correction, fit: Fit, learns: bool, before: float) -> bool:
        """Add runs. False if learning promises more, given the runs that were needed `before`."""
        while self._left > 0 and len(correction) < correction.most:
            count = max(_FIRST, len(self.school) // 4 * learns, 3 * len(correction) // 2)
            correction.extend(min(count, len(correction) + self._left))
            if correction.failing > correction.error + self.tolerance:
                return True
            # A committee's flaws are rare and large, so a first batch can easily miss them.
            is_tested = len(correction) >= 2 * _FIRST or not learns
            error = correction.error + fit.gain.error + 2 * correction.failing
            if is_tested and error <= self.tolerance:
                return True
            needed, known = self._needed(correction), len(self.school)
            is_vain, more = fit.bias > self.tolerance, needed - len(correction)
            can_learn = learns and max(known / 2, _FIRST) < self._left and known < MAX_FITTED_RUNS
            pays = more > self._left / 2 or (more > known / 2 and needed < before / 1.5)
            if is_vain or (can_learn and pays):
                return not can_learn
        return True


def _unseen_by_committee(count: int) -> float:
    """Its flaws are rare and large."""
    return 4 / count


def _unseen_by_polynomial(emulator: Emulator, fit: Fit) -> Callable[[int], float]:
    """One point's worth, or less if its own runs show no more than a trace of noise there."""
    rough = emulator.share_beside_jumps(fit.draw(2048, emulator.rng)[:, : emulator.z.shape[1]])
    return lambda count: min(1 / count, 3 * rough + 2 * TRACE / count)


def _doubt_elsewhere(fit: Fit, target: int, surrogate: Emulated) -> float:
    """Runs within the posterior say nothing about a mode that the surrogate may have lost."""
    if not surrogate.likelihood.observes(target):
        return 0.0
    audit = where_unsure(surrogate, target, fit)
    z = fit.z[:, : audit.z.shape[1]]
    centred, offsets = z - fit.weight @ z, audit.z - fit.weight @ z
    solved = np.linalg.solve(centred.T * fit.weight @ centred, offsets.T)
    far = np.einsum("nd,dn->n", offsets, solved) > special.chdtri(z.shape[1], 1e-4)
    return float(audit.share[far].sum())
