"""A stand-in for a rough model of few parameters: a quadratic patch around each run.

Each patch is fitted to the neighbours that agree with its run, so that a jump or a kink spoils no
patch. It lies between patches, and shows as their disagreement.
"""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np
from scipy import spatial

from femphys.core.chunks import in_chunks
from femphys.runs.outcomes import Fields
from femphys.surrogates.emulation.basis import monomials
from femphys.surrogates.emulation.field import failed_runs

_SKETCH = 8  # random mixtures of a field's outputs, which tell as well as all who agrees
_FAR = 1e3  # times the runs' extent, for corners that close the triangulation


class Patchwork:
    """Distances are measured by a `covariance` of z, and outputs by their `scales`."""

    def __init__(
        self,
        z: np.ndarray,
        outputs: Fields,
        scales: Mapping[str, np.ndarray],
        covariance: np.ndarray,
    ) -> None:
        self._metric = np.linalg.inv(np.linalg.cholesky(covariance)).T
        self._runs = runs = z @ self._metric
        self._patches = {name: _patches(runs, outputs[name], scales[name]) for name in scales}
        self._cells = _Cells(runs)

    def around(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The runs at the corners of each point's cell, and the chance that each patch holds.

        Beyond the outermost runs, a cell has one of its corners twice.
        """
        return self._cells(z @ self._metric)

    def likeliest(self, z: np.ndarray) -> np.ndarray:
        runs, chance = self.around(z)
        return runs[np.arange(len(z)), chance.argmax(axis=1)]

    def by_rival(
        self, z: np.ndarray, run: np.ndarray, names: Iterable[str] | None = None
    ) -> Fields:
        """The fields at each point by the patch of that point's run. NaN if the run failed."""
        return {
            name: self._field(name, z, run) for name in (self._patches if names is None else names)
        }

    def __call__(self, z: np.ndarray, names: Iterable[str] | None = None) -> Fields:
        """By the likeliest patch."""
        return self.by_rival(z, self.likeliest(z), names)

    def blended(self, name: str, z: np.ndarray) -> np.ndarray:
        """A field by the average of the patches, which is continuous."""
        runs, chance = self.around(z)
        values = [self._field(name, z, run) for run in runs.T]
        return np.einsum("nk,kn...->n...", chance, values)

    def variance(self, name: str, z: np.ndarray) -> np.ndarray:
        """Of the patches around that average, with a column for each output."""
        runs, chance = self.around(z)
        values = np.stack([self._field(name, z, run).reshape(len(z), -1) for run in runs.T])
        values -= np.einsum("nk,knm->nm", chance, values)
        return np.einsum("nk,knm->nm", chance, values**2)

    def disagreement(self, name: str, z: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """At each point, the sum of those variances in units of the outputs' scales."""
        squares = np.ravel(scales) ** 2
        return in_chunks(
            lambda some: np.nansum(self.variance(name, some) / squares, axis=1), z, 8 * len(squares)
        )

    def _field(self, name: str, z: np.ndarray, run: np.ndarray) -> np.ndarray:
        terms = monomials(z @ self._metric - self._runs[run])
        return np.einsum("nt,nt...->n...", terms, self._patches[name][run])


class _Cells:
    """The Delaunay triangulation of the runs. Beyond them, the outermost runs share all chance."""

    def __init__(self, runs: np.ndarray) -> None:
        self._count, dimension = runs.shape
        self._reach = _FAR * np.abs(runs).max()
        corners = np.array(list(itertools.product([-1, 1], repeat=dimension))) * self._reach
        points = np.vstack([runs, 2 * corners])
        self._order = np.argsort(points[:, 0])
        self._line = points[self._order, 0]
        self._mesh = spatial.Delaunay(points) if dimension > 1 else None

    def __call__(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        t = np.clip(np.nan_to_num(t), -self._reach, self._reach)
        if self._mesh is None:
            ends = np.searchsorted(self._line, t) - [1, 0]
            corners, weights = self._order[ends], np.abs(self._line[ends] - t)[:, ::-1]
        else:
            cell = self._mesh.find_simplex(t, tol=1e-7)
            corners, affine = self._mesh.simplices[cell], self._mesh.transform[cell]
            weights = np.einsum("nij,nj->ni", affine[:, :-1], t - affine[:, -1])
            weights = np.column_stack([weights, 1 - weights.sum(axis=1)])
        real = corners < self._count
        weights = np.fmax(weights, 1e-300) * real + 1e-305
        runs = np.where(real, corners, corners.min(axis=1, keepdims=True) % self._count)
        return runs, weights / weights.sum(axis=1, keepdims=True)


def _patches(runs: np.ndarray, outputs: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """For each run, the coefficients of the `monomials` for each output."""
    worked = ~failed_runs(outputs, scales)
    at, y = runs[worked], outputs[worked].reshape(np.count_nonzero(worked), -1)
    sketch = np.nan_to_num(y / scales.ravel())
    if sketch.shape[1] > _SKETCH:
        sketch = sketch @ np.random.default_rng(0).standard_normal((sketch.shape[1], _SKETCH))
    coefficients = _fitted(at, y, _stencils(at, sketch))
    patches = np.full((len(runs), *coefficients.shape[1:]), np.nan)
    patches[worked] = coefficients
    return patches.reshape(*patches.shape[:2], *outputs.shape[1:])


def _fitted(at: np.ndarray, y: np.ndarray, stencils: np.ndarray) -> np.ndarray:
    """Quadratics through each run, and as near to the runs of its stencil as can be."""
    offsets = at[stencils] - at[:, None]
    distance = np.linalg.norm(offsets, axis=2, keepdims=True) + 1e-14
    radius = np.median(distance, axis=1, keepdims=True)
    # Over the distance, so that each neighbour states a slope, and near ones count most.
    terms = monomials(offsets / radius)[..., 1:] * radius / distance
    stiffness = np.where(np.arange(terms.shape[2]) < at.shape[1], 1e-10, 1e-5)
    mixing = _solver(terms, terms, stiffness) / distance.mT
    mixing /= (monomials(radius.repeat(at.shape[1], axis=2))[..., 1:] / radius).mT
    slopes = sum(
        mixing[:, :, k, None] * (y[near] - y)[:, None] for k, near in enumerate(stencils.T)
    )
    return np.concatenate([y[:, None], slopes], axis=1)


def _stencils(at: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each run, a few near runs on its own side of any border."""
    size, own = monomials(at[:1]).shape[1] + 2, np.arange(len(at))
    distance, near = spatial.KDTree(at).query(at, k=range(2, min(3 * size, len(at)) + 1))
    offsets, distance = at[near] - at[:, None], distance[..., None] + 1e-14
    agree = _agreeing(offsets / distance, (y[near] - y[:, None]) / distance, size)
    stencils = near[agree].reshape(len(at), -1)

    # A run among too few of its side takes over the stencil of a neighbour that predicts it.
    for _ in range(2):
        patches = _fitted(at, y, stencils)
        misses = monomials(at[stencils] - at[:, None]) @ patches - y[stencils]
        flaw = np.sqrt(np.mean(np.sum(misses**2, axis=2), axis=1))
        predicted = np.einsum("nkt,nktm->nkm", monomials(-offsets), patches[near])
        flaws = np.linalg.norm(predicted - y[:, None], axis=2) + flaw[near]
        guide = near[own, flaws.argmin(axis=1)]
        borrowed = np.where(stencils[guide] == own[:, None], guide[:, None], stencils[guide])
        stencils = np.where((flaws.min(axis=1) < flaw / 3)[:, None], borrowed, stencils)
    return stencils


def _agreeing(directions: np.ndarray, slopes: np.ndarray, count: int) -> np.ndarray:
    """For each run, the `count` neighbours that one plane fits best: least trimmed squares.

    The search starts from the gentlest slopes, and from each side of the run.
    """
    sides = np.moveaxis(np.concatenate([directions, -directions], axis=2), 2, 0)
    badness = np.stack([np.sum(slopes**2, axis=2), *sides])
    for _ in range(3):
        chosen = np.argsort(np.argsort(badness, axis=-1), axis=-1) < count
        planes = (
            _solver(directions, directions * chosen[..., None], np.full(directions.shape[2], 1e-10))
            @ slopes
        )
        badness = np.sum((directions @ planes - slopes) ** 2, axis=-1)
    best = np.sum(badness * chosen, axis=-1).argmin(axis=0)
    return chosen[best, np.arange(len(best))]


def _solver(terms: np.ndarray, weighted: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    """The matrices that take values to the least-squares coefficients. Rows may be weighted."""
    transposed = weighted.mT
    normal = transposed @ terms
    round_off = 1e-13 * np.trace(normal, axis1=-2, axis2=-1)[..., None, None]
    return np.linalg.solve(normal + np.eye(len(stiffness)) * (stiffness + round_off), transposed)
