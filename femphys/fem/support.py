"""Whether every piece of a body is held, so that its equations have one solution."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from femphys.core.errors import InputError
from femphys.fem.fields import Field
from femphys.fem.meshes.data import place
from femphys.fem.meshes.distribution import facet_nodes
from femphys.fem.problem import Problem
from femphys.fem.terms import Linear


def require_held(
    problem: Problem, u: Field, springs: Iterable[str] = (), normal_springs: Iterable[str] = ()
) -> None:
    """Refuse a piece with a rigid motion that no fixed value or spring opposes. Collective."""
    domain, mesh = problem.domain, problem.domain.mesh
    dimension, dofmap = domain.dimension, u.function_space.dofmap
    axes, cell_of = np.eye(dimension), np.empty(len(u.x.array) // dimension, dtype=int)
    cell_of[dofmap.list] = np.arange(len(dofmap.list))[:, None]

    # Each hold is a cell, a point, and the direction in which that cannot move.
    fixed = [np.zeros(0, dtype=int), *(f.indices for f in problem.fixed if f.field is u)]
    nodes, components = np.divmod(np.concatenate(fixed), dimension)
    holds = [(cell_of[nodes], u.coordinates()[nodes, :dimension], axes[components])]
    neighbours = mesh.topology.connectivity(dimension - 1, dimension)
    for name, along_normal in [
        *((n, False) for n in springs),
        *((n, True) for n in normal_springs),
    ]:
        facets = domain.facets(name)
        cells = neighbours.array[neighbours.offsets[facets]]
        corners = mesh.geometry.x[facet_nodes(mesh, facets), :dimension]
        normals = np.linalg.svd(corners[:, 1:] - corners[:, :1])[2][:, -1]
        for direction in [normals] if along_normal else axes:
            direction = np.broadcast_to(direction, normals.shape)
            holds += [(cells, corner, direction) for corner in corners.swapaxes(0, 1)]
    cells, points, directions = map(np.concatenate, zip(*holds, strict=True))

    piece_of, centres = pieces(mesh)
    arms = (points - centres[piece_of[cells]]) / domain.diameter
    in_space = [(0, 0), (0, 3 - dimension)]
    turns = np.cross(np.pad(arms, in_space), np.pad(directions, in_space))
    work = np.hstack([directions, turns if dimension == 3 else turns[:, 2:]])
    products = np.zeros((len(centres), work.shape[1], work.shape[1]))
    np.add.at(products, piece_of[cells], work[:, :, None] * work[:, None])
    for centre, product in zip(centres, domain.comm.allreduce(products), strict=True):
        sizes, motions = np.linalg.eigh(product)
        if sizes[0] <= 1e-12 * sizes[-1]:
            free = np.flatnonzero(np.diag(product)[:dimension] <= 1e-12 * sizes[-1])
            slides = np.linalg.norm(motions[:dimension, 0]) > 1 - 1e-9
            motion = f"move along {' and '.join('xyz'[axis] for axis in free)}"
            body = "body" if len(centres) == 1 else f"piece of the mesh around {place(centre)}"
            raise InputError(
                f"The {body} is not held: it is free to "
                f"{motion if len(free) else 'slide' if slides else 'rotate'}. "
                "Fix a displacement, or support it with a spring."
            )


def isolated(problem: Problem, field: Field) -> np.ndarray:
    """For each of this rank's cells, whether a scalar field is neither fixed nor linked to another
    anywhere in the cell's piece of the mesh. Collective."""
    reached = np.zeros(len(field.x.array), dtype=bool)
    for fixed in problem.fixed:
        if fixed.field is field:
            reached[fixed.indices] = True
    for term in problem.terms[field.name]:
        if isinstance(term, Linear):
            reached[: len(field.values)] |= np.diff(term.matrix.tocsr().indptr)[field.owned] > 0
    piece_of, centres = pieces(problem.domain.mesh)
    cells = reached[field.function_space.dofmap.list].any(axis=1)
    return (
        problem.comm.allreduce(np.bincount(piece_of[cells], minlength=len(centres)))[piece_of] == 0
    )


def pieces(mesh: Any) -> tuple[np.ndarray, np.ndarray]:
    """The connected piece of each of this rank's cells, and the middle of each piece."""
    geometry, comm = mesh.geometry, mesh.comm
    cells, count = geometry.dofmaps[0], geometry.index_map().size_global
    local = _components(cells[:, :1], cells[:, 1:], len(geometry.x))
    # Within a rank, one node stands for each piece, so that ranks exchange one link for each node.
    numbers = geometry.index_map().local_to_global(np.arange(len(geometry.x), dtype=np.int32))
    links = numbers, numbers[np.unique(local, return_index=True)[1]][local]
    ends = map(np.concatenate, zip(*comm.allgather(links), strict=True))
    piece = _components(next(ends), next(ends), count)
    sums = np.zeros((piece.max() + 1, 4))
    np.add.at(sums, piece[numbers], np.pad(geometry.x, [(0, 0), (0, 1)], constant_values=1))
    sums = comm.allreduce(sums)
    return piece[numbers[cells[:, 0]]], sums[:, : geometry.dim] / sums[:, 3:]


def _components(starts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    starts, ends = (side.ravel() for side in np.broadcast_arrays(starts, ends))
    graph = sparse.coo_array((np.ones(len(ends), dtype=bool), (starts, ends)), (count, count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]
