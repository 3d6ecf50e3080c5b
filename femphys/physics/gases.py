"""Oxygen and carbon dioxide in air, blood and trees, after Köglmeier et al.

They are solved after the flow in each step, and do not act back on it. Each rank holds all nodes.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import ufl
from scipy import sparse

from femphys.fem.fields import symbols_in
from femphys.fem.samples import Samples
from femphys.fem.solver.newton import NotConverged
from femphys.fem.sparse_solve import solve
from femphys.physics.gas_laws import Haldane, Henry, Hill
from femphys.physics.gas_network import Carrier, Network
from femphys.physics.gas_upwind import Upwind
from femphys.physics.solid import Deformation, Scalar

if TYPE_CHECKING:
    from femphys.fem.fields import Field
    from femphys.fem.problem import Problem

_FREEZING = 273.15  # K
_MOST_ITERATIONS = 50


@dataclass(frozen=True)
class Level:
    """How much gas a fluid holds: a partial pressure, in air at the ambient one, or a content."""

    value: Scalar
    is_content: bool = False

    def content(self, law: Hill | Henry) -> Any:
        return float(self.value) if self.is_content else law.content(float(self.value))


@dataclass(frozen=True)
class Gas:
    """Pairs are for air and blood. Only `transfer` may vary in space.

    A unit volume of blood takes up  transfer (P_air - P_blood)  in a unit of time.
    """

    law: Hill | Haldane
    transfer: Scalar
    diffusivity: tuple[Scalar, Scalar]
    inlet: tuple[Level, Level]
    initial: tuple[Level, Level]

    @property
    def present_law(self) -> Any:
        return type(self.law)(*map(float, vars(self.law).values()))

    @property
    def symbols(self) -> list:
        levels = [level.value for level in (*self.inlet, *self.initial)]
        scalars = [*vars(self.law).values(), self.transfer, *self.diffusivity, *levels]
        return [symbol for scalar in scalars for symbol in symbols_in(scalar)]


class GasExchange:
    """Adds the fields PART_GAS_content, PART_GAS_pressure and, for blood, PART_saturation.

    A part is air, blood or a tree, and a gas o2 or co2. With the content c and the flux q,

        d(eps c)/dt + div(q c - eps D grad c) = -+ eps_b transfer (P_air - P_blood)
        P_air = c (p_air + ambient) temperature / 273.15 K

    on the deformed body. For each fluid, the vectors FLUID_GAS_volume and FLUID_GAS_flow say what
    each part holds and takes in from outside.
    """

    def __init__(
        self,
        problem: "Problem",
        displacement: "Field",
        fluids: tuple[Carrier, Carrier],
        gases: tuple[Gas, Gas],
        ambient: Scalar,
        temperature: Scalar,
        thickness: float = 1.0,
        scheme: Callable[[Network, Samples], Any] = Upwind,
    ) -> None:
        self._problem, self._ambient, self._temperature = problem, ambient, temperature
        self._gases = dict(zip(("o2", "co2"), gases, strict=True))
        carriers, moved = (
            dict(zip(("air", "blood"), fluids, strict=True)),
            Deformation(displacement),
        )
        self.networks = [Network(problem, n, fluid, thickness) for n, fluid in carriers.items()]
        air, blood = self.networks

        sampled = {"metric": moved.cofactor.T * moved.cofactor / moved.J**2}
        for name, fluid in carriers.items():
            sampled |= {f"{name} {key}": getattr(fluid, key) for key in ("volume", "gain", "flux")}
        symbols = [s for e in (*sampled.values(), ambient, temperature) for s in symbols_in(e)]
        for fluid in fluids:
            for tree in fluid.trees.values():
                symbols += [*tree.segment_flows.symbols, *tree.link_flows.symbols]
        sampled |= {n: ufl.as_ufl(g.transfer) * blood.fluid.volume for n, g in self._gases.items()}
        self._samples = Samples(problem, air.fluid.pressure, sampled)
        self._schemes = [scheme(network, self._samples) for network in self.networks]
        own = [field for each in self._schemes for field in each.fields]
        problem.compute(own, symbols, functools.partial(self._follow, True), self._follow)

        # Both fluids' unknowns are one vector, which these take to the points of exchange.
        reading = sparse.block_diag([each.at_points for each in self._schemes], format="csr")
        self._at_air, self._at_blood = (
            reading[r] for r in np.split(np.arange(reading.shape[0]), 2)
        )
        free = sparse.diags_array(np.concatenate([each.free for each in self._schemes]))
        self._giving = (free @ (self._at_air - self._at_blood).T).tocsr()

        self._saturation = blood.fields("saturation")
        self._fields: dict[str, list] = {}
        for name, gas in self._gases.items():
            self._fields[name] = [self._declare(network, name) for network in self.networks]
            new = [f for kinds in self._fields[name] for fields in kinds for f in fields]
            new += self._saturation * (name == "o2")
            steps = (functools.partial(step, name) for step in (self._start, self._advance))
            problem.compute(new, [*symbols, *own, *gas.symbols, *self._saturation], *steps)

    def _declare(self, network: Network, gas: str) -> tuple[list, list, list]:
        totals = [
            self._problem.unknowns(f"{network.name}_{gas}_{what}", len(network.places))
            for what in ("volume", "flow")
        ]
        return network.fields(f"{gas}_content"), network.fields(f"{gas}_pressure"), totals

    def _follow(self, is_start: bool = False) -> None:
        air = self.networks[0]
        self._air_pressure = air.gather(air.pressures)
        if not self._air_pressure.min() + float(self._ambient) > 0:
            raise NotConverged("the air's pressure is below that of a vacuum")
        self._samples.update()
        for scheme in self._schemes:
            scheme.start() if is_start else scheme.follow()

    def _in_air(self, pressure: Any = 0.0) -> Henry:
        return Henry(_FREEZING / float(self._temperature) / (pressure + float(self._ambient)))

    def _in_blood(self, gas: str, oxygen: Callable[[Hill], Any]) -> Any:
        """The law of a gas, in blood whose content of oxygen is `oxygen(hill)`."""
        hill, law = self._gases["o2"].present_law, self._gases[gas].present_law
        return hill if gas == "o2" else law.at(hill.saturation(hill.pressure(oxygen(hill))))

    def _contents(self, gas: str, key: str) -> list[float]:
        """Those of the "inlet" or the "initial" levels, in air and blood."""
        air, blood = getattr(self._gases[gas], key)
        law = self._in_blood(gas, getattr(self._gases["o2"], key)[1].content)
        return [air.content(self._in_air()), blood.content(law)]

    def _gathered(self, gas: str) -> np.ndarray:
        pairs = zip(self.networks, self._fields[gas], strict=True)
        return np.concatenate([network.gather(kinds[0]) for network, kinds in pairs])

    def _start(self, gas: str) -> None:
        inlets, contents = self._contents(gas, "inlet"), []
        for network, initial, inlet in zip(
            self.networks, self._contents(gas, "initial"), inlets, strict=True
        ):
            contents.append(np.full(network.size, initial))
            for tree in network.fluid.fresh:
                contents[-1][network.places[tree]] = inlet
        self._store(gas, np.concatenate(contents), inlets)

    def _advance(self, gas: str) -> None:
        schemes, inlets, c = self._schemes, self._contents(gas, "inlet"), self._gathered(gas)
        each = schemes, self._gases[gas].diffusivity, np.split(c, [self.networks[0].size]), inlets
        matrices, rights = zip(
            *(s.system(float(D), old, inlet) for s, D, old, inlet in zip(*each, strict=True)),
            strict=True,
        )
        in_air = self._in_air(schemes[0].at_points @ self._air_pressure)
        in_blood = self._in_blood(gas, lambda _: self._at_blood @ self._gathered("o2"))
        transport = sparse.block_diag(matrices, format="csr"), np.concatenate(rights)
        c = self._exchange(*transport, c, schemes[0].weights(gas), in_air, in_blood)
        self._store(gas, _without_round_off(c) if schemes[0].is_monotone else c, inlets)

    def _exchange(
        self, matrix: Any, right: np.ndarray, c: np.ndarray, rate: Any, air: Henry, blood: Any
    ) -> np.ndarray:
        """Newton's method for  matrix c +- rate (P_air - P_blood) = right.

        Each iteration ends by solving every point's own equation on the true curve, with its
        neighbours held. That keeps it from leaping across the S of the curve at long steps.
        """
        giving, at_blood = self._giving, self._at_blood
        matrix = matrix + giving @ sparse.diags_array(rate / air.capacity) @ self._at_air
        stiffness = at_blood @ ((abs(giving) @ rate) / matrix.diagonal())
        pressure, last_error = blood.pressure(at_blood @ c), np.inf
        for _ in range(_MOST_ITERATIONS):
            slope = blood.slope(pressure)
            offset = pressure - blood.content(pressure) / slope
            jacobian = matrix - giving @ sparse.diags_array(rate / slope) @ at_blood
            c = solve(jacobian, right + giving @ (rate * offset), c)
            content = at_blood @ c
            tangent = offset + content / slope
            new = blood.pressure(content + stiffness * tangent, stiffness)
            error = np.max(abs(blood.content(new) - content) / slope + abs(new - tangent))
            if error <= self._problem.settings.tolerance * abs(new).max() + 1e-80:
                return c
            pressure, last_error = new if error < last_error else (pressure + new) / 2, error
        raise NotConverged("the exchange of gases did not converge")

    def _store(self, gas: str, c: np.ndarray, inlets: list[float]) -> None:
        air, blood = self.networks
        in_blood = self._in_blood(gas, lambda _: self._gathered("o2")[air.size :])
        laws = self._in_air(self._air_pressure), in_blood
        for scheme, (contents, pressures, totals), law, content, inlet in zip(
            self._schemes, self._fields[gas], laws, np.split(c, [air.size]), inlets, strict=True
        ):
            network, pressure = scheme.network, law.pressure(content)
            network.scatter(contents, content)
            network.scatter(pressures, np.where(content == 0, 0, pressure))
            if scheme.is_monotone:
                carried = np.where(scheme.inflows > 0, inlet, content)
                totals[0].assign(network.sums(scheme.volumes * content))
                totals[1].assign(network.sums(scheme.inflows * carried))
        if gas == "o2":
            blood.scatter(self._saturation, in_blood.saturation(pressure))


def _without_round_off(contents: np.ndarray) -> np.ndarray:
    return np.maximum(contents, 0)
