"""Moving a function onto its constraints, by the change that the measurements mind least.

A change is k(x, centres) B v. Its |v|² is its norm under the posterior of a plain Gaussian process,
so it is smooth, and small where something was measured. The least one that meets linear constraints
solves a quadratic programme. Nonlinear ones are replaced by their tangents, anew until the
surrogate's mean meets them. Its draws then meet the last tangents.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize

from femphys.core.chunks import chunks, in_chunks
from femphys.surrogates.constraints import Checks
from femphys.surrogates.process.kernel import exponent_columns, exponent_rows
from femphys.surrogates.process.process import FittedProcess

Function = Callable[[np.ndarray], np.ndarray]

#: The violation that is let pass, as a share of the outputs' spread.
TOLERANCE = 1e-3
_MOST_CENTRES = 400
_MOST_LINEARISATIONS = 12
_GIVE = 1e-6  # of each constraint, which spares wild changes where they leave little room


@dataclass(frozen=True)
class Projection:
    """Onto Σⱼ slopes[i, j] f(points[places[i, j]]) ≤ limits[i], and lower ≤ f ≤ upper everywhere.

    `basis` is B, and `of_mean` is v for the surrogate's mean.
    """

    centres: np.ndarray
    hyper: np.ndarray
    basis: np.ndarray
    of_mean: np.ndarray
    points: np.ndarray
    places: np.ndarray
    slopes: np.ndarray
    limits: np.ndarray
    lower: float
    upper: float

    @classmethod
    def of(cls, mean: Function, checks: Sequence[Checks], plain: FittedProcess) -> "Projection":
        """For a surrogate with this mean. `plain` is a process of the same measurements."""
        points = np.vstack([check.all_points for check in checks])
        centres, hyper, basis = _changes(plain, checks)
        ranges = np.array([check.constraint.range for check in checks])
        bounds, v = (ranges[:, 0].max(), ranges[:, 1].min()), np.zeros(basis.shape[1])
        outputs = start = mean(points)
        for _ in range(_MOST_LINEARISATIONS):
            places, slopes, limits = _tangents(checks, outputs)
            found = cls(centres, hyper, basis, v, points, places, slopes, limits, *bounds)
            if found._excess(outputs).max() <= TOLERANCE:
                break
            v, before = _least_change(found._responses, found._excess(start)), outputs
            outputs = start + found._change(v)(points)
            if np.abs(outputs - before).max() < TOLERANCE * plain.scale:
                break
        return found

    def for_mean(self, mean: Function) -> "Projection":
        """Onto the same constraints, for a surrogate with another mean."""
        return replace(self, of_mean=self._least_changes(mean(self.points)[:, None])[:, 0])

    def mean(self, function: Function) -> Function:
        return self._moved(function, self.of_mean)

    def draws(self, functions: Function) -> Function:
        """Each of `functions`, which give a column each, moved by its own least change."""
        return self._moved(functions, self._least_changes(functions(self.points)))

    def _least_changes(self, outputs: np.ndarray) -> np.ndarray:
        excesses = self._excess(outputs)
        v = np.zeros((len(self.of_mean), excesses.shape[1]))
        for column in np.flatnonzero(excesses.max(axis=0) > TOLERANCE):
            v[:, column] = _least_change(self._responses, excesses[:, column])
        return v

    def _moved(self, function: Function, v: np.ndarray) -> Function:
        change = self._change(v) if v.any() else lambda points: 0
        return lambda points: np.clip(function(points) + change(points), self.lower, self.upper)

    def _change(self, v: np.ndarray) -> Function:
        weights = self.basis @ v
        return lambda points: in_chunks(
            lambda some: _kernel(some, self.centres, self.hyper) @ weights, points, len(weights)
        )

    def _excess(self, outputs: np.ndarray) -> np.ndarray:
        return (np.einsum("ij,ij...->...i", self.slopes, outputs[self.places]) - self.limits).T

    @functools.cached_property
    def _responses(self) -> np.ndarray:
        """How each constraint's excess grows with v."""
        responses = np.empty((len(self.places), self.basis.shape[1]))
        for rows in chunks(len(responses), len(self.centres)):
            kernels = _kernel(np.vstack(self.points[self.places[rows]]), self.centres, self.hyper)
            kernels = kernels.reshape(*self.slopes[rows].shape, -1)
            responses[rows] = np.einsum("ij,ijc->ic", self.slopes[rows], kernels) @ self.basis
        return responses


