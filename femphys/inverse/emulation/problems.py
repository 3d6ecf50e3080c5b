"""Problems on surrogates, which unlike a model pay for each field that they give."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from femphys.core.chunks import chunks
from femphys.inverse.emulation.floors import floors_of
from femphys.inverse.likelihood import Fields
from femphys.inverse.problem import Problem
from femphys.surrogates.emulation.committee import Committee
from femphys.surrogates.emulation.emulator import Emulator
from femphys.surrogates.emulation.patchwork import Patchwork


@dataclass(frozen=True)
class Emulated(Problem):
    source: Emulator
    floors: Fields = field(default_factory=dict)

    def without_poles(self) -> "Emulated":
        return replace(self, floors=floors_of(self.likelihood, self.source.outputs))

    def _fields(self, target: Any, model_z: np.ndarray) -> Fields:
        fields = self.source(model_z, self.likelihood.fields_of(target))
        return fields | {n: np.maximum(fields[n], f) for n, f in self.floors.items() if n in fields}

    def fields_at_draws(self, target: int, z: np.ndarray) -> Fields:
        return self.source.everything(z[:, : self.likelihood.model_dimension])

    def _groups(self, target: Any, count: int) -> list[np.ndarray]:
        """Those whose targets observe the same fields."""
        if not np.ndim(target):
            return [np.arange(count)]
        kinds = self.likelihood.kinds[target]
        return [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]


@dataclass(frozen=True)
class Hedged(Problem):
    """Its likelihood is the average over rivals, and so has mass wherever any of them has."""

    source: Patchwork | Committee

    def _fields(self, target: Any, model_z: np.ndarray) -> Fields:
        return self.source(model_z, self.likelihood.fields_of(target))

    def by_rival(self, target: Any, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rivals at each point, their chances, and log L by each."""
        model_z = z[:, : self.likelihood.model_dimension]
        rivals, chance = self.source.around(model_z)
        logs, names = np.empty(rivals.shape), self.likelihood.fields_of(target)
        for rows in chunks(len(z), 8 * self.width, 2**21, fewest=64):
            targets = target[rows] if np.ndim(target) else target
            for column, rival in enumerate(rivals[rows].T):
                fields = self.source.by_rival(model_z[rows], rival, names)
                logs[rows, column] = self.likelihood(targets, z[rows], fields)
        return rivals, chance, np.fmax(logs, -np.inf)

    def fields_at_draws(self, target: int, z: np.ndarray) -> Fields:
        rivals, chance, logs = self.by_rival(target, z)
        likeliest = rivals[np.arange(len(z)), np.argmax(logs + np.log(chance), axis=1)]
        return self.source.by_rival(z[:, : self.likelihood.model_dimension], likeliest)

    def _log_likelihood(self, target: Any, z: np.ndarray) -> np.ndarray:
        return log_average(*self.by_rival(target, z)[1:])


def log_average(chance: np.ndarray, logs: np.ndarray) -> np.ndarray:
    top = np.maximum(logs.max(axis=1), -1e300)
    with np.errstate(divide="ignore"):
        return top + np.log(np.sum(chance * np.exp(logs - top[:, None]), axis=1))
