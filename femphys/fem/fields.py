"""The symbols of a problem: parameters, finite element fields and plain vectors of unknowns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import dolfinx
import numpy as np
import ufl
from mpi4py import MPI
from numpy.typing import ArrayLike
from scipy import sparse

from femphys.core.errors import InputError
from femphys.fem.meshes.points import Located

_defining = ContextVar("defining", default=False)


@contextmanager
def as_symbols() -> Iterator[None]:
    """Within it, no parameter can be taken for a number."""
    token = _defining.set(True)
    try:
        yield
    finally:
        _defining.reset(token)


class Parameter(dolfinx.fem.Constant):
    """A named number in the equations, which changes without compiling anything again."""

    def __init__(self, mesh: Any, name: str, value: float = np.nan) -> None:
        self.name = name
        super().__init__(mesh, np.float64(value))

    def __float__(self) -> float:
        if _defining.get():  # the equations would keep this one value for good
            raise InputError(
                f"While a model is defined, {self.name} is a symbol and has no value. "
                "Use ufl.exp, ufl.sin and so on in place of those of math, or problem.derived."
            )
        return float(self.value)

    def __repr__(self) -> str:
        # UFL sorts operands by this. Its own text holds a running count, with which a model's
        # second build would get a new signature and be compiled again.
        return f"Parameter({self.name!r})"


class Derived(Parameter):
    """A number that Python computes from parameters and the time, before each step."""

    def __init__(
        self, mesh: Any, name: str, function: Callable[..., float], inputs: Sequence[Parameter]
    ) -> None:
        super().__init__(mesh, name)
        self.function, self.inputs = function, inputs

    def update(self) -> None:
        self.value = self.function(*map(float, self.inputs))


class Unknowns:
    """A plain vector of unknowns, such as the pressures at a tree's nodes. Rank 0 owns it.

    `values` is this rank's share, and `ranges` says where each rank's begins in the whole. `old`
    is the field at the end of the last step. Sizes below `scale` count as zero.
    """

    old: Any
    block_size = 1
    is_displacement = False

    def __init__(self, name: str, size: int, comm: MPI.Comm, scale: float = 0.0) -> None:
        self._share(name, np.zeros(size if comm.rank == 0 else 0), comm, scale)

    def _share(self, name: str, values: np.ndarray, comm: MPI.Comm, scale: float) -> None:
        self.name, self.values, self.comm, self.scale = name, values, comm, scale
        self.ranges = np.cumsum([0, *comm.allgather(len(values))])
        self.size, self.start = int(self.ranges[-1]), int(self.ranges[comm.rank])
        self.owned = slice(self.start, self.start + len(values))

    def update_ghosts(self) -> None:
        """Tell the other ranks of a change to `values`. Collective."""

    def assign(self, values: np.ndarray) -> None:
        """The reverse of `gather`. Collective."""
        self.values[:] = values[self.owned]
        self.update_ghosts()

    def gather(self) -> np.ndarray:
        """All values, on every rank. Collective."""
        return np.concatenate(self.comm.allgather(self.values))


class Field(dolfinx.fem.Function, Unknowns):
    """A continuous finite element function, for use in UFL, with its test function `test`."""

    def __init__(self, name: str, space: Any, scale: float = 0.0) -> None:
        dolfinx.fem.Function.__init__(self, space)
        self.block_size = space.dofmap.index_map_bs
        self.degree: int = space.ufl_element().degree
        self.test = ufl.TestFunction(space)
        owned = self.x.array[: space.dofmap.index_map.size_local * self.block_size]
        self._share(name, owned, space.mesh.comm, scale)

    def update_ghosts(self) -> None:
        if self.comm.size > 1:
            self.x.scatter_forward()

    def coordinates(self) -> np.ndarray:
        """The positions of this rank's own nodes, with three columns."""
        return self.function_space.tabulate_dof_coordinates()[: len(self.values) // self.block_size]

    def weights_at(self, points: ArrayLike, what: str = "points") -> sparse.csr_array:
        """The matrix that takes all nodal values to those at points, on every rank. Collective."""
        space = self.function_space
        located = Located(space.mesh, points, what)
        weights = located.weights(space.element.basix_element)
        nodes = space.dofmap.index_map.local_to_global(space.dofmap.list[located.cell].ravel())
        mine = (weights.ravel(), np.repeat(located.point, weights.shape[1]), nodes)
        data, rows, columns = map(np.concatenate, zip(*self.comm.allgather(mine), strict=True))
        keep = abs(data) > 1e-13
        shape = (located.count, self.size // self.block_size)
        return sparse.csr_array((data[keep], (rows[keep], columns[keep])), shape=shape)


def unroll(nodes: np.ndarray, block_size: int) -> np.ndarray:
    """The indices of all components at some nodes, node by node."""
    return (nodes[..., None] * block_size + np.arange(block_size)).ravel()


def symbols_in(thing: Any) -> list:
    """The fields, other functions and constants in a UFL form or expression."""
    if isinstance(thing, ufl.Form):
        symbols = [*thing.coefficients(), *thing.constants()]
    elif isinstance(thing, ufl.core.expr.Expr):
        terminals = ufl.corealg.traversal.traverse_unique_terminals(thing)
        symbols = [t for t in terminals if isinstance(t, ufl.Coefficient | ufl.Constant)]
    else:
        return []
    inputs = [source for s in symbols if isinstance(s, Derived) for source in s.inputs]
    return symbols + [symbol for source in inputs for symbol in symbols_in(source)]
