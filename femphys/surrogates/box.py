"""The range of a surrogate's inputs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

from femphys.core.errors import InputError, unknown_name
from femphys.core.quasi import quasi_uniform


@dataclass(frozen=True)
class Box:
    names: tuple[str, ...]
    lower: np.ndarray
    upper: np.ndarray
    units: Mapping[str, str] = field(default_factory=dict)

    @property
    def width(self) -> np.ndarray:
        return np.where(self.upper > self.lower, self.upper - self.lower, 1.0)

    def scaled(self, x: np.ndarray) -> np.ndarray:
        """Points in the coordinates that surrogates use, in which the box is [-½, ½]ᵈ."""
        return (x - (self.lower + self.upper) / 2) / self.width

    def spread(self, count: int, overhang: float = 0.0) -> np.ndarray:
        """Points that fill the box evenly, but for the share `overhang` on each face."""
        unit = quasi_uniform(count, len(self.names), np.random.default_rng(0))
        unit = np.clip((unit - overhang) / (1 - 2 * overhang), 0, 1)
        return self.lower + unit * (self.upper - self.lower)

    def uniform(self) -> dict[str, Any]:
        """A prior that is uniform over the box."""
        sides = zip(self.names, self.lower, self.width, strict=True)
        return {name: stats.uniform(lower, width) for name, lower, width in sides}

    def check_names(self, names: Collection[str]) -> None:
        for name in names:
            if name not in self.names:
                raise unknown_name("input of the surrogate", name, self.names)
        for name in self.names:
            if name not in names:
                raise InputError(f"The surrogate needs the input {name!r}.")
