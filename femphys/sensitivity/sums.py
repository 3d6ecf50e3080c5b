"""Sobol' indices and their errors from running sums, so that memory does not grow with runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from femphys.core.estimate import Estimate
from femphys.sensitivity.layout import REPLICATES, Layout, Rows

# Student's t is 2.18 here. The rest pays for skew, and for stopping on a small error.
_STANDARD_ERRORS = 2.4
_NUMBERS_AT_ONCE = 2**21
_ROWS_AT_ONCE = 2**13
ROUND_OFF = 1e-13


@dataclass(frozen=True)
class IndexTable:
    """Indices with a column per output. Rows: first-order of each set, total of each, pairs."""

    indices: Estimate
    mean: np.ndarray
    variance: np.ndarray
    constant: np.ndarray
    failure_error: np.ndarray  # the part of each output's errors that is due to failed runs


class Sums:
    """With f centred and V its variance, and Aᵤ the point A with the inputs u from B:

    first   V Sᵤ  = mean f(B) (f(Aᵤ) - f(A))                 Saltelli et al. (2010)
    total   V Tᵤ  = mean (f(A) - f(Aᵤ))² / 2                 Jansen (1999)
    second  V Sᵢⱼ = mean (f(Aᵢ) - f(A)) (f(Bⱼ) - f(B))       Saltelli (2002), regrouped
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.rows = 0  # of each replicate
        self.failed_runs = 0

    def _start(self, values: np.ndarray) -> None:
        sample = values.reshape(-1, values.shape[-1])[:4096]
        finite = np.isfinite(sample)
        sample = np.where(finite, sample, 0.0)
        self._centre = sample.sum(axis=0) / np.maximum(finite.sum(axis=0), 1)
        self._cancelled = is_cancellation(sample[:256])
        terms = 4 + 3 * len(self.layout.labels) + len(self.layout.pairs)
        self._sums = np.zeros((REPLICATES, terms, len(self._centre)))
        self._peak = np.zeros_like(self._centre)
        self._peak_of_ends = np.zeros_like(self._centre)
        self._peak_of_swaps = np.zeros((len(self.layout.labels), len(self._centre)))
        self._failed_rows = np.zeros_like(self._centre)

    def add(self, values: np.ndarray) -> None:
        """Take the outputs at `Layout.points`, of shape (points, outputs). NaN is a failed run."""
        values = values.reshape(REPLICATES, -1, self.layout.runs_per_row, values.shape[-1])
        if not self.rows:
            self._start(values)
        self.rows += values.shape[1]
        # With the rows last, every sum below runs over contiguous memory.
        f = np.subtract(values.transpose(0, 3, 2, 1), self._centre[:, None, None], order="C")
        if not np.isfinite(f.sum()):
            failed = ~np.isfinite(f)
            self.failed_runs += int(failed.any(axis=1).sum())
            self._failed_rows += failed.any(axis=2).sum(axis=(0, 2))
            f[failed] = 0.0
        peaks = _peaks(f)
        self._peak = np.maximum(self._peak, peaks.max(axis=1))
        self._peak_of_ends = np.maximum(self._peak_of_ends, peaks[:, [0, -1]].max(axis=1))
        sets = len(self.layout.labels)
        a, b = f[:, :, :1], f[:, :, -1:]
        mixed = f[:, :, 1 : 1 + sets]
        from_a = mixed - a
        self._peak_of_swaps = np.maximum(self._peak_of_swaps, _peaks(from_a).T)
        terms = [
            (a + b).sum(axis=-1) / 2,
            np.vecdot(a, b),
            np.vecdot(a, a),
            np.vecdot(b, b),
            np.vecdot(mixed, mixed),
            np.vecdot(b, from_a),
            np.vecdot(from_a, from_a) / 2,
        ]
        if self.layout.pairs:
            i, j = np.transpose(self.layout.pairs)
            products = from_a @ (f[:, :, 1 + sets : -1] - b).mT
            terms.append((products[..., i, j] + products[..., j, i]) / 2)
        self._sums += np.concatenate(terms, axis=-1).mT

    def table(self) -> IndexTable:
        """The error comes from the scatter between replicates.

        It is at least the effect of one more extreme run, which a heavy tail or a rare jump may
        hide. To that is added the most that failed runs could change, if their values lie within
        the range of the others.
        """
        means = self._sums / self.rows
        shift = means[:, 0].mean(axis=0)
        sets = len(self.layout.labels)
        variances = (means[:, 2] + means[:, 3]) / 2 - 2 * shift * means[:, 0] + shift**2
        variance = variances.mean(axis=0)
        constant = self._peak <= ROUND_OFF * np.abs(self._centre)
        constant |= self._cancelled & (self._peak < 1e-9)
        unit = np.where(constant, np.inf, np.maximum(variance, 1e-12 * self._peak**2))
        shares = means[:, 4 + sets :] / unit
        value = shares.mean(axis=0)
        deviations = shares - value * (variances / unit)[:, None]
        # Three differences whose expectation is zero share much of an index's error.
        own = np.r_[np.arange(sets), np.arange(sets), [i for i, _ in self.layout.pairs]].astype(int)
        controls = [
            (means[:, 1] - 2 * shift * means[:, 0] + shift**2)[:, None] / unit,
            (means[:, 2] - means[:, 3])[:, None] / unit,
            (means[:, 4 + own] - means[:, 2:3]) / unit,
        ]
        correction, standard_error = _controlled_mean(deviations, controls)
        value += correction
        per_run = 1 / (unit * REPLICATES * self.rows)
        # Such a run adds to V, and to an index by the most that its inputs have ever changed f.
        peak = self._peak_of_ends**2
        extreme = np.minimum(self._peak_of_swaps[own] ** 2 + np.abs(value) * peak, peak)
        error = np.maximum(_STANDARD_ERRORS * standard_error, extreme * per_run)
        failure_error = 2 * self._peak**2 * per_run * self._failed_rows
        unknown = constant & (self._failed_rows == REPLICATES * self.rows)
        failure_error[unknown] = np.inf
        indices = Estimate(value, error + failure_error)
        mean = self._centre + shift
        return IndexTable(indices, mean, variance, constant & ~unknown, failure_error)


