"""Finding points in a mesh that is split over ranks, and the shape functions there."""

from typing import Any

import dolfinx
import numpy as np
from numpy.typing import ArrayLike

from femphys.core.errors import InputError
from femphys.fem.meshes.domain import extent
from femphys.fem.parallel import total

_SLACK = 1e-8  # in cell widths: how far outside a cell a point still touches it


class Located:
    """Each pair of a point and one of this rank's own cells that touches it. Collective.

    `point` and `cell` index the pairs, `reference` is the place within the cell, and `share` is one
    over the number of cells on all ranks that touch the point.
    """

    def __init__(self, mesh: Any, points: ArrayLike, what: str) -> None:
        dimension = mesh.geometry.dim
        x = np.asarray(points, dtype=float)
        if x.ndim != 2 or x.shape[1] != dimension or not np.isfinite(x).all():
            raise InputError(f"Each of the {what} needs {dimension} finite coordinates.")
        self.count = len(x)
        point, cell = _candidates(mesh, x)
        reference = _pull_back(mesh, x[point], cell)
        simplex = mesh.ufl_cell().is_simplex
        reach = reference.sum(axis=1) if simplex else reference.max(axis=1)
        inside = (reference.min(axis=1) >= -_SLACK) & (reach <= 1 + _SLACK)
        self.point, self.cell, self.reference = point[inside], cell[inside], reference[inside]

        touching = total(mesh.comm, np.bincount(self.point, minlength=self.count))
        if not touching.all():
            outside = [str(tuple(place)) for place in x[touching == 0].tolist()]
            more = f" and {len(outside) - 5} more" if len(outside) > 5 else ""
            ends = zip("xyz", *extent(mesh), strict=False)
            spans = ", ".join(f"{axis} from {low:z.4g} to {high:z.4g}" for axis, low, high in ends)
            raise InputError(
                f"These {what} lie outside the mesh: {', '.join(outside[:5])}{more}. "
                f"It spans {spans}."
            )
        self.share = 1 / touching[self.point]

    def weights(self, element: Any) -> np.ndarray:
        """A scalar Basix element's shape functions times the share, with a row for each pair."""
        return element.tabulate(0, self.reference)[0, :, :, 0] * self.share[:, None]


def _candidates(mesh: Any, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a point and an owned cell whose bounding box holds it."""
    geometry, dimension = mesh.geometry, mesh.topology.dim
    owned = np.arange(mesh.topology.index_map(dimension).size_local, dtype=np.int32)
    if not len(owned):
        return owned, owned
    padding = _SLACK * np.ptp(geometry.x, axis=0).max()
    tree = dolfinx.geometry.bb_tree(mesh, dimension, padding=padding, entities=owned)
    hits = dolfinx.geometry.compute_collisions_points(tree, np.pad(x, [(0, 0), (0, 3 - dimension)]))
    return np.repeat(np.arange(len(x)), np.diff(hits.offsets)), np.array(hits.array)


def _pull_back(mesh: Any, x: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Invert the cells' maps by Newton's method, all at once. NaN where that fails.

    DOLFINx's own collision test has an absolute tolerance, so it depends on the unit of length.
    """
    element = mesh.ufl_domain().ufl_coordinate_element().basix_element
    nodes = mesh.geometry.x[mesh.geometry.dofmaps[0][cells], : x.shape[1]] - x[:, None]
    reference = np.tile(element.points.mean(axis=0), (len(x), 1))
    unsettled = np.ones(len(x), dtype=bool)
    for _ in range(20):
        if not unsettled.any():
            break
        shapes = element.tabulate(1, reference[unsettled])[..., 0]
        table = np.einsum("dpn,pnx->pxd", shapes, nodes[unsettled])
        step = np.linalg.solve(table[..., 1:], table[..., :1])[..., 0]
        reference[unsettled] = np.clip(reference[unsettled] - step, -0.1, 1.1)  # maps fold far out
        unsettled[unsettled] = abs(step).max(axis=1) > _SLACK
    reference[unsettled] = np.nan
    return reference
