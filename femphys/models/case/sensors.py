"""The [sensors.NAME] tables. Each is a field of the model's output."""

from collections.abc import Iterable, Mapping, Sized
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import pydantic

from femphys.core.errors import InputError, unknown_name
from femphys.core.schema import Seed
from femphys.core.tables import read_table
from femphys.models.case.base import Table
from femphys.models.case.formula import AXES
from femphys.models.case.reading import current
from femphys.models.case.values import Fixed, Names, Point

if TYPE_CHECKING:
    from femphys.models.case.build import Build
    from femphys.models.case.tables import Tables

_PLACES = ("points", "mean_over", "integral_over", "on", "nodes")
WHOLE_BODY = "body"


def _points(source: Any) -> Any:
    if not isinstance(source, str):
        return source
    table, units = read_table(current.get().file(source), AXES), current.get().units
    if not table.names:
        return table.matrix().tolist()
    axes = AXES[: 2 + ("z" in table)]
    return (table.matrix(axes) * [units.factor(table.unit(a), "length") for a in axes]).tolist()


def _times(source: Any, validate: Any) -> Any:
    if isinstance(source, str) and source != "all":
        raise ValueError('should be "all" or a list of times')
    return source if source == "all" else validate(source)


Points = Annotated[list[Point], pydantic.Field(min_length=1), pydantic.BeforeValidator(_points)]
Times = Annotated[list[Fixed], pydantic.Field(min_length=1), pydantic.WrapValidator(_times)]


class SensorTable(Table):
    """Whoever makes the sensor asks for the key that places it, and any other is refused."""

    quantity: str | None = None
    points: Points | None = None
    mean_over: Names | None = None
    integral_over: Names | None = None
    on: Names | None = None
    nodes: list[Seed] | None = None
    component: Seed | None = None
    times: Times | None = None
    change: Literal["absolute", "relative"] | None = None
    _asked: set[str] = pydantic.PrivateAttr(default_factory=set)

    @property
    def reads(self) -> str:
        return self.quantity or self.name

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of a data table that place this sensor."""
        return ("time",) * bool(self.times) + (AXES[: len(self.points[0])] if self.points else ())

    def placed(self, columns: Mapping[str, Any], steps: Sized) -> dict[str, np.ndarray]:
        """The `times` and `points` in a data table. `steps` are the times that "all" stands for."""
        axes, found = [name for name in self.columns if name != "time"], {}
        if self.times and ("time" in columns or not axes):
            found["times"] = np.asarray(columns["time"], dtype=float)
        if not found or any(name in columns for name in axes):
            found["points"] = np.column_stack([columns[name] for name in axes])
        if not self.times:
            return found

        # How many rows in turn may belong to one time
        rows = len(next(iter(found.values())))
        if "times" not in found:
            counts = [max(rows // len(steps if self.times == "all" else self.times), 1)]
        elif "points" not in found:  # a row for each place, or else a column for each
            places = self.points or self.mean_over or self.integral_over or self.nodes or [None]
            counts = [len(places), 1]
        else:
            counts = list(range(1, rows + 1))
        for count in (count for count in counts if rows % count == 0):
            kept = {"times": np.arange(rows) // count * count, "points": np.arange(rows) % count}
            if all(np.array_equal(values, values[kept[key]]) for key, values in found.items()):
                return {key: values[np.unique(kept[key])] for key, values in found.items()}
        raise InputError(
            "The table's rows must go time by time, with the same points in the same order at "
            "each. Sort them by time, and keep a row with an empty value for a missing reading."
        )

    def rows(self, steps: Iterable[float]) -> list[str]:
        """Where or when each row is read. `steps` are the times that "all" stands for."""
        if self.times:
            return [f"at t = {time:g}" for time in (steps if self.times == "all" else self.times)]
        if self.points:
            return [f"at ({', '.join(f'{x:g}' for x in point)})" for point in self.points]
        regions = self.mean_over or self.integral_over or ()
        return [f"in {name}" for name in regions] + [f"at node {n}" for n in self.nodes or ()]

    def unit(self, tables: "Tables") -> str:
        if self.change == "relative":
            return ""
        unit = tables.offered[self.reads]
        integrated = self.integral_over and not self.reads.endswith("_volume")
        return f"{unit} {{length}}^3".strip() if integrated else unit

    def check(self, tables: "Tables") -> None:
        if self.reads not in tables.offered:
            raise unknown_name("quantity", self.reads, tables.offered)
        if len(places := self.given(*_PLACES)) > 1:
            raise InputError(f"Give only one of {' and '.join(places)}.")
        if self.points and len({*map(len, self.points)}) > 1:
            raise InputError("All points need as many coordinates.")

    def add_to(self, build: "Build") -> None:
        from femphys import fem

        problem = build.problem
        if self.reads in build.readings:
            sensor = build.readings[self.reads](self)
        elif self._ask("points"):
            sensor = fem.AtPoints(build.quantities[self.reads], self.points)
        elif self._ask("mean_over") or self.integral_over:
            sensor = self.over_regions(build, build.quantities[self.reads])
        else:
            raise InputError(f"{self.reads} needs `points`, `mean_over` or `integral_over`.")
        for key in {*self.given(*_PLACES)} - self._asked:
            raise InputError(f"{self.reads} is not placed by `{key}`.")
        if self.component is not None:
            if (
                self.reads not in ("displacement", "force")
                or self.component >= build.domain.dimension
            ):
                raise InputError(f"{self.reads} has no component {self.component}.")
            sensor = fem.Picked(sensor, np.s_[..., self.component])
        times = problem.times[1:] if self.times == "all" else self.times
        if self.change:
            problem.observe_change(self.name, sensor, times, self.change == "relative")
        else:
            problem.observe(self.name, sensor, times, between_steps=True)

    def over_regions(self, build: "Build", quantity: Any) -> Any:
        """With a row for each region. With none named, the integral over the whole body."""
        from femphys import fem

        mean, names = (
            "mean_over" in self._asked and bool(self.mean_over),
            self._ask("integral_over"),
        )
        regions = [
            None if name == WHOLE_BODY and name not in build.domain.regions else build.region(name)
            for name in self.mean_over or names or [WHOLE_BODY]
        ]
        factor = 1.0 if mean else build.thickness
        sensor = fem.OverRegions(build.problem, quantity, regions, mean, factor)
        return sensor if mean or names else fem.Picked(sensor, 0)

    def boundary(self, build: "Build") -> str:
        if not (names := self._ask("on")):
            raise InputError(f"{self.reads} needs `on`, the boundary at which it is read.")
        return build.domain.join([build.boundary(name) for name in names])

    def at_nodes(self, unknowns: Any, root: int) -> Any:
        """A tree's values at the chosen nodes, or else at its root."""
        from femphys import fem

        nodes = self._ask("nodes")
        if nodes and max(nodes) >= unknowns.size:
            raise InputError(f"The tree's nodes are numbered from 0 to {unknowns.size - 1}.")
        return fem.Picked(fem.Values(unknowns), nodes or root)

    def _ask(self, key: str) -> Any:
        self._asked.add(key)
        return getattr(self, key)
