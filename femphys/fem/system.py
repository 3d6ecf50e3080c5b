"""Some fields as one vector of unknowns, and their residuals as one function of it."""

import itertools
from collections.abc import Sequence
from typing import Any

import basix.ufl
import dolfinx
import numpy as np
import ufl
from petsc4py import PETSc
from scipy import sparse

from femphys.core.errors import InputError
from femphys.fem.coupling import ordered_groups
from femphys.fem.fields import Field, Unknowns, unroll
from femphys.fem.parallel import largest
from femphys.fem.problem import Problem
from femphys.fem.terms import Linear, Source, value_of

_SAMPLE = 400  # entries of each field on each rank


class Split:
    """Fields that share a block of the field split, such as a fluid and its trees."""

    def __init__(self, fields: list[Unknowns], start: int) -> None:
        self.fields, self.name = fields, fields[0].name
        self.owned, self.size = sum(len(f.values) for f in fields), sum(f.size for f in fields)
        self.slice = slice(start, start + self.owned)
        self.block_size = fields[0].block_size if len(fields) == 1 else 1

    def number(self, field: Unknowns, indices: np.ndarray) -> np.ndarray:
        """Where a field's global indices lie in the split's, which run rank by rank."""
        rank = np.searchsorted(field.ranges, indices, side="right") - 1
        position = [id(f) for f in self.fields].index(id(field))
        shifts = [f.ranges[1:] for f in self.fields[:position]]
        shifts += [f.ranges[:-1] for f in self.fields[position + 1 :]]
        shift = sum(shifts, np.zeros(len(field.ranges) - 1, dtype=int))
        return (indices + shift[rank]).astype(PETSc.IntType)


