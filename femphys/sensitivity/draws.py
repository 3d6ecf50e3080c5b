"""Sobol' indices of a surrogate's draws: which inputs matter, and how sure that is."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from femphys.core.errors import InputError, Untrustworthy
from femphys.core.prior import PriorLike
from femphys.core.settings import check_settings
from femphys.plots.blocks import Block, Table, Text, as_text
from femphys.sensitivity.indices import Pairs, describe_inputs, label_of
from femphys.sensitivity.layout import Groups, Layout, Rows
from femphys.sensitivity.quadrature import by_quadrature
from femphys.sensitivity.sums import IndexTable, Sums, refine
from femphys.sensitivity.table_inputs import inputs_of
from femphys.surrogates.projection import Function
from femphys.surrogates.surrogate import Surrogate

_MOST_RUNS = 20_000_000
_FEWEST_DRAWS = 20
# Of the unresolved variance. This much makes intervals hold also for truths that a Gaussian
# process finds unlikely, such as Ishigami's function.
_MISPLACED = 0.6


@dataclass(frozen=True, repr=False)
class IndexDistribution:
    """One index in each draw.

    Their spread, `std`, is what the measurements leave unknown. `sampling_error` is numerical: a
    typical draw's index is known to within it, 19 times in 20. `unresolved` is the share of the
    output's variance on which the draws disagree. `stretch` and `second_opinion` widen the
    interval, and come from the surrogate's.
    """

    draws: np.ndarray
    sampling_error: float
    unresolved: float
    stretch: float = 1.0
    second_opinion: "IndexDistribution | None" = None

    @property
    def mean(self) -> float:
        return float(self.draws.mean())

    @property
    def std(self) -> float:
        return float(self.draws.std(ddof=1))

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Where the true index lies: the draws' quantiles, widened for two further errors.

        One is the sampling error. The other: only the surrogate's assumptions, and not the data,
        say which inputs the unresolved variance belongs to.
        """
        if not 0 < level < 1:
            raise InputError(f"An interval's level lies between 0 and 1, not {level!r}.")
        # A further draw falls between Weibull's quantiles with exactly this probability.
        tails = [(1 - level) / 2, 0.5, (1 + level) / 2]
        low, median, high = np.quantile(self.draws, tails, method="weibull")
        share = special.ndtri(tails[2]) / special.ndtri(0.975)
        reach = np.hypot([median - low, high - median], share * self.sampling_error)
        below, above = self.stretch * (reach + share * _MISPLACED * self.unresolved)
        low, high = self.second_opinion.interval(level) if self.second_opinion else (1, 0)
        return float(max(min(median - below, low), 0)), float(min(max(median + above, high), 1))

    def to_json(self) -> dict[str, Any]:
        spread = {"mean": self.mean, "std": self.std, "interval": list(self.interval())}
        return spread | {"sampling_error": self.sampling_error, "unresolved": self.unresolved}

    def __repr__(self) -> str:
        low, high = self.interval()
        return f"{self.mean:z.3f} ({low:.3f} to {high:.3f})"


@dataclass(frozen=True, repr=False)
class SobolDistribution:
    """`first[name]`, `total[name]` and `second[name, other]`, each an `IndexDistribution`."""

    output: str
    first: dict[str, IndexDistribution]
    total: dict[str, IndexDistribution]
    second: Pairs
    distribution: dict[str, str]
    method: str
    notes: list[str]

    def blocks(self) -> list[Block]:
        rows: list[list[object]] = [
            [name, index, total, f"{max(index.sampling_error, total.sampling_error):.1g}"]
            for (name, index), total in zip(self.first.items(), self.total.values(), strict=True)
        ]
        rows += [[label_of(k), i, "", f"{i.sampling_error:.1g}"] for k, i in self.second.items()]
        header = [self.output, "first (95% interval)", "total (95% interval)", "sampling error"]
        notes = [Text(note, warning=True) for note in self.notes]
        return [Table(header, rows), Text(describe_inputs(self.distribution)), *notes]

    def summary(self) -> dict[str, Any]:
        kinds: dict[str, dict] = {"first": self.first, "total": self.total, "second": self.second}
        return {
            kind: {label_of(key): index.to_json() for key, index in indices.items()}
            for kind, indices in kinds.items()
        } | {"distribution": self.distribution, "method": self.method, "notes": self.notes}

    def __repr__(self) -> str:
        return as_text(self.blocks())


