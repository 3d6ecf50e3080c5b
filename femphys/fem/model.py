"""A coupled problem as a model: a light description that is built at its first call.

This module needs neither DOLFINx nor MPI until then.
"""

import atexit
import copy
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import cloudpickle

from femphys import fem
from femphys.core.errors import InputError, RunFailed, unknown_name
from femphys.core.model import check_parameters, of_instances

if TYPE_CHECKING:
    import numpy as np

    from femphys.fem.coupling import Coupling
    from femphys.fem.meshes.domain import Domain
    from femphys.fem.simulation import Simulation

_KEPT = 4  # built models for each group of ranks; the one unused for longest goes first
_built: dict[tuple[int, ...], dict[tuple[type, bytes], "Simulation"]] = {}


class FiniteElementModel:
    """The base of finite element models. A subclass is a frozen dataclass of plain settings with

    - `domain(self, comm)`, which returns the mesh as a `Domain`;
    - `define(self, problem, young, poisson=0.3)`, which adds fields, residuals and sensors. Its
      further arguments are the model's parameters, and arrive as UFL constants;
    - optionally `units`, and `limits`: the open interval outside which a parameter has no meaning.

    Calling it solves the problem and returns the sensors' readings. Equal models in one process
    share one solver, so copies and unpickled ones cost nothing.
    """

    expensive = True
    units: ClassVar[Mapping[str, str]] = {}
    limits: ClassVar[Mapping[str, tuple[float, float]]] = {}
    define: Callable[..., None]
    _comm: Any = None

    @of_instances
    def __signature__(self) -> inspect.Signature:
        kind, needed = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        parameters = [
            inspect.Parameter(name, kind, default=needed if value is None else value)
            for name, value in self.parameters().items()
        ]
        return inspect.Signature(parameters, __validate_parameters__=False)

    def domain(self, comm: Any) -> "Domain":
        raise InputError(f"{type(self).__name__} needs a method `domain(self, comm)`.")

    def parameters(self) -> dict[str, float | None]:
        """Each parameter's name, with its default or None."""
        if not hasattr(self, "define"):
            raise InputError(f"{type(self).__name__} needs a method `define(self, problem, ...)`.")
        _, *declared = inspect.signature(self.define).parameters.values()
        return {p.name: None if p.default is p.empty else p.default for p in declared}

    def __call__(self, *values: float, **named: float) -> dict[str, "np.ndarray"]:
        parameters = self.complete(*values, **named)
        return self.simulation().run(parameters)

    def complete(self, *values: float, **named: float) -> dict[str, float]:
        """All parameters by name, defaults included. RunFailed if one is beyond its limits."""
        defaults = self.parameters()
        placed = dict(zip(defaults, values, strict=False))
        if len(placed) < len(values) or placed.keys() & named.keys():
            raise InputError(f"The model takes one value each for {', '.join(defaults)}.")
        check_parameters(self, placed | named)
        for name in self.limits.keys() - defaults.keys():
            raise unknown_name("parameter in `limits`", name, defaults)
        parameters = {}
        for name, value in {**defaults, **placed, **named}.items():
            try:
                parameters[name] = float(value)  # type: ignore[arg-type]
            except (TypeError, ValueError):
                raise InputError(
                    f"The parameter {name!r} must be a number, not {value!r}."
                ) from None
            lower, upper = self.limits.get(name, (-math.inf, math.inf))
            if not lower < parameters[name] < upper:
                raise RunFailed(f"{name} = {value} is not between {lower:g} and {upper:g}.")
        return parameters

    def on(self, comm: Any) -> Self:
        """The same model, solved by all ranks of `comm` together. Its calls are then collective."""
        model = copy.copy(self)
        object.__setattr__(model, "_comm", comm)
        return model

    def replace(self, **settings: Any) -> Self:
        """The same model on the same ranks, with some settings changed."""
        return dataclasses.replace(self, **settings).on(self._comm)  # type: ignore[type-var]

    def coupling(self, **fixed: float) -> "Coupling":
        """Which fields act on which, and which parameters reach them, with some set to numbers."""
        return fem.analyse(self.simulation().problem, fixed)

    def simulation(self) -> "Simulation":
        """The built solver, with the problem and its fields. Later builds may close it."""
        simulation_type = fem.Simulation  # says what to install, if FEniCSx is missing
        from mpi4py import MPI

        comm = MPI.COMM_SELF if self._comm is None else self._comm
        built = _built.setdefault(tuple(comm.allgather(MPI.COMM_WORLD.rank)), {})
        key = (type(self), cloudpickle.dumps(self.__getstate__()))
        if comm.allreduce(key not in built or built[key].problem.domain.is_outdated()):
            from femphys.fem.fields import as_symbols

            _close_at_exit()
            if comm.allreduce(key in built) == comm.size:
                built.pop(key).close()
            problem = fem.Problem(self.domain(comm))
            with as_symbols():
                self.define(problem, **{n: problem.parameter(n) for n in self.parameters()})
            simulation = simulation_type(problem)
        else:
            simulation = built.pop(key)
        built[key] = simulation
        if len(built) > _KEPT:
            built.pop(next(iter(built))).close()
        return simulation

    def __getstate__(self) -> dict[str, Any]:
        # A communicator means nothing in another process.
        return {name: value for name, value in vars(self).items() if name != "_comm"}


@functools.cache
def _close_at_exit() -> None:
    atexit.register(_built.clear)  # before PETSc and MPI shut down
