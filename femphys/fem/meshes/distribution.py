"""Sharing out a whole mesh among ranks, and collecting values in an order that ignores ranks."""

import dataclasses
from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import Any, TypeVar

import basix.ufl
import dolfinx
import numpy as np
import ufl
from mpi4py import MPI

from femphys.core.errors import InputError
from femphys.fem.fields import Field, Unknowns
from femphys.fem.meshes.data import MeshData, first_equal_rows
from femphys.fem.meshes.domain import Domain, Parts
from femphys.fem.meshes.files import files_behind, read_mesh
from femphys.fem.parallel import together

T = TypeVar("T")

# From VTK's order of corners to DOLFINx's, and back
CORNER_ORDER = {"quadrilateral": [0, 1, 3, 2], "hexahedron": [0, 1, 3, 2, 4, 5, 7, 6]}


def on_root(comm: MPI.Comm, work: Callable[[], T]) -> T | None:
    """Rank 0 does the work and keeps its result. An error is raised on all ranks."""
    with together(comm):
        return work() if comm.rank == 0 else None


def read_domain(
    comm: MPI.Comm,
    path: str | Path,
    scale: float = 1.0,
    *,
    regions: Parts | None = None,
    boundaries: Parts | None = None,
    tags: str | None = None,
    boundary_file: str | Path | None = None,
) -> Domain:
    """The mesh in a .msh, .xdmf, .vtu or .inp file, with its named parts. Collective.

    `scale` multiplies the coordinates, and `regions` and `boundaries` add parts to the file's. In
    VTU and XDMF, `tags` names the array that numbers the parts, and `boundary_file` holds facets.
    """
    if not isinstance(comm, MPI.Comm):
        raise InputError("The communicator comes first, as in read_domain(comm, 'part.msh').")
    if not isinstance(scale, Real) or not 0 < scale < np.inf:
        raise InputError(f"The scale must be a positive number, not {scale!r}.")

    files = [Path(name) for name in (path, boundary_file) if name is not None]

    def read() -> MeshData:
        for file in files:
            if not file.is_file():
                raise InputError(f"There is no file {file.resolve()}.")
        data = read_mesh(files[0], tags, *files[1:])
        return dataclasses.replace(data, points=data.points * scale)

    mesh, cells, facets = distribute(comm, read)
    domain = Domain(mesh, {**cells, **(regions or {})}, {**facets, **(boundaries or {})})
    on_root(comm, lambda: domain.watch([*files, *(f for one in files for f in files_behind(one))]))
    return domain


def distribute(comm: MPI.Comm, read: Callable[[], MeshData]) -> tuple[Any, dict, dict]:
    """The mesh that rank 0 reads, with this rank's cells and facets of each tag. Collective."""
    data: Any = on_root(comm, read)
    about = data and (data.shape, len(data.cells), len(data.points), data.regions, data.boundaries)
    shape, cell_count, node_count, regions, boundaries = comm.bcast(about)
    if cell_count < comm.size:
        raise InputError(f"{cell_count} cells cannot be split over {comm.size} ranks.")
    cells = data.cells if data else np.zeros((0, shape.corners), dtype=np.int64)
    points = data.points if data else np.zeros((0, shape.dimension))
    cells = np.ascontiguousarray(cells[:, CORNER_ORDER.get(shape.name, slice(None))])
    element = basix.ufl.element("Lagrange", shape.name, 1, shape=(shape.dimension,))
    mesh = dolfinx.mesh.create_mesh(comm, cells, ufl.Mesh(element), points)

    topology, dimension = mesh.topology, shape.dimension
    topology.create_connectivity(dimension - 1, dimension)
    facets = np.arange(topology.connectivity(dimension - 1, dimension).num_nodes, dtype=np.int32)
    corners = mesh.geometry.input_global_indices[facet_nodes(mesh, facets)]
    outer = dolfinx.mesh.exterior_facet_indices(topology)

    def facets_of(part: np.ndarray) -> np.ndarray:
        is_in = np.zeros(node_count, dtype=bool)
        is_in[part] = True
        near = np.flatnonzero(is_in[corners].all(axis=1))
        if part.ndim == 1:
            return np.intersect1d(near, outer)
        first = first_equal_rows(np.sort(np.concatenate([part, corners[near]]), axis=1))
        return near[first[len(part) :] < len(part)]

    original = topology.original_cell_index
    return (
        mesh,
        {tag: np.flatnonzero(np.isin(original, part)) for tag, part in regions.items()},
        {tag: facets_of(part) for tag, part in boundaries.items()},
    )


def facet_nodes(mesh: Any, facets: np.ndarray) -> np.ndarray:
    """For each facet, the rows of its corners in `mesh.geometry.x`."""
    dimension = mesh.topology.dim
    mesh.topology.create_connectivity(dimension, dimension - 1)
    return dolfinx.mesh.entities_to_geometry(mesh, dimension - 1, facets)


class Collector:
    """Brings a domain's values to rank 0, in the order of the mesh's source. Collective."""

    def __init__(self, domain: Domain) -> None:
        self._domain, self._comm = domain, domain.comm
        self._orders: dict[int, Any] = {}

    def by_cell(self, rows: np.ndarray, mesh: Any = None) -> Any:
        """Rows that go with this rank's cells of the mesh, or of a submesh. None off rank 0."""
        mesh = mesh or self._domain.mesh
        owned = mesh.topology.index_map(mesh.topology.dim).size_local
        original = self._domain.mesh.topology.original_cell_index[self._domain.parents(mesh)]
        parts = self._comm.gather((original[:owned], rows[:owned]))
        if parts is None:
            return None
        numbers, rows = map(np.concatenate, zip(*parts, strict=True))
        return rows[np.argsort(numbers)]

    def nodes_of_cells(self, field: Field) -> Any:
        """For each cell, the rows of its nodes among the field's gathered values."""
        space = field.function_space
        nodes = space.dofmap.index_map.local_to_global(space.dofmap.list.ravel())
        return self.by_cell(nodes.reshape(space.dofmap.list.shape), space.mesh)

    def gathered(self, field: Unknowns) -> Any:
        """The field's values rank by rank, with a row for each node."""
        parts = self._comm.gather(field.values)
        return parts and np.concatenate(parts).reshape(-1, field.block_size)

    def values(self, field: Unknowns) -> Any:
        """The field's values, with its nodes in the order in which the cells first use them."""
        values, order = self.gathered(field), self._order(field)
        return None if values is None else values[order]

    def restore(self, field: Unknowns, values: Any) -> None:
        """The reverse of `values`."""
        order, parts = self._order(field), None
        if self._comm.rank == 0:
            by_rank = np.empty_like(values)
            by_rank[order] = values
            parts = np.split(by_rank.ravel(), field.ranges[1:-1])
        field.values[:] = self._comm.scatter(parts)
        field.update_ghosts()

    def _order(self, field: Unknowns) -> Any:
        if not isinstance(field, Field):
            return slice(None)
        if id(field) not in self._orders:
            nodes, order = self.nodes_of_cells(field), None
            if nodes is not None:
                order = np.argsort(np.unique(nodes, return_index=True)[1])
            self._orders[id(field)] = order
        return self._orders[id(field)]
