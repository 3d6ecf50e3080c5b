"""The electromechanical cube as two equations. It needs no finite elements."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from femphys.core.errors import InputError
from femphys.core.observed import evenly_spread


@dataclass(frozen=True, eq=False)
class Cube:
    """A conducting St. Venant-Kirchhoff cube in plane strain, pulled by a dead load F. SI units.

    With the stretch s = 1 + displacement / side:

        s³ - s = 2 F (1 - poisson²) / (young side²)
        current = voltage side sqrt(1 - poisson / (1 - poisson) (s² - 1)) / (resistivity s)

    Each field is observed at its own forces: a list in N, or a count to spread over a `lattice` of
    forces from 0 to 0.4 N. Where the cross-section vanishes there is no solution, and the current
    is NaN.
    """

    displacement_forces: int | Sequence[float] | np.ndarray = 16
    current_forces: int | Sequence[float] | np.ndarray = 2
    lattice: int = 258
    side: float = 0.01
    voltage: float = 10.0
    resistivity: float = 1.0

    vectorised: ClassVar[bool] = True
    units: ClassVar[dict[str, str]] = {
        "young": "Pa",
        "force": "N",
        "displacement": "m",
        "current": "A",
    }
    sensor_columns: ClassVar[dict[str, tuple[str, ...]]] = {
        "displacement": ("force",),
        "current": ("force",),
    }

    def __post_init__(self) -> None:
        try:
            lists = self.forces.values()
            sizes = np.array([self.side, self.resistivity, abs(self.voltage)], dtype=float)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"The cube's settings must be numbers: {error}") from None
        for forces in lists:
            if forces.ndim != 1 or not forces.size or not np.all((forces >= 0) & (forces < np.inf)):
                raise InputError("The cube is pulled: its forces must be a list of 0 N or more.")
        if not (np.all(sizes[:2] > 0) and np.isfinite(sizes).all()):
            raise InputError("The cube's side and resistivity must be positive, and all finite.")

    @functools.cached_property
    def forces(self) -> dict[str, np.ndarray]:
        """The forces at which each field is observed."""
        given = {"displacement": self.displacement_forces, "current": self.current_forces}
        return {
            field: np.linspace(0, 0.4, self.lattice)[evenly_spread(int(forces), self.lattice)]
            if isinstance(forces, int | np.integer)
            else np.atleast_1d(np.asarray(forces, dtype=float))
            for field, forces in given.items()
        }

    def with_sensors(self, field: str, columns: dict[str, np.ndarray]) -> "Cube":
        return replace(self, **{f"{field}_forces": columns["force"]})  # type: ignore[arg-type]

    def __call__(self, young: Any, poisson: Any) -> dict[str, np.ndarray]:
        young, poisson = np.expand_dims(young, -1), np.expand_dims(poisson, -1)
        with np.errstate(divide="ignore", invalid="ignore"):
            physical = (young > 0) & (poisson > -1) & (poisson <= 0.5)
            compliance = np.where(physical, 2 * (1 - poisson**2) / (young * self.side**2), np.nan)
            strain = _strain(compliance * self.forces["current"])
            current = strain + 2  # in place from here on: thousands of forces make large arrays
            current *= strain
            current *= -poisson / (1 - poisson)
            current += 1
            np.sqrt(current, out=current)
            strain += 1
            current /= strain
            current *= self.voltage * self.side / self.resistivity
            displacement = self.side * _strain(compliance * self.forces["displacement"])
        return {"displacement": displacement, "current": current}


def _strain(load: np.ndarray) -> np.ndarray:
    """s - 1 for the root of s³ - s = load that is 1 at no load.

    Viète's formula in single precision and one step of Newton's method give 11 digits or more, in a
    fraction of the time that the formula takes in double precision.
    """
    t = np.multiply(load, 1.5 * 3**0.5, dtype=np.float32)
    large = t > 1
    root = np.cos(np.arccos(np.minimum(t, 1)) / 3)
    root[large] = np.cosh(np.arccosh(t[large]) / 3)
    root *= 2 / 3**0.5
    root -= 1
    # Small strains would lose their digits above. They are close to load / 2.
    guess = np.where(t < 1e-3, t / 27**0.5, root).astype(float)
    strain = 2 * guess
    strain += 3
    strain *= guess
    strain *= guess
    strain += load
    slope = guess + 2
    slope *= guess
    slope *= 3
    slope += 2
    strain /= slope
    return strain
