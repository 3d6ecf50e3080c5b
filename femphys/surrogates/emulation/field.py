"""The fit to one field. Each field has its own variables, smoothness and places that matter."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import spatial

from femphys.core.errors import InputError
from femphys.surrogates.emulation import polynomial
from femphys.surrogates.emulation.axes import Axes
from femphys.surrogates.emulation.polynomial import Polynomial, Sample

_MAX_TUNING_RUNS = 300
_MAX_AXES_TRIED = 6
_NEGLIGIBLE = 1e-7  # of an output's scale
_SUDDEN = 0.05  # of the change to the next run; a smooth model's surprises are far smaller


def output_scales(name: str, outputs: np.ndarray, given: np.ndarray | None) -> np.ndarray:
    """In the field's shape: the given scales, else the spread of each output in a batch of runs."""
    shape = outputs.shape[1:]
    if given is None:
        finite = np.ma.masked_invalid(outputs)
        spread = np.ma.filled(finite.std(axis=0) + 1e-9 * np.abs(finite).max(axis=0), 1)
        return np.asarray(spread + 1e-300)
    if np.size(given) not in (1, np.prod(shape)):
        raise InputError(
            f"The data for {name!r} have shape {np.shape(given)}, "
            f"but the model returns shape {shape}."
        )
    return np.resize(np.asarray(given, dtype=float), shape)


