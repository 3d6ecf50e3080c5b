"""Finding points in a mesh that is split over ranks, and the shape functions there."""

from typing import Any

import dolfinx
import numpy as np
from numpy.typing import ArrayLike

from femphys.core.errors import InputError
from femphys.fem.meshes.domain import extent
from femphys.fem.parallel import largest, total

_SLACK = 1e-8  # in cell widths: how far outside a cell a point still touches it
# In cell diameters: how far outside the mesh a point is taken to be on it. This spans the gap
# between a circle and its chords, from 16 cells around.
_REACH = 0.05
_PAIRS = 100_000  # in memory at once


class Located:
    """Each pair of a point and one of this rank's own cells that touches it. Collective.

    `point` and `cell` index the pairs, `reference` is the place within the cell, and `share` is one
    over the number of cells on all ranks that touch the point. A point just outside the mesh stands
    for the nearest point of the mesh, or for all that are equally near.
    """

    def __init__(self, mesh: Any, points: ArrayLike, what: str) -> None:
        dimension = mesh.geometry.dim
        x = np.asarray(points, dtype=float)
        if x.ndim != 2 or x.shape[1] != dimension or not np.isfinite(x).all():
            raise InputError(f"Each of the {what} needs {dimension} finite coordinates.")
        self.count = len(x)
        point, cell = _candidates(mesh, x, _SLACK * np.ptp(extent(mesh), axis=0).max())
        reference = _pull_back(mesh, x[point], cell)
        simplex = mesh.ufl_cell().is_simplex
        reach = reference.sum(axis=1) if simplex else reference.max(axis=1)
        inside = (reference.min(axis=1) >= -_SLACK) & (reach <= 1 + _SLACK)
        point, cell, reference = point[inside], cell[inside], reference[inside]

        touching = total(mesh.comm, np.bincount(point, minlength=self.count))
        if len(outside := np.flatnonzero(touching == 0)):
            near, cells, places = _nearest(mesh, x[outside])
            point, cell = np.append(point, outside[near]), np.append(cell, cells)
            reference = np.vstack([reference, places])
            touching = total(mesh.comm, np.bincount(point, minlength=self.count))
        if not touching.all():
            raise _refusal(mesh, x[touching == 0], what)
        self.point, self.cell, self.reference = point, cell, reference
        self.share = 1 / touching[self.point]

    def weights(self, element: Any) -> np.ndarray:
        """A scalar Basix element's shape functions times the share, with a row for each pair."""
        return element.tabulate(0, self.reference)[0, :, :, 0] * self.share[:, None]


def _owned(mesh: Any) -> np.ndarray:
    return np.arange(mesh.topology.index_map(mesh.topology.dim).size_local, dtype=np.int32)


def _in_3d(x: np.ndarray) -> np.ndarray:
    return np.pad(x, [(0, 0), (0, 3 - x.shape[1])])


def _candidates(mesh: Any, x: np.ndarray, padding: float) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a point and an owned cell whose padded bounding box holds it."""
    if not len(owned := _owned(mesh)):
        return owned, owned
    tree = dolfinx.geometry.bb_tree(mesh, mesh.topology.dim, padding=padding, entities=owned)
    hits = dolfinx.geometry.compute_collisions_points(tree, _in_3d(x))
    return np.repeat(np.arange(len(x)), np.diff(hits.offsets)), np.array(hits.array)


def _nearest(mesh: Any, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of a point within reach and a nearest cell, with the place in that cell. Collective."""
    sizes = mesh.h(mesh.topology.dim, _owned(mesh))
    point, cell = _candidates(mesh, x, _REACH * float(largest(mesh.comm, sizes.max(initial=0))))

    def most(pairs: Any, values: np.ndarray) -> np.ndarray:
        """For each pair, the largest value among these pairs of its point, on all ranks."""
        found = np.full(len(x), -np.inf)
        np.maximum.at(found, point[pairs], values[pairs])
        return largest(mesh.comm, found)[point]

    gaps, size = _gaps(mesh, x[point], cell), sizes[cell]
    distance = np.linalg.norm(gaps, axis=1)
    # Ties are all kept, since a choice among them would depend on how the mesh is split.
    tied = distance <= _SLACK * size - most(..., -distance)
    kept = tied & (distance <= _REACH * most(tied, size))
    point, cell = point[kept], cell[kept]
    reference = _pull_back(mesh, x[point] + gaps[kept], cell)
    found = np.isfinite(reference).all(axis=1)
    # The hull of a cell with a warped face is a little larger than the cell.
    return point[found], cell[found], reference[found].clip(0, 1)


def _gaps(mesh: Any, x: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The shortest vector from each point to the convex hull of its cell."""
    gaps = np.empty_like(x)
    for start in range(0, len(x), _PAIRS):
        some = slice(start, start + _PAIRS)
        nodes = mesh.geometry.x[mesh.geometry.dofmaps[0][cells[some]]] - _in_3d(x[some])[:, None]
        scale = abs(nodes).max(axis=(1, 2), keepdims=True)  # DOLFINx's tolerances are absolute
        scaled = dolfinx.geometry.compute_distances_gjk(list(nodes / scale), np.zeros((1, 3)), 1)
        gaps[some] = (scale[:, 0] * scaled)[:, : x.shape[1]]
    return gaps


def _refusal(mesh: Any, x: np.ndarray, what: str) -> InputError:
    """The error for points beyond reach, with the distances of the first few. Collective."""
    shown, owned, distances = x[:5], _owned(mesh), []
    midpoints = dolfinx.mesh.compute_midpoints(mesh, mesh.topology.dim, owned)[:, : x.shape[1]]
    sizes = mesh.h(mesh.topology.dim, owned)
    for place in shown:  # compute_closest_entity picks wrong cells where lengths are small numbers
        away = np.linalg.norm(midpoints - place, axis=1)
        cells = owned[away - sizes <= away.min(initial=np.inf)]
        gaps = _gaps(mesh, np.tile(place, (len(cells), 1)), cells)
        distances.append(np.linalg.norm(gaps, axis=1).min(initial=np.inf))
    pairs = zip(shown.tolist(), -largest(mesh.comm, np.negative(distances)), strict=True)
    outside = ", ".join(f"{tuple(place)} by {distance:.3g}" for place, distance in pairs)
    more = f" and {len(x) - len(shown)} more" * (len(x) > len(shown))
    ends = zip("xyz", *extent(mesh), strict=False)
    spans = ", ".join(f"{axis} from {low:z.4g} to {high:z.4g}" for axis, low, high in ends)
    return InputError(
        f"These {what} lie outside the mesh: {outside}{more}. It spans {spans}. "
        f"A point may lie outside by {_REACH:.0%} of the nearest cell's diameter."
    )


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
