"""A whole mesh as plain arrays, made from the blocks of cells in a file and checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from femphys.core.errors import InputError

MOST_CELLS = 20_000_000


@dataclass(frozen=True)
class Shape:
    """A kind of cell, with its corners in the order of VTK, Gmsh and Abaqus."""

    name: str
    dimension: int
    corners: int
    facets: tuple[str, ...] = ()  # the corners of each, in the order of Abaqus's S1, S2, ...
    frames: tuple[str, ...] = ()  # a corner, and the ends of a right-handed set of edges from it

    def pick(self, cells: np.ndarray, corners: str) -> np.ndarray:
        return cells[:, list(map(int, corners))]


SHAPES = {
    "vertex": Shape("point", 0, 1),
    "line": Shape("interval", 1, 2),
    "triangle": Shape("triangle", 2, 3, ("01", "12", "20"), ("012",)),
    "quad": Shape("quadrilateral", 2, 4, ("01", "12", "23", "30"), ("013", "120", "231", "302")),
    "tetra": Shape("tetrahedron", 3, 4, ("012", "031", "132", "230"), ("0123",)),
    "hexahedron": Shape(
        "hexahedron",
        3,
        8,
        ("0123", "4765", "0451", "1562", "2673", "3740"),
        ("0134", "1205", "2316", "3027", "4750", "5461", "6572", "7643"),
    ),
}


@dataclass(frozen=True)
class Block:
    """Cells of one of SHAPES, and for each tag the rows that bear it. Corners come first."""

    kind: str
    nodes: np.ndarray
    tags: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class MeshData:
    """`regions` hold numbers of cells. `boundaries` hold a row of corners for each facet, or a
    flat list of nodes, which stands for the outer facets that have all their corners in it."""

    shape: Shape
    points: np.ndarray
    cells: np.ndarray
    regions: dict[str, np.ndarray]
    boundaries: dict[str, np.ndarray]


def kind_of(name: str) -> str:
    """The key in SHAPES of a cell type such as "tetra10", whose further nodes are dropped."""
    kind = next((kind for kind in SHAPES if name.lower().startswith(kind)), None)
    if kind is None:
        raise InputError(
            f"It has cells of the type {name}. Only triangles, quadrilaterals, tetrahedra and "
            "hexahedra can be used."
        )
    return kind


def assemble(
    points: np.ndarray, blocks: Iterable[Block], node_sets: Mapping[str, np.ndarray] | None = None
) -> MeshData:
    """Separate cells from facets, drop unused nodes and a constant z, and merge repeated cells."""
    blocks = [block for block in blocks if len(block.nodes)]
    dimension = max((SHAPES[block.kind].dimension for block in blocks), default=0)
    body = [block for block in blocks if SHAPES[block.kind].dimension == dimension]
    shape = _one_shape(body, dimension)
    if not all(0 <= block.nodes.min() <= block.nodes.max() < len(points) for block in blocks):
        raise InputError("A cell refers to a node that the file does not have.")
    listed = np.concatenate([block.nodes[:, : shape.corners] for block in body]).astype(np.int64)
    if len(listed) > MOST_CELLS:
        raise InputError(f"It has {len(listed):,} cells, and the limit is {MOST_CELLS:,}.")

    used = np.flatnonzero(np.bincount(listed.ravel()))
    renumbered = np.full(len(points), -1)
    renumbered[used] = np.arange(len(used))
    points = _in_space(np.asarray(points, dtype=float)[used], dimension)
    first = first_equal_rows(np.sort(listed, axis=1))  # a cell in two groups may be listed twice
    is_first = first == np.arange(len(first))
    cells, cell_of = renumbered[listed[is_first]], (np.cumsum(is_first) - 1)[first]
    _check_cells(shape, points, cells)

    regions: dict[str, list] = {}
    starts = np.cumsum([0, *(len(block.nodes) for block in body)])
    for block, start in zip(body, starts, strict=False):
        for tag, rows in block.tags.items():
            regions.setdefault(tag, []).append(cell_of[start + rows])
    boundaries: dict[str, list] = {}
    for block in blocks:
        if SHAPES[block.kind].dimension == dimension - 1:
            for tag, rows in block.tags.items():
                facets = renumbered[block.nodes[rows, : SHAPES[block.kind].corners]]
                if facets.shape[1] != len(shape.facets[0]) or (facets < 0).any():
                    raise _loose(tag)
                boundaries.setdefault(tag, []).append(facets)
    for tag, parts in boundaries.items():
        _check_facets(shape, cells, np.concatenate(parts), tag)
    for tag, nodes in (node_sets or {}).items():
        boundaries.setdefault(tag, [renumbered[nodes][renumbered[nodes] >= 0]])
    joined = ({tag: np.concatenate(p) for tag, p in kind.items()} for kind in (regions, boundaries))
    return MeshData(shape, points, cells, *joined)


def first_equal_rows(rows: np.ndarray) -> np.ndarray:
    """For each row, the index of the first one that equals it."""
    order = np.lexsort(rows.T)
    is_new = np.ones(len(rows), dtype=bool)
    is_new[1:] = (np.diff(rows[order], axis=0) != 0).any(axis=1)
    first = np.empty_like(order)
    first[order] = order[is_new][np.cumsum(is_new) - 1]
    return first


def place(point: np.ndarray) -> str:
    return f"({', '.join(f'{x:.4g}' for x in point)})"


def _one_shape(body: list[Block], dimension: int) -> Shape:
    if dimension < 2:
        raise InputError(
            "It has no triangles, quadrilaterals, tetrahedra or hexahedra. Gmsh saves only cells "
            "in physical groups, if there are any: add one for the body."
        )
    names = sorted({SHAPES[block.kind].name for block in body})
    if len(names) > 1:
        raise InputError(f"It mixes the cell types {' and '.join(names)}. Mesh it with one type.")
    return SHAPES[body[0].kind]


def _in_space(points: np.ndarray, dimension: int) -> np.ndarray:
    if not np.isfinite(points).all():
        raise InputError("A node's coordinates are not finite.")
    extent = np.ptp(points, axis=0)
    if len(extent) < dimension or (extent[dimension:] > 1e-9 * extent.max()).any():
        raise InputError(
            "It is a surface that does not lie in a plane of constant z. Fill it with volume "
            "cells; Gmsh saves those only if a Physical Volume holds them."
        )
    return np.ascontiguousarray(points[:, :dimension])


def _check_facets(shape: Shape, cells: np.ndarray, facets: np.ndarray, tag: str) -> None:
    is_in = np.zeros(cells.max() + 1, dtype=bool)
    is_in[facets] = True
    near = cells[is_in[cells].sum(axis=1) >= facets.shape[1]]
    rows = np.concatenate([*(shape.pick(near, facet) for facet in shape.facets), facets])
    own = len(rows) - len(facets)
    if (first_equal_rows(np.sort(rows, axis=1))[own:] >= own).any():
        raise _loose(tag)


def _loose(tag: str) -> InputError:
    return InputError(
        f"The boundary {tag!r} has facets that are no side of any cell. Mesh the surface and the "
        "body together, and save all of the body."
    )


def _check_cells(shape: Shape, points: np.ndarray, cells: np.ndarray) -> None:
    """Refuse flat and inverted cells. A part whose corners all run the other way round is fine."""
    least, most = np.full(len(cells), np.inf), np.full(len(cells), -np.inf)
    for frame in shape.frames:
        edges = points[shape.pick(cells, frame[1:])] - points[shape.pick(cells, frame[0])]
        size = np.linalg.norm(edges, axis=2).prod(axis=1)
        sine = np.linalg.det(edges) / np.maximum(size, 1e-300)
        least, most = np.minimum(least, sine), np.maximum(most, sine)
    sign = (least > 1e-12).astype(int) - (most < -1e-12)
    bad = np.flatnonzero(sign == 0)
    if not len(bad) and np.ptp(sign):
        bad = _inverted(shape, points, cells, sign != (1 if sign.sum() >= 0 else -1))
    if len(bad):
        more = f", and so are {len(bad) - 1} more" if len(bad) > 1 else ""
        raise InputError(
            f"The cell at {place(points[cells[bad[0]]].mean(axis=0))}, number {bad[0] + 1} of the "
            f"body, is inverted or flat{more}. Mend the mesh there."
        )


def _inverted(shape: Shape, points: np.ndarray, cells: np.ndarray, odd: np.ndarray) -> np.ndarray:
    """Of the `odd` cells, which run the rarer way round: those that fold over a neighbour, or all
    if they are few and alone."""
    facets = np.concatenate([shape.pick(cells, facet) for facet in shape.facets])
    first = first_equal_rows(np.sort(facets, axis=1))
    shared = np.flatnonzero(first != np.arange(len(first)))
    pairs = np.stack([shared, first[shared]]) % len(cells)
    if odd.mean() < 0.25 and not odd[pairs].all(axis=0).any():
        return np.flatnonzero(odd)
    mixed = odd[pairs[0]] != odd[pairs[1]]
    pairs, corners = pairs[:, mixed], points[facets[shared[mixed], : shape.dimension]]
    sides = [
        np.sign(np.linalg.det(corners - points[cells[side]].mean(axis=1, keepdims=True)))
        for side in pairs
    ]
    folded = np.unique(pairs[:, sides[0] == sides[1]])
    return folded[odd[folded]]
