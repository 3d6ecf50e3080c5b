"""Sobol' indices of any model."""

from collections.abc import Iterator
from typing import Unpack

import numpy as np

from femphys.core.errors import Untrustworthy
from femphys.core.model import Model
from femphys.core.prior import Prior, PriorLike
from femphys.core.settings import check_settings
from femphys.runs import RunOptions, Runs
from femphys.sensitivity.emulated import through_surrogate
from femphys.sensitivity.indices import (
    SobolIndices,
    by_field,
    describe_failures,
    flatten,
    without_noise,
)
from femphys.sensitivity.layout import Groups, Layout, Rows
from femphys.sensitivity.sums import IndexTable, Sums, refine


def sobol(
    model: Model | Runs,
    prior: PriorLike,
    *,
    second_order: bool = False,
    groups: Groups | None = None,
    tolerance: float | None = None,
    max_runs: int | None = None,
    seed: int = 0,
    **options: Unpack[RunOptions],
) -> SobolIndices:
    """The share of each output's variance V that each parameter, or group of them, explains.

        first = Var E[f | xᵢ] / V        total = 1 - Var E[f | all but xᵢ] / V

    Every index is found to within `tolerance`, 0.01 by default. A cheap model is sampled directly.
    An expensive one, or one with too few `max_runs` for that, goes through a checked surrogate.
    """
    check_settings(tolerance, seed)
    tolerance = tolerance or 0.01
    layout = Layout(Prior.of(prior), groups, second_order)
    rng = np.random.default_rng(seed)
    with Runs(model, layout.prior, max_runs, **options) as runs:
        best: SobolIndices | None = None
        least, causes = np.inf, list[str]()
        for method, table in _attempts(runs, layout, tolerance, rng, causes):
            table = without_noise(table, layout, runs.shapes)
            error = float(np.max(table.indices.error, initial=0))
            if best is None or error <= least:
                least = error
                best = by_field(table, layout, runs.shapes, method, runs.counts, runs.failures)
            if error <= tolerance:
                return best
            if runs.counts.failed >= 20 and table.failure_error.max() > 1.5 * tolerance:
                break  # more runs would fail in the same proportion
        raise Untrustworthy(_why_not(runs, least, tolerance, causes), best, runs)


def _attempts(
    runs: Runs, layout: Layout, tolerance: float, rng: np.random.Generator, causes: list[str]
) -> Iterator[tuple[str, IndexTable]]:
    """Ever new estimates, until the runs are spent. Why a surrogate failed goes to `causes`."""
    rows_at_hand = runs.remaining // layout.runs_per_row
    if runs.expensive or rows_at_hand < np.clip(2 / tolerance**2, 512, 2**14):
        try:
            for table in through_surrogate(runs, layout, tolerance, rng):
                yield "surrogate", table
        except Untrustworthy as error:
            causes.append(str(error))
    # After a surrogate has failed, sample only if that has a chance.
    if runs.remaining // layout.runs_per_row >= np.clip(0.1 / tolerance**2, 128, 2**14):
        first = 2 ** int(np.clip(np.log2(0.03 / tolerance**2), 5, 8))
        rows = Rows(layout.prior, rng)
        for table in refine(lambda x: flatten(runs(x)), rows, Sums(layout), first, runs.remaining):
            yield "sampling", table


def _why_not(runs: Runs, error: float, tolerance: float, causes: list[str]) -> str:
    reached = f"an error of {error:.2g}" if np.isfinite(error) else "no estimate"
    head = f"{runs.used:,} runs gave {reached} for the Sobol' indices, against {tolerance:g} asked."
    head = " ".join([head, *causes])
    if runs.failures:
        return (
            f"{head} {describe_failures(runs.counts.failed, runs.failures)} Indices need an output "
            "everywhere in the prior: narrow it to where the model works."
        )
    more_runs = f", or max_runs, now {runs.max_runs:,}" * (2 * runs.used > runs.max_runs)
    return (
        f"{head} Raise the tolerance{more_runs}."
        + " If a few outputs dwarf the rest, analyse their logarithm." * (not causes)
    )
