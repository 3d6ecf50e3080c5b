"""A belt of electrodes on a rigid thorax, as a sensor of the air in a lung."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from femphys.fem.fields import symbols_in
from femphys.fem.meshes.distribution import on_root
from femphys.fem.meshes.domain import Domain
from femphys.fem.meshes.transfer import NearestCells, by_cell, middles
from femphys.fem.problem import Problem
from femphys.physics.impedance import Electrodes, aerated_conductivity
from femphys.physics.solid import Scalar


@dataclass(frozen=True, eq=False)
class Thorax:
    """A whole mesh on one rank. `shares` has, for each lung and organ, its share of each cell."""

    domain: Domain
    electrodes: Sequence[str]
    shares: Mapping[str, np.ndarray]
    degree: int = 1


@dataclass(frozen=True)
class Conductivities:
    """Numbers or parameters. `tissue` is that of the regions `lungs` without their air."""

    lungs: Sequence[str]
    tissue: Scalar
    organs: Mapping[str, Scalar]
    elsewhere: Scalar


class Belt:
    """The voltages of adjacent drive. They act on nothing, so they are solved for only when read.

    Rank 0 has the `thorax`. Its lungs stay where they are at rest, and take their `air_fraction`
    from the problem's regions of the same names. Collective.
    """

    def __init__(
        self,
        problem: Problem,
        air_fraction: Any,
        thorax: Thorax | None,
        conductivities: Conductivities,
        contact_impedance: Scalar,
        current: Scalar,
    ) -> None:
        given = [conductivities.tissue, conductivities.elsewhere, *conductivities.organs.values()]
        given += [air_fraction, contact_impedance, current]
        self.symbols = [symbol for value in given for symbol in symbols_in(value)]
        self._given, self._contact, self._current = conductivities, contact_impedance, current
        places = on_root(problem.comm, lambda: self._build(thorax)) or {}
        self._air = NearestCells(problem, air_fraction, conductivities.lungs, places)

    def read(self, problem: Problem) -> np.ndarray:
        air_fractions = self._air.values()
        return problem.comm.bcast(on_root(problem.comm, lambda: self._voltages(air_fractions)))

    def _build(self, thorax: Thorax | None) -> dict[str, np.ndarray]:
        """Set up the conduction problem, and return the middles of each region's cells."""
        assert thorax is not None
        own, self._conductivity = Problem(thorax.domain), by_cell(thorax.domain)
        self._own_contact = own.parameter("contact impedance")
        self._electrodes = Electrodes(
            own, thorax.electrodes, self._conductivity, self._own_contact, thorax.degree
        )
        self._parts = {name: (s.nonzero()[0], s[s > 0]) for name, s in thorax.shares.items()}
        places = middles(thorax.domain)
        return {name: places[cells] for name, (cells, _) in self._parts.items()}

    def _voltages(self, air_fractions: dict[str, np.ndarray]) -> np.ndarray:
        given, conductivity = self._given, self._conductivity.x.array
        values = {name: float(value) for name, value in given.organs.items()}
        values |= {
            n: aerated_conductivity(float(given.tissue), f) for n, f in air_fractions.items()
        }
        conductivity[:] = elsewhere = float(given.elsewhere)
        # The geometric mean lies between those for current along a border and across it.
        for name, (cells, shares) in self._parts.items():
            conductivity[cells] *= (values[name] / elsewhere) ** shares
        self._own_contact.value = float(self._contact)
        return self._electrodes.adjacent_voltages(float(self._current))
