"""The Gaussian process: how it is fitted, and the fitted process."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
from scipy.linalg import lapack

from femphys.core.chunks import in_chunks
from femphys.core.errors import InputError
from femphys.surrogates.constraints import Checks, spread
from femphys.surrogates.process.hyperparameters import climb, likeliest, plausible, typical
from femphys.surrogates.process.kernel import Likelihood, covariance, kernel
from femphys.surrogates.process.paths import Paths

MOST_ROWS = 5000
_MOST_RUNS = 1000
_MOST_ROWS_TO_AVERAGE = 150
_MOST_ROWS_TO_SKETCH = 300


@dataclass(frozen=True)
class FittedProcess:
    """An equal mixture of posteriors, one for each row of `hyper`, of `offset + scale * y`."""

    points: np.ndarray
    y: np.ndarray
    hyper: np.ndarray
    offset: float
    scale: float

    @classmethod
    def sketch(cls, points: np.ndarray, y: np.ndarray) -> "FittedProcess":
        """A quick fit, from one start and a few hundred of the measurements."""
        some = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS_TO_SKETCH]
        offset, scale = float(y.mean()), spread(y)
        likelihood = Likelihood(points[some], (y[some] - offset) / scale)
        hyper = climb(likelihood, typical(points.shape[1])).x
        return cls(likelihood.points, likelihood.y, hyper[None], offset, scale)

    @functools.cached_property
    def _whitening(self) -> np.ndarray:
        """L⁻¹, where L Lᵀ = C."""
        factors = np.linalg.cholesky(covariance(self.points, self.hyper))
        return np.array([lapack.dtrtri(factor.T)[0].T for factor in factors])

    def solve(self, right: np.ndarray) -> np.ndarray:
        """C⁻¹ right, for each set of hyperparameters."""
        return self._whitening.mT @ (self._whitening @ right)

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        return self.solve(self.y[:, None])

    @property
    def log_marginal_likelihood(self) -> float:
        return float(Likelihood(self.points, self.y)(self.hyper).mean())

    @property
    def noise_variance(self) -> float:
        return float(self.scale**2 * np.exp(self.hyper[:, -1]).mean())

    @property
    def left_out_error(self) -> float:
        """The RMS error of each measurement's prediction from all others."""
        misses = self._weights[..., 0] / np.sum(self._whitening**2, axis=1)
        return float(self.scale * np.sqrt(np.mean(misses**2)))

    def mean(self, points: np.ndarray) -> np.ndarray:
        def of(chunk: np.ndarray) -> np.ndarray:
            return (kernel(chunk, self.points, self.hyper) @ self._weights).mean(axis=(0, 2))

        return self.offset + self.scale * in_chunks(of, points, self._weights.size)

    def variance(self, points: np.ndarray) -> np.ndarray:
        """Of the function itself, without the noise of a measurement."""

        def of(chunk: np.ndarray) -> np.ndarray:
            cross = kernel(chunk, self.points, self.hyper)
            explained = cross @ self._whitening.mT
            within = np.exp(self.hyper[:, -2:-1]) - np.vecdot(explained, explained)
            return np.maximum(within, 0).mean(axis=0) + (cross @ self._weights).var(axis=0)[:, 0]

        return self.scale**2 * in_chunks(of, points, self._weights.size)

    def draw(self, count: int, rng: np.random.Generator, rough: bool = False) -> Paths:
        return Paths(self, count, rng, rough)


@dataclass(frozen=True)
class GaussianProcess:
    """A squared-exponential kernel with a length scale for each input, and fitted noise.

    update: how simulator runs enter. "discrepancy" adds a process of the measurements' departure
        to a process of the runs. "warm_start" keeps only the runs' hyperparameters, as a start.
    hyperparameters: "average" mixes the plausible ones. With "likeliest", or with more than 150
        measurements, it takes the likeliest.
    penalty_weight: λ in log likelihood - λ penalty, in the constraints' units. It draws the
        hyperparameters toward the constraints, which are met in any case.
    """

    update: Literal["discrepancy", "warm_start"] = "discrepancy"
    hyperparameters: Literal["average", "likeliest"] = "average"
    penalty_weight: float | None = None

    label: ClassVar[str] = "process"

    def __post_init__(self) -> None:
        if self.update not in ("discrepancy", "warm_start"):
            raise InputError(f"`update` is 'discrepancy' or 'warm_start', not {self.update!r}.")
        if self.hyperparameters not in ("average", "likeliest"):
            given = self.hyperparameters
            raise InputError(f"`hyperparameters` is 'average' or 'likeliest', not {given!r}.")
        if not 0 <= (self.penalty_weight or 0) < np.inf:
            raise InputError("`penalty_weight` must be 0 or more.")

    def is_overconfident(self, rows: int) -> bool:
        return self.hyperparameters == "likeliest" and rows <= _MOST_ROWS_TO_AVERAGE

    def pretrain(
        self, points: np.ndarray, y: np.ndarray, rng: np.random.Generator
    ) -> FittedProcess:
        some = rng.permutation(len(y))[:_MOST_RUNS]
        return replace(self, hyperparameters="likeliest").fit(points[some], y[some], rng)[0]

    def fit(
        self,
        points: np.ndarray,
        y: np.ndarray,
        rng: np.random.Generator,
        checks: Sequence[Checks] = (),
        pretrained: FittedProcess | None = None,
    ) -> tuple[FittedProcess, ...]:
        """The processes whose sum is the surrogate. `points` are scaled to a box of width 1."""
        if len(y) > MOST_ROWS:
            raise InputError(
                f"A Gaussian process takes at most {MOST_ROWS:,} measurements, not {len(y):,}. "
                "Use some of them, or a Network."
            )
        checks = [check.at_most(2048) for check in checks if self.penalty_weight]
        if pretrained is not None and self.update == "discrepancy":
            checks = [check.on_top_of(pretrained.mean) for check in checks]
            return pretrained, *self.fit(points, y - pretrained.mean(points), rng, checks)
        offset, scale = float(y.mean()), spread(y)
        penalties = [(check.weight(self.penalty_weight), check) for check in checks]
        likelihood = Likelihood(points, (y - offset) / scale, offset, scale, penalties)
        hyper = likeliest(likelihood, rng, None if pretrained is None else pretrained.hyper[0])
        if self.hyperparameters == "average" and len(y) <= _MOST_ROWS_TO_AVERAGE:
            fewer = [(weight, check.at_most(256)) for weight, check in penalties]
            hyper = plausible(replace(likelihood, penalties=fewer), hyper, rng)
        return (FittedProcess(points, likelihood.y, np.atleast_2d(hyper), offset, scale),)
