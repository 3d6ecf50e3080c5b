"""A polynomial stand-in for a model, which picks its own runs and is checked by each new one."""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy import interpolate, spatial

from femphys.core.errors import OutOfRuns, Untrustworthy, unknown_name
from femphys.runs import Runs
from femphys.runs.outcomes import Fields
from femphys.surrogates.emulation.axes import Axes
from femphys.surrogates.emulation.field import FieldFit, failed_runs, output_scales
from femphys.surrogates.emulation.gaps import chances
from femphys.surrogates.emulation.placement import (
    distinct,
    most_telling,
    rounded,
    scouts,
    widened_prior,
)
from femphys.surrogates.emulation.polynomial import blames_scatter, first_settings
from femphys.surrogates.emulation.progress import USUAL_FALL, Progress

MAX_FITTED_RUNS = 2_000
TRACE = 0.03  # of a field's scale
_MAX_CANDIDATES = 500
_UNRESOLVED = 10  # times the allowed error, which may stay flat only for lack of runs
_EVEN = 8  # the ratio of those quantiles is 5.2 for one output with normal noise


class Emulator:
    """The fields of `runs.model` as functions of the prior's normal coordinates z.

    fields: the fields to fit; by default those of `scales`, else all.
    scales: for each field, the size against which its errors are measured; by default each
        output's own spread. Outputs whose scale is NaN are left out, and predicted as NaN.
    """

    def __init__(
        self,
        runs: Runs,
        rng: np.random.Generator,
        fields: Iterable[str] | None = None,
        scales: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.runs, self.rng, self.prior = runs, rng, runs.prior
        dimension = self.prior.dimension
        count = (4 * dimension + 4 if dimension < 4 else 2 * dimension + 10) * (2 - runs.expensive)
        first = scouts(self.prior, min(count, max(runs.remaining // 3, dimension + 3)), rng)
        self.z, x = rounded(self.prior, first, first[:0])
        self.outputs = runs(x)
        self.scales: Fields = {}
        for name in fields or scales or self.outputs:
            if name not in self.outputs:
                raise unknown_name("model field", name, self.outputs)
            self.scales[name] = output_scales(name, self.outputs[name], (scales or {}).get(name))
        self.given_scales = self.scales if scales else {}
        self._latest, self._failures = len(self.z), self._failures_in(self.outputs)
        while np.count_nonzero(~self.failed) < dimension + 3:
            if len(self.z) > 8 * count:
                reason = runs.failures[0].reason if runs.failures else "it returns NaN"
                raise Untrustworthy(f"The model fails over most of the prior: {reason}", runs=runs)
            self.run(self.prior.draw(count, rng))
        self.fits: dict[str, FieldFit] = {}
        self._splines: dict[str, interpolate.RBFInterpolator] = {}
        self._fit({})

    @property
    def failed(self) -> np.ndarray:
        return np.any(list(self._failures.values()), axis=0)

    @property
    def is_enclosed(self) -> bool:
        """Whether the parameters are so few that runs can surround each point that matters."""
        return self.prior.dimension <= 3

    def __call__(self, z: np.ndarray, names: Iterable[str] | None = None) -> Fields:
        return {name: self.fits[name](z) for name in (self.fits if names is None else names)}

    def everything(self, z: np.ndarray) -> Fields:
        """All of the model's outputs, also those that were left out and so are not checked."""
        most_detailed = min(self.fits.values(), key=lambda fit: fit.settings[: z.shape[1]].sum())
        return {
            name: self.fits.get(name, most_detailed).carry_over(z, outputs[: len(most_detailed.z)])
            for name, outputs in self.outputs.items()
        }

    def typical_errors(self, name: str) -> np.ndarray:
        """Some misses of a field on true runs. At z, scale them by `fits[name].spread(z)`."""
        return self.fits[name].typical_errors(int(np.clip(self._latest, 6, 16)))

    def rms_errors(self, z: np.ndarray, weight: np.ndarray) -> Fields:
        """Each output's error over weighted points, in its field's shape and units."""
        return {
            name: np.sqrt(
                np.mean(self.typical_errors(name) ** 2, axis=0) * (weight @ fit.spread(z) ** 2)
            )
            for name, fit in self.fits.items()
        }

    def excused(self, name: str) -> np.ndarray:
        """The z of the runs that a field's fit misses by more than its scale."""
        fit = self.fits[name]
        return self.z[fit.sizes(fit(self.z) - self.outputs[name]) > 1]

    @property
    def misses_evenly(self) -> bool:
        """Whether the worst fit misses all runs alike, as it does those of a noisy model."""
        sizes = (fit.sizes(fit.surprises[fit.worked]) for fit in self.fits.values())
        low, high = max((np.quantile(size, [0.25, 0.9]) for size in sizes), key=lambda q: q[1])
        return bool(high < _EVEN * low)

    @property
    def passes_for_noisy(self) -> bool:
        return any(blames_scatter(fit.settings) for fit in self.fits.values())

    def least_fall(self, excess: float) -> float:
        """The `Progress` that makes it worth going on, at so many times the allowed error.

        A steep or wavy model converges late and then fast, so little will do while the runs that
        are left could suffice. One that passes for noisy must do better than a jump would.
        """
        room = min(len(self.z) + self.runs.remaining, MAX_FITTED_RUNS) / len(self.z)
        if self.failed.any() or not self.is_enclosed:
            return USUAL_FALL
        if self.passes_for_noisy:
            return 2 if excess < room else USUAL_FALL
        return USUAL_FALL if excess > room**3 else 1.3 * (excess < _UNRESOLVED)

    def share_beside_jumps(self, z: np.ndarray) -> float:
        """Of these points, the share beside runs that failed, or surprise by more than a trace."""
        sizes = [fit.jumps for fit in self.fits.values()]
        is_rough = self.failed | (np.max(sizes, axis=0) > TRACE)
        return float(chances(z, self.z, blockers=100).mean(axis=0) @ is_rough)

    def possible_surprises(self, name: str, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each point, the surprise of a run around it, and the chance that such a one holds.

        The polynomial takes the model for smooth, but a jump may lie anywhere between two runs.
        """
        fit = self.fits[name]
        worth = np.minimum(fit.sizes(fit.surprises), 1) + 1e-300
        picked, chance = [], []
        for part in np.array_split(z, len(z) // 1024 + 1):
            odds = np.cumsum(chances(part, self.z) * worth * fit.roughness, axis=1)
            picked.append(np.sum(odds < odds[:, -1:] * self.rng.random((len(part), 1)), axis=1))
            chance.append(odds[:, -1] / worth[picked[-1]])
        return fit.surprises[np.concatenate(picked)], np.concatenate(chance)

    def second_opinion(self, z: np.ndarray) -> Fields:
        """From splines, which are less exact but pass through every run."""
        if not self._splines:
            self._splines = {
                name: interpolate.RBFInterpolator(
                    self.z[fit.worked],
                    np.nan_to_num(self.outputs[name][fit.worked]),
                    kernel="cubic",
                    smoothing=1e-11,  # runs may nearly coincide
                )
                for name, fit in self.fits.items()
            }
        return {name: spline(z) for name, spline in self._splines.items()}

    def seems_to_fail(self, z: np.ndarray, fields: Iterable[str] | None = None) -> np.ndarray:
        """Whether the run nearest to each point failed, in one of these fields or in any."""
        failed = np.any([self._failures[name] for name in fields or self.scales], axis=0)
        if not failed.any():
            return np.zeros(len(z), dtype=bool)
        return failed[spatial.KDTree(self.z).query(z)[1]]

    def on_the_edge(self, z: np.ndarray) -> np.ndarray:
        """Whether, of the two runs nearest to each point, one failed and one did not."""
        if not self.failed.any():
            return np.zeros(len(z), dtype=bool)
        around = self.failed[spatial.KDTree(self.z).query(z, k=2)[1]]
        return around[:, 0] != around[:, 1]

    def refine(
        self,
        z: np.ndarray,
        shares: Fields,
        focus: Fields | None = None,
        growth: float = 0.2,
        spare: int = 0,
    ) -> None:
        """Run the model at those of `z` that do most to remove an error.

        shares: for each field, each point's share of that error.
        focus: for each field, points far from which its fit may loosen.
        growth: the share by which the runs grow.
        spare: so many of `max_runs` are to be left.
        """
        if len(self.z) >= MAX_FITTED_RUNS:
            message = f"The surrogate has not converged in its limit of {MAX_FITTED_RUNS:,} runs."
            raise OutOfRuns(message, runs=self.runs)
        count = max(4 + 2 * self.prior.dimension, int(growth * len(self.z)))
        count = max(min(count, self.runs.remaining - spare), 4)
        total = np.sum(list(shares.values()), axis=0)
        total = total + 1e-12 * total.max() + 1e-300
        failing = self.seems_to_fail(z)
        # A fit learns nothing from a failed run, so those places are tried at random.
        probes = round(count * min(total[failing].sum() / total.sum(), 0.5))
        probed = self._sample(np.flatnonzero(failing), total, probes)
        offered = self._sample(np.flatnonzero(~failing), np.sqrt(total), _MAX_CANDIDATES)
        needs = [
            (fit.function.correlation(fit.axes(z[offered])), shares[name][offered] ** 0.75)
            for name, fit in self.fits.items()
            if len(offered) and shares[name].sum() >= total.sum() / 20 / len(shares)
        ]
        points = np.unique(z[[*probed, *offered[most_telling(needs, count - probes)]]], axis=0)
        self.add(self.rng.permutation(points), focus)

    def add(self, z: np.ndarray, focus: Fields | None = None) -> None:
        """Run the model at or near these points, and fit again."""
        self.run(z)
        self._fit(focus or {})

    def cover_prior(self, tolerance: float) -> Fields:
        """Refine until each output's RMS error over the prior is below `tolerance` of its scale.

        Returns those errors, in the fields' own shapes and units.
        """
        progress = Progress(self.prior.dimension)
        while True:
            z, weight = widened_prior(self.prior, 2048, self.rng)
            errors = self.rms_errors(z, weight)
            excesses = {n: np.nanmax(errors[n] / self.scales[n]) / tolerance for n in errors}
            failing = weight * self.seems_to_fail(z) * 10 / tolerance
            excess = max(*excesses.values(), failing.sum())
            if progress.rounds and excess <= 1:
                return errors
            if progress.has_stalled(excess, len(self.z), self.least_fall(excess)):
                cause = (
                    f"runs fail over {failing.sum() * tolerance / 10:.1%} of the prior"
                    if failing.sum() > 1
                    else f"its error is {excess:.2g} times too large, as at a kink or in noise."
                )
                raise Untrustworthy(f"The surrogate cannot be trusted: {cause}", runs=self.runs)
            squares = {name: weight * fit.spread(z) ** 2 for name, fit in self.fits.items()}
            self.refine(z, {n: excesses[n] * s / s.sum() + failing for n, s in squares.items()})

    def _sample(self, rows: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
        """`count` of the rows, without replacement and in proportion to their weights."""
        return rows[np.argsort(self.rng.exponential(size=len(rows)) / weight[rows])[:count]]

    def _failures_in(self, outputs: Fields) -> Fields:
        return {name: failed_runs(outputs[name], scales) for name, scales in self.scales.items()}

    def run(self, z: np.ndarray) -> None:
        """Run the model at or near these points, and leave the polynomials as they are."""
        z, x = rounded(self.prior, distinct(z), self.z)
        new = self.runs(x)
        self.retry(z, new)
        self.outputs = {name: np.concatenate([self.outputs[name], new[name]]) for name in new}
        self.z, self._latest = np.vstack([self.z, z]), len(z)
        self._failures = self._failures_in(self.outputs)

    def retry(self, z: np.ndarray, outputs: Fields) -> None:
        """Replace failed runs, in place, by runs right beside them.

        A failure with a success beside it is the solver's whim, and hides no region.
        """
        rows = np.flatnonzero(np.any(list(self._failures_in(outputs).values()), axis=0))
        if 0 < len(rows) <= min(len(z) / 2, self.runs.remaining):
            gap = spatial.KDTree(self.z).query(z[rows])[0][:, None]
            z[rows] += 1e-3 * gap * self.rng.standard_normal(z[rows].shape)
            for name, again in self.runs(self.prior.from_normal(z[rows])).items():
                outputs[name] = np.array(outputs[name])
                outputs[name][rows] = again

    def _fit(self, focus: Fields) -> None:
        starts = {name: (fit.axes, fit.settings) for name, fit in self.fits.items()}
        first = Axes.of(self.prior), first_settings(self.prior.dimension)
        self.fits = {
            name: FieldFit.of(
                self.z, self.outputs[name], scales, starts.get(name, first), focus.get(name)
            )
            for name, scales in self.scales.items()
        }
        self._splines = {}
