"""Which designs are allowed, and the order in which a search tries them."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from femphys.core.errors import InputError, unknown_name
from femphys.design.experiment import Design

MAX_EXHAUSTIVE = 20_000
#: The criterion for some designs, larger being better.
Judge = Callable[[Sequence[Design]], np.ndarray]


class Choices:
    """Sets of `size` of the named candidates, whose `costs` add up to at most `budget`."""

    def __init__(self, names: Sequence[str], size: Any, costs: Any, budget: float | None) -> None:
        self.costs = _costs(names, costs)
        if budget is not None and not (isinstance(budget, numbers.Real) and budget > 0):
            raise InputError(f"The budget must be a positive number, not {budget!r}.")
        self.budget = math.inf if budget is None else float(budget) * (1 + 1e-12)
        if size is None:
            size = 1 if budget is None else (1, len(names))
        ends: list[Any] = (
            [size, size] if isinstance(size, numbers.Integral) else list(np.ravel(size))
        )
        whole = len(ends) == 2 and all(isinstance(end, numbers.Integral) for end in ends)
        if not (whole and 1 <= ends[0] <= ends[1] and ends[0] <= len(names)):
            raise InputError(
                f"`size` must be a number of candidates from 1 to {len(names)}, or the least and "
                f"the most, not {size!r}."
            )
        self._cheapest = np.argsort(self.costs, kind="stable").tolist()
        affordable = int(np.sum(np.cumsum(self.costs[self._cheapest]) <= self.budget))
        self.fewest, self.most = int(ends[0]), min(int(ends[1]), affordable)
        if self.most < self.fewest:
            least = self.cost(self._cheapest[: self.fewest])
            raise InputError(f"The cheapest design costs {least:g}, over the budget of {budget:g}.")

    def cost(self, design: Sequence[int]) -> float:
        return float(sum(self.costs[c] for c in design))

    def allows(self, design: Design) -> bool:
        return self.fewest <= len(design) <= self.most and self.cost(design) <= self.budget

    def _can_grow_into_one(self, design: Design) -> bool:
        others = (c for c in self._cheapest if c not in design)
        rest = list(itertools.islice(others, max(self.fewest - len(design), 0)))
        return len(design) <= self.most and self.cost([*design, *rest]) <= self.budget

    def all(self) -> list[Design] | None:
        """Every allowed design, or None if there are too many."""
        count = len(self.costs)
        ordered = self.costs[self._cheapest].tolist()

        def extensions(start: int, left: int, money: float) -> Iterator[Design]:
            for at in range(start, count - left + 1):
                if sum(ordered[at : at + left]) > money:
                    return
                rests = extensions(at + 1, left - 1, money - ordered[at]) if left > 1 else [()]
                yield from ((self._cheapest[at], *rest) for rest in rests)

        sizes = range(self.fewest, self.most + 1)
        found = (tuple(sorted(d)) for size in sizes for d in extensions(0, size, self.budget))
        designs = list(itertools.islice(found, MAX_EXHAUSTIVE + 1))
        return None if len(designs) > MAX_EXHAUSTIVE else sorted(designs, key=lambda d: (len(d), d))

    def some(self, count: int, rng: np.random.Generator) -> list[Design]:
        """Designs of all sizes at random, whatever they cost."""
        sizes = np.linspace(self.fewest, self.most, count).round().astype(int)
        drawn = (rng.choice(len(self.costs), size, replace=False).tolist() for size in sizes)
        return list(dict.fromkeys(tuple(sorted(design)) for design in drawn))

    def climb(self, judge: Judge) -> None:
        """Add the best candidate while there is room, then exchange one at a time while that helps.

        With unequal costs it starts twice: by gain, and by gain for the money.
        """
        for thrifty in (False, True)[: 1 + (self.budget < math.inf and np.ptp(self.costs) > 0)]:
            design, value = self._grown((), None, judge, thrifty)
            while True:
                rests = [design[:at] + design[at + 1 :] for at in range(len(design))]
                swaps = [new for rest in rests for new in self._additions(rest) if new != design]
                values = judge(swaps) if swaps else np.array([-np.inf])
                if not values.max() > value:
                    break
                design, value = self._grown(swaps[values.argmax()], values.max(), judge, thrifty)

    def _additions(self, design: Design) -> list[Design]:
        larger = (tuple(sorted((*design, c))) for c in range(len(self.costs)) if c not in design)
        return list(filter(self._can_grow_into_one, larger))

    def _grown(
        self, design: Design, value: float | None, judge: Judge, thrifty: bool
    ) -> tuple[Design, float]:
        while larger := self._additions(design):
            merits = values = judge(larger)
            if thrifty and np.isfinite(values).all():
                before = min(values.min(), 0) if value is None or value == -np.inf else value
                prices = np.array([self.cost(new) for new in larger]) - self.cost(design)
                merits = (values - before) / (prices + 1e-9 * self.budget)
            design, value = larger[merits.argmax()], values[merits.argmax()]
        assert value is not None
        return design, value


def _costs(names: Sequence[str], costs: Any) -> np.ndarray:
    if isinstance(costs, Mapping):
        for name in set(costs) - set(names):
            raise unknown_name("candidate", name, names)
        for name in (name for name in names if name not in costs):
            raise InputError(f"`costs` has none for the candidate {name!r}.")
        costs = [costs[name] for name in names]
    try:
        array = np.broadcast_to(np.asarray(1 if costs is None else costs, dtype=float), len(names))
    except (TypeError, ValueError):
        raise InputError(
            f"`costs` must have a number for each of {len(names)} candidates."
        ) from None
    if not np.all((array >= 0) & (array < np.inf)):
        raise InputError("Each cost must be a finite number of 0 or more.")
    return array
