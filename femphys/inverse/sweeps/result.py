"""The result of `sweep`."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from femphys.core.errors import InputError, unknown_name
from femphys.core.estimate import Estimate, relative_increase
from femphys.inverse.posterior import Subset, as_subset
from femphys.plots.blocks import Block, Picture, Table, Text, as_html, as_text
from femphys.runs import RunCounts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PANELS = 24
_LISTED_POINTS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """Gains at every point of a sweep. Their arrays have one dimension for each of `axes`."""

    axes: dict[str, np.ndarray]
    gains: dict[Subset, Estimate]
    runs: RunCounts
    units: dict[str, str]

    @property
    def fields(self) -> Subset:
        return max(self.gains, key=len)

    def information_gain(self, *fields: str | Iterable[str]) -> Estimate:
        """In nats: from the first field, from it with one other, or by default from all."""
        subset = as_subset(fields, self.fields) or self.fields
        if subset not in self.gains:
            raise InputError(
                f"A sweep adds fields to its first, {self.fields[0]!r}, one or all at a time, "
                f"so it has no gain from {' + '.join(subset)}."
            )
        return self.gains[subset]

    def riig(self, added: str | Iterable[str] | None = None) -> Estimate:
        """The relative increase in gain when `added`, by default all others, joins the first."""
        base = self.fields[0]
        both = self.information_gain(base, self.fields if added is None else added)
        return relative_increase(self.information_gain(base), both)

    def at(self, values: Mapping[str, Any]) -> "Sweep":
        """The part of the sweep where these axes have these values, or the nearest numbers."""
        for name in values.keys() - self.axes.keys():
            raise unknown_name("axis", name, self.axes)
        index = tuple(
            _place(name, axis, values[name]) if name in values else slice(None)
            for name, axis in self.axes.items()
        )
        axes = {name: axis for name, axis in self.axes.items() if name not in values}
        return Sweep(axes, {s: g[index] for s, g in self.gains.items()}, self.runs, self.units)

    def plot(self, *fields: str | Iterable[str]) -> "Figure":
        """RIIG, or these fields' gain, over the last two axes, with panels for the other axes.

        The figure is Matplotlib's, made without pyplot: use `figure.savefig(...)`.
        """
        from femphys.plots.sweeps import sweep_figure

        if not self._can_plot:
            raise InputError(
                f"A plot needs an axis of two or more values, and takes up to {MAX_PANELS} panels. "
                "Pick a part of the sweep with .at({axis: value})."
            )
        name, shown = self._headline
        if fields:
            name, shown = "information gain (nats)", self.information_gain(*fields)
        axes = {
            name: axis if axis.dtype.kind in "fiu" else np.array([_short(value) for value in axis])
            for name, axis in self.axes.items()
            if len(axis) > 1
        }
        return sweep_figure(axes, np.squeeze(shown.value), name, self.units)

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        pictures = [Picture("sweep", self.plot(), "")] if self._can_plot else []
        return as_html([*self._blocks(), *pictures])

    @property
    def _can_plot(self) -> bool:
        lengths = [len(axis) for axis in self.axes.values() if len(axis) > 1]
        return bool(lengths) and math.prod(lengths[:-2]) <= MAX_PANELS

    @property
    def _headline(self) -> tuple[str, Estimate]:
        if len(self.fields) == 1:
            return "information gain (nats)", self.information_gain()
        return f"RIIG over {self.fields[0]}", self.riig()

    def _blocks(self) -> list[Block]:
        name, shown = self._headline
        shape = np.shape(shown.value)
        intro = f"A sweep of {math.prod(shape):,} points, from {self.runs.new:,} new model runs."
        if math.prod(shape) <= _LISTED_POINTS:
            points = list(itertools.product(*map(range, shape)))
        else:
            order = np.argsort(shown.value, axis=None)[: max(np.isfinite(shown.value).sum(), 1)]
            points = [tuple(np.unravel_index(order[k], shape)) for k in (0, len(order) // 2, -1)]
            intro += f" These have the least, the median and the greatest {name}."
        columns = {f"{' + '.join(subset)} (nats)": gain for subset, gain in self.gains.items()}
        if len(self.fields) > 1:
            columns["RIIG"] = shown
        rows = [
            [
                *(_short(axis[k]) for axis, k in zip(self.axes.values(), point, strict=True)),
                *(column[point] if point else column for column in columns.values()),
            ]
            for point in points
        ]
        return [Text(intro), Table([*self.axes, *columns], rows, labels=0)]


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else f"{value!s:.30}"


def _place(name: str, axis: np.ndarray, value: Any) -> int:
    if axis.dtype.kind in "fiu" and isinstance(value, int | float | np.number):
        margin = 1e-9 * np.abs(axis).max()
        if axis.min() - margin <= value <= axis.max() + margin:
            return int(np.abs(axis - value).argmin())
    for at, own in enumerate(axis):
        if np.array_equal(own, value):
            return at
    ends = f"{_short(axis[0])} to {_short(axis[-1])}"
    raise InputError(f"The sweep has no {name} of {value!r}: it runs from {ends}.")
