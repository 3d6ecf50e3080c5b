"""A coupled problem: named fields, a residual for each, and the sensors that read them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import dolfinx
import numpy as np
import ufl
from numpy.typing import ArrayLike

from femphys.core.errors import InputError
from femphys.fem.assembly import Assembler
from femphys.fem.fields import Derived, Field, Parameter, Unknowns, symbols_in, unroll
from femphys.fem.jit import compile_form
from femphys.fem.meshes.domain import Domain, Name, Predicate
from femphys.fem.output.sensors import Requirement, Sensor
from femphys.fem.settings import Settings
from femphys.fem.terms import Computed, Linear, Prescribed, Source
from femphys.runs.ranks import guard_ranks


class _Measures(functools.partial):
    """Called, it gives the measure of a part. By itself it is that of the whole, as ufl.dx is."""

    def __rmul__(self, integrand: Any) -> ufl.Form:
        return integrand * self()


class Problem:
    """The equations on a domain. Every method is collective.

    Declare first the fields that drive the others: the field split sweeps them in that order.
    `time` and `dt` are the end and the length of the step being solved, for use in UFL.
    `starting` is 1 while the equilibrium at the start is sought, and otherwise 0.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain, self.comm = domain, domain.comm
        self.dx, self.ds = _Measures(domain.dx), _Measures(domain.ds)
        self.time = Parameter(domain.mesh, "the time", 0.0)
        self.dt = Parameter(domain.mesh, "the time step", 1.0)
        self.starting = Parameter(domain.mesh, "the start", 0.0)
        self.times, self.from_equilibrium = np.array([0.0, 1.0]), False
        self.kept: set[str] = set()
        self.derived_numbers: list[Derived] = []
        self.computed: list[Computed] = []
        self.settings = Settings()
        self.parameters: dict[str, Parameter] = {}
        self.fields: dict[str, Unknowns] = {}
        self.terms: dict[str, list] = {}
        self.initial: dict[str, Prescribed] = {}
        self.fixed: list[Prescribed] = []
        self.requirements: list[Requirement] = []
        self.sensors: dict[str, tuple[Sensor, np.ndarray | None]] = {}
        self.interpolated: set[str] = set()
        self.changes: dict[str, bool] = {}  # whether each sensor of a change is relative
        if self.comm.size > 1:
            guard_ranks()

    def parameter(self, name: str) -> Parameter:
        """The number of this name, which each solve gives a value."""
        if name not in self.parameters:
            self.parameters[name] = Parameter(self.domain.mesh, name)
        return self.parameters[name]

    def derived(self, function: Callable[..., Any], inputs: Sequence[Parameter] = ()) -> Derived:
        """The number `function(*inputs)`, of parameters and `time`, for use in UFL."""
        name = f"derived {len(self.derived_numbers):06d}"
        self.derived_numbers.append(Derived(self.domain.mesh, name, function, inputs))
        return self.derived_numbers[-1]

    def varies(self, value: Any) -> bool:
        """Whether a number, a function of time or a UFL scalar may change within a run."""
        if not isinstance(value, ufl.core.expr.Expr):
            return callable(value)
        steady = {*map(id, self.parameters.values())}
        return any(id(s) not in steady and not isinstance(s, Derived) for s in symbols_in(value))

    def field(
        self,
        name: str,
        shape: tuple[int, ...] = (),
        degree: int = 1,
        initial: Any = 0.0,
        region: Name | None = None,
        scale: float = 0.0,
    ) -> Field:
        """A continuous Lagrange field on the mesh, or on one region of it."""
        mesh = self.domain.mesh if region is None else self.domain.submesh(region)
        space = dolfinx.fem.functionspace(mesh, ("Lagrange", degree, shape))
        return self._declare(Field(name, space, scale), Field(name, space), initial)

    def displacement(self, name: str = "displacement", degree: int = 1) -> Field:
        """A vector field of lengths. Multigrid is told of its rigid-body modes."""
        # Round-off in I + Grad u hides displacements far below the size of the body.
        field = self.field(
            name, (self.domain.dimension,), degree, scale=1e-5 * self.domain.diameter
        )
        field.is_displacement = True
        return field

    def unknowns(self, name: str, size: int, initial: Any = 0.0, scale: float = 0.0) -> Unknowns:
        """A field that is a plain vector."""
        field, old = Unknowns(name, size, self.comm, scale), Unknowns(name, size, self.comm)
        return self._declare(field, old, initial)

    def add(self, field: Unknowns, *terms: ufl.Form | Linear | Source) -> None:
        """Add terms to a field's residual. A form is linear in `field.test`."""
        for term in terms:
            if isinstance(term, Linear):
                fits = term.matrix.shape == (field.size, term.field.size)
            elif isinstance(term, Source):
                fits = np.shape(term.vector) == (field.size,)
            elif isinstance(term, ufl.Form) and term.empty():
                continue
            else:
                tests = (field.test,) if isinstance(field, Field) else None
                fits = isinstance(term, ufl.Form) and term.arguments() == tests
            if not fits:
                raise InputError(
                    f"A term does not fit the residual of {field.name!r}. It must be an integral "
                    "that is linear in that field's `test`, or a Linear or Source of its size."
                )
            self.terms[field.name].append(term)

    def compute(
        self,
        fields: Sequence[Unknowns],
        symbols: Sequence[Any],
        start: Callable[[], None],
        advance: Callable[[], None],
    ) -> None:
        """Let Python assign some fields at the start, and after the residuals of each step.

        `symbols` are the fields and parameters that it reads. No residual may read its own.
        """
        self.computed.append(Computed([*fields, *symbols], start, advance))
        for field in fields:
            self.terms[field.name] = [self.computed[-1]]

    def fix(
        self,
        field: Unknowns,
        where: Name | Predicate | Sequence[int],
        value: Any = 0.0,
        component: int | None = None,
    ) -> None:
        """Prescribe a field on a boundary, at nodes that pass a test, or at a vector's indices.

        `value` is a number, a vector, a function of time, or a UFL expression. The last wins.
        """
        if component is not None and not 0 <= component < field.block_size:
            raise InputError(f"The field {field.name!r} has no component {component}.")
        nodes = self.nodes(field, where)
        if not self.comm.allreduce(len(nodes)):
            raise InputError(f"The field {field.name!r} is fixed at a place that has no nodes.")
        size = field.block_size
        indices = unroll(nodes, size) if component is None else nodes * size + component
        self.fixed.append(Prescribed(field, indices, value, component is not None))

    def require_positive(self, quantity: Any, message: str) -> None:
        """Accept no state where a field at a node, or an expression in a cell, is not above 0."""
        self.requirements.append(Requirement(quantity, message))

    def step_through(self, times: ArrayLike, from_equilibrium: bool = False) -> None:
        """Start at the first time and solve at each later one. By default, one step from 0 to 1.

        `from_equilibrium` first lets the fields settle under the loads of the first time.
        """
        times = np.array(times, dtype=float)
        if times.ndim != 1 or len(times) < 2 or not np.all(np.diff(times) > 0):
            raise InputError("The times must rise, from the start to the end of at least one step.")
        self.times, self.from_equilibrium = times, from_equilibrium

    def keep_initial(self, field: Unknowns) -> None:
        """Leave a field, and those solved with it, out of the search for the first equilibrium."""
        self.kept.add(field.name)

    def observe(
        self, name: str, sensor: Sensor, at: ArrayLike | None = None, between_steps: bool = False
    ) -> None:
        """Report a sensor at the end, or at the given step times along a first axis.

        With `between_steps` it may be read at any time, by linear interpolation.
        """
        if not hasattr(sensor, "read"):
            raise InputError(f"{name!r} needs a sensor, such as fem.AtPoints(field, points).")
        if name in self.sensors:
            raise InputError(f"There are two sensors named {name!r}.")
        if between_steps:
            self.interpolated.add(name)
        self.sensors[name] = (sensor, None if at is None else np.array(at, dtype=float, ndmin=1))

    def observe_change(
        self, name: str, sensor: Sensor, at: ArrayLike | None = None, relative: bool = False
    ) -> None:
        """Report how far a sensor has moved from its reading at the start, or that as a share."""
        self.observe(name, sensor, at, between_steps=True)
        self.changes[name] = relative

    def compile(self, form: ufl.Form) -> Assembler:
        """The form's assembler, by default with quadrature of twice the fields' highest degree."""
        for part in form.integrals():
            if part.subdomain_data() is None and part.subdomain_id() != "everywhere":
                raise InputError(  # DOLFINx would take it for an integral over nothing
                    f"ufl.dx and ufl.ds know no part {part.subdomain_id()} of the mesh. "
                    "Integrate with problem.dx(region) and problem.ds(boundary)."
                )
        return compile_form(form, self.quadrature_degree, self.comm, self.domain.entity_maps)

    @property
    def quadrature_degree(self) -> int:
        return 2 * max((f.degree for f in self.fields.values() if isinstance(f, Field)), default=1)

    def _declare(self, field: Any, old: Unknowns, initial: Any) -> Any:
        if field.name in self.fields:
            raise InputError(f"There are two fields named {field.name!r}.")
        field.old = old
        self.fields[field.name], self.terms[field.name] = field, []
        self.initial[field.name] = Prescribed(field, np.arange(len(field.values)), initial, False)
        return field

    def nodes(self, field: Unknowns, where: Any) -> np.ndarray:
        """This rank's own nodes at a place."""
        if not isinstance(field, Field):
            indices = np.array(where, dtype=int, ndmin=1)
            if np.any((indices < 0) | (indices >= field.size)):
                raise InputError(f"{field.name!r} has {field.size} entries, so none at {where}.")
            nodes = indices - field.start
        elif callable(where):
            nodes = np.flatnonzero(where(field.coordinates().T))
        else:
            facets = self.domain.facets_on(field.function_space.mesh, where)
            dimension = self.domain.dimension - 1
            nodes = dolfinx.fem.locate_dofs_topological(field.function_space, dimension, facets)
        return nodes[(nodes >= 0) & (nodes < len(field.values) // field.block_size)]
