"""Committees that learn a rough model of many parameters from all of its runs so far."""

import numpy as np

from femphys.inverse.emulation.problems import Hedged
from femphys.inverse.emulation.trial import SLACK, odd_runs, outward
from femphys.inverse.fit import Fit
from femphys.inverse.likelihood import Fields
from femphys.inverse.problem import Problem
from femphys.surrogates.emulation.committee import Committee
from femphys.surrogates.emulation.emulator import MAX_FITTED_RUNS, Emulator
from femphys.surrogates.emulation.placement import supported

_LOST = 0.3  # a typical miss far from the posterior, over the output's change on the way there


class School:
    """Called, it runs the model. It keeps the runs, so each target learns from those before it."""

    def __init__(self, exact: Problem, emulator: Emulator) -> None:
        self._exact, self._emulator = exact, emulator
        self._z, self._outputs = emulator.z, {n: emulator.outputs[n] for n in emulator.scales}
        self._committee: Committee | None = None
        self._target, self._odd = -1, self._z[:0]

    def __len__(self) -> int:
        return len(self._z)

    def __call__(self, z: np.ndarray) -> Fields:
        z, fields = z.copy(), self._exact.source(z)
        self._emulator.retry(z, fields)
        if len(self) < MAX_FITTED_RUNS:
            self._z = np.vstack([self._z, z])
            self._outputs = {n: np.concatenate([y, fields[n]]) for n, y in self._outputs.items()}
        return fields

    def teach(self, target: int, fit: Fit, tests: int) -> tuple[Hedged, bool]:
        """A surrogate for the place of `fit`, and whether so many `tests` show it to be lost."""
        likelihood = self._exact.likelihood
        observed = likelihood.fields_of(target)
        scales = {name: own for name, own in self._emulator.scales.items() if name in observed}
        focus = fit.draw(512, self._emulator.rng)[:, : self._z.shape[1]]
        if target != self._target:
            self._target = target
            self._odd = np.vstack([odd_runs(self._emulator.fits[name], focus) for name in scales])
            if len(self._odd):
                self(self._around_odd_runs(focus, tests))
        self._committee = committee = self._fitted(target, fit, scales, focus)
        return Hedged(likelihood, committee), self._is_lost(committee, fit, focus, tests)

    def _around_odd_runs(self, focus: np.ndarray, count: int) -> np.ndarray:
        rng, prior = self._emulator.rng, self._emulator.prior
        odd, way = rng.choice(self._odd, count), rng.uniform(0, 0.5, (count, 1))
        z = odd + way * (rng.choice(focus, count) - odd) + 0.5 * rng.standard_normal(odd.shape)
        return supported(prior, z, odd)

    def _fitted(self, target: int, fit: Fit, scales: Fields, focus: np.ndarray) -> Committee:
        """A run that misses the data by far need only be known to do so."""
        likelihood, rng = self._exact.likelihood, self._emulator.rng
        logs = likelihood(target, self._exact.with_noise_levels(self._z, fit), self._outputs)
        rows, dimension = ~np.isnan(logs), self._z.shape[1]
        behind = np.nan_to_num(logs[rows].max() - logs[rows] - dimension, posinf=1e4)
        weight = 1 / np.sqrt(1 + np.maximum(behind, 0) / 3)
        outputs = {name: self._outputs[name][rows] for name in scales}
        return Committee(self._z[rows], outputs, scales, weight, focus, rng, self._committee)

    def _is_lost(self, committee: Committee, fit: Fit, focus: np.ndarray, count: int) -> bool:
        """Whether fresh runs away from the posterior show that it could lack a mode.

        They do if it misses an output at most of them, or takes one for far worse than it is.
        """
        z = outward(self._emulator.prior, [fit], count, self._emulator.rng)
        if len(self._odd):
            z = np.vstack([z, self._around_odd_runs(focus, count)])
        true, predicted = (committee.scaled(f) for f in (self(z), committee(z)))
        misses = np.nan_to_num(np.abs(predicted - true))
        is_odd = np.linalg.norm(misses, axis=1) > np.linalg.norm(true, axis=1) + SLACK
        is_odd &= committee.is_remote(z)
        self._odd = np.vstack([self._odd, z[is_odd]])
        shares = np.nan_to_num(misses / (np.abs(true) + SLACK))[:count]
        return bool(is_odd.any() or np.median(shares, axis=0).max() > _LOST)
