"""A problem while a case's tables add to it, and what each leaves for those after it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import ufl

from femphys.core.errors import InputError
from femphys.fem.output.paraview import Lines
from femphys.fem.output.sensors import Sensor
from femphys.fem.problem import Problem
from femphys.models.case.formula import AXES, Formula
from femphys.models.case.mesh import tag_in, test_of
from femphys.models.case.reading import Reading
from femphys.models.case.values import ELSEWHERE

if TYPE_CHECKING:
    from femphys.models.case.sensors import SensorTable
    from femphys.models.case.tables import Tables


@dataclass
class Fluid:
    """Air or blood. `volume` and `gain`, in a step, are for each unit of volume at rest."""

    pressure: Any
    viscosity: Any
    density: Any
    mobility: Any
    volume: Any
    gain: Any
    inflows: list[Sensor] = field(default_factory=list)  # all that enters, as volume over time
    has_pressure: bool = False  # whether that is prescribed anywhere


class Build:
    """`quantities` are UFL fields and expressions: sensors read them at points and over regions,
    and ParaView gets them all. `readings` make any other sensor from its table."""

    def __init__(self, problem: Problem, tables: "Tables", reading: Reading) -> None:
        self.problem, self.tables, self.domain = problem, tables, problem.domain
        self.units, self.parameters = reading.units, reading.parameters
        self.thickness = tables.mesh.thickness or 1.0
        self.gravity = tables.gravity and self.vector(tables.gravity, "gravity")
        self.displacement: Any = None
        self.lung: Any = None
        self.fluids: dict[str, Fluid] = {}
        self.trees: dict[str, Any] = {}
        self.springs: dict[str, list[str]] = {"spring": [], "normal_spring": []}
        self.quantities: dict[str, Any] = {}
        self.readings: dict[str, Callable[[SensorTable], Sensor]] = {}
        self.lines: dict[str, Lines] = {}

    def value(self, value: Any) -> Any:
        """A key's value as a UFL scalar. Its numbers are constants, so they compile only once."""
        if isinstance(value, dict):
            return self._by_region(value)
        if not isinstance(value, Formula) or value.is_uniform:
            return self._constant(value, value.names)
        position = dict(zip(AXES, ufl.SpatialCoordinate(self.domain.mesh), strict=False))
        if "z" in value.names and "z" not in position:
            raise InputError(f"{value.text!r} holds z, and the mesh is in 2D.")
        return value.symbolic(position, self._constant)

    def constant(self, number: float) -> Any:
        """A number as a UFL constant."""
        return self.problem.derived(lambda: number)

    def vector(self, values: Sequence[Any], key: str) -> Any:
        if len(values) != self.domain.dimension:
            raise InputError(f"`{key}` needs {self.domain.dimension} components, as the mesh has.")
        return ufl.as_vector([self.value(value) for value in values])

    def region(self, name: str) -> str:
        """The mesh's own name of a region that has cells."""
        self.domain.cells(tag := tag_in(self.domain.regions, "region", name))
        return tag

    def boundary(self, name: str) -> str:
        """The mesh's own name of a boundary that has facets."""
        self.domain.facets(tag := tag_in(self.domain.boundaries, "boundary", name))
        return tag

    def test(self, condition: Any) -> Callable:
        """A `Condition` as a test on coordinates."""
        return test_of(condition, self.parameters, self.domain.diameter)

    def _constant(self, function: Callable, names: list[str]) -> Any:
        problem = self.problem
        inputs = [problem.time if name == "t" else problem.parameter(name) for name in names]
        return problem.derived(lambda *v: function(dict(zip(names, v, strict=True))), inputs)

    def _by_region(self, values: dict[str, Any]) -> Any:
        domain, own = self.domain, {n: v for n, v in values.items() if n != ELSEWHERE}
        owner = np.full(len(domain.mesh.geometry.dofmaps[0]), -1)
        for number, name in enumerate(own):
            cells = domain.cells(self.region(name))
            if (other := max(domain.comm.allgather(owner[cells].max(initial=-1)))) >= 0:
                raise InputError(
                    f"The regions {list(own)[other]!r} and {name!r} share cells, which would have "
                    f"two values. Name the smaller, and give the rest as `{ELSEWHERE}`."
                )
            owner[cells] = number
        if ELSEWHERE not in values and domain.comm.allreduce(int((owner < 0).sum())):
            raise InputError(
                f"Some cells are in none of the regions {', '.join(own)}. "
                f"Give them a value with `{ELSEWHERE} = ...`."
            )
        scalars: dict[Any, Any] = {
            self.region(name): self.value(value) for name, value in own.items()
        }
        rest = self.value(values[ELSEWHERE]) if ELSEWHERE in values else scalars.popitem()[1]
        return domain.by_region(scalars, rest)
