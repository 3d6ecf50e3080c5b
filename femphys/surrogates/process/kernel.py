"""The squared-exponential kernel, and the likelihood of its hyperparameters.

    k(x, x') = s² exp(-½ Σ (xᵢ - x'ᵢ)² / lᵢ²),    C = K + σ² I

Hyperparameters are the logarithms of (l₁, ..., l_d, s², σ²), one set or a stack of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from femphys.surrogates.constraints import Checks


def exponent_rows(points: np.ndarray) -> np.ndarray:
    """With `exponent_columns`, the two factors whose product is log k."""
    return np.hstack([points, points**2, np.ones((len(points), 1))])


def exponent_columns(centres: np.ndarray, hyper: np.ndarray) -> np.ndarray:
    precision = np.exp(-2 * hyper[..., :-2, None])
    linear = precision * centres.T
    constant = hyper[..., -2:-1, None] - np.sum(linear * centres.T, axis=-2, keepdims=True) / 2
    return np.concatenate([linear, np.broadcast_to(-precision / 2, linear.shape), constant], -2)


def kernel(points: np.ndarray, centres: np.ndarray, hyper: np.ndarray) -> np.ndarray:
    return exponential(exponent_rows(points) @ exponent_columns(centres, hyper))


def exponential(exponent: np.ndarray) -> np.ndarray:
    """In place, and clear of the subnormal numbers that make arithmetic crawl."""
    return np.exp(np.maximum(exponent, -50, out=exponent), out=exponent)


def covariance(points: np.ndarray, hyper: np.ndarray) -> np.ndarray:
    matrix = kernel(points, points, hyper)
    np.einsum("...ii->...i", matrix)[...] += np.exp(hyper[..., -1:])
    return matrix


@dataclass(frozen=True)
class Likelihood:
    """-½ yᵀC⁻¹y - ½ log det C - (n/2) log 2π - Σ λ P, with each penalty P on the posterior mean.

    The outputs are `offset + scale * y`. `penalties` pairs each λ with its checks.
    """

    points: np.ndarray
    y: np.ndarray
    offset: float = 0.0
    scale: float = 1.0
    penalties: Sequence[tuple[float, Checks]] = ()

    def __call__(self, hyper: np.ndarray) -> np.ndarray:
        """The value for each of a stack of hyperparameters."""
        n = len(self.y)
        # Factorising C with y as a border also solves L z = y.
        bordered = np.full((len(hyper), n + 1, n + 1), 1e30)
        bordered[:, :n, :n] = covariance(self.points, hyper)
        bordered[:, n, :n] = self.y
        factor = np.linalg.cholesky(bordered)
        z = factor[:, n, :n]
        value = -np.vecdot(z, z) / 2 - np.log(np.einsum("hii->hi", factor)[:, :n]).sum(axis=1)
        if self.penalties:
            pairs = zip(factor[:, :n, :n], z, strict=True)
            alpha = np.array([lapack.dtrtrs(lower.T, right)[0] for lower, right in pairs])
        for weight, checks in self.penalties:
            means = np.array(
                [kernel(at, self.points, hyper) @ alpha[..., None] for at in checks.points]
            )
            value -= weight * checks.violation(self.offset + self.scale * means[..., 0]).mean(-1)
        return value - n / 2 * np.log(2 * np.pi)

    def with_gradient(self, hyper: np.ndarray) -> tuple[float, np.ndarray]:
        """The differential is Σ W ∘ dC, where W = (a/2 + b) aᵀ - C⁻¹/2 and a = C⁻¹y.

        b = C⁻¹ K*ᵀ g carries the penalties' gradient g at the check points back to C.
        """
        n, points = len(self.y), self.points
        matrix = covariance(points, hyper)
        factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=True)
        if failed:
            return -1e12, np.zeros_like(hyper)
        alpha = lapack.dpotrs(factor, self.y, lower=True)[0]
        value = -(self.y @ alpha + n * np.log(2 * np.pi)) / 2 - np.log(np.diag(factor)).sum()
        gradient, left = np.zeros_like(hyper), alpha / 2
        for weight, checks in self.penalties:
            cross = kernel(flat := checks.all_points, points, hyper)
            outputs = self.offset + self.scale * (cross @ alpha).reshape(-1, len(checks))
            value -= weight * checks.violation(outputs).mean()
            pull = checks.gradient(outputs).ravel() * (weight * self.scale / len(checks))
            active = np.flatnonzero(pull)
            pulled = pull[active, None] * cross[active]
            gradient[:-1] -= _through_kernel(pulled * alpha, flat[active], points, hyper)
            left += lapack.dpotrs(factor, pulled.sum(axis=0), lower=True)[0]
        # dC is symmetric, so one triangle of C⁻¹ with half its diagonal does for C⁻¹/2.
        triangle = lapack.dpotri(factor, lower=True, overwrite_c=True)[0].T
        np.einsum("ii->i", triangle)[:] /= 2
        weights = np.outer(left, alpha)
        weights -= triangle
        by_noise = np.trace(weights) * np.exp(hyper[-1])
        weights *= matrix
        gradient[:-1] += _through_kernel(weights, points, points, hyper)
        gradient[-2:] += -by_noise, by_noise
        return float(value), gradient


def _through_kernel(
    weighted: np.ndarray, rows: np.ndarray, columns: np.ndarray, hyper: np.ndarray
) -> np.ndarray:
    """The derivative of Σ W ∘ K by each log l and by log s², from `weighted` = W ∘ K."""
    d = rows.shape[1]
    sums = weighted @ exponent_rows(columns)
    squares = sums[:, -1] @ rows**2 + np.sum(sums[:, d:-1] - 2 * rows * sums[:, :d], axis=0)
    return np.append(squares * np.exp(-2 * hyper[:-2]), sums[:, -1].sum())
