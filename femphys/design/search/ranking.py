"""The result of a design search."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from femphys.core.errors import InputError, unknown_name
from femphys.core.estimate import Estimate
from femphys.plots.blocks import Block, Table, Text, as_html, as_text
from femphys.runs import RunCounts

Names = tuple[str, ...]

_TITLES = {
    "joint": "Expected gain (nats)",
    "sum": "Sum over parameters (nats)",
    "penalised": "Penalised sum (nats)",
    "dependence": "Dependence (nats)",
    "d-optimal": "log det H",
    "a-optimal": "-trace of H inverse",
}


@dataclass(frozen=True, repr=False, eq=False)
class Ranking:
    """The designs that were tried, best first by `criterion`. Each is a tuple of candidates' names.

    scores: for each criterion, an estimate with an entry for each design. Larger is better.
    always: what is measured in every design, beside its candidates.
    exhaustive: whether every allowed design was tried.
    """

    designs: list[Names]
    scores: dict[str, Estimate]
    costs: np.ndarray
    criterion: str
    candidates: Names
    always: Names
    exhaustive: bool
    route: str
    runs: RunCounts
    notes: list[str]

    @property
    def best(self) -> Names:
        return self.designs[0]

    @property
    def title(self) -> str:
        return self.title_of(self.criterion)

    @staticmethod
    def title_of(criterion: str) -> str:
        return _TITLES.get(criterion, f"Gain {criterion} (nats)")

    @property
    def is_tied(self) -> np.ndarray:
        """For each design, whether it could be the best, given its error and the best one's."""
        score = self.scores[self.criterion]
        lowest = score.value[0] - score.error[0]
        return score.value + score.error >= lowest

    @property
    def tied(self) -> list[Names]:
        """The best design, and those that tie with it."""
        return [design for design, tied in zip(self.designs, self.is_tied, strict=True) if tied]

    @cached_property
    def _rows(self) -> dict[frozenset[str], int]:
        return {frozenset(design): row for row, design in enumerate(self.designs)}

    def rank(self, design: str | Iterable[str]) -> int:
        """A design's place, from 1."""
        names = [design] if isinstance(design, str) else list(design)
        for name in set(names) - set(self.candidates):
            raise unknown_name("candidate", name, self.candidates)
        if frozenset(names) not in self._rows:
            raise InputError(f"The design {' + '.join(names)} is not among those that were tried.")
        return self._rows[frozenset(names)] + 1

    def score(self, design: str | Iterable[str] | None = None, criterion: str = "") -> Estimate:
        """Of one design; by default the best."""
        found = self.scores[self._known(criterion or self.criterion)]
        row = 0 if design is None else self.rank(design) - 1
        return Estimate(float(found.value[row]), float(found.error[row]))

    def by(self, criterion: str) -> "Ranking":
        """The same designs, ordered by another of `scores`. Unscored ones come last."""
        score = self.scores[self._known(criterion)]
        order = np.lexsort((self.costs, -score.value, ~np.isfinite(score.error)))
        return replace(self._taken(order), criterion=self._known(criterion))

    def of_size(self, size: int) -> "Ranking":
        rows = np.flatnonzero([len(design) == size for design in self.designs])
        if not len(rows):
            raise InputError(f"No design of {size} candidates was tried.")
        return self._taken(rows)

    def _known(self, criterion: str) -> str:
        for name in (criterion, f"about {criterion}"):
            if name in self.scores:
                return name
        raise unknown_name("computed criterion", criterion, self.scores)

    def _taken(self, rows: np.ndarray) -> "Ranking":
        return replace(
            self,
            designs=[self.designs[row] for row in rows],
            scores={name: score[rows] for name, score in self.scores.items()},
            costs=self.costs[rows],
        )

    def summary(self, count: int = 20) -> dict[str, Any]:
        """The leading designs, ready for JSON."""
        leaders = [
            {
                "candidates": list(design),
                "cost": float(self.costs[row]),
                "tied_with_best": bool(self.is_tied[row]),
                "scores": {name: score[row].to_json() for name, score in self.scores.items()},
            }
            for row, design in enumerate(self.designs[:count])
        ]
        return {
            "criterion": self.criterion,
            "always": list(self.always),
            "exhaustive": self.exhaustive,
            "designs_tried": len(self.designs),
            "designs_tied": len(self.tied),
            "leaders": leaders,
            "model_runs": asdict(self.runs),
        }

    def blocks(self, count: int = 10) -> list[Block]:
        tied, score = self.is_tied, self.scores[self.criterion]
        priced = bool(np.any(self.costs != [len(design) for design in self.designs]))
        shown = range(min(count, len(self.designs)))
        rows = [
            [
                "1 (tied)" if tied[row] and tied.sum() > 1 else row + 1,
                ", ".join(self.designs[row]),
                *[f"{self.costs[row]:g}"] * priced,
                score[row] if np.isfinite(score.error[row]) else f"about {score.value[row]:.2f}",
            ]
            for row in shown
        ]
        how = "all" if self.exhaustive else "a greedy search with exchanges, which tried"
        words = f"The best of {how} {len(self.designs):,} designs."
        if self.always:
            words += f" Each also measures {', '.join(self.always)}."
        if tied.sum() > 1:
            words += f" {tied.sum():,} tie for first place within their errors."
        table = Table(["Rank", "Design", *["Cost"] * priced, self.title], rows, labels=2)
        return [table, Text(words), *map(Text, self.notes)]

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())
