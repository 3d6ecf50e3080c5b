"""Filling a shape with tetrahedra, by isosurface stuffing (Labelle and Shewchuk, 2007).

A body-centred cubic lattice is cut along the surface. Nodes that lie close to a cut move onto it,
so no cell is a sliver. Nothing is random, and the time is linear in the number of cells.
"""

import itertools
from collections.abc import Callable

import numpy as np
from scipy import sparse

from femphys.core.errors import InputError
from femphys.fem.meshes.data import first_equal_rows
from femphys.models.anatomy.shapes import Shape

Depth = Callable[[np.ndarray], np.ndarray]

_FACES = [(1, 2, 3), (0, 3, 2), (0, 1, 3), (0, 2, 1)]
_EDGES = list(itertools.combinations(range(4), 2))
_SNAP_LONG, _SNAP_SHORT = 0.25, 0.41  # of an edge: a node moves onto a cut that is nearer
# A prism's corners, with triangles 012 and 345, renumbered so that each in turn comes first
_TURNS = [
    [*map(int, turn)] for turn in ("012345", "120453", "201534", "354021", "435102", "543210")
]


def fill(shape: Shape, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The points and cells of one solid piece, with edges of about `size` and the shape's volume.

    Coarse cells cut off the shape's thin rims, so the surface moves out to make up for them.
    """
    offset = 0.0
    for _ in range(8):
        points, cells = _stuffed(lambda x, by=offset: shape(x) + by, shape.lower, shape.upper, size)  # type: ignore[misc]
        ratio = volumes(points, cells).sum() / shape.volume
        if abs(ratio - 1) < 0.02:
            break
        offset += (1 - ratio) * shape.volume ** (1 / 3) / 9
    if not len(cells):
        raise InputError(f"Cells of size {size:g} are too large for this shape.")
    middle = points.mean(axis=0)
    return middle + (points - middle) / np.cbrt(ratio), cells


def volumes(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    a, b, c = (points[cells[:, k]] - points[cells[:, 0]] for k in (1, 2, 3))
    return np.einsum("ij,ij->i", np.cross(a, b), c) / 6


def outer_faces(cells: np.ndarray) -> np.ndarray:
    faces = cells[:, _FACES].reshape(-1, 3)
    return faces[np.bincount(first_equal_rows(np.sort(faces, axis=1)), minlength=len(faces)) == 1]


def _stuffed(depth_at: Depth, lower: np.ndarray, upper: np.ndarray, size: float) -> tuple:
    points, cells = _lattice(depth_at, lower - size, upper + size, size)
    side = np.where(depth_at(points) > 0, 1, -1)
    cells = cells[(side[cells] > 0).any(axis=1)]
    edges = cells[(side[cells] < 0).any(axis=1)][:, _EDGES].reshape(-1, 2)
    edges = edges[side[edges].sum(axis=1) == 0]
    edges = np.where(side[edges[:, :1]] > 0, edges, edges[:, ::-1])  # from inside to outside
    keys = np.unique(edges @ [len(points), 1])
    edges = np.column_stack(np.divmod(keys, len(points)))
    cuts = _crossings(depth_at, *points[edges.T])

    lengths = np.linalg.norm(np.subtract(*points[edges.T]), axis=1)
    gaps = np.linalg.norm(points[edges] - cuts[:, None], axis=2)
    reach = lengths * np.where(lengths > 0.99 * size, _SNAP_LONG, _SNAP_SHORT)
    close = np.argwhere(gaps < reach[:, None])
    for edge, end in close[np.argsort(gaps[*close.T], kind="stable")].tolist():
        if side[edges[edge]].all():  # a cut is gone once either of its ends has moved
            points[edges[edge, end]], side[edges[edge, end]] = cuts[edge], 0

    def towards(inner: np.ndarray, other: np.ndarray) -> np.ndarray:
        cut = len(points) + np.searchsorted(keys, inner * len(points) + other)
        return np.where(side[other] < 0, cut, other)

    cells = np.take_along_axis(cells, np.argsort(-side[cells], axis=1, kind="stable"), axis=1)
    inner, whole = (side[cells] > 0).sum(axis=1), side[cells[:, 3]] >= 0
    a, b, c, d = cells[~whole & (inner == 1)].T
    parts = [cells[whole & (inner > 0)], np.c_[a, towards(a, b), towards(a, c), towards(a, d)]]
    a, b, c, d = cells[~whole & (inner == 2)].T
    parts += _split(np.c_[a, towards(a, c), towards(a, d), b, towards(b, c), towards(b, d)])
    a, b, c, d = cells[~whole & (inner == 3)].T
    parts += _split(np.c_[a, b, c, towards(a, d), towards(b, d), towards(c, d)])
    cells = np.concatenate(parts)
    cells = _largest_piece(cells[np.diff(np.sort(cells, axis=1), axis=1).all(axis=1)])

    used, numbers = np.unique(cells, return_inverse=True)
    points, cells = np.concatenate([points, cuts])[used], numbers.reshape(-1, 4)
    return points, np.where(volumes(points, cells)[:, None] > 0, cells, cells[:, [1, 0, 2, 3]])


def _lattice(depth_at: Depth, lower: np.ndarray, upper: np.ndarray, size: float) -> tuple:
    """Four cells between the centres of each two neighbouring cubes, near the shape."""
    cubes = np.ceil((upper - lower) / size).astype(int)
    origin, halves = (lower + upper - size * cubes) / 2, 2 * cubes + 2
    centres = 2 * np.argwhere(np.ones(cubes, dtype=bool)) + 1
    centres = centres[depth_at(origin + size / 2 * centres) > -1.5 * size]
    strides, cells = np.array([halves[1] * halves[2], halves[2], 1]), []
    for axis in range(3):
        along, u, v = np.roll(strides, axis)
        ring = along + np.array([u + v, u - v, -u - v, v - u])
        corners = np.c_[[0] * 4, [2 * along] * 4, ring, np.roll(ring, 1)]
        cells.append((centres @ strides)[:, None, None] + corners)
    numbers = np.concatenate(cells, axis=1).reshape(-1, 4)
    is_used = np.bincount(numbers.ravel()) > 0
    points = origin + size / 2 * np.column_stack(np.unravel_index(np.flatnonzero(is_used), halves))
    return points, (np.cumsum(is_used) - 1)[numbers]


def _crossings(depth_at: Depth, inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    for _ in range(12):
        middle = (inner + outer) / 2
        is_inside = depth_at(middle)[:, None] > 0
        inner, outer = np.where(is_inside, middle, inner), np.where(is_inside, outer, middle)
    return (inner + outer) / 2


def _split(prisms: np.ndarray) -> list[np.ndarray]:
    """Three cells for each. Every diagonal leaves its side's lowest node, so neighbours agree."""
    p = np.take_along_axis(prisms, np.array(_TURNS)[prisms.argmin(axis=1)], axis=1)
    by_first = (p[:, [1, 5]].min(axis=1) < p[:, [2, 4]].min(axis=1))[:, None]
    return [
        p[:, [0, 4, 5, 3]],
        np.where(by_first, p[:, [0, 1, 2, 5]], p[:, [0, 1, 2, 4]]),
        np.where(by_first, p[:, [0, 1, 5, 4]], p[:, [0, 4, 2, 5]]),
    ]


def _largest_piece(cells: np.ndarray) -> np.ndarray:
    """Drop islands, and cells that hang on by only an edge or a corner."""
    if not len(cells):
        return cells
    neighbour = first_equal_rows(np.sort(cells[:, _FACES].reshape(-1, 3), axis=1)) // 4
    links = np.ones(len(neighbour)), neighbour, 4 * np.arange(len(cells) + 1)
    graph = sparse.csr_array(links, shape=(len(cells), len(cells)))
    piece = sparse.csgraph.connected_components(graph, directed=False)[1]
    return cells[piece == np.bincount(piece).argmax()]
