"""Which indices are asked for, and the points that estimate them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special
from scipy.stats import qmc

from femphys.core.distributions import Block, JointNormal, Marginal, WeightedBlock
from femphys.core.errors import InputError, unknown_name
from femphys.core.prior import Prior

Groups = Mapping[str, Sequence[str]]

REPLICATES = 16
MOST_INPUTS = 1000


class Layout:
    """The runs of one row, from two independent points A and B.

    In order: A; for each set of inputs, A with that set from B; for second-order indices, B with
    each input from A; and B. A set is a single input or a group.
    """

    def __init__(self, prior: Prior, groups: Groups | None, second_order: bool) -> None:
        if prior.dimension > MOST_INPUTS:
            raise InputError(f"Sobol' indices take at most {MOST_INPUTS:,} inputs.")
        self.prior = prior
        tied = [prior.names[at] for at, block in prior.blocks if _is_dependent(block)]
        self.singles = [name for name in prior.names if not any(name in names for names in tied)]
        sets = {name: [name] for name in self.singles} | _checked(groups or {}, prior, tied)
        self.labels = list(sets)
        self.members = np.array([np.isin(prior.names, names) for names in sets.values()])
        paired = len(self.singles) if second_order else 0
        self.pairs = list(itertools.combinations(range(paired), 2))
        mirrored = ~self.members[: paired if self.pairs else 0]
        none = np.zeros((1, prior.dimension), dtype=bool)
        self._from_b = np.vstack([none, self.members, mirrored, ~none])

    @property
    def runs_per_row(self) -> int:
        return len(self._from_b)

    def named(self, indices: Sequence[Any]) -> tuple[dict[Any, Any], ...]:
        """The first-order, total and second-order indices by name, from a list in that order."""
        rest, pairs = iter(indices), [(self.singles[i], self.singles[j]) for i, j in self.pairs]
        return tuple(
            {key: next(rest) for key in keys} for keys in (self.labels, self.labels, pairs)
        )

    def points(self, rows: np.ndarray) -> np.ndarray:
        """The runs of `rows`, which has shape (..., 2, inputs), as one list of points."""
        mixed = np.where(self._from_b, rows[..., 1:, :], rows[..., :1, :])
        return mixed.reshape(-1, self.prior.dimension)


class Rows:
    """Pairs of points A and B from a scrambled Sobol' sequence, dealt in blocks to the replicates.

    Each block is evenly spread by itself, and together they fill each other's gaps. So their mean
    is several times more exact than that of independent sequences, and their scatter errs high.
    """

    def __init__(self, prior: Prior, rng: np.random.Generator, normal: bool = False) -> None:
        self._prior, self._rng, self._normal = prior, rng, normal
        self._sequence = qmc.Sobol(2 * prior.dimension, rng=rng)

    def next(self, count: int) -> np.ndarray:
        """The next rows of each replicate, of shape (replicates, count, 2, inputs)."""
        prior = self._prior
        uniform = self._sequence.random(REPLICATES * count)
        z = special.ndtri(uniform + 2.0**-31).reshape(-1, prior.dimension)  # never exactly 0
        for at, block in prior.blocks:
            if isinstance(block, WeightedBlock):
                z[:, at] = block.to_normal(block.rvs(size=len(z), random_state=self._rng))
        return (z if self._normal else prior.from_normal(z)).reshape(REPLICATES, count, 2, -1)


def _is_dependent(block: Block) -> bool:
    if type(block) is JointNormal:
        return bool(np.tril(block.factor, -1).any())
    return not isinstance(block, Marginal)


def _checked(groups: Groups, prior: Prior, tied: list[tuple[str, ...]]) -> dict[str, list[str]]:
    if not isinstance(groups, Mapping):
        raise InputError("`groups` is a dict from a group's name to a list of its parameters.")
    for label, names in groups.items():
        if label in prior.names:
            raise InputError(f"The group {label!r} has a parameter's name. Give it another.")
        if isinstance(names, str) or not len(names):
            raise InputError(f"The group {label!r} must list parameters, not {names!r}.")
        for name in names:
            if name not in prior.names:
                raise unknown_name("free parameter", name, prior.names)
    for joint in tied:
        shared = {len(set(joint) & set(names)) for names in groups.values()} - {0}
        if shared != {len(joint)}:
            raise InputError(
                f"The parameters {', '.join(joint)} are dependent, so they have no Sobol' indices "
                f"of their own. Keep them in one group: groups={{'joint': {list(joint)}}}."
            )
    return {label: list(names) for label, names in groups.items()}
