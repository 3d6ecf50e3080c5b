"""A mesh with named regions and boundaries."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import dolfinx
import numpy as np
import ufl
from mpi4py import MPI

from femphys.core.errors import InputError, unknown_name
from femphys.fem.parallel import largest

Name = str | int
Predicate = Callable[[np.ndarray], np.ndarray]
Parts = Mapping[Any, Predicate | np.ndarray]

_CELL_TYPES = {1: ["interval"], 2: ["quadrilateral", "triangle"], 3: ["hexahedron", "tetrahedron"]}


class Domain:
    """A DOLFINx mesh, and the names of its parts. Parts may overlap. Collective.

    A part is this rank's indices of cells or facets, such as `tags.find(3)`, or a test on
    coordinates `x[0], x[1], x[2]`. A region holds the cells whose midpoints pass, and a boundary
    the outer facets whose vertices all do.
    """

    def __init__(self, mesh: Any, regions: Parts | None = None, boundaries: Parts | None = None):
        self.mesh, self.comm = mesh, mesh.comm
        self.dimension: int = mesh.topology.dim
        mesh.topology.create_connectivity(self.dimension - 1, self.dimension)
        self.regions = {name: self.cells_where(part) for name, part in (regions or {}).items()}
        self.boundaries = {name: self.facets_where(p) for name, p in (boundaries or {}).items()}
        self._parts = {"region": self.regions, "boundary": self.boundaries}
        self._submeshes: dict[Name, tuple] = {}
        self._stamps: dict[Path, tuple | None] = {}
        # Parts are numbered as they are first used, so that other meshes share the compiled forms.
        self._measured: dict[str, list[Name]] = {"region": [], "boundary": []}
        self._measures = {
            kind: ufl.Measure(symbol, mesh, subdomain_data=[])
            for kind, symbol in (("region", "dx"), ("boundary", "ds"))
        }
        lower, upper = extent(mesh)
        self.diameter = float(np.linalg.norm(upper - lower))

    def watch(self, files: Iterable[Path]) -> None:
        """Note the files that the mesh came from. A relative path follows the working directory."""
        self._stamps = {file: _stamp(file) for file in files}

    def is_outdated(self) -> bool:
        """Whether one of those files now is another. Its mere removal does not count."""
        return any(_stamp(file) not in (stamp, None) for file, stamp in self._stamps.items())

    def cells(self, region: Name) -> np.ndarray:
        """This rank's cells of a region."""
        return self._part("region", region)

    def facets(self, boundary: Name) -> np.ndarray:
        """This rank's facets of a boundary."""
        return self._part("boundary", boundary)

    def join(self, boundaries: Sequence[Name]) -> str:
        """The name of a boundary that is made of these."""
        name = " and ".join(map(str, boundaries))
        self.boundaries[name] = self._part("boundary", boundaries)
        return name

    def facets_on(self, mesh: Any, boundary: Name) -> np.ndarray:
        """This rank's facets of a boundary, as numbered by the mesh or by one of its submeshes."""
        facets = self.facets(boundary)
        if mesh is self.mesh:
            return facets
        mesh.topology.create_connectivity(self.dimension - 1, self.dimension)
        on_it = np.isin(_facets_by_cell(self.mesh)[self.parents(mesh)], facets)
        return np.unique(_facets_by_cell(mesh)[on_it])

    def parents(self, mesh: Any) -> np.ndarray:
        """For each of this rank's cells of a submesh, or of the mesh, its number in the mesh."""
        cells = np.arange(len(mesh.geometry.dofmaps[0]), dtype=np.int32)
        for submesh, cell_map, *_ in self._submeshes.values():
            if submesh is mesh:
                return cell_map.sub_topology_to_topology(cells, inverse=False)
        return cells

    def dx(self, region: Name | None = None) -> ufl.Measure:
        """The measure of a region, or of the whole body."""
        return self._measure_of("region", region)

    def ds(self, boundary: Name | None = None) -> ufl.Measure:
        """The measure of a boundary, or of the whole surface."""
        return self._measure_of("boundary", boundary)

    def by_region(self, values: Mapping[Name, Any], elsewhere: Any = None) -> Any:
        """A scalar with a value of its own in each region. The last wins where they overlap."""
        label = dolfinx.fem.Function(dolfinx.fem.functionspace(self.mesh, ("DG", 0)))
        scalar = 0.0 if elsewhere is None else elsewhere
        for number, (region, value) in enumerate(values.items(), start=1):
            label.x.array[label.function_space.dofmap.list[self.cells(region), 0]] = number
            scalar = ufl.conditional(label > number - 0.5, value, scalar)
        label.x.scatter_forward()
        if elsewhere is None and self.comm.allreduce(not label.x.array.all()):
            named = ", ".join(map(str, values))
            raise InputError(
                f"Some cells lie in none of {named}. Give them a value by `elsewhere`."
            )
        return scalar

    def submesh(self, region: Name) -> Any:
        """The mesh of one region."""
        if region not in self._submeshes:
            cells = self.cells(region)
            self._submeshes[region] = dolfinx.mesh.create_submesh(self.mesh, self.dimension, cells)
        return self._submeshes[region][0]

    @property
    def entity_maps(self) -> list:
        return [submesh[1] for submesh in self._submeshes.values()]

    def _part(self, kind: str, name: Name | Sequence[Name]) -> np.ndarray:
        parts = self._parts[kind]
        if not isinstance(name, str) and isinstance(name, Sequence):
            if not name:
                raise InputError(f"The list names no {kind}.")
            return np.unique(np.concatenate([self._part(kind, each) for each in name]))
        if name not in parts and str(name) in parts:  # a file's tags are text
            name = str(name)
        if name not in parts:
            for other in (other for other in self._parts if str(name) in self._parts[other]):
                raise InputError(f"{name!r} is a {other}, and a {kind} is needed here.")
            raise unknown_name(kind, name, map(str, parts))
        if not self.comm.allreduce(len(parts[name])):
            present = [str(other) for other in parts if self.comm.allreduce(len(parts[other]))]
            raise InputError(
                f"The {kind} {name!r} holds no part of the mesh. "
                f"Those that do: {', '.join(present) or 'none'}."
            )
        return parts[name]

    def _measure_of(self, kind: str, name: Name | None) -> ufl.Measure:
        if name is None:
            return self._measures[kind]
        measure, measured = self._measures[kind], self._measured[kind]
        if name not in measured:
            entities = self._integration_domain(kind, self._part(kind, name))
            if not self.comm.allreduce(len(entities)):
                raise InputError(f"The boundary {name!r} has no facet on the surface of the mesh.")
            measure.subdomain_data().append((len(measured), entities))
            measured.append(name)
        return measure(measured.index(name))

    def _integration_domain(self, kind: str, part: np.ndarray) -> np.ndarray:
        topology, types = self.mesh.topology, dolfinx.fem.IntegralType
        if kind == "region":
            integral, allowed = types.cell, np.arange(topology.index_map(self.dimension).size_local)
        else:
            integral, allowed = types.exterior_facet, dolfinx.mesh.exterior_facet_indices(topology)
            topology.create_connectivity(self.dimension, self.dimension - 1)
        owned = np.intersect1d(part, allowed).astype(np.int32)
        return dolfinx.fem.compute_integration_domains(integral, topology, owned)

    def cells_where(self, part: Predicate | np.ndarray) -> np.ndarray:
        if callable(part):
            geometry = self.mesh.geometry
            part = np.flatnonzero(part(geometry.x[geometry.dofmaps[0]].mean(axis=1).T))
        return np.unique(part).astype(np.int32)

    def facets_where(self, part: Predicate | np.ndarray) -> np.ndarray:
        if callable(part):
            part = dolfinx.mesh.locate_entities_boundary(self.mesh, self.dimension - 1, part)
        return np.unique(np.asarray(part)).astype(np.int32)