def failed_runs(outputs: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return np.isnan(outputs[:, ~np.isnan(scales)]).any(axis=1)


@dataclass(frozen=True)
class FieldFit:
    """Outputs whose scale is NaN are left out of the fit, and predicted as NaN."""

    scales: np.ndarray
    axes: Axes
    settings: np.ndarray
    function: Polynomial
    z: np.ndarray  # of all runs
    outputs: np.ndarray
    worked: np.ndarray  # the runs that it is fitted to

    @classmethod
    def of(
        cls,
        z: np.ndarray,
        outputs: np.ndarray,
        scales: np.ndarray,
        start: tuple[Axes, np.ndarray],
        focus: np.ndarray | None,
    ) -> "FieldFit":
        """A polynomial, tuned from the axes and settings `start`."""
        kept, worked = ~np.isnan(scales), ~failed_runs(outputs, scales)
        at, y = z[worked], outputs[worked][:, kept]
        y = y - np.median(y, axis=0)
        slack = np.zeros(len(at)) if focus is None else spatial.KDTree(focus).query(at)[0] ** 2
        rows = np.argsort(slack, kind="stable")[:_MAX_TUNING_RUNS]
        axes = start[0].covering(at)
        axes, settings = _tuned(
            axes, start[1], at[rows], y[rows] / scales[kept], slack[rows], focus
        )
        if len(rows) < len(at) and polynomial.blames_scatter(settings):
            whole = Sample(axes(at), _condensed(y / scales[kept]), slack)
            settings = polynomial.with_less_scatter(settings, whole)
        function = Polynomial(settings, Sample(axes(at), y, slack))
        return cls(scales, axes, settings, function, z, outputs, worked)

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self._shaped(self._kept_outputs(z))

    @functools.cached_property
    def _kept_outputs(self) -> Callable[[np.ndarray], np.ndarray]:
        kept = ~np.isnan(self.scales)
        return self.through(self.outputs[self.worked][:, kept], self.scales[kept], _NEGLIGIBLE)

    def through(
        self, y: np.ndarray, scales: np.ndarray | None = None, loss: float = 0.0
    ) -> Callable[[np.ndarray], np.ndarray]:
        """The same kind of fit to any columns of the runs that worked; see `Polynomial`."""
        axes, centre = self.axes, np.median(y, axis=0)
        function = self.function.through(y - centre, scales, loss)
        return lambda z: function(axes(z)) + centre

    def carry_over(self, z: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Another field at z, from its outputs in all runs."""
        y = outputs[self.worked].reshape(np.count_nonzero(self.worked), -1)
        return self.through(y)(z).reshape(len(z), *outputs.shape[1:])

    def spread(self, z: np.ndarray) -> np.ndarray:
        """The error at each point is about this times one of the `typical_errors`."""
        return self.function.spread(self.axes(z))

    def typical_errors(self, latest: int) -> np.ndarray:
        """How the latest runs differ from what the earlier ones predict, over their spread."""
        innovations = self.function.innovations
        recent = innovations[-latest:]
        # A lucky batch must not make the fit look better than the whole history does.
        shortfall = np.sqrt(np.mean(innovations**2) / (np.mean(recent**2) + 1e-300))
        return self._shaped(recent * max(shortfall, 1))

    @functools.cached_property
    def surprises(self) -> np.ndarray:
        """By how much each run differs from what the others predict; 0 if it failed."""
        surprises = np.zeros(self.outputs.shape)
        surprises[self.worked] = self._shaped(self.function.left_out())
        return surprises

    @functools.cached_property
    def roughness(self) -> np.ndarray:
        """From 0 to 1, how much each run's surprise looks like a jump or a kink beside it.

        It does if the fit cannot follow the run, or if the field changes little else there.
        """
        z, outputs = self.z[self.worked], self.outputs[self.worked]
        surprise = np.abs(self.surprises[self.worked]) + 1e-300
        beside = spatial.KDTree(z).query(z, k=[2, 3])[1].T
        # A smooth model's terms fall fast and need no excuses, yet its outermost runs surprise.
        unresolved = max(self.function.decay, 100 * polynomial.excuses(self.settings))
        sudden = _SUDDEN * np.clip(0.03 / unresolved, 1, 20)
        change = sudden * np.mean([np.abs(outputs - outputs[run]) for run in beside], axis=0)
        abrupt = self.sizes(surprise * surprise / np.maximum(change, surprise))
        unfollowed = self.sizes(outputs - self(z))
        roughness = np.zeros(len(self.z))
        roughness[self.worked] = np.maximum(abrupt, unfollowed) / (self.sizes(surprise) + 1e-300)
        return np.minimum(roughness, 1) ** 2

    @property
    def jumps(self) -> np.ndarray:
        """The size of the jump or kink that may lie beside each run."""
        return self.sizes(self.surprises) * self.roughness

    def sizes(self, misses: np.ndarray) -> np.ndarray:
        """Of some misses of the field, in units of its scales."""
        return np.sqrt(np.nansum((misses / self.scales).reshape(len(misses), -1) ** 2, axis=1))

    def _shaped(self, rows: np.ndarray) -> np.ndarray:
        if rows.shape[1] == self.scales.size:
            return rows.reshape(len(rows), *self.scales.shape)
        field = np.full((len(rows), *self.scales.shape), np.nan)
        field[:, ~np.isnan(self.scales)] = rows
        return field


def _condensed(y: np.ndarray) -> np.ndarray:
    """Only the Gram matrix counts for the settings, and not its size."""
    y = y / (np.abs(y).max() + 1e-300)
    return np.linalg.qr(y.T, mode="r").T if y.shape[1] > len(y) else y


def _tuned(
    axes: Axes,
    settings: np.ndarray,
    z: np.ndarray,
    y: np.ndarray,
    slack: np.ndarray,
    focus: np.ndarray | None,
) -> tuple[Axes, np.ndarray]:
    """The variables and settings that explain the runs best, searched from the present ones."""
    y, dimension = _condensed(y), z.shape[1]
    middle = np.zeros(dimension) if focus is None else np.median(focus, axis=0)
    basis = polynomial.basis_for(settings, len(z))

    def surprise(axes: Axes) -> float:
        return polynomial.surprise(settings, basis, Sample(axes(z), y, slack))

    least = surprise(axes)
    for axis in np.argsort(settings[:dimension], kind="stable")[:_MAX_AXES_TRIED]:
        for other in axes.alternatives(axis, middle[axis]):
            if (value := surprise(other)) < least:
                axes, least = other, value
    tries = [(axes, settings)]
    # The search above moves a step at a time, so also try afresh: no zoom, and a low degree.
    if focus is not None or axes.zooms[0].any() or polynomial.blames_scatter(settings):
        tries.append((replace(axes, zooms=0 * axes.zooms), polynomial.local_settings(dimension)))
    tuned = [(*polynomial.tune(start, Sample(a(z), y, slack)), a) for a, start in tries]
    _, settings, axes = min(tuned, key=lambda result: result[0])
    return axes, settings
