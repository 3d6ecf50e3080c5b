"""Sensors that add up over parts of the mesh: integrals by region, and reactions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import dolfinx
import numpy as np
import ufl

from femphys.fem.fields import Field, symbols_in
from femphys.fem.meshes.domain import Name
from femphys.fem.parallel import total
from femphys.fem.terms import Linear, Source, value_of

if TYPE_CHECKING:
    from femphys.fem.problem import Problem


class CellIntegrals:
    """The integrals of some expressions over each of this rank's cells, with one compiled form."""

    def __init__(self, problem: "Problem", expressions: Sequence[Any]) -> None:
        mesh = problem.domain.mesh
        self._shapes = [expression.ufl_shape for expression in expressions]
        entries = [e[i] if i else e for e in expressions for i in np.ndindex(e.ufl_shape)]
        space = dolfinx.fem.functionspace(mesh, ("DG", 0, (len(entries) + 1,)))
        integrand = ufl.dot(ufl.as_vector([1, *entries]), ufl.TestFunction(space))
        self._form = problem.compile(integrand * problem.dx())
        self._vector = np.zeros((len(space.dofmap.list), len(entries) + 1))
        self._rows = space.dofmap.list[: mesh.topology.index_map(mesh.topology.dim).size_local, 0]

    def table(self) -> np.ndarray:
        """A row for each cell: its volume at rest, then all components of all integrals."""
        self._vector[:] = 0
        self._form.add_to_vector(self._vector.reshape(-1))
        return self._vector[self._rows]

    def split(self, table: np.ndarray, mean: bool) -> list[np.ndarray]:
        """Such rows, or sums of them, as an array of integrals or means for each expression."""
        values = table[:, 1:] / table[:, :1] if mean else table[:, 1:]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes])
        parts = np.split(values, ends[:-1], axis=1)
        return [part.reshape(-1, *shape) for part, shape in zip(parts, self._shapes, strict=True)]


class OverRegions:
    """An expression's integral or mean over the body at rest, with a row for each region.

    None stands for the whole body.
    """

    def __init__(
        self,
        problem: "Problem",
        quantity: Any,
        regions: Sequence[Name | None],
        mean: bool = False,
        factor: float = 1.0,
    ) -> None:
        self.symbols, self._mean, self._factor = symbols_in(quantity), mean, factor
        self._integrals, domain = CellIntegrals(problem, [quantity]), problem.domain
        owned = np.arange(domain.mesh.topology.index_map(domain.dimension).size_local)
        self._cells = [
            owned if region is None else np.intersect1d(domain.cells(region), owned)
            for region in regions
        ]

    def read(self, problem: "Problem") -> np.ndarray:
        table = self._integrals.table()
        sums = total(problem.comm, [table[cells].sum(axis=0) for cells in self._cells])
        return self._factor * self._integrals.split(sums, self._mean)[0]


class Reaction:
    """What it takes to keep a field at its fixed values: a force, or a flow or current inwards.

    It is the sum of the residual over the fixed entries on a boundary, or over all of them. So it
    is the flux that the discrete equations conserve.
    """

    def __init__(self, field: Field, boundary: Name | None = None, factor: float = 1.0) -> None:
        self.symbols, self._field, self._boundary = [field], field, boundary
        self._factor = factor
        self._form: Any = None

    def _prepare(self, problem: "Problem") -> None:
        field, terms = self._field, problem.terms[self._field.name]
        self._chosen = np.zeros((len(field.values) // field.block_size, field.block_size))
        for fixed in problem.fixed:
            if fixed.field is field:
                self._chosen.flat[fixed.indices] = 1
        if self._boundary is not None:
            on_it = np.isin(np.arange(len(self._chosen)), problem.nodes(field, self._boundary))
            self._chosen[~on_it] = 0
        self._form = problem.compile(sum(term for term in terms if isinstance(term, ufl.Form)))
        self._vector = dolfinx.la.vector(field.function_space.dofmap.index_map, field.block_size)

    def read(self, problem: "Problem") -> np.ndarray:
        if self._form is None:  # the residual is complete only now
            self._prepare(problem)
        field, time = self._field, float(problem.time)
        self._vector.array[:] = 0
        self._form.add_to_vector(self._vector.array)
        self._vector.scatter_reverse(dolfinx.la.InsertMode.add)
        residual = self._vector.array[: len(field.values)]
        for term in problem.terms[field.name]:
            if isinstance(term, Linear):
                product = term.matrix @ term.field.gather()
                residual += value_of(term.factor, time) * product[field.owned]
            elif isinstance(term, Source):
                residual -= value_of(term.factor, time) * term.vector[field.owned]
        sums = (residual.reshape(self._chosen.shape) * self._chosen).sum(axis=0)
        return total(problem.comm, self._factor * sums).reshape(field.ufl_shape)
