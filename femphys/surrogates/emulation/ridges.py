"""A stand-in for a rough model of many parameters: a quadratic, plus steps and hinges.

    f(t) = quadratic(t) + Σ cₖ φₖ(uₖ(t))

Each φ is a smoothed step or hinge across the border u = 0, and can sharpen into a jump or a kink.
Most borders are planes, as in projection pursuit. The coefficients are linear, so Gauss-Newton
moves only the borders, by variable projection.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from femphys.surrogates.emulation.basis import monomials

_MOST_CURVED = 2  # borders
_DIRECTIONS = 24  # among the outputs, by which the borders are placed
_CANDIDATES = 256
_STIFFNESS = 0.02  # the cost of a coefficient, as a misfit
_BLUNTNESS = 0.003  # and of a border's sharpness
_STRAIGHTNESS = 0.1  # and of its curvature
_ITERATIONS = 30


@dataclass(frozen=True)
class Ridges:
    """`borders` has a row for each ridge, with the coefficients of the `monomials` in its u."""

    borders: np.ndarray
    is_step: np.ndarray
    is_curved: np.ndarray

    def __len__(self) -> int:
        return len(self.borders)

    def __getitem__(self, rows: np.ndarray) -> "Ridges":
        return Ridges(*(part[rows] for part in vars(self).values()))

    def __add__(self, other: "Ridges") -> "Ridges":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Ridges(*map(np.concatenate, pairs))

    def shapes(self, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """φ and φ' of each ridge, at the monomials `s`."""
        u = s @ self.borders.T
        step = special.expit(u)
        hinge = np.maximum(u, 0) - np.log(np.maximum(step, 1 - step))
        return np.where(self.is_step, step, hinge), step * np.where(self.is_step, 1 - step, 1)

    def terms(self, s: np.ndarray) -> np.ndarray:
        """Those that f is linear in, the ridges first."""
        return np.hstack([self.shapes(s)[0], s])


@dataclass(frozen=True)
class Sample:
    """Outputs `y` in units of their noise, at points `t` with monomials `s`, all times `weight`."""

    t: np.ndarray
    s: np.ndarray
    y: np.ndarray
    weight: np.ndarray  # a column

    @classmethod
    def of(cls, t: np.ndarray, y: np.ndarray, weight: np.ndarray) -> "Sample":
        y = y * weight[:, None]
        if y.shape[1] > _DIRECTIONS:
            y = y @ np.linalg.svd(y, full_matrices=False)[2][:_DIRECTIONS].T
        return cls(t, monomials(t), y, weight[:, None])

    def by_degree(self, constant: float, linear: float, quadratic: float) -> np.ndarray:
        dimension = self.t.shape[1]
        counts = 1, dimension, self.s.shape[1] - dimension - 1
        return np.repeat([constant, linear, quadratic], counts)


