"""The gains at one combination of a sweep's settings, over all counts and noise levels."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from femphys.core.errors import Untrustworthy
from femphys.core.estimate import Estimate
from femphys.inverse.fit import Fit, resample
from femphys.inverse.goal import Goal
from femphys.inverse.likelihood import Likelihood
from femphys.inverse.methods import Recipe
from femphys.inverse.posterior import Subset
from femphys.inverse.problem import Problem
from femphys.inverse.solve import solve
from femphys.inverse.sweeps.ladder import Ladder
from femphys.inverse.sweeps.plans import FieldData
from femphys.runs import Runs

_INTERPOLATION_SHARE = 0.25  # of the tolerance
_NODES_AT_ONCE = 1_000_000  # roughly; of more posteriors than have so many, only samples are held
_SAMPLE = 256


@dataclass(frozen=True)
class Gains:
    runs: Runs
    data: Sequence[FieldData]
    recipe: Recipe
    cuts_prior: bool
    seed: int

    def __call__(self, subsets: Sequence[Subset], tolerance: float) -> list[Estimate]:
        """For each subset, arrays with two axes a field: its counts, and its noise levels."""
        ladders = [Ladder(np.log(field.std[0])) for field in self.data]
        skipping = sum(len(ladder.rungs) < len(set(ladder.log_std)) for ladder in ladders)
        allowed = _INTERPOLATION_SHARE * tolerance / max(skipping, 1)
        known: dict[tuple[int, ...], tuple[float, float]] = {}
        while True:
            meshes = [self._mesh(subset, ladders) for subset in subsets]
            rows = dict.fromkeys(row for mesh, _ in meshes for row in mesh)
            new = [row for row in rows if row not in known]
            fits = self._solved(np.array(new), tolerance - skipping * allowed)
            known |= {r: (f.gain.value, f.gain.error) for r, f in zip(new, fits, strict=True)}
            tables = [np.reshape([known[r] for r in mesh], (*shape, 2)) for mesh, shape in meshes]
            gains, doubts = zip(*(_between_rungs(table, ladders) for table in tables), strict=True)
            late = [np.max(own, axis=0) > allowed for own in zip(*doubts, strict=True)]
            if max(gain.error.max() for gain in gains) <= tolerance or not any(map(np.any, late)):
                return list(gains)
            for ladder, levels in zip(ladders, late, strict=True):
                ladder.refine(levels)

    def _mesh(self, subset: Subset, ladders: list[Ladder]) -> tuple[list[tuple], list[int]]:
        """The posteriors that a subset needs, and the shape that they have as an array."""
        choices = [
            np.arange(field.std.size).reshape(field.std.shape)[:, ladder.rungs]
            if field.field in subset
            else np.array([[-1]])
            for field, ladder in zip(self.data, ladders, strict=True)
        ]
        mesh = itertools.product(*(choice.ravel().tolist() for choice in choices))
        return list(mesh), [length for choice in choices for length in choice.shape]

    def _solved(self, variants: np.ndarray, tolerance: float) -> list[Fit]:
        goal = Goal(tolerance, prior_target=len(variants) if self.cuts_prior else None)
        if self.cuts_prior:
            variants = np.vstack([variants, np.full(len(self.data), -1)])
        pairs = zip(self.data, variants.T, strict=True)
        terms = [term for field, variant in pairs for term in field.terms(variant)]
        likelihood = Likelihood(self.runs.prior, terms, self.cuts_prior)
        recipe = replace(self.recipe, method=self._in_bounded_memory)
        solution = solve(likelihood, self.runs, recipe, goal, self.seed)
        if fault := next((fit.fault for fit in solution.fits if fit.fault), solution.fault):
            raise Untrustworthy(fault, runs=self.runs)
        return goal.renormalised(solution.fits)[0]

    def _in_bounded_memory(
        self, problem: Problem, targets: np.ndarray, tolerances: np.ndarray, seed: int
    ) -> list[Fit]:
        step = max(_NODES_AT_ONCE // self.recipe.runs_per_target(problem.prior.dimension), 16)
        if len(targets) <= step:
            return self.recipe.method(problem, targets, tolerances, seed)
        rng = np.random.default_rng(seed)
        return [
            _sample_of(fit, rng)
            for at in (slice(start, start + step) for start in range(0, len(targets), step))
            for fit in self.recipe.method(problem, targets[at], tolerances[at], seed)
        ]


def _sample_of(fit: Fit, rng: np.random.Generator) -> Fit:
    """With just enough of its points, the light ones favoured, to check a surrogate on."""
    if len(fit.z) <= _SAMPLE:
        return fit
    chance = np.sqrt(fit.weight)
    rows = resample(chance, _SAMPLE, rng)
    return replace(
        fit,
        z=fit.z[rows],
        weight=chance[rows] / chance[rows].sum(),
        log_likelihood=fit.log_likelihood[rows],
        tree=None,
        batch=None if fit.batch is None else fit.batch[rows],
    )


def _between_rungs(table: np.ndarray, ladders: list[Ladder]) -> tuple[Estimate, list[np.ndarray]]:
    """The gains at all levels, and for each field the error that interpolating adds at each.

    A spline's weights add up to 1, and their squares to about 1. So the rungs' own errors keep
    their size, whether they vary smoothly or at random.
    """
    value, error = np.moveaxis(table, -1, 0)
    doubts = [np.zeros(len(ladder.log_std)) for ladder in ladders]
    for at, ladder in enumerate(ladders):
        axis = 2 * at + 1
        if value.shape[axis] == len(ladder.rungs):  # else the subset lacks this field
            doubts[at] = ladder.errors(table[..., 0], axis)
            value = ladder.values(value, axis)
            error = ladder.largest_beside(error, axis)
            error += doubts[at].reshape(-1, *[1] * (error.ndim - axis - 1))
    return Estimate(np.maximum(value, 0), error), doubts
