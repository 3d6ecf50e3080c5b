"""A model, a belief and the candidates' noise together: all that the estimators see."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from femphys.core.chunks import chunks
from femphys.design.experiment.belief import Belief
from femphys.design.experiment.features import Part

#: The numbers of the candidates that are measured.
Design = tuple[int, ...]
#: Some columns of the features, or all, at the model's own columns of z. NaN where a run fails.
Source = Callable[[np.ndarray, np.ndarray | None], np.ndarray]

STEP = 1e-5  # of u, for finite differences


class Experiment:
    """`experiment(u)` has a row of features for each point, followed by the unknown noise levels.

    batch: how many points `source` may be given at a time.
    runs_left: how many more points it can be given.
    """

    def __init__(
        self,
        source: Source,
        parts: list[Part],
        belief: Belief,
        levels: int,
        batch: int,
        runs_left: Callable[[], float],
    ) -> None:
        self._source, self._batch = source, batch
        self.parts, self.belief, self.runs_left = parts, belief, runs_left
        self.size, self.width = parts[-1].columns.stop, parts[-1].columns.stop + levels
        self.model_dimension = belief.dimension - levels
        #: The parts whose data have been taken already.
        self.taken = [part for part in self.parts if part.values is not None]
        self.is_plain = all(part.is_plain for part in self.parts)
        polynomial = 50 * self.model_dimension**2 if runs_left() == np.inf else 0
        self.run_cost = 500 + 10 * self.width + polynomial  # of one point, in about nanoseconds

    def __call__(self, u: np.ndarray) -> np.ndarray:
        prior, z = self.belief.prior, self.belief.z(u.reshape(-1, u.shape[-1]))
        result = np.full((len(z), self.width), np.nan)
        allowed = None if prior.is_standard else np.flatnonzero(prior.log_density(z) > -np.inf)
        for at in chunks(len(z if allowed is None else allowed), 1, self._batch):
            rows = at if allowed is None else allowed[at]
            result[rows, : self.size] = self._source(z[rows, : self.model_dimension], None)
        for column, (at, block) in enumerate(prior.blocks[::-1][: self.width - self.size]):
            result[:, -1 - column] = block.from_normal(z[:, at])[:, 0]
        return result.reshape(*u.shape[:-1], self.width)

    def narrowed(self, candidates: Sequence[int]) -> "Experiment":
        """Of only these candidates, in this order, and the data already taken."""
        kept = [*(self.parts[c] for c in candidates), *self.taken]
        ends = itertools.pairwise(np.cumsum([0, *(len(part.indices) for part in kept)]).tolist())
        parts = [replace(part, columns=slice(*end)) for part, end in zip(kept, ends, strict=True)]
        columns, levels = np.concatenate([part.indices for part in kept]), self.width - self.size
        return Experiment(
            lambda z, some: self._source(z, columns if some is None else columns[some]),
            parts,
            self.belief,
            levels,
            self._batch,
            self.runs_left,
        )

    def failed(self, features: np.ndarray) -> np.ndarray:
        return np.isnan(features @ np.ones(self.width, dtype=features.dtype))

    def log_belief(self, u: np.ndarray, features: np.ndarray) -> np.ndarray:
        """The log of the prior times the likelihood of the data already taken."""
        total = self.belief.log_prior(u)
        for part in self.taken:
            assert part.values is not None
            levels = part.levels(features)
            total += part.noise.log_density(part.values, features[..., part.columns], levels)
        return np.where(self.failed(features), -np.inf, total)

    def log_weight(self, u: np.ndarray, features: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Of points whose coordinates `free` were drawn from the reference."""
        if self.belief.is_standard:
            return np.where(self.failed(features), -np.inf, 0.0)
        return self.log_belief(u, features) - self.belief.log_reference(free)

    def observe(self, features: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """Simulated data, from standard normal draws."""
        y = features[:, : self.size] + normal
        for part in (part for part in self.parts if not part.is_plain):
            at = part.columns
            y[:, at] = part.noise.perturb(features[:, at], normal[:, at], part.levels(features))
        return y

    def slopes(self, u: np.ndarray, features: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """The features a step away along each column of `axes`, of shape (n, axes, width).

        Where that run fails they are mirrored from the other side, or else left unchanged.
        """
        steps = STEP * axes.T
        beside = self(u[:, None] + steps)
        rows, columns = np.nonzero(self.failed(beside))
        if len(rows):
            mirrored = 2 * features[rows] - self(u[rows] - steps[columns])
            beside[rows, columns] = np.where(np.isnan(mirrored), features[rows], mirrored)
        return beside
