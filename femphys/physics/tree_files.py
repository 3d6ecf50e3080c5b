"""Reading trees: line meshes in VTU, NumPy archives, and tables with a row for each node."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from femphys.core.errors import InputError
from femphys.core.tables import read_table
from femphys.fem.meshes.files import reading

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray | None, int]
_SIZES = {"diameter": 1, "diameters": 1, "radius": 2, "radii": 2}


def read_tree(path: Path, factor: Callable[[str | None], float] = lambda unit: 1.0) -> Arrays:
    """The points, the segments, their diameters if the file has any, and the root.

    A segment's size is the mean of those at its ends, if a mesh or archive gives sizes at nodes.
    `factor(unit)` converts lengths whose unit a table states, or those with None.
    """
    suffix = path.suffix.lower()
    if suffix not in (".npz", ".vtu", ".vtk"):
        return _from_table(path, factor)
    with reading(path):
        points, segments, arrays = _archive(path) if suffix == ".npz" else _line_mesh(path)
        if segments.shape[1:] != (2,) or not 0 <= segments.min() <= segments.max() < len(points):
            raise InputError(f"Its segments must be pairs of numbers from 0 to {len(points) - 1}.")
        diameters = None
        if name := next((name for name in _SIZES if name in arrays), None):
            sizes = _SIZES[name] * factor(None) * np.ravel(arrays[name]).astype(float)
            if len(sizes) not in (len(points), len(segments)):
                raise InputError(f"{name!r} needs a value for each node, or for each segment.")
            diameters = sizes if len(sizes) == len(segments) else sizes[segments].mean(axis=1)
    return factor(None) * points.astype(float), segments, diameters, 0


def _archive(path: Path) -> tuple[np.ndarray, np.ndarray, Mapping[str, Any]]:
    with np.load(path) as file:
        arrays = {name.lower(): file[name] for name in file}
    if not {"points", "segments"} <= arrays.keys():
        raise InputError(f"It needs the arrays points and segments, and has {', '.join(arrays)}.")
    return arrays["points"], arrays["segments"].astype(np.int64), arrays


def _line_mesh(path: Path) -> tuple[np.ndarray, np.ndarray, Mapping[str, Any]]:
    import meshio

    mesh = getattr(meshio, path.suffix.lower()[1:]).read(str(path))
    if "line" not in mesh.cells_dict:
        raise InputError("A tree needs cells that are lines of two nodes.")
    in_lines = {name: by_type["line"] for name, by_type in mesh.cell_data_dict.items()}
    arrays = {name.lower(): values for name, values in (mesh.point_data | in_lines).items()}
    return mesh.points, mesh.cells_dict["line"].astype(np.int64), arrays


def _from_table(path: Path, factor: Callable[[str | None], float]) -> Arrays:
    """Columns id, parent, x, y and perhaps z, and the size of the segment from the parent."""
    table = read_table(path, expect=("id", "parent", "x", "y"))
    axes = ["x", "y", "z"][: 2 + ("z" in table)]
    points = np.column_stack([table.numbers(axis) * factor(table.unit(axis)) for axis in axes])
    ids, parents = table.numbers("id"), table.numbers("parent", allow_missing=True)
    row_of: dict[float, int] = {}
    for row, number in enumerate(ids.tolist()):
        if row_of.setdefault(number, row) != row:
            raise InputError(f"{table.where(row)}: the id {number:g} is used twice.")
    parent_rows = np.array([row_of.get(parent, -1) for parent in parents.tolist()])
    is_root = (parent_rows < 0) | (parents == ids)
    for row in np.flatnonzero((parent_rows < 0) & (parents > 0)).tolist():
        raise InputError(f"{table.where(row)}: no node has the id {parents[row]:g} of this parent.")
    if len(roots := np.flatnonzero(is_root)) != 1:
        where = table.where(roots[1]) if len(roots) else path
        raise InputError(f"{where}: exactly one node, the root, must have no parent, or -1.")
    rows, diameters = np.flatnonzero(~is_root), None
    if name := next((name for name in _SIZES if name in table), None):
        sizes = table.numbers(name, allow_missing=True)
        for row in rows[~(sizes[rows] > 0)]:
            raise InputError(f"{table.where(row)}: the {name} must be above 0.")
        diameters = _SIZES[name] * factor(table.unit(name)) * sizes[rows]
    return points, np.column_stack([parent_rows[rows], rows]), diameters, int(roots[0])
