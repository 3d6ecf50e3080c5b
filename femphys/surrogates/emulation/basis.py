"""The terms of polynomials: those of a quadratic, or chosen products of Chebyshev polynomials."""

import heapq
import math

import numpy as np
from scipy import special

_MAX_DEGREE = 120
_MOST_MIXED = 12  # variables. Beyond that a quadratic has no mixed terms


def monomials(t: np.ndarray) -> np.ndarray:
    """1, t and its products, along the last axis."""
    first, second = np.triu_indices(t.shape[-1])
    kept = (first == second) | (t.shape[-1] <= _MOST_MIXED)
    products = t[..., first[kept]] * t[..., second[kept]]
    return np.concatenate([np.ones_like(t[..., :1]), t, products], axis=-1)


def _traits(degrees: np.ndarray) -> np.ndarray:
    """What makes each term small: its coefficient is about exp(-traits @ rates).

    The columns are the degree in each variable, the number of other variables that it couples, the
    factorial decay of entire functions, and being nonlinear at all.
    """
    coupled = np.maximum((degrees > 0).sum(axis=1) - 1, 0)
    factorial = special.gammaln(degrees + 1).sum(axis=1)
    return np.column_stack([degrees, coupled, factorial, degrees.sum(axis=1) > 1])


def largest_terms(rates: np.ndarray, count: int) -> np.ndarray:
    """The degrees of the `count` terms that `rates` make largest, and of all linear ones."""
    *per_degree, coupling, factorial, _ = rates.tolist()
    dimension = len(per_degree)
    terms: list[tuple[int, ...]] = []
    queue = [(0.0, (0,) * dimension, 0)]
    while queue and len(terms) < count:
        cost, term, last = heapq.heappop(queue)
        terms.append(term)
        for axis in range(last, dimension):  # raising axes in order reaches each term once
            degree = term[axis] + 1
            step = per_degree[axis] + factorial * math.log(degree)
            step += coupling if degree == 1 and cost > 0 else 0
            if degree <= _MAX_DEGREE:
                heapq.heappush(
                    queue, (cost + step, (*term[:axis], degree, *term[axis + 1 :]), axis)
                )
    return np.unique(np.vstack([terms, np.eye(dimension, dtype=int)]), axis=0)


class Basis:
    def __init__(self, degrees: np.ndarray) -> None:
        self.degrees, self.traits = degrees, _traits(degrees)
        # A term has few factors however many variables there are, so keep only those.
        factors = int((degrees > 0).sum(axis=1).max(initial=1))
        axes = np.argsort(degrees == 0, axis=1, kind="stable")[:, :factors]
        self._rows = (np.take_along_axis(degrees, axes, axis=1) * degrees.shape[1] + axes).T

    def __call__(self, t: np.ndarray) -> np.ndarray:
        """The terms at the rows of `t`, of shape (terms, points)."""
        table = np.empty((max(self.degrees.max(), 1) + 1, *t.T.shape))
        table[0], table[1] = 1, t.T
        doubled = 2 * table[1]
        for degree in range(2, len(table)):
            np.multiply(doubled, table[degree - 1], out=table[degree])
            table[degree] -= table[degree - 2]
        table = table.reshape(-1, len(t))
        terms = table[self._rows[0]]
        for rows in self._rows[1:]:
            terms *= table[rows]
        return terms
