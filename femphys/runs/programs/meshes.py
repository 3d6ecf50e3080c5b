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

_SLACK = 1e-4  # of a cell's size: files often hold single precision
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

    def locate(self, nodes: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For pairs of a cell and a point: the nodes' weights there, and whether it is inside."""
        nodes, points = nodes - nodes[:, :1], points - nodes[:, 0]
        at, moving = np.tile(self.centre, (len(points), 1)), np.arange(len(points))
        steps = 1e-20j * np.eye(len(self.centre))  # a complex step gives exact derivatives
        for _ in range(20):  # of Newton's method
            here, cells = at[moving, None], nodes[moving]
            jacobians = self.weights(here + steps).imag @ cells * 1e20
            gaps = points[moving, None] - self.weights(here) @ cells
            at[moving] = np.clip(here + gaps @ np.linalg.pinv(jacobians), -1, 2)[:, 0]
            moving = moving[np.abs(at[moving] - here[:, 0]).max(axis=1) > 1e-12]
            if not len(moving):
                break
        weights = self.weights(at)
        beyond = np.maximum(np.maximum(-at, at - 1).max(axis=1), at[:, : self._bound].sum(1) - 1)
        missed = np.abs(np.einsum("pn,pnx->px", weights, nodes) - points).max(axis=1)
        return weights, np.maximum(beyond, missed / np.abs(nodes).max(axis=(1, 2))) < _SLACK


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


def _nearby(nodes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Two rows: a point, and a cell whose box holds it. `nodes` is by node, cell and axis."""
    low, high = nodes.min(axis=0).T, nodes.max(axis=0).T
    margin = 0.1 * (high - low).max(axis=0)  # curved cells bulge beyond their nodes
    low, high = np.ascontiguousarray(low - margin), np.ascontiguousarray(high + margin)

    def pairs(places: np.ndarray, cells: np.ndarray) -> np.ndarray:
        own = points[places]
        for axis in range(3):
            cells = cells[low[axis, cells] <= own[:, axis].max()]
            cells = cells[high[axis, cells] >= own[:, axis].min()]
        if len(places) == 1:
            return np.array([places.repeat(len(cells)), cells])
        halves = np.array_split(places[np.argsort(own[:, np.ptp(own, axis=0).argmax()])], 2)
        return np.hstack([pairs(half, cells) for half in halves])

    return pairs(np.arange(len(points)), np.arange(nodes.shape[1]))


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
    values, top = dict[int, Any](), max(block.dim for block in blocks)
    for number, block in enumerate(blocks):
        if block.dim < top:
            continue
        element, nodes = _element(block.type, block.data.shape[1]), points[block.data.T]
        found, cells = _nearby(nodes, wanted)
        weights, inside = element.locate(nodes[:, cells].swapaxes(0, 1), wanted[found])
        for sensor, cell, own in zip(found[inside], cells[inside], weights[inside], strict=True):
            if sensor not in values and key in at_points:
                values[sensor] = np.tensordot(own, at_points[key][block.data[cell]], 1)
            elif sensor not in values:
                values[sensor] = at_cells[key][number][cell]
    if outside := [point for at, point in enumerate(sensors.tolist()) if at not in values]:
        raise InputError(f"These sensors are outside the mesh in {path.name}: {outside[:10]}.")
    sampled = np.array([values[sensor] for sensor in range(len(sensors))])
    return sampled[:, 0] if sampled.shape[1:] == (1,) else sampled