def _kernel(points: np.ndarray, centres: np.ndarray, hyper: np.ndarray) -> np.ndarray:
    """1 / (1 + r² / 2), which mixes all length scales, and so can mend a function of any."""
    denominator = 1 - exponent_rows(points) @ exponent_columns(centres, hyper)
    return np.reciprocal(denominator, out=denominator)


def _changes(plain: FittedProcess, checks: Sequence[Checks]) -> tuple[np.ndarray, ...]:
    """The centres, the kernel's hyperparameters, and B."""
    *lengths, signal, noise = np.exp(plain.hyper[0])
    # With few measurements the process may be far too sure of itself.
    hyper = np.log([*np.clip(lengths, 0.2, 2), 1, 1])
    noise = np.clip(noise / signal, 0.1 / len(plain.y), 1)
    rng, sources = np.random.default_rng(0), [plain.points, *(c.all_points for c in checks)]
    turns = np.concatenate([rng.permutation(len(source)) for source in sources])
    centres = np.vstack(sources)[np.argsort(turns, kind="stable")[: 2 * _MOST_CENTRES]]
    # Pivoting takes the centres that add most first, and stops when the rest add nothing.
    factor, order, rank, _ = linalg.lapack.dpstrf(_kernel(centres, centres, hyper), tol=1e-7)
    rank = min(rank, _MOST_CENTRES)
    centres, prior = centres[order[:rank] - 1], np.linalg.inv(np.triu(factor[:rank, :rank]))
    at_data = _kernel(plain.points, centres, hyper) @ prior
    precision = np.eye(rank) + at_data.T @ at_data / noise
    return centres, hyper, plain.scale * prior @ np.linalg.inv(linalg.cholesky(precision))


def _tangents(checks: Sequence[Checks], outputs: np.ndarray) -> tuple[np.ndarray, ...]:
    """`places`, `slopes` and `limits` of all constraints, linearised at `outputs`."""
    widest, start, found = max(len(check.points) for check in checks), 0, []
    for check in checks:
        places = start + np.arange(len(check.points) * len(check)).reshape(-1, len(check))
        start, unused = start + places.size, ((0, 0), (0, widest - len(places)))
        for slopes, limits in check.tangents(outputs[places]):
            found.append((np.pad(places.T, unused), np.pad(slopes.T, unused), limits))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _least_change(responses: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """The shortest v with excess + R v ≤ 0. It is -Rᵀλ, with λ ≥ 0 minimising |Rᵀλ|²/2 - λ·excess.

    Few constraints bind. So it solves for the most violated, keeps those that bind, and repeats.
    """
    v, binding = np.zeros(responses.shape[1]), np.empty(0, dtype=int)
    for _ in range(100):
        left = excess + responses @ v
        left[binding] = 0
        violated = np.flatnonzero(left > TOLERANCE)
        if not len(violated):
            break
        rows = np.r_[binding, violated[np.argsort(-left[violated])[: 64 + len(binding)]]]
        factor = np.linalg.cholesky(responses[rows] @ responses[rows].T + _GIVE * np.eye(len(rows)))
        target = linalg.solve_triangular(factor, excess[rows], lower=True, check_finite=False)
        pulls = optimize.nnls(factor.T, target, maxiter=10**6)[0]
        v, binding = -pulls @ responses[rows], rows[pulls > 0]
    return v