def _peaks(f: np.ndarray) -> np.ndarray:
    """The largest size over replicates and then rows, which may be too few to go first."""
    return np.maximum(f.max(axis=0), -f.min(axis=0)).max(axis=-1)


def _controlled_mean(
    samples: np.ndarray, controls: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The intercept, and its standard error, of a regression along the first axis on `controls`.

    Gram-Schmidt does all the regressions at once, and passes over a control that adds nothing.
    """
    columns = [*controls, np.ones((len(samples), 1, 1)), samples]
    for done in range(len(controls)):
        control = columns[done]
        norm = np.sum(control**2, axis=0) + 1e-20
        for later in range(done + 1, len(columns)):
            overlap = np.sum(control * columns[later], axis=0)
            columns[later] = columns[later] - control * (overlap / norm)
    ones, rest = columns[-2:]
    norm = np.maximum(np.sum(ones**2, axis=0), 1e-6)
    intercept = np.sum(ones * rest, axis=0) / norm
    residual = np.sum((rest - intercept * ones) ** 2, axis=0)
    return intercept, np.sqrt(residual / (len(samples) - len(controls) - 1) / norm)


def is_cancellation(sample: np.ndarray) -> np.ndarray:
    """Whether each column is what subtracting equal numbers leaves: tiny, and with few bits."""
    digits = np.frexp(sample)[0] * 2.0**12
    short = np.mean(digits == np.round(digits), axis=0) > 0.9
    return short & (np.abs(sample).max(axis=0) < 1e-11)


def refine(
    evaluate: Callable[[np.ndarray], np.ndarray], rows: Rows, sums: Sums, first: int, budget: int
) -> Iterator[IndexTable]:
    """Ever better indices: from `first` rows a replicate, doubling, within `budget` runs."""
    layout = sums.layout
    runs_per_step = REPLICATES * layout.runs_per_row
    most = budget // runs_per_step
    count, at_once = min(first, 1 << most.bit_length() - 1), 4
    pending = np.empty(0)
    while count > sums.rows // 4:
        goal = sums.rows + count
        while sums.rows < goal:
            if not pending.size:
                pending = rows.next(min(goal - sums.rows, _ROWS_AT_ONCE))
            values = evaluate(layout.points(pending[:, :at_once]))
            sums.add(values)
            pending = pending[:, at_once:]
            width = max(values.shape[1], layout.prior.dimension)
            at_once = max(_NUMBERS_AT_ONCE // (runs_per_step * width), 1)
        yield sums.table()
        count = min(sums.rows, most - sums.rows)