class Regression:
    """The best coefficients of some ridges."""

    def __init__(self, ridges: Ridges, sample: Sample) -> None:
        self.ridges, self._sample = ridges, sample
        terms = ridges.terms(sample.s) * sample.weight
        stiffness = _STIFFNESS * np.append(np.ones(len(ridges)), sample.by_degree(1e-3, 0.1, 30))
        self._rigidity = sample.by_degree(0, _BLUNTNESS, _STRAIGHTNESS) ** 2
        stacked = np.vstack([terms, np.diag(stiffness)])
        q, self._r = linalg.qr(stacked, mode="economic", overwrite_a=True, check_finite=False)
        self._q = q[: len(terms)]
        self._coefficients = self._solve(sample.y)
        self._misfits = sample.y - terms @ self._coefficients
        self.cost = np.sum(self._misfits**2) + np.sum(stiffness**2 @ self._coefficients**2)
        self.cost += np.sum(ridges.borders**2 @ self._rigidity)

    def coefficients(self, y: np.ndarray) -> np.ndarray:
        """Of the `terms`, for any outputs of the same runs."""
        return self._solve(y * self._sample.weight)

    def _solve(self, weighted: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self._r, self._q.T @ weighted, check_finite=False)

    def _worth(self) -> np.ndarray:
        """What the cost would rise by without each ridge."""
        count = len(self.ridges)
        variances = np.sum(np.linalg.inv(self._r)[:count] ** 2, axis=1)
        return np.sum(self._coefficients[:count] ** 2, axis=1) / variances

    def without_weakest(self) -> "Regression":
        return Regression(self.ridges[np.argsort(self._worth())[1:]], self._sample)

    def with_curves(self) -> "Regression":
        """The strongest steps may bend."""
        curved = self.ridges.is_curved.copy()
        order = np.argsort(-self._worth() * (self.ridges.is_step & ~curved))
        curved[order[: _MOST_CURVED - curved.sum()]] = True
        return Regression(replace(self.ridges, is_curved=curved), self._sample)

    def with_one_more(self, rng: np.random.Generator) -> "Regression":
        """The best of some random planes through the runs that are worst off."""
        sample, sizes = self._sample, np.sum(self._misfits**2, axis=1) + 1e-300
        through = rng.choice(sample.t, _CANDIDATES, p=sizes / sizes.sum())
        # Borders tend to lie across an output's slope, another border, or one parameter.
        linear = slice(1, 1 + sample.t.shape[1])
        slopes = np.linalg.lstsq(sample.s[:, : linear.stop] * sample.weight, sample.y)[0][1:].T
        known = np.vstack([slopes, self.ridges.borders[:, linear], np.eye(sample.t.shape[1])])
        w: np.ndarray = _unit(known[rng.integers(len(known), size=_CANDIDATES)]) * rng.choice(
            [-1, 1], (_CANDIDATES, 1)
        )
        w = w + rng.standard_normal(w.shape) * 10 ** rng.uniform(-2, 0.5, (_CANDIDATES, 1))
        borders = np.zeros((_CANDIDATES, sample.s.shape[1]))
        borders[:, linear] = w = _unit(w) * 10 ** rng.uniform(0, 1, (_CANDIDATES, 1))
        borders[:, 0] = rng.standard_normal(_CANDIDATES) - np.vecdot(w, through)
        offered = Ridges(borders, rng.random(_CANDIDATES) < 0.5, np.zeros(_CANDIDATES, dtype=bool))
        columns = offered.shapes(sample.s)[0] * sample.weight
        new = np.sum(columns**2, axis=0) - np.sum((self._q.T @ columns) ** 2, axis=0)
        relief = np.sum((columns.T @ self._misfits) ** 2, axis=1) / (new + _STIFFNESS**2)
        return Regression(self.ridges + offered[relief.argmax(keepdims=True)], sample)

    def improved(self, iterations: int) -> "Regression":
        """By the damped steps of Levenberg and Marquardt."""
        free = np.nonzero(self.ridges.is_curved[:, None] | (self._sample.by_degree(1, 1, 0) > 0))
        best, damping = self, 1e-3
        for _ in range(iterations):
            curvature, descent = best._linearised(*free)
            for _ in range(6):
                borders = best.ridges.borders.copy()
                damped = curvature + damping * np.diag(np.abs(curvature.diagonal()) + 1e-6)
                borders[free] += np.linalg.solve(damped, descent)
                tried = Regression(replace(best.ridges, borders=borders), self._sample)
                if tried.cost < best.cost:
                    break
                damping *= 8
            if not tried.cost < 0.998 * best.cost:
                break
            best, damping = tried, damping / 5
        return best

    def _linearised(self, ridge: np.ndarray, monomial: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Half the cost's curvature and descent along these entries of the borders."""
        sample, own = self._sample, self._coefficients[: len(self.ridges)]
        moves = (self.ridges.shapes(sample.s)[1] * sample.weight)[:, ridge] * sample.s[:, monomial]
        absorbed, rigidity = self._q.T @ moves, self._rigidity[monomial]
        curvature = (moves.T @ moves - absorbed.T @ absorbed) * (own @ own.T)[np.ix_(ridge, ridge)]
        descent = np.sum(moves * (self._misfits @ own.T)[:, ridge], axis=0)
        descent -= rigidity * self.ridges.borders[ridge, monomial]
        return curvature + np.diag(rigidity), descent


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)


def pursue(start: Ridges | None, sample: Sample, rng: np.random.Generator) -> Regression:
    """Renew the weakest ridges of a `start`, and add as many as the runs bear."""
    count, dimension = sample.t.shape
    if start is None:
        none = np.empty(0, dtype=bool)
        fit = Regression(Ridges(sample.s[:0], none, none), sample)
    else:
        fit = Regression(start, sample).improved(_ITERATIONS // 3)
        fit = fit.without_weakest().without_weakest()
    most = np.clip(count // (3 * dimension + 3), 2, min(dimension + 8, 24))
    while len(fit.ridges) < most:
        if len(fit.ridges) >= 2 and count > 3 * sample.s.shape[1]:
            fit = fit.with_curves()
        fit = fit.with_one_more(rng).improved(_ITERATIONS // 5)
    return fit.improved(_ITERATIONS)