def _stamp(file: Path) -> tuple | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def extent(mesh: Any) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest corner of the box around a mesh. Collective."""
    x = mesh.geometry.x[:, : mesh.geometry.dim]
    lower = -largest(mesh.comm, -x.min(axis=0, initial=np.inf))
    return lower, largest(mesh.comm, x.max(axis=0, initial=-np.inf))


def _facets_by_cell(mesh: Any) -> np.ndarray:
    dimension = mesh.topology.dim
    mesh.topology.create_connectivity(dimension, dimension - 1)
    facets = mesh.topology.connectivity(dimension, dimension - 1).array
    return facets.reshape(-1, mesh.ufl_cell().num_facets)


def box(
    comm: MPI.Comm,
    lower: Sequence[float],
    upper: Sequence[float],
    cells: Sequence[int],
    cell_type: str | None = None,
    regions: Parts | None = None,
) -> Domain:
    """A uniform grid in 1 to 3 dimensions, with boundaries "xmin", "xmax", "ymin" and so on.

    Its cells are quadrilaterals or hexahedra, unless `cell_type` is "triangle" or "tetrahedron".
    """
    dimension, size = len(cells), np.subtract(upper, lower)
    if dimension not in _CELL_TYPES or size.shape != (dimension,) or not np.all(size > 0):
        raise InputError(f"There is no box from {lower} to {upper} with {cells} cells.")
    if not all(isinstance(count, int | np.integer) and count > 0 for count in cells):
        raise InputError(f"The numbers of cells must be positive integers, not {cells}.")
    if np.prod(cells) < comm.size:
        raise InputError(f"{np.prod(cells)} cells cannot be split over {comm.size} ranks.")
    cell_type = cell_type or _CELL_TYPES[dimension][0]
    if cell_type not in _CELL_TYPES[dimension]:
        raise unknown_name("cell type", cell_type, _CELL_TYPES[dimension])

    corners, shape = np.array([lower, upper], dtype=float), dolfinx.mesh.CellType[cell_type]
    if dimension == 1:
        mesh = dolfinx.mesh.create_interval(comm, cells[0], corners[:, 0])
    else:
        create = dolfinx.mesh.create_rectangle if dimension == 2 else dolfinx.mesh.create_box
        mesh = create(comm, corners, cells, shape)

    def face(axis: int, position: float) -> Predicate:
        return lambda x: abs(x[axis] - position) < 1e-9 * size[axis]

    faces = {
        "xyz"[axis] + end: face(axis, corner[axis])
        for axis in range(dimension)
        for end, corner in zip(("min", "max"), corners, strict=True)
    }
    return Domain(mesh, regions, faces)
