"""The [trees.NAME] tables: airways and vessels that feed the tissue."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field

from femphys.core.errors import InputError
from femphys.core.schema import Seed
from femphys.models.case.base import Table
from femphys.models.case.values import (
    ELSEWHERE,
    File,
    Load,
    Names,
    Point,
    PositiveFixed,
    Range,
    within,
)

if TYPE_CHECKING:
    from femphys.models.case.build import Build
    from femphys.models.case.tables import Tables
    from femphys.physics.tips import Links
    from femphys.physics.tree_shape import Tree
    from femphys.physics.trees import Flows

Conductance = Annotated[Any, within(Range(0))]
_CONDUCTANCES = ("tip_conductance", "conductance_per_volume")


@dataclass(frozen=True)
class BuiltTree:
    """A tree, the unknowns of its nodes' pressures, the name of its fluid, and its flows.

    In 2D the flows are for each unit of the mesh's thickness, as those in the tissue are.
    """

    tree: "Tree"
    pressure: Any
    fluid: str
    links: "Links"
    segment_flows: "Flows"
    link_flows: "Flows"


class TreeTable(Table):
    fluid: Literal["air", "blood"]
    file: File | None = None
    unit: str | None = None
    points: Annotated[list[Point], Field(min_length=2)] | None = None
    segments: Annotated[list[tuple[Seed, Seed]], Field(min_length=1)] | None = None
    diameter: PositiveFixed | list[PositiveFixed] | None = None
    root: Seed | None = None
    merge: bool = False
    pressure: Load | None = None
    flow: Load | None = None
    tips: Literal["region", "point"] = "region"
    tip_radius: PositiveFixed | None = None
    tips_within: Names | None = None
    tip_conductance: Conductance | None = None
    conductance_per_volume: Conductance | None = None

    def offers(self, tables: "Tables") -> dict[str, str]:
        return {f"{self.name}_pressure": "{pressure}", f"{self.name}_flow": "{length}^3/{time}"}

    def check(self, tables: "Tables") -> None:
        self.one_of("file", "points")
        self.one_of("file", "segments")
        self.one_of("pressure", "flow")
        key = self.one_of(*_CONDUCTANCES)
        if not all(value.is_uniform for value in self._conductances.values()):
            raise InputError(f"`{key}` may vary by region, but not with x, y or z.")
        if self.tips == "point":
            for key in self.given("tip_radius", "tips_within", "conductance_per_volume"):
                raise InputError(f'`{key}` does not go with tips = "point".')
        if self.points and len({*map(len, self.points)}) > 1:
            raise InputError("All points need as many coordinates.")
        if not getattr(tables, self.fluid):
            raise InputError(f"It needs the table [{self.fluid}].")
        for name, sensor in tables.sensors.items():
            if self.merge and sensor.nodes and sensor.reads.startswith(f"{self.name}_"):
                raise InputError(f"`merge` drops nodes, and the sensor {name!r} names some.")

    def add_to(self, build: "Build") -> None:
        from scipy import sparse

        from femphys import fem, physics
        from femphys.fem.output.paraview import Lines

        problem, tree, fluid = build.problem, self._tree(build), build.fluids[self.fluid]
        if self.tips == "point":
            links = physics.at_points(tree, fluid.pressure, self.name)
        else:
            reach = self.tip_radius or math.inf, [build.region(n) for n in self.tips_within or ()]
            links = physics.over_regions(problem, tree, fluid.pressure, self.name, *reach)
        thickness = build.thickness  # a mesh in 2D takes flows for each unit of it
        added = physics.add_tree(
            problem,
            self.name,
            tree,
            fluid.pressure,
            fluid.viscosity * thickness,
            self._tip_conductances(build, tree, links),
            self.pressure and build.value(self.pressure),
            root_flow=self.flow and build.value(self.flow) * (1 - problem.starting) / thickness,
            links=links,
            weight=[
                fluid.density * build.value(g) if g.names or g({}) else 0
                for g in build.tables.gravity or ()
            ],
            displacement=build.displacement,
        )
        P, flows = added.pressure, added.segment_flows
        P.scale = fluid.pressure.scale
        fluid.has_pressure |= self.pressure is not None
        whole = flows.through(thickness * sparse.eye_array(len(tree.segments)))
        inflow = whole.through(tree.incidence.T.tocsr()[tree.root])
        fluid.inflows.append(inflow)
        build.trees[self.name] = BuiltTree(tree, P, self.fluid, links, flows, added.link_flows)
        build.readings[f"{self.name}_flow"] = lambda sensor: inflow
        build.readings[f"{self.name}_pressure"] = lambda sensor: sensor.at_nodes(P, tree.root)
        build.lines[self.name] = Lines(
            tree.points,
            tree.segments,
            {"pressure": fem.Values(P)},
            {"flow": whole, "diameter": tree.diameters},
        )

    @property
    def _conductances(self) -> dict[str, Any]:
        given = self.tip_conductance or self.conductance_per_volume
        return given if isinstance(given, dict) else {ELSEWHERE: given}

    def _tip_conductances(self, build: "Build", tree: "Tree", links: "Links") -> list:
        """Each region's value, and its multiple at every tip."""
        from femphys.fem.meshes.territories import region_at
        from femphys.physics.tips import described

        values, places = self._conductances, tree.points[tree.tips]
        names = [name for name in values if name != ELSEWHERE]
        owner = np.full(len(places), -1)
        if names:
            owner = region_at(
                build.domain, [*map(build.region, names)], places, described(self.name)
            )
        if ELSEWHERE not in values and (owner < 0).any():
            raise InputError(
                f"Some tips are in none of the regions {', '.join(names)}. "
                f"Give them a value with `{ELSEWHERE} = ...`."
            )
        size = (
            1 / build.thickness if self.tip_conductance else np.bincount(links.tip, links.volumes)
        )
        numbers = {name: number for number, name in enumerate(names)}
        return [(build.value(values[n]), size * (owner == numbers.get(n, -1))) for n in values]

    def _tree(self, build: "Build") -> Any:
        from femphys.physics import Tree
        from femphys.physics.tree_files import read_tree

        def factor(unit: str | None) -> float:
            return build.units.factor(self.unit or unit, "length")

        if self.file:
            points, segments, diameters, root = read_tree(self.file, factor)
        else:
            points, segments = np.array(self.points) * factor(None), np.array(self.segments)
            diameters, root = None, 0
        if self.diameter is not None:
            diameters = np.array(self.diameter) * factor(None)
        if diameters is None:
            raise InputError("It needs a `diameter`, or a file with diameters or radii.")
        dimension = build.domain.dimension
        if points.shape[1] < dimension or np.ptp(points[:, dimension:], axis=0).any():
            raise InputError(f"Its points must lie in {dimension}D, as the mesh does.")
        root = root if self.root is None else self.root
        return Tree(points[:, :dimension], segments, diameters, root, self.merge)
