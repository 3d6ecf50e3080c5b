"""Sobol' indices on a tensor Gauss grid, for cheap functions of up to three uniform inputs."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import special

from femphys.core.distributions import Marginal
from femphys.core.estimate import Estimate
from femphys.sensitivity.layout import Layout
from femphys.sensitivity.sums import ROUND_OFF, IndexTable

_NODES = (8, 12, 18, 27, 40, 60, 90)
_MOST_POINTS = 30_000


def _suits_quadrature(layout: Layout) -> bool:
    blocks = [block for _, block in layout.prior.blocks]
    flat = all(isinstance(b, Marginal) and b.family in ("uniform", "loguniform") for b in blocks)
    return flat and len(blocks) <= 3


def by_quadrature(
    evaluate: Callable[[np.ndarray], np.ndarray], layout: Layout, tolerance: float
) -> IndexTable | None:
    """Refine until the typical output's indices change by less than `tolerance`, if they do."""
    coarse = None
    for nodes in _NODES if _suits_quadrature(layout) else ():
        if nodes**layout.prior.dimension > _MOST_POINTS:
            break
        fine = _on_grid(evaluate, layout, nodes)
        if coarse is not None:
            change = np.abs(fine.indices.value - coarse.indices.value)
            if np.sqrt(np.mean(change**2, axis=1)).max() <= tolerance:
                indices = Estimate(fine.indices.value, change)
                return IndexTable(indices, fine.mean, fine.variance, fine.constant, np.zeros(1))
        coarse = fine
    return None


@functools.cache
def _rule(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre in probability, with the nodes in normal coordinates."""
    roots, weights = np.polynomial.legendre.leggauss(nodes)
    return special.ndtri((roots + 1) / 2), weights / 2


def _on_grid(
    evaluate: Callable[[np.ndarray], np.ndarray], layout: Layout, nodes: int
) -> IndexTable:
    dimension, (z, weights) = layout.prior.dimension, _rule(nodes)
    grid = z[np.indices([nodes] * dimension).reshape(dimension, -1).T]
    values = evaluate(layout.prior.from_normal(grid)).reshape(*[nodes] * dimension, -1)

    def average(array: np.ndarray, over: np.ndarray) -> np.ndarray:
        for axis in np.flatnonzero(over)[::-1]:
            array = weights @ np.moveaxis(array, axis, -2)
        return array

    every = np.ones(dimension, dtype=bool)
    mean = average(values, every)
    centred = values - mean

    def explained(inputs: np.ndarray) -> np.ndarray:
        return average(average(centred, ~inputs) ** 2, every[inputs])

    variance, sets = explained(every), layout.members
    constant = variance <= (ROUND_OFF * mean) ** 2
    first = [explained(inputs) for inputs in sets]
    total = [variance - explained(~inputs) for inputs in sets]
    second = [explained(sets[i] | sets[j]) - first[i] - first[j] for i, j in layout.pairs]
    indices = np.array(first + total + second) / np.where(constant, np.inf, variance)
    return IndexTable(Estimate(indices, 0 * indices), mean, variance, constant, np.zeros(1))
