"""The two kinds of term that a residual sums: integrals, and products with sparse matrices."""

import basix.ufl
import dolfinx
import numpy as np
import ufl
from petsc4py import PETSc
from scipy import sparse

from femphys.fem.fields import Field, Unknowns, unroll
from femphys.fem.problem import Problem
from femphys.fem.solver.splits import Split, wrap
from femphys.fem.terms import Linear, value_of


class Integrals:
    """The forms of all fields on one mesh, as one kernel that computes what they share once."""

    def __init__(self, problem: Problem, fields: list[Field]) -> None:
        mesh = fields[0].function_space.mesh
        element = basix.ufl.mixed_element([field.ufl_element() for field in fields])
        space = dolfinx.fem.functionspace(mesh, element)
        forms, self._rows = [], {}
        for number, (field, test) in enumerate(zip(fields, ufl.TestFunctions(space), strict=True)):
            terms = [term for term in problem.terms[field.name] if isinstance(term, ufl.Form)]
            forms.append(ufl.replace(sum(terms), {field.test: test}))
            rows = np.empty(len(field.x.array), dtype=np.intp)
            own = unroll(field.function_space.dofmap.list, field.block_size)
            rows[own] = space.sub(number).dofmap.list.ravel()
            self._rows[field.name] = rows[: len(field.values)]
        self._form = problem.compile(sum(forms))
        self._vector = dolfinx.la.vector(space.dofmap.index_map, space.dofmap.index_map_bs)

    def add_to(self, residual: np.ndarray, slices: dict[str, slice]) -> None:
        values = self._vector.array
        values[:] = 0
        self._form.add_to_vector(values)
        self._vector.scatter_reverse(dolfinx.la.InsertMode.add)
        for name, rows in self._rows.items():
            residual[slices[name]] += values.take(rows)


class Products:
    """All Linear terms as one PETSc matrix, which fetches the values that other ranks own."""

    def __init__(
        self, problem: Problem, terms: list[tuple[Unknowns, Linear]], slices: dict[str, slice]
    ) -> None:
        self._columns = columns = Split(list({id(t.field): t.field for _, t in terms}.values()), 0)
        self._factors, self._values = [term.factor for _, term in terms], np.zeros(len(terms))
        self._varying = [i for i, factor in enumerate(self._factors) if problem.varies(factor)]
        parts, rows = [], []
        for row, term in terms:
            mine = sparse.csr_array(term.matrix)[row.owned]
            used = np.flatnonzero(np.diff(mine.indptr))
            rows.append(used + slices[row.name].start)
            mine = mine[used]
            entries = mine.data, columns.number(term.field, mine.indices), mine.indptr
            parts.append(sparse.csr_array(entries, (len(used), columns.size)))
        self._rows, self._counts = np.concatenate(rows), list(map(len, rows))
        stacked = sparse.vstack(parts, format="csr", dtype=float)
        stacked.sum_duplicates()
        csr = *(a.astype(PETSc.IntType) for a in (stacked.indptr, stacked.indices)), stacked.data
        sizes = (len(self._rows), None), (columns.owned, columns.size)
        self._matrix = PETSc.Mat().createAIJ(sizes, csr=csr, comm=problem.comm)
        self._given, self._result = np.zeros(columns.owned), np.zeros(len(self._rows))
        self._vectors = [wrap(array, problem.comm) for array in (self._given, self._result)]

    def begin_step(self, time: float, is_first: bool) -> None:
        """Evaluate the factors. Those that parameters alone decide hold for a whole run."""
        for i in range(len(self._factors)) if is_first else self._varying:
            self._values[i] = value_of(self._factors[i], time)

    def add_to(self, residual: np.ndarray) -> None:
        np.concatenate([field.values for field in self._columns.fields], out=self._given)
        self._matrix.mult(*self._vectors)
        np.add.at(residual, self._rows, self._result * self._values.repeat(self._counts))

    def destroy(self) -> None:
        for item in (self._matrix, *self._vectors):
            item.destroy()
