"""A field of a mesh file at some points, interpolated by the shape functions of their cells."""

import functools
import itertools
import re
import shutil
import tempfile
import xml.etree.ElementTree as ET
from pathlib import Path
from typing import Any

import meshio
import numpy as np

from femphys.core.errors import InputError, unknown_name

_SLACK = 1e-5  # of a cell's size: files often hold single precision
_SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
_TRIANGLE = [(0, 0), (1, 0), (0, 1)]
# For each shape: its corners, the corners that each further node lies amid, in the order of VTK,
# and the axes that are bound together as those of a simplex.
_SHAPES: dict[str, tuple[list[Any], str, int]] = {
    "line": ([(0,), (1,)], "01", 1),
    "triangle": (_TRIANGLE, "01 12 20", 2),
    "quad": (_SQUARE, "01 12 23 30 0123", 1),
    "tetra": ([*((*c, 0) for c in _TRIANGLE), (0, 0, 1)], "01 12 20 03 13 23", 3),
    "wedge": ([(*c, z) for z in (0, 1) for c in _TRIANGLE], "", 2),
    "hexahedron": (
        [(*c, z) for z in (0, 1) for c in _SQUARE],
        "01 12 23 30 45 56 67 74 04 15 26 37 0374 1265 0154 3267 0123 4567 01234567",
        1,
    ),
}
_NODES = {
    "line": (2, 3),
    "triangle": (3, 6),
    "quad": (4, 8, 9),
    "tetra": (4, 10),
    "wedge": (6,),
    "hexahedron": (8, 20, 27),
}


class _Element:
    def __init__(self, shape: str, count: int) -> None:
        corners, between, self._bound = _SHAPES[shape]
        further = [np.mean([corners[int(c)] for c in amid], axis=0) for amid in between.split()]
        nodes = np.array([*corners, *further][:count], dtype=float)
        self.centre, degree = np.mean(corners, axis=0), 1 if count == len(corners) else 2
        powers = itertools.product(range(degree + 1), repeat=nodes.shape[1])
        kept = [p for p in powers if sum(p[: self._bound]) <= degree]
        if len(kept) > count:  # serendipity: no two squares in a term
            kept = [p for p in kept if p.count(2) <= 1]
        self._powers = np.array(kept)
        self._inverse = np.linalg.inv(np.prod(nodes[:, None] ** self._powers, axis=-1))

    def weights(self, at: np.ndarray) -> np.ndarray:
        return np.prod(at[..., None, :] ** self._powers, axis=-1) @ self._inverse

    def locate(self, nodes: np.ndarray, point: np.ndarray) -> np.ndarray | None:
        """The weights of a cell's nodes at a point, by Newton's method. None if it is outside."""
        nodes, point, at = nodes - nodes[0], point - nodes[0], self.centre
        steps = 1e-20j * np.eye(len(at))  # a complex step gives exact derivatives
        for _ in range(20):
            jacobian = self.weights(at + steps).imag @ nodes * 1e20
            change = np.linalg.lstsq(jacobian.T, point - self.weights(at) @ nodes)[0]
            at = np.clip(at + change, -1, 2)
            if np.abs(change).max() < 1e-12:
                break
        weights = self.weights(at)
        beyond = max(-at.min(), at.max() - 1, at[: self._bound].sum() - 1)
        missed = np.abs(weights @ nodes - point).max() / np.abs(nodes).max()
        return weights if max(beyond, missed) < _SLACK * 10 else None


@functools.cache
def _element(kind: str, count: int) -> _Element:
    name = kind.lower().replace("vtk_lagrange_", "").replace("curve", "line")
    shape = next((shape for shape in _SHAPES if name.startswith(shape)), "")
    if count not in _NODES.get(shape, ()) or (kind.startswith("VTK") and count == 27):
        raise InputError(
            f"Cells of the type {kind} with {count} nodes cannot be sampled. Write linear or "
            "quadratic lines, triangles, quadrilaterals, tetrahedra or hexahedra."
        )
    return _Element(shape, count)


def _read_vtu(path: Path) -> Any:
    """meshio refuses version 2, whose news concern only cells that are not sampled here."""
    with path.open("rb") as stream:
        found = re.search(rb'<VTKFile[^>]* version="(2\.\d)"', stream.read(1024))
    if not found:
        return meshio.vtu.read(str(path))
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with Path(copy := shutil.copy(path, folder)).open("r+b") as stream:
            stream.seek(found.start(1))
            stream.write(b"1.0")
        return meshio.vtu.read(copy)


def _read(path: Path, key: str, step: int) -> tuple[np.ndarray, list[Any], dict, dict]:
    """Points, blocks of cells, and the arrays at points and at cells."""
    suffix = path.suffix.lower()
    if suffix in (".xdmf", ".xmf"):
        series = ET.parse(path).findall("Domain/Grid[@CollectionType='Temporal']")
        if series:
            with meshio.xdmf.TimeSeriesReader(path) as reader:
                # Some programs write a series for each array, and meshio opens only the last.
                holding = [s for s in series if key in (a.get("Name") for a in s.iter("Attribute"))]
                reader.collection = list((holding or series)[-1])
                points, cells = reader.read_points_cells()
                return points, cells, *reader.read_data(step)[1:]
    if suffix == ".vtu":
        mesh = _read_vtu(path)
    else:
        mesh = (meshio.vtk if suffix == ".vtk" else meshio.xdmf).read(str(path))
    return mesh.points, mesh.cells, mesh.point_data, mesh.cell_data


def sample(path: Path, key: str, sensors: np.ndarray, step: int = -1) -> np.ndarray:
    """The array `key` at each sensor. An array of cells gives the value of the sensor's cell."""
    points, blocks, at_points, at_cells = _read(path, key, step)
    if key not in at_points and key not in at_cells:
        raise unknown_name(f"array in {path.name}:", key, [*at_points, *at_cells])
    points, wanted = (np.pad(x, ((0, 0), (0, 3 - x.shape[1]))) for x in (points, sensors))
    points = points.astype(float)
    if np.ptp(points[:, sensors.shape[1] :], axis=0).any():
        raise InputError(f"The mesh in {path.name} needs more coordinates than the sensors have.")
    wanted[:, sensors.shape[1] :] = points[0, sensors.shape[1] :]
    values, top = {}, max(block.dim for block in blocks)
    for number, block in enumerate(blocks):
        if block.dim < top:
            continue
        element, nodes = _element(block.type, block.data.shape[1]), points[block.data.T]
        low, high = nodes.min(axis=0).T, nodes.max(axis=0).T
        margin = 0.1 * (high - low).max(axis=0)  # curved cells bulge beyond their nodes
        low, high = np.ascontiguousarray(low - margin), np.ascontiguousarray(high + margin)
        for sensor, point in enumerate(wanted):
            near = np.flatnonzero((low[0] <= point[0]) & (point[0] <= high[0]))
            near = near[((point >= low[:, near].T) & (point <= high[:, near].T)).all(axis=1)]
            for cell in () if sensor in values else near:
                if (weights := element.locate(nodes[:, cell], point)) is not None:
                    values[sensor] = (
                        np.tensordot(weights, at_points[key][block.data[cell]], 1)
                        if key in at_points
                        else at_cells[key][number][cell]
                    )
                    break
    if outside := [point for at, point in enumerate(sensors.tolist()) if at not in values]:
        raise InputError(f"These sensors are outside the mesh in {path.name}: {outside[:10]}.")
    sampled = np.array([values[sensor] for sensor in range(len(sensors))])
    return sampled[:, 0] if sampled.shape[1:] == (1,) else sampled
