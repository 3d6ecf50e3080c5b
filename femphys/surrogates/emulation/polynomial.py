"""A sparse polynomial through scattered runs, which knows where it is unsure.

Its coefficients have a normal prior that decays with their degree, at rates chosen by the marginal
likelihood. So it takes any number of runs, anywhere, and finds which variables matter. All
algebra is by QR of the terms, never their Gram matrix, which keeps twelve digits and not six.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from femphys.surrogates.emulation.basis import Basis, largest_terms
from femphys.surrogates.pod import POD

_MAX_TERMS = 3000
_NUMBERS_IN_CACHE = 60_000
_MANY_COLUMNS = 16
_UNKNOWN, _FARTHEST = 3.0, 2.5


@dataclass(frozen=True)
class Sample:
    """Values `y` at points `t` in [-1, 1]^d. A point's `slack` excuses a misfit there."""

    t: np.ndarray
    y: np.ndarray
    slack: np.ndarray


def first_settings(dimension: int) -> np.ndarray:
    """The decay rates of `Basis.traits`, then the logs of the scatter and of the worth of slack."""
    return np.array([*[0.8] * dimension, 0.2, 0.1, 0.2, -12.0, -5.0])


def local_settings(dimension: int) -> np.ndarray:
    """A start for models that a low degree fits only where there is no slack."""
    return np.array([*[0.5] * dimension, 0.1, 0.5, 0.2, -12.0, -2.0])


def blames_scatter(settings: np.ndarray) -> bool:
    """Settings tuned to too few runs can take all variation for noise."""
    return bool(settings[-2] > -6)


def excuses(settings: np.ndarray) -> float:
    """The misfit, relative to the leading terms, that scatter or a unit of slack may explain."""
    return float(np.exp(settings[-2:].max()))


def basis_for(settings: np.ndarray, points: int) -> Basis:
    return Basis(largest_terms(settings[:-2], min(3 * points + 20, _MAX_TERMS)))


def _scatter(settings: np.ndarray, slack: np.ndarray) -> np.ndarray:
    return np.hypot(np.exp(settings[-2]), np.exp(settings[-1]) * slack)


def _columns(
    settings: np.ndarray, basis: Basis, terms: np.ndarray, slack: np.ndarray
) -> np.ndarray:
    """The matrix A for which A'A is the prior covariance of the values."""
    weights = np.exp(-basis.traits @ settings[:-2])
    return np.vstack([terms * weights[:, None], np.diag(_scatter(settings, slack))])


