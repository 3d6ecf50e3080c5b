"""Nested quasi-Monte Carlo for thousands of designs on the same points.

A design's likelihood is the product of its candidates'. In dictionary order, a design shares most
of that product with the one before it.
"""

from collections.abc import Iterator, Sequence

import numba
import numpy as np

from femphys.core.chunks import chunks
from femphys.design.experiment import Design
from femphys.design.gain.nested import FLOOR, QUARTERS, Points, divergence, points_for
from femphys.design.gain.trials import Batch, Trials
from femphys.design.search import lines
from femphys.design.search.pruning import NearPoints

_POINTS_AT_ONCE = 1024
_LEAST = np.float32(np.exp(FLOOR))


class NestedMany:
    """`cost` counts its work so far, in about nanoseconds, and `set_up` the cloud's part in it."""

    def __init__(self, trials: Trials) -> None:
        self.trials, self.cost, self.set_up = trials, 0.0, 0.0

    def __call__(
        self,
        batch: Batch,
        designs: Sequence[Design],
        axes: np.ndarray,
        guess: np.ndarray,
        sizes: np.ndarray,
    ) -> np.ndarray:
        """Gains and bounds on their bias, each of shape (trials, designs), from `sizes` points.

        `guess` is the linearised gain of the most telling design.
        """
        near = NearPoints(self.trials.cloud, designs, axes.shape[1])
        experiment = self.trials.experiment
        order = sorted(range(len(designs)), key=designs.__getitem__)
        steps = _steps([designs[at] for at in order], near.candidates)
        places = np.empty(len(designs), dtype=int)
        places[order] = np.flatnonzero(steps[:, 2])
        results = np.empty((2, len(batch), len(designs)), dtype=np.float32)
        known = len(self.trials.cloud)
        for points in self._points(near, batch, axes, sizes):
            self.cost += (points.start is None) * points.log_weight.size * experiment.run_cost
            top = points.log_weight.max(axis=1, keepdims=True)
            priors = np.exp(points.log_weight - top).reshape(len(top), QUARTERS, -1).sum(axis=2)
            priors += points.skipped / QUARTERS
            for at in chunks(len(points.trials), 2 * QUARTERS * len(steps)):
                members = np.arange(len(points.trials))[at]
                sums = np.array([self._sums(near, steps, batch, points, m) for m in members])
                mass, moment = np.moveaxis(sums[..., places], 0, 2)
                own, rows = members * (points.start is None), points.trials[at]
                levels = self._levels(batch, points, members)[:, None]
                prior = priors[own] * np.exp(top[own] - levels)
                results[:, rows] = divergence(mass, moment, prior.T[..., None], guess[rows, None])
        grown = (len(self.trials.cloud) - known) * (experiment.run_cost + 1000)
        self.cost, self.set_up = self.cost + grown, self.set_up + grown
        return results

    def skips_along(self, axes: np.ndarray) -> bool:
        """Whether the model need not be run at all points along these axes."""
        experiment, is_line = self.trials.experiment, axes.shape[1] == 1 < len(axes)
        simple = experiment.is_plain and experiment.belief.is_standard
        return is_line and simple and not len(self.trials.cloud.failures)

    def _points(
        self, near: NearPoints, batch: Batch, axes: np.ndarray, sizes: np.ndarray
    ) -> Iterator[Points]:
        if self.skips_along(axes):
            yield from lines.near_lines(self.trials.experiment, near, batch, axes[:, 0], sizes)
            self.cost += np.sum(sizes >= lines.FEWEST_POINTS) * 2e5
            sizes = sizes * (sizes < lines.FEWEST_POINTS)
        yield from points_for(self.trials, batch, axes, sizes)

    def _levels(self, batch: Batch, points: Points, members: np.ndarray | int) -> np.ndarray:
        """The log weights of these trials' truths."""
        if points.start is None:
            return points.log_weight[members, 0]
        return self.trials.cloud.log_weight[batch.index[points.trials[members]]]

    def _sums(
        self, near: NearPoints, steps: np.ndarray, batch: Batch, points: Points, member: int
    ) -> np.ndarray:
        trial, own = points.trials[member], member * (points.start is None)
        log_weight, level = points.log_weight[own], self._levels(batch, points, member)
        rows, logs, cost = near(points, own, batch.y[trial], batch.features[trial])
        self.cost += 40_000 + cost + len(steps) * (150 + 0.25 * len(rows))
        ends = np.searchsorted(rows, np.arange(QUARTERS + 1) * (len(log_weight) // QUARTERS))
        weights = np.exp(np.clip(log_weight[rows] - level, FLOOR, -FLOOR), dtype=np.float32)
        return _products(np.exp(logs), logs, weights, ends, steps)


def _steps(designs: Sequence[Design], candidates: Sequence[int]) -> np.ndarray:
    """How to form sorted designs in turn: rows of a depth, a candidate, and whether one is done."""
    place, steps, before = {c: at for at, c in enumerate(candidates)}, [], tuple[int, ...]()
    for design in designs:
        shared = 0
        while shared < min(len(before), len(design) - 1) and before[shared] == design[shared]:
            shared += 1
        for depth in range(shared, len(design)):
            steps.append((depth, place[design[depth]], depth == len(design) - 1))
        before = design
    return np.array(steps)


@numba.njit(cache=True, fastmath=True)
def _products(
    ratios: np.ndarray, logs: np.ndarray, weights: np.ndarray, ends: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """For each quarter and step, the sums of w r and of w r log r over the points."""
    sums = np.zeros((2, QUARTERS, len(steps)), dtype=np.float32)
    masses = np.empty((steps[:, 0].max() + 2, _POINTS_AT_ONCE), dtype=np.float32)
    totals = np.zeros((len(masses), _POINTS_AT_ONCE), dtype=np.float32)
    for quarter in range(QUARTERS):
        for start in range(ends[quarter], ends[quarter + 1], _POINTS_AT_ONCE):
            first = np.uint64(start)  # unsigned indices vectorise
            count = np.uint64(min(_POINTS_AT_ONCE, ends[quarter + 1] - start))
            for p in range(count):
                masses[0, p] = weights[first + p]
            for step in range(len(steps)):
                depth, c = steps[step, 0], steps[step, 1]
                mass = moment = np.float32(0)
                if step + 1 < len(steps) and steps[step + 1, 0] > depth:
                    for p in range(count):
                        masses[depth + 1, p] = max(masses[depth, p] * ratios[c, first + p], _LEAST)
                        totals[depth + 1, p] = totals[depth, p] + logs[c, first + p]
                for p in range(count if steps[step, 2] else np.uint64(0)):
                    product = masses[depth, p] * ratios[c, first + p]
                    mass += product
                    moment += product * (totals[depth, p] + logs[c, first + p])
                sums[0, quarter, step] += mass
                sums[1, quarter, step] += moment
    return sums
