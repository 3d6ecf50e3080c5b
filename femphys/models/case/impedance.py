"""The [impedance] table: what electrodes on a thorax read of the air in the lung."""

import functools
import re
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field, PrivateAttr

from femphys.core.errors import InputError, unknown_name
from femphys.core.schema import at
from femphys.models.case.base import Table
from femphys.models.case.mesh import SURFACE, Mesh, tag_in
from femphys.models.case.reading import Reading, current
from femphys.models.case.values import File, Names, PositiveLoad

if TYPE_CHECKING:
    from femphys.fem.meshes.domain import Domain
    from femphys.models.case.build import Build
    from femphys.models.case.tables import Tables
    from femphys.physics.thorax import Thorax

# Each default in SI, and its unit's power of length
_DEFAULTS = {
    "conductivity": (0.35, -1),
    "tissue_conductivity": (0.6, -1),
    "contact_impedance": (0.01, 2),
    "current": (0.005, 0),
}


class Impedance(Table):
    """In volts, amperes, siemens and ohms, with the case's unit of length."""

    mesh: Mesh
    segmentation: File | None = None
    electrodes: Names | None = None
    conductivity: PositiveLoad | None = None
    organs: dict[str, PositiveLoad] = Field(default={})
    tissue_conductivity: PositiveLoad | None = None
    contact_impedance: PositiveLoad | None = None
    current: PositiveLoad | None = None
    degree: Literal[1, 2] = 1
    _reading: Reading = PrivateAttr()

    def offers(self, tables: "Tables") -> dict[str, str]:
        return {"electrode_voltage": "V"}

    def check(self, tables: "Tables") -> None:
        if not tables.air:
            raise InputError("It needs a lung, with the table [air].")
        self.mesh.check(tables)
        self._reading = current.get()

    def add_to(self, build: "Build") -> None:
        sensor = functools.cache(lambda: self._sensor(build))
        build.readings["electrode_voltage"] = lambda table: sensor()

    def _sensor(self, build: "Build") -> Any:
        from femphys.fem.meshes.distribution import on_root
        from femphys.physics.thorax import Belt, Conductivities

        comm = build.domain.comm
        with at("impedance"):
            thorax = on_root(comm, lambda: self._thorax(build.domain))
            lungs = comm.bcast(thorax and [n for n in thorax.shares if n not in self.organs])
            _require_whole_lung(build.domain, [*lungs, *self.organs])
            rest, tissue, contact, drive = (self._value(build, key) for key in _DEFAULTS)
            organs = {name: build.value(value) for name, value in self.organs.items()}
            given = Conductivities(lungs, tissue, organs, rest)
            drive /= self.mesh.thickness or build.thickness
            return Belt(build.problem, build.lung.air_fraction, thorax, given, contact, drive)

    def _thorax(self, lung: "Domain") -> "Thorax":
        from mpi4py import MPI

        from femphys.fem.meshes.segmentation import Segmentation, whole_cells
        from femphys.physics.thorax import Thorax

        domain, image = self.mesh.domain(MPI.COMM_SELF, self._reading), None
        if domain.dimension != lung.dimension:
            raise InputError(f"Its mesh must be in {lung.dimension}D, as the lung is.")
        if self.segmentation:
            factor = self._reading.units.factor(self.mesh.unit)
            image = Segmentation.read(self.segmentation, factor).shares(domain)
        known = list(domain.regions if image is None else image)
        for name in self.organs.keys() - known:
            raise unknown_name("region", name, known)
        lungs = [name for name in known if name in lung.regions and name not in self.organs]
        if not lungs:
            raise InputError(
                "No region of the thorax is lung. Name those as the regions of [mesh] are named: "
                f"{', '.join(lung.regions) or 'define some in [mesh.regions]'}."
            )
        names = [*lungs, *self.organs]
        shares = {name: image[name] for name in names} if image else whole_cells(domain, names)
        electrodes = self.electrodes or _numbered(domain.boundaries)
        tags = [tag_in(domain.boundaries, "boundary", name) for name in electrodes]
        return Thorax(domain, tags, shares, self.degree)

    def _value(self, build: "Build", key: str) -> Any:
        size, power = _DEFAULTS[key]
        given = getattr(self, key)
        return build.value(given) if given else size / build.units.si(length=power)


def _require_whole_lung(lung: "Domain", seen: list[str]) -> None:
    """A lobe that the thorax spells otherwise would silently count as chest."""
    is_unseen = np.ones(len(lung.mesh.geometry.dofmaps[0]), dtype=bool)
    for name in lung.regions.keys() & seen:
        is_unseen[lung.regions[name]] = False
    if lung.comm.allreduce(int(is_unseen.sum())):
        raise InputError(
            f"Part of the lung is in none of the thorax's regions {', '.join(seen)}. "
            f"The regions of [mesh] are {', '.join(lung.regions)}."
        )


def _numbered(boundaries: dict[str, Any]) -> list[str]:
    matches = (re.fullmatch(r"electrode[ _-]?(\d+)", name, re.IGNORECASE) for name in boundaries)
    numbers = {match[0]: int(match[1]) for match in matches if match}
    if not numbers:
        others = ", ".join(name for name in boundaries if name != SURFACE) or "none"
        raise InputError(
            "Its mesh has no boundaries electrode_1, electrode_2 and so on. List others in "
            f"`electrodes`, in their order around the body. It has: {others}."
        )
    return sorted(numbers, key=numbers.__getitem__)
