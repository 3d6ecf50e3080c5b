"""Time series for ParaView: a VTU file for each time, listed in a PVD file. Rank 0 writes."""

import contextlib
import xml.etree.ElementTree as ET
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from femphys.fem.fields import Field
from femphys.fem.meshes.data import SHAPES
from femphys.fem.meshes.distribution import CORNER_ORDER, Collector
from femphys.fem.output.sensors import Sensor
from femphys.fem.output.sums import CellIntegrals
from femphys.fem.problem import Problem

_MARK = "written by femphys"


@dataclass(frozen=True)
class Snapshot:
    """A mesh at rest, with values at its points and in its cells. `kind` is a key of SHAPES."""

    kind: str
    points: np.ndarray
    cells: np.ndarray
    at_points: dict[str, np.ndarray]
    in_cells: dict[str, np.ndarray]

    @classmethod
    def read(cls, path: Path) -> "Snapshot":
        """A file that `write` wrote, in which points and vectors have 3 components."""
        import meshio

        mesh = meshio.vtu.read(str(path))
        in_cells = {name: values for name, (values,) in mesh.cell_data.items()}
        return cls(mesh.cells[0].type, mesh.points, mesh.cells[0].data, mesh.point_data, in_cells)

    def write(self, path: Path) -> None:
        import meshio

        mesh = meshio.Mesh(
            _in_space(self.points).astype(float),
            [(self.kind, self.cells.astype(np.int32))],
            {name: _in_space(values) for name, values in self.at_points.items()},
            {name: [_in_space(values)] for name, values in self.in_cells.items()},
        )
        meshio.vtu.write(str(path), mesh, compression=None, header_type="UInt64")


class Body:
    """Takes snapshots of a problem: fields at the cells' corners, and expressions as cell means."""

    def __init__(self, problem: Problem, quantities: Mapping[str, Any]) -> None:
        mesh, self._collector = problem.domain.mesh, Collector(problem.domain)
        self._kind = next(k for k, s in SHAPES.items() if s.name == mesh.topology.cell_type.name)
        self._fields = {name: q for name, q in quantities.items() if isinstance(q, Field)}
        others = {name: q for name, q in quantities.items() if name not in self._fields}
        self._names, self._means = list(others), CellIntegrals(problem, list(others.values()))

        geometry, shape = mesh.geometry, SHAPES[self._kind]
        corners = geometry.dofmaps[0]
        cells = self._collector.by_cell(geometry.input_global_indices[corners])
        nodes = problem.comm.gather((geometry.input_global_indices, geometry.x[:, : geometry.dim]))
        by_cell = {name: self._collector.nodes_of_cells(f) for name, f in self._fields.items()}
        if nodes is None:
            return
        numbers, positions = map(np.concatenate, zip(*nodes, strict=True))
        self._points = np.empty((numbers.max() + 1, geometry.dim))
        self._points[numbers] = positions
        self._cells = cells[:, CORNER_ORDER.get(shape.name, slice(None))]
        self._rows = {name: np.empty(len(self._points), dtype=int) for name in by_cell}
        for name, rows in self._rows.items():
            rows[cells] = by_cell[name][:, : shape.corners]

    def snapshot(self) -> Snapshot | None:
        """The present state on rank 0, and None on the others. Collective."""
        values = {name: self._collector.gathered(f) for name, f in self._fields.items()}
        table = self._collector.by_cell(self._means.table())
        if table is None:
            return None
        at_points = {
            name: values[name][self._rows[name]].reshape(-1, *f.ufl_shape)
            for name, f in self._fields.items()
        }
        means = [mean.astype(np.float32) for mean in self._means.split(table, mean=True)]
        in_cells = dict(zip(self._names, means, strict=False))
        return Snapshot(self._kind, self._points, self._cells, at_points, in_cells)


@dataclass(frozen=True)
class Lines:
    """A network, such as a tree, with sensors that give a value for each node or segment."""

    points: np.ndarray
    segments: np.ndarray
    at_nodes: dict[str, Sensor] = field(default_factory=dict)
    in_segments: dict[str, Sensor | np.ndarray] = field(default_factory=dict)

    def snapshot(self, problem: Problem) -> Snapshot:
        """The present state. Collective."""
        at_nodes, in_segments = (
            {name: s if isinstance(s, np.ndarray) else s.read(problem) for name, s in kind.items()}
            for kind in (self.at_nodes, self.in_segments)
        )
        return Snapshot("line", self.points, self.segments, at_nodes, in_segments)


def file_of(series: str, step: int) -> str:
    return f"{series}/{step:06d}.vtu"


def write_list(folder: Path, series: str, times: Mapping[int, float]) -> None:
    """Write `series`.pvd, which lists the files of these steps."""
    root = ET.Element("VTKFile", type="Collection", version="0.1")
    collection = ET.SubElement(root, "Collection")
    for step, time in times.items():
        ET.SubElement(collection, "DataSet", timestep=f"{time:.12g}", file=file_of(series, step))
    root.append(ET.Comment(_MARK))
    ET.indent(root)
    ET.ElementTree(root).write(folder / f"{series}.pvd", encoding="utf-8", xml_declaration=True)


def series_in(folder: Path) -> list[str]:
    """The series that `write_list` has written there. Any other files are the user's."""
    return [path.stem for path in folder.glob("*.pvd") if _MARK.encode() in path.read_bytes()]


def move(source: Path, target: Path | None) -> None:
    """Move all series to another folder, or delete them."""
    for series in series_in(source):
        if target:
            (target / series).mkdir(parents=True, exist_ok=True)
        for path in (*(source / series).glob("[0-9]" * 6 + ".vtu"), source / f"{series}.pvd"):
            if target:
                path.replace(target / path.relative_to(source))
            else:
                path.unlink()
        with contextlib.suppress(OSError):  # it holds something else
            (source / series).rmdir()


def _in_space(values: np.ndarray) -> np.ndarray:
    """ParaView takes vectors with 3 components and tensors with 9."""
    padded = np.pad(values, [(0, 0), *((0, max(3 - size, 0)) for size in values.shape[1:])])
    return padded.reshape(len(values), -1) if values.ndim > 1 else padded