def sobol_distribution(
    surrogate: Surrogate,
    prior: PriorLike | str | None = None,
    *,
    draws: int = 100,
    second_order: bool = False,
    groups: Groups | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> SobolDistribution:
    """The Sobol' indices of each of `draws` functions that fit the measurements.

    `prior` is by default the one that the surrogate was fitted with. If there was none, inputs are
    uniform over their observed ranges, unless they are strongly dependent. "uniform" insists on
    that, and "observed" takes each input as it was observed, independent of the others.

    `tolerance` bounds the sampling error. By default that is each index's `std`, or 0.01 if that
    is more.
    """
    if not isinstance(surrogate, Surrogate):
        raise InputError("sobol_distribution takes a fitted surrogate. For any model, use sobol.")
    check_settings(tolerance, seed)
    if draws < _FEWEST_DRAWS:
        raise InputError(f"An interval needs {_FEWEST_DRAWS} draws or more, not {draws}.")
    inputs, words = inputs_of(surrogate, prior)
    layout, rng = Layout(inputs, groups, second_order), np.random.default_rng(seed)
    table, method, found = _of_draws(surrogate, layout, draws, tolerance, rng)
    if other := surrogate.second_opinion:
        opinions = _of_draws(other, layout, draws, None, rng)[2]
        found = [replace(i, second_opinion=o) for i, o in zip(found, opinions, strict=True)]
    notes = list(surrogate.notes)
    if table.constant.any():
        notes.append(f"{table.constant.sum()} of {draws} draws are constant, and have no indices.")
    first, total, second = layout.named(found)
    result = SobolDistribution(surrogate.output, first, total, Pairs(second), words, method, notes)
    if not _is_enough(table, tolerance):
        error = max(index.sampling_error for index in found)
        reached = f"The indices' sampling error is still {error:.2g} after {_MOST_RUNS:,} points."
        raise Untrustworthy(f"{reached} Raise the tolerance.", result)
    return result


def _of_draws(
    surrogate: Surrogate,
    layout: Layout,
    draws: int,
    tolerance: float | None,
    rng: np.random.Generator,
) -> tuple[IndexTable, str, list[IndexDistribution]]:
    """The indices of each draw, the method that found them, and each index's distribution."""
    inputs = layout.prior
    order = [[*inputs.names, *inputs.fixed].index(name) for name in surrogate.inputs]

    def drawn(source: Surrogate) -> Function:
        functions = source.functions(draws, rng, rough=(tolerance or 1) >= 1e-3)
        fixed = list(inputs.fixed.values())
        return lambda x: functions(np.hstack([x, np.tile(fixed, (len(x), 1))])[:, order])

    evaluate = drawn(surrogate)
    method, table = "quadrature", by_quadrature(evaluate, layout, min(tolerance or 1, 0.002))
    if table is None:
        method, table = "sampling", _by_sampling(evaluate, layout, tolerance, rng)
    rows = zip(*_of_varying_draws(table), strict=True)
    # Draws that a constraint presses together agree more than the measurements justify.
    free = drawn(replace(surrogate, projection=None)) if surrogate.projection else evaluate
    unresolved = _unresolved(free(inputs.from_normal(inputs.draw(96, rng))))
    found = [IndexDistribution(row, float(e), unresolved, surrogate.stretch) for row, e in rows]
    return table, method, found


def _by_sampling(
    evaluate: Function, layout: Layout, tolerance: float | None, rng: np.random.Generator
) -> IndexTable:
    for table in refine(evaluate, Rows(layout.prior, rng), Sums(layout), 256, _MOST_RUNS):
        if _is_enough(table, tolerance):
            break
    return table


def _of_varying_draws(table: IndexTable) -> tuple[np.ndarray, np.ndarray]:
    """The indices in each draw that is not constant, and their typical sampling errors."""
    if np.sum(~table.constant) < max(len(table.constant) // 2, 2):
        raise Untrustworthy("The surrogate is constant in most of its draws, so no input matters.")
    varying = table.indices[:, ~table.constant]
    return varying.value, np.sqrt(np.mean(varying.error**2, axis=1))


def _unresolved(values: np.ndarray) -> float:
    varying = values[:, np.ptp(values, axis=0) > 0]
    standardised = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    return min(float(standardised.var(axis=1).mean()), 1.0)


def _is_enough(table: IndexTable, tolerance: float | None) -> bool:
    indices, errors = _of_varying_draws(table)
    return bool(np.all(errors <= (tolerance or np.maximum(indices.std(axis=1), 0.01))))
