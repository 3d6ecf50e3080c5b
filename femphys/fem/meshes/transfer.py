"""Handing a quantity to the cells of another mesh, which need not match the problem's own."""

from collections.abc import Mapping, Sequence
from typing import Any

import dolfinx
import numpy as np
from scipy import spatial

from femphys.core.errors import InputError
from femphys.fem.meshes.distribution import Collector, on_root
from femphys.fem.meshes.domain import Domain
from femphys.fem.output.sums import CellIntegrals
from femphys.fem.problem import Problem


class NearestCells:
    """A quantity at places, as its mean over the nearest cell of a region. Collective.

    `places` has rows of three coordinates for each of `regions`, and only rank 0 needs it.
    """

    def __init__(
        self,
        problem: Problem,
        quantity: Any,
        regions: Sequence[str],
        places: Mapping[str, np.ndarray],
    ) -> None:
        domain = problem.domain
        self._integrals, self._collector = CellIntegrals(problem, [quantity]), Collector(domain)
        own = middles(domain)
        is_in = [np.isin(np.arange(len(own)), domain.cells(region)) for region in regions]
        offered, table = map(self._collector.by_cell, (own, np.transpose(is_in)))

        def nearest(region: str, is_own: np.ndarray) -> np.ndarray:
            distance, cells = spatial.KDTree(offered[is_own]).query(places[region])
            if not len(cells) or distance.mean() > domain.diameter / 3:
                raise InputError(
                    f"The region {region!r} is not at the same place in the two meshes. "
                    "Do they have the same origin and unit?"
                )
            return np.flatnonzero(is_own)[cells]

        found = on_root(problem.comm, lambda: [*map(nearest, regions, table.T)])
        self._sources = dict(zip(regions, found or (), strict=False))

    def values(self) -> dict[str, np.ndarray]:
        """The present values at each region's places. Empty off rank 0."""
        [means] = self._integrals.split(self._integrals.table(), mean=True)
        means = self._collector.by_cell(means)
        return {region: means[cells] for region, cells in self._sources.items()}


def by_cell(domain: Domain) -> Any:
    """A UFL scalar with one value for each cell, in the cells' order in `.x.array`."""
    return dolfinx.fem.Function(dolfinx.fem.functionspace(domain.mesh, ("DG", 0)))


def middles(domain: Domain) -> np.ndarray:
    geometry = domain.mesh.geometry
    return geometry.x[geometry.dofmaps[0]].mean(axis=1)
