"""Sharing a mesh out among points, so that each gets the part that is nearest to it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import basix
import numpy as np
from scipy import sparse

from femphys.fem.fields import Field
from femphys.fem.meshes.domain import Domain, Name
from femphys.fem.meshes.points import Located
from femphys.fem.parallel import largest
from femphys.fem.support import pieces

_SAMPLES = 100_000  # in the whole mesh at least, and in memory at once
_MOST_ALONG_EDGE = 16


def region_at(domain: Domain, regions: Sequence[Name], points: np.ndarray, what: str) -> np.ndarray:
    """For each point, the number of the last of the regions that it touches, or -1. Collective."""
    return _at(domain.mesh, Located(domain.mesh, points, what), _numbered(domain, regions))


def territories(
    domain: Domain,
    field: Field,
    points: np.ndarray,
    what: str,
    radius: float = math.inf,
    within: Sequence[Name] = (),
) -> sparse.csr_array:
    """The integral of each shape function over each point's territory, on every rank. Collective.

    A territory is what lies nearer to its point than to any other, and within `radius`. It stays in
    the point's own piece of the mesh, and crosses no border of the regions `within`. Its edges are
    blurred over the spacing of the quadrature points, so that symmetric points get equal shares.
    """
    from scipy import spatial

    space = field.function_space
    mesh, index_map = space.mesh, space.dofmap.index_map
    regions = _numbered(domain, within)[domain.parents(mesh)]
    labels = pieces(mesh)[0] * (len(within) + 1) + regions + 1
    owners = _at(mesh, Located(mesh, points, what), labels)
    cell_map = mesh.topology.index_map(mesh.topology.dim)
    along_edge = min((_SAMPLES / cell_map.size_global) ** (1 / domain.dimension), _MOST_ALONG_EDGE)
    rule = basix.make_quadrature(
        mesh.basix_cell(), 2 * math.ceil(along_edge) - 1, basix.QuadratureType.gauss_jacobi
    )
    shapes = space.element.basix_element.tabulate(0, rule[0])[0, :, :, 0]
    numbers = index_map.local_to_global(np.arange(len(field.x.array), dtype=np.int32))

    integrals = sparse.csr_array((len(points), field.size))
    for label in np.unique(owners):
        own = np.flatnonzero(owners == label)
        nearest = spatial.KDTree(points[own])
        cells = np.flatnonzero(labels[: cell_map.size_local] == label)
        for some, x, volumes in _samples(mesh, cells, *rule):
            claims = _claims(nearest, x, volumes, radius).tocoo()
            cell, place = np.divmod(claims.col, len(shapes))
            nodes = numbers[space.dofmap.list[some[cell]]]
            entries = (claims.data[:, None] * shapes[place]).ravel()
            rows = np.repeat(own[claims.row], nodes.shape[1])
            integrals += sparse.csr_array((entries, (rows, nodes.ravel())), integrals.shape)
    return sum(domain.comm.allgather(integrals))


def _numbered(domain: Domain, regions: Sequence[Name]) -> np.ndarray:
    numbers = np.full(len(domain.mesh.geometry.dofmaps[0]), -1)
    for number, region in enumerate(regions):
        numbers[domain.cells(region)] = number
    return numbers


def _at(mesh: Any, located: Located, labels: np.ndarray) -> np.ndarray:
    """The highest label among the cells that touch each point."""
    found = np.full(located.count, -1)
    np.maximum.at(found, located.point, labels[located.cell])
    return largest(mesh.comm, found).astype(int)


def _samples(mesh: Any, cells: np.ndarray, places: np.ndarray, weights: np.ndarray) -> Iterator:
    """Some cells at a time, with their quadrature points and the volumes that those stand for."""
    geometry = mesh.geometry
    shapes = mesh.ufl_domain().ufl_coordinate_element().basix_element.tabulate(1, places)[..., 0]
    count = _SAMPLES // len(places) + 1
    for start in range(0, len(cells), count):
        some = cells[start : start + count]
        table = (
            shapes.swapaxes(0, 1) @ geometry.x[geometry.dofmaps[0][some], : geometry.dim][:, None]
        )
        volumes = abs(np.linalg.det(table[:, :, 1:])) * weights
        yield some, table[:, :, 0].reshape(-1, geometry.dim), volumes.ravel()


def _claims(nearest: Any, x: np.ndarray, volumes: np.ndarray, radius: float) -> Any:
    """How much of each sample's volume goes to each point."""
    distances, points = nearest.query(x, range(1, min(nearest.n, 2) + 1))
    spacing = volumes ** (1 / x.shape[1])
    shares = np.clip(0.5 + (radius - distances) / spacing[:, None], 0, 1)
    if nearest.n > 1:
        apart = np.linalg.norm(np.subtract(*nearest.data[points.T]), axis=1)
        to_border = np.diff(distances**2, axis=1)[:, 0] / np.maximum(2 * apart, 1e-300)
        first = np.minimum(0.5 + to_border / spacing, 1)
        shares *= np.column_stack([first, 1 - first])
    sample, rank = np.nonzero(shares)
    entries = shares[sample, rank] * volumes[sample]
    return sparse.coo_array((entries, (points[sample, rank], sample)), (nearest.n, len(x)))
