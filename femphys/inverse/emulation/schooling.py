"""Committees that learn a rough model of many parameters from all of its runs so far."""

import numpy as np

from femphys.inverse.emulation.hedged import Hedged
from femphys.inverse.emulation.trial import outward
from femphys.inverse.fit import Fit
from femphys.inverse.likelihood import Fields
from femphys.inverse.problem import Problem
from femphys.surrogates.emulation.committee import Committee
from femphys.surrogates.emulation.emulator import MAX_FITTED_RUNS, Emulator

_LOST = 0.3  # a typical miss far from the posterior, over the output's change on the way there


class School:
    """Called, it runs the model. It keeps the runs, so each target learns from those before it."""

    def __init__(self, exact: Problem, emulator: Emulator) -> None:
        self._exact, self._emulator = exact, emulator
        self._z, self._outputs = emulator.z, emulator.outputs
        self._committee: Committee | None = None

    def __len__(self) -> int:
        return len(self._z)

    def __call__(self, z: np.ndarray) -> Fields:
        fields = self._exact.source(z)
        if len(self) < MAX_FITTED_RUNS:
            self._z = np.vstack([self._z, z])
            self._outputs = {n: np.concatenate([y, fields[n]]) for n, y in self._outputs.items()}
        return fields

    def teach(self, target: int, fit: Fit, tests: int) -> tuple[Hedged, bool]:
        """A surrogate for the place of `fit`, and whether so many `tests` show it to be lost."""
        likelihood = self._exact.likelihood
        observed = likelihood.fields_of(target)
        scales = {name: own for name, own in self._emulator.scales.items() if name in observed}
        self._committee = committee = self._fitted(target, fit, scales)
        return Hedged(likelihood, committee), self._is_lost(committee, fit, scales, tests)

    def _fitted(self, target: int, fit: Fit, scales: Fields) -> Committee:
        """A run that misses the data by far need only be known to do so."""
        likelihood, rng = self._exact.likelihood, self._emulator.rng
        logs = likelihood(target, self._exact.with_noise_levels(self._z, fit), self._outputs)
        rows, dimension = ~np.isnan(logs), self._z.shape[1]
        behind = np.nan_to_num(logs[rows].max() - logs[rows] - dimension, posinf=1e4)
        weight = 1 / np.sqrt(1 + np.maximum(behind, 0) / 3)
        outputs = {name: field[rows] for name, field in self._outputs.items()}
        focus = fit.draw(512, rng)[:, :dimension]
        return Committee(self._z[rows], outputs, scales, weight, focus, rng, self._committee)

    def _is_lost(self, committee: Committee, fit: Fit, scales: Fields, count: int) -> bool:
        """Whether fresh runs away from the posterior show it to miss some output, and so modes."""
        z = outward(self._emulator.prior, [fit], count, self._emulator.rng)
        true, predicted = (committee.scaled(f, scales) for f in (self(z), committee(z, scales)))
        misses = np.nan_to_num(np.abs(predicted - true) / (np.abs(true) + 3))
        return bool(np.median(misses, axis=0).max() > _LOST)
