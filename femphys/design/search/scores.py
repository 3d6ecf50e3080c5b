"""The scores of the designs that a search tries, with the effort spent on those that may win.

Budgets are in counted costs of about a nanosecond.
"""

from collections.abc import Callable, Sequence

import numpy as np

from femphys.core.estimate import Estimate
from femphys.design.criteria import CLASSICAL
from femphys.design.experiment import Design
from femphys.design.fisher import ClassicalCriteria
from femphys.design.gain.estimate import estimate
from femphys.design.gain.simulation import Simulation
from femphys.design.search.sweep import sweep

_BUDGET = 3e9  # of one step of a search
_FOR_ALL, _PER_DESIGN, _MOST = 2e10, 1.2e7, 1e11  # of an exhaustive search
_ROUGH = 0.15  # nats, the tolerance on the way to the leaders
_MOST_FINALISTS = 200
_WITNESSES = 19  # the largest of so many errors bounds a further one 19 times in 20


class Scores:
    """`found` has a row of values and one of errors for each design, with a column for each name.

    The `names` of the simulation's quantities come first, then the classical criteria. Designs are
    given without the candidates in `always`.
    """

    def __init__(
        self,
        simulation: Simulation,
        names: Sequence[str],
        criterion: str,
        about: Sequence[int],
        always: Design,
        tolerance: float,
    ) -> None:
        self._simulation, self._always, self._tolerance = simulation, always, tolerance
        self.names, self._gains = [*names, *CLASSICAL], slice(len(names))
        self._column, self._is_classical = self.names.index(criterion), criterion in CLASSICAL
        self._classical = ClassicalCriteria(simulation, about, decisive=self._is_classical)
        self.found: dict[Design, np.ndarray] = {}
        self._screened: list[Design] = []

    def rough(self, designs: Sequence[Design]) -> np.ndarray:
        """The criterion, well enough to compare these designs on the same trials."""
        if new := [design for design in dict.fromkeys(designs) if design not in self.found]:
            self._add(new, max(self._tolerance, _ROUGH), _BUDGET)
        return np.array([self.found[design][0, self._column] for design in designs])

    def thorough(self, designs: Sequence[Design]) -> None:
        """To within the tolerance, if that costs no more than scoring them one by one would."""
        self._add(designs, self._tolerance, min(_FOR_ALL + _PER_DESIGN * len(designs), _MOST))

    def _add(self, designs: Sequence[Design], tolerance: float, budget: float) -> None:
        whole = [self._always + design for design in designs]
        gains = [] if self._is_classical else [sweep(self._simulation, whole, tolerance, budget)]
        parts = [*gains, self._classical(whole)]
        table = np.dstack([np.stack([part.value, part.error], axis=1) for part in parts])
        self.found.update(zip(designs, table, strict=True))

    def settle(self, allowed: Callable[[Design], bool]) -> str:
        """Bring the best design within the tolerance, and its rivals while the budget lasts.

        Returns why the best is not, if so.
        """
        self.found = {design: row for design, row in self.found.items() if allowed(design)}
        self._screened = [d for d, row in self.found.items() if row[1, self._column] == np.inf]
        if self._screened:
            self._calibrate()
        if len(finalists := self._contenders()[:_MOST_FINALISTS]):
            whole = [self._always + design for design in finalists]
            together = sweep(self._simulation, whole, self._tolerance, _FOR_ALL)
            for at, design in enumerate(finalists):
                self._improve(design, together[at])
        budget, faults = _BUDGET, dict[Design, str]()
        while contenders := self._contenders():
            best = max(self.found, key=lambda design: self.found[design][0, self._column])
            if best in faults and best in contenders:
                return faults[best]
            untried = [design for design in contenders if design not in faults]
            if not untried or (budget < 0 and untried[0] != best):
                break
            before = self.found[untried[0]][0].copy()
            cost, faults[untried[0]] = self._alone(untried[0], self._tolerance)
            if (budget := budget - cost) < 0:
                self._lower(untried[1:], before, self.found[untried[0]][0])
        return ""

    def _lower(self, rivals: Sequence[Design], before: np.ndarray, after: np.ndarray) -> None:
        """A leader's rivals were scored on the same trials, and so were as lucky as it was."""
        drop = np.maximum(before[self._gains] - after[self._gains], 0)
        for design in rivals:
            self.found[design][:, self._gains] += [-drop, drop]

    def _contenders(self) -> list[Design]:
        """The designs that could be the best and are not within the tolerance, best first."""
        designs, score = list(self.found), self.table()[self.names[self._column]]
        rivals = score.value + score.error >= np.max(score.value - score.error)
        rivals &= (score.error > self._tolerance) & (not self._is_classical)
        return [designs[at] for at in np.argsort(-score.value, kind="stable") if rivals[at]]

    def _improve(self, design: Design, other: Estimate) -> None:
        if other.error[self._column] < self.found[design][1, self._column]:
            self.found[design][:, self._gains] = other.value, other.error

    def _alone(self, design: Design, tolerance: float) -> tuple[float, str]:
        """Score one design by itself. Returns the cost, and why it fell short if it did."""
        outcome = estimate(self._simulation, self._always + design, tolerance)
        self._improve(design, outcome.estimate)
        return outcome.cost, outcome.fault

    def _calibrate(self) -> None:
        """Correct the linearised values by what some random designs show, and bound the rest."""
        leader = max(self._screened, key=lambda design: self.found[design][0, self._column])
        order = np.random.default_rng(self._simulation.trials.seed).permutation(len(self._screened))
        drawn = [self._screened[at] for at in order[:_WITNESSES]]
        witnesses = drawn if leader in drawn else [leader, *drawn]
        guesses = np.array([self.found[design][0, self._gains] for design in witnesses])
        for design in witnesses:
            self._alone(design, max(self._tolerance, _ROUGH))
        values, errors = np.stack([self.found[design][:, self._gains] for design in witnesses], 1)
        shift = np.median(values - guesses, axis=0)
        bound = np.max(np.abs(values - guesses - shift) + errors, axis=0)
        for design in set(self._screened) - set(witnesses):
            row = self.found[design]
            row[:, self._gains] = row[0, self._gains] + shift, bound

    def table(self) -> dict[str, Estimate]:
        """For each name, the scores of the designs in the order of `found`."""
        columns = np.array([*self.found.values()]).T
        return {name: Estimate(*column) for name, column in zip(self.names, columns, strict=True)}

    def notes(self) -> list[str]:
        if all(row[0, self._column] == -np.inf for row in self.found.values()):
            return ["No design has a regular Fisher matrix, so this criterion cannot rank them."]
        screened = (
            "The posteriors are too narrow to score all designs together. Most were screened with "
            "the linearised model, whose error was measured on some of them."
        )
        rough = (
            f"{(count := len(self._contenders())):,} of the tied designs have errors above the "
            "tolerance. A search among fewer candidates would tell more of them apart."
        )
        return [screened] * (len(self._screened) > _WITNESSES + 1) + [rough] * bool(count)
