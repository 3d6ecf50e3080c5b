"""The [mesh] table: a file or a box, and the names of its parts."""

import dataclasses
import math
import unicodedata
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field, PlainValidator

from femphys.core.errors import InputError, unknown_name
from femphys.fem.meshes.data import MOST_CELLS, MeshData
from femphys.fem.meshes.files import files_behind, read_mesh
from femphys.models.case.base import Table
from femphys.models.case.formula import AXES, Formula
from femphys.models.case.reading import Reading, current
from femphys.models.case.values import File, FixedCount, Point, PositiveFixed, condition, names

if TYPE_CHECKING:
    from femphys.fem.meshes.domain import Domain
    from femphys.models.case.tables import Tables

SURFACE = "surface"


def _part(source: Any) -> Formula | list[str]:
    is_condition = isinstance(source, str) and any(sign in source for sign in "<>=")
    return condition(source) if is_condition else names(source)


Part = Annotated[Any, PlainValidator(_part)]


class Box(Table):
    lower: Point
    upper: Point
    cells: list[FixedCount]
    cell_type: Literal["triangle", "quadrilateral", "tetrahedron", "hexahedron"] | None = None


class Mesh(Table):
    file: File | None = None
    box: Box | None = None
    unit: str | None = None
    tags: str | None = None
    boundary_file: File | None = None
    thickness: PositiveFixed | None = None
    regions: dict[str, Part] = Field(default={})
    boundaries: dict[str, Part] = Field(default={})

    def check(self, tables: "Tables") -> None:
        self.one_of("file", "box")
        current.get().units.factor(self.unit, "length")
        if self.box and (keys := self.given("unit", "tags", "boundary_file")):
            raise InputError(f"`{keys[0]}` goes with a file, not with a box.")
        if self.box and not len(self.box.lower) == len(self.box.upper) == len(self.box.cells):
            raise InputError("A box needs as many entries in each of lower, upper and cells.")
        if self.box and math.prod(self.box.cells) > MOST_CELLS:
            raise InputError(f"A mesh may have {MOST_CELLS:,} cells at most.")
        for path in filter(None, (self.file, self.boundary_file)):
            for other in files_behind(path):
                current.get().file(str(other))

    def domain(self, comm: Any, reading: Reading) -> "Domain":
        """The mesh, with the file's parts, the case's own, and the whole outer surface."""
        from femphys import fem
        from femphys.fem.meshes.distribution import distribute

        regions: dict[Any, Any] = {}
        if self.box:
            box = fem.box(comm, self.box.lower, self.box.upper, self.box.cells, self.box.cell_type)
            mesh, boundaries = box.mesh, dict(box.boundaries)
        else:
            mesh, regions, boundaries = distribute(comm, lambda: self._read(reading))
        plain = box if self.box else fem.Domain(mesh)
        if self.thickness and plain.dimension == 3:
            raise InputError("Only a mesh in 2D has a thickness.")
        boundaries.setdefault(SURFACE, plain.facets_where(lambda x: np.isfinite(x[0])))
        for kind, parts, own, locate in (
            ("region", regions, self.regions, plain.cells_where),
            ("boundary", boundaries, self.boundaries, plain.facets_where),
        ):
            for name, part in own.items():
                if isinstance(part, Formula):
                    parts[name] = locate(test_of(part, reading.parameters, plain.diameter))
                else:
                    parts[name] = np.concatenate([parts[tag_in(parts, kind, tag)] for tag in part])
        return fem.Domain(mesh, regions, boundaries)

    def _read(self, reading: Reading) -> MeshData:
        assert self.file is not None
        data = read_mesh(self.file, self.tags, self.boundary_file)
        return dataclasses.replace(data, points=data.points * reading.units.factor(self.unit))


def test_of(condition: Formula, parameters: Mapping[str, float], size: float) -> Callable:
    """A condition as a test on coordinates, which forgives the round-off of single precision."""
    return lambda x: condition({**parameters, **dict(zip(AXES, x, strict=True))}, 1e-7 * size) > 0


def tag_in(known: Collection[Any], kind: str, name: str) -> str:
    """The tag that a name means: its very spelling, or else the only one like it."""

    def plain(text: str) -> str:
        return "".join(unicodedata.normalize("NFKC", text).casefold().split())

    alike = [name] if name in known else [tag for tag in known if plain(tag) == plain(name)]
    if len(alike) == 1:
        return alike[0]
    error = unknown_name(kind, name, known)
    if {*known} <= {SURFACE}:
        table = "regions" if kind == "region" else "boundaries"
        advice = f"Tag it in the mesh, in Gmsh by a physical group, or define it in [mesh.{table}]."
        raise InputError(f"{error} {advice}")
    raise error
