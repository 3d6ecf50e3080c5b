"""Information from nearest neighbours. Each function returns one term a sample, to be averaged."""

import functools

import numpy as np
from scipy.special import digamma

from femphys.design.mutual.neighbours import Tree, count_within

_FALSE_ALARMS = 0.005  # the share of evenly filled neighbourhoods that LNC corrects by default


def ksg(x: np.ndarray, y: np.ndarray, given: np.ndarray, k: int) -> np.ndarray:
    """I(X;Y|Z) = psi(k) - <psi(n_XZ + 1) + psi(n_YZ + 1) - psi(n_Z + 1)>

    Each n counts the other samples that are strictly closer, in its columns, than the k-th
    neighbour is in all of them. `given` may have no columns, and then n_Z + 1 = N.
    """
    radii = Tree(np.hstack([x, y, given])).nearest(k)[0][:, -1]
    psi = digamma(np.arange(1, len(x) + 1))
    terms = digamma(k) + (psi[count_within(given, radii)] if given.size else psi[-1])
    for block in (x, y):
        terms = terms - psi[count_within(np.hstack([block, given]), radii)]
    return terms


def lnc(points: np.ndarray, k: int, alpha: float | None, centres: int | None = None) -> np.ndarray:
    """The total correlation of d columns, with the local non-uniformity correction c:

        T = psi(k) - (d - 1) / k + (d - 1) psi(N) - sum_j <psi(n_j)> + <c>

    n_j counts the other samples within the neighbours' box in column j. c is the log of that box's
    volume over the volume of the box along their principal axes, where it exceeds -log(alpha).
    With `centres`, only that many samples, evenly spaced, get a term.
    """
    count, dimension = points.shape
    chosen = np.linspace(0, count, min(centres or count, count), endpoint=False).astype(int)
    if dimension < 2:
        return np.zeros(len(chosen))
    neighbours = Tree(points).nearest(k, chosen)[1]
    widths, shrinkage = np.zeros_like(points), np.empty(len(chosen))
    step = 1_000_000 // (k * dimension) + 1
    for at in (slice(start, start + step) for start in range(0, len(chosen), step)):
        offsets = points[neighbours[at]] - points[chosen[at], None]
        widths[chosen[at]] = np.abs(offsets).max(axis=1)
        shrinkage[at] = _log_shrinkage(offsets, widths[chosen[at]])
    terms = np.full(len(chosen), digamma(k) - (dimension - 1) * (1 / k - digamma(count)))
    psi = digamma(np.maximum(np.arange(count), 1))
    for j in range(dimension):
        terms -= psi[count_within(points[:, [j]], np.nextafter(widths[:, j], np.inf))[chosen]]
    with np.errstate(divide="ignore"):
        threshold = _threshold(k, dimension) if alpha is None else -np.log(alpha)
    return terms + np.where(shrinkage > threshold, shrinkage, 0)


def _log_shrinkage(offsets: np.ndarray, widths: np.ndarray) -> np.ndarray:
    axes = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)[1]
    rotated = np.abs(offsets @ axes).max(axis=1)
    rounding = np.finfo(float).eps * widths.max(axis=1, keepdims=True)
    return np.log(widths / np.maximum(rotated, rounding)).sum(axis=1)


@functools.cache
def _threshold(k: int, dimension: int) -> float:
    """The shrinkage that neighbours spread evenly over a box seldom reach by chance."""
    offsets = np.random.default_rng(0).uniform(-1, 1, (2000, k, dimension))
    offsets[:, 0, 0] = 1  # the k-th neighbour lies on a face
    shrinkage = _log_shrinkage(offsets, np.abs(offsets).max(axis=1))
    return float(np.quantile(shrinkage, 1 - _FALSE_ALARMS))
