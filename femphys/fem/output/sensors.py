"""Reading a state. Sensors are built once, and give the same global values on every rank."""

from typing import TYPE_CHECKING, Any, Protocol

import basix.ufl
import dolfinx
import numpy as np
import ufl
from numpy.typing import ArrayLike

from femphys.core.errors import InputError
from femphys.fem.assembly import CHUNK, Assembler
from femphys.fem.fields import Field, Unknowns, symbols_in
from femphys.fem.jit import compile_expression
from femphys.fem.meshes.points import Located
from femphys.fem.parallel import total

if TYPE_CHECKING:
    from femphys.fem.problem import Problem


class Sensor(Protocol):
    symbols: list  # the fields and parameters that it reads

    def read(self, problem: "Problem") -> np.ndarray:
        """The present value, as a new array. Collective."""


class AtPoints:
    """A field or a UFL expression at reference positions, with a row for each.

    An expression is interpolated within each cell, to the degree of its fields, so moving a sensor
    compiles nothing. Where it jumps between cells, the value is the mean over those that touch.
    """

    def __init__(self, quantity: Any, points: ArrayLike) -> None:
        self.symbols, self._quantity = symbols_in(quantity), quantity
        self._mesh = mesh = _mesh_of(quantity)
        self._located = located = Located(mesh, points, "sensors")
        if isinstance(quantity, Field):
            element = quantity.function_space.element.basix_element
            self._nodes = quantity.function_space.dofmap.list[located.cell]
        else:
            degree = max((s.degree for s in self.symbols if isinstance(s, Field)), default=1)
            element = basix.ufl.element("Lagrange", mesh.basix_cell(), degree).basix_element
            self._expression = compile_expression(quantity, element.points, mesh.comm)
        self._weights = located.weights(element)

    def read(self, problem: "Problem") -> np.ndarray:
        shape = self._quantity.ufl_shape
        if isinstance(self._quantity, Field):
            nodal = self._quantity.x.array.reshape(-1, *shape)[self._nodes]
        else:
            nodal = self._expression.eval(self._mesh, self._located.cell)
        values = np.zeros((self._located.count, *shape))
        np.add.at(values, self._located.point, np.einsum("pn,pn...->p...", self._weights, nodal))
        return total(problem.comm, values)


class Integral:
    """A form with no test function, such as `pressure * problem.ds("xmax")`."""

    def __init__(self, form: ufl.Form) -> None:
        if not isinstance(form, ufl.Form) or form.arguments():
            raise InputError("An Integral takes a scalar times a measure, with no test function.")
        self.symbols, self._form = symbols_in(form), form
        self._compiled: Assembler | None = None

    def read(self, problem: "Problem") -> np.ndarray:
        self._compiled = self._compiled or problem.compile(self._form)
        return total(problem.comm, self._compiled.scalar())


class Values:
    """All entries of a plain vector of unknowns, or the product of a matrix with any field's.

    `factor` is a number, or a UFL scalar of parameters.
    """

    def __init__(self, field: Unknowns, matrix: Any = None, factor: Any = 1.0) -> None:
        if matrix is None and isinstance(field, Field):
            raise InputError(f"The order of {field.name!r} depends on the ranks: use AtPoints.")
        self.symbols, self._field, self._factor = [field, *symbols_in(factor)], field, factor
        self._matrix = None if matrix is None else matrix[..., field.owned]

    def read(self, problem: "Problem") -> np.ndarray:
        if self._matrix is None:
            return float(self._factor) * self._field.gather()
        return total(problem.comm, float(self._factor) * (self._matrix @ self._field.values))


class Picked:
    """Some entries of another sensor's reading, by a NumPy index."""

    def __init__(self, sensor: Sensor, index: Any) -> None:
        self.symbols, self._sensor, self._index = sensor.symbols, sensor, index

    def read(self, problem: "Problem") -> np.ndarray:
        return np.array(self._sensor.read(problem)[self._index])


class Requirement:
    """A scalar that must be positive: a field at its nodes, an expression at cell midpoints."""

    def __init__(self, quantity: Any, message: str) -> None:
        self.symbols, self._quantity, self._message = symbols_in(quantity), quantity, message
        self._mesh = mesh = _mesh_of(quantity)
        if not isinstance(quantity, Field):
            midpoint = basix.geometry(mesh.basix_cell()).mean(axis=0, keepdims=True)
            self._expression = compile_expression(quantity, midpoint, mesh.comm)
            owned = mesh.topology.index_map(mesh.topology.dim).size_local
            self._chunks = np.array_split(np.arange(owned, dtype=np.int32), owned // CHUNK + 1)

    def violation(self) -> str | None:
        """What is wrong and where, or None. Collective."""
        mesh, nodal = self._mesh, isinstance(self._quantity, Field)
        if nodal:
            values = self._quantity.values
        else:
            values = np.concatenate([self._expression.eval(mesh, cells) for cells in self._chunks])
        place = None
        if not values.min(initial=1.0) > 0:
            worst = values.argmin()
            nodes = mesh.geometry.x[mesh.geometry.dofmaps[0][worst]] if not nodal else None
            place = self._quantity.coordinates()[worst] if nodes is None else nodes.mean(axis=0)
        for found in mesh.comm.allgather(place):
            if found is not None:
                noise = 1e-12 * abs(mesh.geometry.x).max(initial=0)
                found = np.where(abs(found) > noise, found, 0)
                coordinates = ", ".join(f"{x:.4g}" for x in found[: mesh.geometry.dim])
                return f"{self._message} at ({coordinates})"
        return None


def _mesh_of(quantity: Any) -> Any:
    functions = [s for s in symbols_in(quantity) if isinstance(s, dolfinx.fem.Function)]
    meshes = {id(f.function_space.mesh): f.function_space.mesh for f in functions}
    if len(meshes) != 1:
        raise InputError("A quantity at points must hold finite element fields, all on one mesh.")
    return meshes.popitem()[1]
