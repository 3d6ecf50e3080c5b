"""The Jacobian, with one PETSc matrix for each pair of splits."""

import hashlib
from typing import Any

import dolfinx
import numpy as np
import ufl
from petsc4py import PETSc
from scipy import sparse

from femphys.core.errors import InputError
from femphys.fem.fields import Unknowns
from femphys.fem.parallel import total
from femphys.fem.solver.splits import Split, wrap
from femphys.fem.solver.system import System
from femphys.fem.terms import Linear, symbols_of, value_of

MOST_ENTRIES = np.iinfo(PETSc.IntType).max


class Jacobian:
    """The blocks of a system. Each is compiled when it is first asked for. Collective."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._blocks: dict[tuple[int, int], Block | None] = {}

    def block(self, i: int, j: int) -> "Block | None":
        """The derivative of split i's residual by split j's unknowns, or None if it vanishes."""
        if (i, j) not in self._blocks:
            system = self._system
            rows, columns = system.splits[i], system.splits[j]
            pieces = [
                piece
                for row in rows.fields
                for column in columns.fields
                for piece in _pieces(system, row, column)
            ]
            self._blocks[i, j] = Block(system, rows, columns, pieces) if pieces or i == j else None
        return self._blocks[i, j]

    def destroy(self) -> None:
        for block in self._blocks.values():
            if block is not None:
                block.destroy()


class Block:
    """A sum of derivatives of forms and of algebraic terms. Fixed rows hold only a diagonal.

    Forms are assembled straight into `matrix`. `typical` is the size of its diagonal entries.
    """

    def __init__(self, system: System, rows: Split, columns: Split, pieces: list) -> None:
        self._system, self._pieces, self._is_diagonal = system, pieces, rows is columns
        self._inputs: bytes | None = None
        self.version, self.typical = 0, 1.0
        fixed, start = system.fixed_rows, sum(field.start for field in rows.fields)
        self._fixed = slice(*np.searchsorted(fixed, [rows.slice.start, rows.slice.stop]))
        self._held = (fixed[self._fixed] - rows.slice.start).astype(PETSc.IntType)
        self._held_rows = self._held + PETSc.IntType(start)

        self._derivatives = [piece for piece in pieces if isinstance(piece, _Derivative)]
        self._algebraic = [piece for piece in pieces if not isinstance(piece, _Derivative)]
        places = [np.zeros((2, 0), dtype=np.int64)]
        places += [piece.indices(rows, columns) for piece in self._algebraic]
        entries, self._slots = np.unique([columns.size, 1] @ np.hstack(places), return_inverse=True)
        i, j = np.array(np.divmod(entries, columns.size), dtype=PETSc.IntType)
        self._rows, firsts = np.unique(i, return_index=True)
        self._csr = np.append(firsts, len(i)).astype(PETSc.IntType), j

        shape = rows.owned, columns.size
        pattern = sparse.csr_array((np.ones(len(i), dtype=bool), (i - start, j)), shape)
        if self._is_diagonal:
            pattern += sparse.eye_array(*shape, k=start, dtype=bool, format="csr")
        for piece in self._derivatives:
            pattern += piece.pattern(rows, columns)
        pattern.sort_indices()
        if system.comm.allreduce(pattern.nnz > MOST_ENTRIES):
            raise InputError(
                f"The equations of {rows.name!r} have more than {MOST_ENTRIES:,} matrix entries on "
                "one rank, which PETSc cannot count. Use more ranks."
            )
        self.matrix = PETSc.Mat().createAIJ(
            ((rows.owned, rows.size), (columns.owned, columns.size)),
            (rows.block_size, columns.block_size),
            csr=[np.asarray(a, PETSc.IntType) for a in (pattern.indptr, pattern.indices)],
            comm=system.comm,
        )
        for option in ("KEEP_NONZERO_PATTERN", "NO_OFF_PROC_ZERO_ROWS"):
            self.matrix.setOption(getattr(PETSc.Mat.Option, option), True)
        if self._is_diagonal and rows.block_size > 1 and rows.fields[0].is_displacement:
            _attach_rigid_modes(self.matrix, rows.fields[0])

    def update(self, keep_stiffness: bool = False) -> None:
        """Assemble at the fields' present state, unless nothing that it reads has changed.

        Within a line search the residual must stay one function, so fixed rows keep their weight.
        """
        comm, matrix = self._system.comm, self.matrix
        inputs = hashlib.sha256(b"".join(piece.inputs() for piece in self._pieces)).digest()
        if not comm.allreduce(inputs != self._inputs):
            return
        self._inputs = None
        matrix.zeroEntries()
        for piece in self._derivatives:
            piece.add_to(matrix)
        if self._algebraic:
            values = np.concatenate([piece.values() for piece in self._algebraic])
            summed = np.bincount(self._slots, values, len(self._csr[1])).astype(float)
            matrix.setValuesIJV(*self._csr, summed, addv=True, rowmap=self._rows)
        matrix.assemble()
        if self._is_diagonal and not keep_stiffness:
            self.typical = _geometric_mean(comm, np.delete(self.diagonal(), self._held))
            self._system.stiffness[self._fixed] = self.typical
        matrix.zeroRows(self._held_rows, self.typical * self._is_diagonal)
        # With an old weight, this is not the matrix that the same inputs would give afresh.
        self._inputs = None if keep_stiffness and self._is_diagonal else inputs
        self.version += 1

    def diagonal(self) -> np.ndarray:
        vector = self.matrix.getDiagonal()
        values = vector.array_r.copy()
        vector.destroy()
        return values

    def shift(self, values: np.ndarray) -> None:
        """Add to the diagonal, until the next update."""
        vector = wrap(values, self._system.comm)
        self.matrix.setDiagonal(vector, addv=True)
        vector.destroy()
        self._inputs, self.version = None, self.version + 1

    def destroy(self) -> None:
        self.matrix.destroy()
        for piece in self._derivatives:
            piece.destroy()


def _pieces(system: System, row: Unknowns, column: Unknowns) -> list:
    problem = system.problem
    terms = [t for t in problem.terms[row.name] if any(s is column for s in symbols_of(t))]
    pieces: list = [_Algebraic(system, row, term) for term in terms if isinstance(term, Linear)]
    if forms := [term for term in terms if isinstance(term, ufl.Form)]:
        pieces.append(_Derivative(system, row, column, sum(forms)))
    return pieces


class _Derivative:
    def __init__(self, system: System, row: Any, column: Any, form: ufl.Form) -> None:
        self._row, self._column = row, column
        self._functions, self._constants = form.coefficients(), form.constants()
        trial = ufl.TrialFunction(column.function_space)
        self._form = system.problem.compile(ufl.derivative(form, column, trial))
        self._maps: list[PETSc.LGMap] = []

    def pattern(self, rows: Split, columns: Split) -> sparse.csr_array:
        """Where it has entries in this rank's rows of a block, to which it is then bound."""
        for split, field in ((rows, self._row), (columns, self._column)):
            nodes = _numbers(split, field, field.function_space.dofmap.index_map)
            self._maps.append(PETSc.LGMap().create(nodes, field.block_size, field.comm))
        by_node = dolfinx.fem.create_matrix(self._form.form)
        starts = by_node.indptr[: len(self._row.values) // rows.block_size + 1].astype(np.int32)
        nodes = _numbers(columns, self._column, by_node.index_map(1))[by_node.indices[: starts[-1]]]
        position = [field.name for field in rows.fields].index(self._row.name)
        before = sum(len(field.values) for field in rows.fields[:position])
        starts = np.pad(starts, (before, rows.owned - before - len(self._row.values)), "edge")
        ones = np.ones((len(nodes), rows.block_size, columns.block_size), dtype=bool)
        pattern = sparse.bsr_array((ones, nodes, starts), (rows.owned, columns.size)).tocsr()
        pattern.sort_indices()
        return pattern

    def inputs(self) -> bytes:
        arrays = [f.x.array for f in self._functions] + [c.value for c in self._constants]
        return b"".join(array.tobytes() for array in arrays)

    def add_to(self, matrix: PETSc.Mat) -> None:
        matrix.setLGMap(*self._maps)
        self._form.add_to_matrix(matrix)

    def destroy(self) -> None:
        for mapping in self._maps:
            mapping.destroy()


def _numbers(split: Split, field: Unknowns, index_map: Any) -> np.ndarray:
    """The split's numbers of this rank's nodes of a field, ghosts included."""
    nodes = np.append(np.arange(*index_map.local_range), index_map.ghosts)
    return split.number(field, nodes * field.block_size) // field.block_size


class _Algebraic:
    def __init__(self, system: System, row: Unknowns, term: Linear) -> None:
        self._row, self._term, self._time = row, term, system.problem.time
        self._entries = sparse.csr_array(term.matrix)[row.owned].tocoo()

    def indices(self, rows: Split, columns: Split) -> tuple[np.ndarray, np.ndarray]:
        i = rows.number(self._row, self._entries.row + self._row.start)
        return i, columns.number(self._term.field, self._entries.col)

    def inputs(self) -> bytes:
        return self._factor().tobytes()

    def values(self) -> np.ndarray:
        return self._factor() * self._entries.data

    def _factor(self) -> np.float64:
        return np.float64(value_of(self._term.factor, float(self._time)))


def _geometric_mean(comm: Any, values: np.ndarray) -> float:
    logarithms = np.log(abs(values[np.isfinite(values) & (values != 0)]))
    summed, count = total(comm, [logarithms.sum(), len(logarithms)])
    return float(np.exp(summed / max(count, 1)))


def _attach_rigid_modes(matrix: PETSc.Mat, field: Any) -> None:
    coordinates = wrap(field.coordinates()[:, : field.block_size].flatten(), field.comm)
    coordinates.setBlockSize(field.block_size)
    modes = PETSc.NullSpace().createRigidBody(coordinates)
    matrix.setNearNullSpace(modes)
    modes.destroy()
    coordinates.destroy()