class System:
    """The equations of some fields. Vectors hold this rank's own entries. Collective.

    The row of a fixed entry reads `stiffness * (x - prescribed)`, so that a step spreads a change
    on the boundary through the body at once. The Jacobian sets that stiffness like its diagonal.
    """

    def __init__(self, problem: Problem, names: Sequence[str]) -> None:
        self.problem, self.comm = problem, problem.comm
        self.splits: list[Split] = []
        for group in _linked(problem, names):
            start = sum(split.owned for split in self.splits)
            self.splits.append(Split([problem.fields[name] for name in group], start))
        self.fields = [field for split in self.splits for field in split.fields]
        ends = np.cumsum([0, *(len(field.values) for field in self.fields)]).tolist()
        self.slices = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.slice_of = {f.name: part for f, part in zip(self.fields, self.slices, strict=True)}
        self.owned, self._present = ends[-1], np.flatnonzero(np.diff(ends))
        self._starts = np.take(ends, self._present)
        # Entries enough to fit a guess to. Convergence is always judged on all of them.
        picks = [np.arange(p.start, p.stop, (p.stop - p.start) // _SAMPLE | 1) for p in self.slices]
        self.sample = np.concatenate(picks)
        self.sample_field = np.repeat(np.arange(len(picks)), [len(pick) for pick in picks])

        self._fixed = [fixed for fixed in problem.fixed if fixed.field.name in names]
        rows = [fixed.indices + self.slice_of[fixed.field.name].start for fixed in self._fixed]
        self.fixed_rows = np.unique(np.concatenate([np.zeros(0, dtype=int), *rows]))
        self._places = [np.searchsorted(self.fixed_rows, part) for part in rows]
        self.prescribed, self.stiffness = np.zeros((2, len(self.fixed_rows)))

        by_mesh: dict[int, list[Field]] = {}
        linear, self._sources = [], []
        for field in self.fields:
            terms = problem.terms[field.name]
            if not terms:
                raise InputError(f"The field {field.name!r} has no residual: add one.")
            if isinstance(field, Field) and any(isinstance(term, ufl.Form) for term in terms):
                by_mesh.setdefault(id(field.function_space.mesh), []).append(field)
            linear += [(field, t) for t in terms if isinstance(t, Linear)]
            self._sources += [(field, t) for t in terms if isinstance(t, Source)]
        self._integrals = [_Integrals(problem, fields) for fields in by_mesh.values()]
        self._products = _Products(self, linear) if linear else None
        self.restart()

    def restart(self) -> None:
        """Forget the sizes that the fields have had, and the work done on them."""
        self.work = dict.fromkeys(("newton_iterations", "krylov_iterations", "linearisations"), 0)
        self.scales = np.array([max(field.scale, 1e-100) for field in self.fields])
        self._afresh = True

    def begin_step(self) -> None:
        """Evaluate what depends on time and parameters alone."""
        time = float(self.problem.time)
        for fixed, places in zip(self._fixed, self._places, strict=True):
            self.prescribed[places] = fixed.at(time)
        if self._products:
            self._products.factors.update(time, self._afresh)
        self._load, self._afresh = np.zeros(self.owned), False
        for field, source in self._sources:
            inflow = value_of(source.factor, time) * source.vector[field.owned]
            self._load[self.slice_of[field.name]] -= inflow

    def state(self) -> np.ndarray:
        return np.concatenate([field.values for field in self.fields])

    def set_state(self, x: np.ndarray) -> None:
        for field, part in zip(self.fields, self.slices, strict=True):
            field.values[:] = x[part]
            field.update_ghosts()

    def residual(self, x: np.ndarray) -> np.ndarray:
        """The residual at x, which becomes the state of the fields."""
        self.set_state(x)
        residual = self._load.copy()
        for integrals in self._integrals:
            integrals.add_to(residual, self.slice_of)
        if self._products:
            self._products.add_to(residual)
        residual[self.fixed_rows] = self.stiffness * (x[self.fixed_rows] - self.prescribed)
        return residual

    def sizes(self, x: np.ndarray) -> np.ndarray:
        """The largest magnitude in each field."""
        sizes = np.zeros(len(self.fields))
        sizes[self._present] = np.maximum.reduceat(abs(x), self._starts)
        return largest(self.comm, sizes)

    def destroy(self) -> None:
        if self._products:
            self._products.destroy()


def _linked(problem: Problem, names: Sequence[str]) -> list[list[str]]:
    """Groups of scalar fields that algebraic terms join, in the order of their declaration."""
    links: dict[str, set[str]] = {name: set() for name in names}
    for name in names:
        for term in problem.terms[name]:
            if isinstance(term, Linear) and term.field.name in names:
                other, is_tensor = term.field.name, term.field.block_size > 1
                if not (is_tensor or problem.fields[name].block_size > 1):
                    links[name].add(other)
                    links[other].add(name)
    return sorted(ordered_groups(links), key=lambda group: names.index(group[0]))


class _Integrals:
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


class _Products:
    """All Linear terms as one PETSc matrix, which fetches the values that other ranks own."""

    def __init__(self, system: System, terms: list[tuple[Unknowns, Linear]]) -> None:
        self._columns = Split(list({id(t.field): t.field for _, t in terms}.values()), 0)
        self.factors = _Factors(system.problem, [term for _, term in terms])
        parts, rows = [], []
        for row, term in terms:
            mine = sparse.csr_array(term.matrix)[row.owned]
            used = np.flatnonzero(np.diff(mine.indptr))
            rows.append(used + system.slice_of[row.name].start)
            mine = mine[used]
            csr = mine.data, self._columns.number(term.field, mine.indices), mine.indptr
            parts.append(sparse.csr_array(csr, (len(used), self._columns.size)))
        self._rows, self._counts = np.concatenate(rows), list(map(len, rows))
        stacked = sparse.vstack(parts, format="csr", dtype=float)
        stacked.sum_duplicates()
        csr = *(a.astype(PETSc.IntType) for a in (stacked.indptr, stacked.indices)), stacked.data
        sizes = (len(self._rows), None), (self._columns.owned, self._columns.size)
        self._matrix = PETSc.Mat().createAIJ(sizes, csr=csr, comm=system.comm)
        self._given, self._result = np.zeros(self._columns.owned), np.zeros(len(self._rows))
        self._vectors = [wrap(array, system.comm) for array in (self._given, self._result)]

    def add_to(self, residual: np.ndarray) -> None:
        np.concatenate([field.values for field in self._columns.fields], out=self._given)
        self._matrix.mult(*self._vectors)
        np.add.at(residual, self._rows, self._result * self.factors.values.repeat(self._counts))

    def destroy(self) -> None:
        for item in (self._matrix, *self._vectors):
            item.destroy()


class _Factors:
    """The factors of some terms. Those that parameters alone decide are evaluated once a run."""

    def __init__(self, problem: Problem, terms: list[Linear]) -> None:
        self._factors, self.values = [term.factor for term in terms], np.zeros(len(terms))
        self._varying = [i for i, factor in enumerate(self._factors) if problem.varies(factor)]

    def update(self, time: float, afresh: bool) -> None:
        for i in range(len(self._factors)) if afresh else self._varying:
            self.values[i] = value_of(self._factors[i], time)


def wrap(array: np.ndarray, comm: Any) -> PETSc.Vec:
    """A PETSc vector that shares its memory with this rank's array."""
    return PETSc.Vec().createWithArray(array, (len(array), None), comm=comm)