def _surprise(r: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    white = linalg.solve_triangular(r, y, trans="T", check_finite=False)
    norm = np.linalg.norm(white) + 1e-150
    return len(y) * np.log(norm) + np.log(np.abs(np.diag(r))).sum(), white / norm


def surprise(settings: np.ndarray, basis: Basis, sample: Sample) -> float:
    """Minus the log marginal likelihood, at the best overall amplitude."""
    columns = _columns(settings, basis, basis(sample.t), sample.slack)
    return _surprise(np.linalg.qr(columns, mode="r"), sample.y)[0]


def tune(settings: np.ndarray, sample: Sample) -> tuple[float, np.ndarray]:
    """The least surprise near these settings, and its settings. A weak prior keeps them sane."""
    count, dimension = sample.t.shape
    basis = basis_for(settings, count)
    terms = basis(sample.t)
    usual, leeway = first_settings(dimension), np.array([*[2.0] * dimension, 3, 0.4, 10, 15, 15])
    # Steps in which the surprise curves about equally along every setting.
    leading = basis.traits[np.argsort(basis.traits @ settings[:-2])[:count]]
    step = np.append(2 / np.sqrt(count * leading.var(axis=0) + 2), [1, 1])

    def objective(steps: np.ndarray) -> tuple[float, np.ndarray]:
        tried = steps * step
        columns = _columns(tried, basis, terms, sample.slack)
        q, r = linalg.qr(columns, mode="economic", check_finite=False, overwrite_a=True)
        value, white = _surprise(r, sample.y)
        by_log_weight = np.sum(q**2, axis=1) - count * np.sum((q @ white) ** 2, axis=1)
        by_term, by_point = np.split(by_log_weight, [len(terms)])
        plain = (np.exp(tried[-2]) / _scatter(tried, sample.slack)) ** 2
        gradient = np.append(-by_term @ basis.traits, [by_point @ plain, by_point @ (1 - plain)])
        unusual = (tried - usual) / leeway
        return value + unusual @ unusual / 2, (gradient + unusual / leeway) * step

    limits = np.array([*[(0.03, 14)] * dimension, (0, 25), (0, 1.5), (0, 28), (-30, 0), (-28, 2)])
    best = optimize.minimize(
        objective,
        settings / step,
        jac=True,
        method="L-BFGS-B",
        bounds=limits / step[:, None],
        options={"maxfun": 20, "ftol": 1e-5, "gtol": 0.2},
    )
    return best.fun, best.x * step


def with_less_scatter(settings: np.ndarray, sample: Sample) -> np.ndarray:
    """Settings that were tuned on part of a sample, with no more scatter than all of it needs."""
    basis = basis_for(settings, len(sample.t))
    least, step = surprise(settings, basis, sample), -1.5 * np.eye(len(settings))[-2]
    while settings[-2] > -12 and (value := surprise(settings + step, basis, sample)) < least:
        settings, least = settings + step, value
    return settings


def _reach(basis: Basis, weights: np.ndarray) -> np.ndarray:
    """How far out each variable may go before its last term alone outweighs the whole signal.

    Beyond that the fit is held constant. Its spread already says that nothing is known there, and
    it would only grow to absurd sizes.
    """
    last = basis.degrees.argmax(axis=0)
    growth = np.log(2 * _UNKNOWN) - np.log(weights[last] + 1e-300)
    return np.minimum(np.cosh(np.minimum(growth / basis.degrees.max(axis=0), 9)), _FARTHEST)


class Polynomial:
    """The posterior mean of the coefficients, and the spread around it."""

    def __init__(self, settings: np.ndarray, sample: Sample) -> None:
        self._basis = basis_for(settings, len(sample.t))
        self._weights = np.exp(-self._basis.traits @ settings[:-2])
        self._floor, self._reach = np.exp(settings[-2]), _reach(self._basis, self._weights)
        columns = _columns(settings, self._basis, self._basis(sample.t), sample.slack)
        self._q, self._r = linalg.qr(columns, mode="economic", check_finite=False)
        #: Row i is the error with which the points before it predict point i, over their spread.
        self.innovations = self._whiten(sample.y)

    def _terms(self, t: np.ndarray) -> np.ndarray:
        return self._basis(np.clip(t, -self._reach, self._reach))

    def _whiten(self, y: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self._r, y, trans="T", check_finite=False)

    def through(
        self, y: np.ndarray, scales: np.ndarray | None = None, loss: float = 0.0
    ) -> Callable[[np.ndarray], np.ndarray]:
        """The fit to any values `y` at the sample's points, as a function of rows of t.

        Many columns vary in few ways. Given `scales`, only those ways are evaluated, which changes
        a column by about `loss` times its scale.
        """
        white = self._whiten(y)
        if scales is not None and y.shape[1] >= _MANY_COLUMNS:
            scales = np.maximum(scales, 1e-7 * np.abs(white).max(axis=0)) + 1e-300
            pod = POD(white / scales, loss, relative=False)
            if 0 < pod.rank < y.shape[1] / 2:
                amounts, modes = self._sum_of_terms(pod.project(white / scales)), pod.modes * scales
                return lambda t: amounts(t) @ modes
        return self._sum_of_terms(white)

    def _sum_of_terms(self, white: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        step = max(_NUMBERS_IN_CACHE // len(self._weights), 128)
        coefficients = self._weights[:, None] * (self._q[: len(self._weights)] @ white)

        def at(t: np.ndarray) -> np.ndarray:
            values = np.empty((len(t), coefficients.shape[1]))
            for start in range(0, len(t), step):
                rows = slice(start, start + step)
                np.matmul(self._terms(t[rows]).T, coefficients, out=values[rows])
            return values

        return at

    @property
    def decay(self) -> float:
        """The size of the last term that the points can resolve, over that of the first bend."""
        bends = np.sort(self._weights[self._basis.degrees.sum(axis=1) > 1])[::-1]
        resolved = np.clip(len(self._r) - self._basis.degrees.shape[1] - 2, 0, len(bends) - 1)
        return float(bends[resolved] / bends[0]) if len(bends) else 0.0

    def left_out(self) -> np.ndarray:
        """Row i is the error with which all other points predict point i."""
        inverse = linalg.solve_triangular(self._r, np.eye(len(self._r)), check_finite=False)
        return inverse @ self.innovations / np.sum(inverse**2, axis=1)[:, None]

    def _unexplained(self, t: np.ndarray) -> np.ndarray:
        """Columns whose inner products are the posterior covariance between the points."""
        terms = self._terms(t) * self._weights[:, None]
        remainder = -self._q @ (self._q[: len(terms)].T @ terms)
        remainder[: len(terms)] += terms
        return remainder

    def spread(self, t: np.ndarray) -> np.ndarray:
        """The error to expect at each point, as a multiple of a typical innovation."""
        parts = np.array_split(t, len(t) // 512 + 1)
        norms = [np.linalg.norm(self._unexplained(part), axis=0) for part in parts]
        return np.hypot(np.concatenate(norms), self._floor)

    def correlation(self, t: np.ndarray) -> np.ndarray:
        """Of the errors at these points."""
        remainder = self._unexplained(t)
        remainder /= np.hypot(np.linalg.norm(remainder, axis=0), self._floor)
        correlation = remainder.T @ remainder
        np.fill_diagonal(correlation, 1)
        return correlation
