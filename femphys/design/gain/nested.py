"""Nested quasi-Monte Carlo: each trial's posterior on evenly spread points that include its truth.

The divergence of that posterior is a lower bound on the information, whatever its shape. How much
the four quarters of the points disagree tells how far below it lies.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.stats import qmc

from femphys.core.chunks import chunks
from femphys.design.experiment import Experiment
from femphys.design.experiment.features import Part
from femphys.design.gain.cloud import BITS
from femphys.design.gain.term import PILOT, Term, growth
from femphys.design.gain.trials import Batch, Trials, is_whole

QUARTERS = 4
FLOOR = -40.0  # lower log ratios would give denormal products, which are slow
_FEWEST = 64
_MOST_OWN = 1 << 14


@dataclass(frozen=True)
class Points:
    """Features and log weights of shape (1, size, ...), or (trials, size, ...) if each has its own.

    Shared points are the stretch of the cloud from `start`. `skipped` further points, of log
    weight 0, are known not to matter.
    """

    trials: np.ndarray
    features: np.ndarray
    log_weight: np.ndarray
    start: int | None
    skipped: int = 0


@dataclass(frozen=True)
class Sizing:
    """Puts about `effort` points in the posterior of a trial whose gain is `typical`."""

    effort: float
    typical: float
    most: int

    @classmethod
    def of(cls, trials: Trials, axes: np.ndarray, guess: np.ndarray, effort: float) -> "Sizing":
        most, cloud = _MOST_OWN, trials.cloud
        if is_whole(axes):
            affordable = max(len(cloud), min(trials.experiment.runs_left() / 2, cloud.limit))
            most = 1 << int(affordable).bit_length() - 1
        return cls(effort, float(guess.mean() - np.log(trials.share)), most)

    def wanted(self, guess: np.ndarray) -> np.ndarray:
        """For trials with these gains. The rare ones with the highest get less than is due."""
        above = np.minimum(0.7 * (guess - guess.mean()), 2.5)
        log_size = self.typical + above + np.log(self.effort)
        fewest = np.log2(max(_FEWEST, 4 * self.effort))
        return 2 ** np.ceil(np.clip(log_size / np.log(2), fewest, 60) - 0.4)

    def __call__(self, guess: np.ndarray) -> np.ndarray:
        return np.minimum(self.wanted(guess), self.most).astype(int)

    def runs(self, trials: Trials, axes: np.ndarray, guess: np.ndarray, count: int) -> float:
        """The new runs for `count` such trials. Infinite if they would get far too few points."""
        sizes = self(guess)
        if sizes.mean() < self.wanted(guess).mean() / 3:
            return np.inf
        return max(sizes.max() - len(trials.cloud), 0) if is_whole(axes) else sizes.mean() * count


def points_for(
    trials: Trials, batch: Batch, axes: np.ndarray, sizes: np.ndarray
) -> Iterator[Points]:
    """The points of each trial: from the cloud if all parameters are free, else its own."""
    cloud, experiment = trials.cloud, trials.experiment
    for size in np.unique(sizes[sizes > 0]).tolist():
        rows = np.flatnonzero(sizes == size)
        if is_whole(axes):
            for block in np.unique(batch.index[rows] // size).tolist():
                at = slice(block * size, (block + 1) * size)
                cloud.grow(at.stop)
                members = rows[batch.index[rows] // size == block]
                yield Points(
                    members, cloud.features[None, at], cloud.log_weight[None, at], at.start
                )
        else:
            for members in (rows[at] for at in chunks(len(rows), size * experiment.width)):
                yield Points(members, *_through(experiment, batch.u[members], axes, size), None)


def _through(
    experiment: Experiment, truths: np.ndarray, axes: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """A digital net along `axes`, shifted so that its first point is the truth."""
    belief, own = experiment.belief, truths @ axes
    digits = np.minimum(belief.probability(own) * 2**BITS, 2**BITS - 1).astype(np.int64)
    free = belief.quantile(((digits[:, None] ^ _net(axes.shape[1], size)) + 0.5) / 2**BITS)
    free[:, 0] = own
    u = (truths - own @ axes.T)[:, None] + free @ axes.T
    features = experiment(u)
    return features, experiment.log_weight(u, features, free)


@functools.lru_cache(maxsize=32)
def _net(dimension: int, size: int) -> np.ndarray:
    sobol = qmc.Sobol(dimension, scramble=dimension > 1, bits=BITS, rng=0)  # 1-D: equal steps
    digits = (sobol.random(size) * 2**BITS).astype(np.int64)
    return digits ^ digits[0]


def divergence(
    mass: np.ndarray, moment: np.ndarray, prior_mass: np.ndarray, guess: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gain and a bound on its bias, from sums over each quarter, which is the first axis.

    With weights w and likelihood ratios r, the sums are of w r, of w r log r, and of w.
    """
    total, prior_total = mass.sum(axis=0), prior_mass.sum(axis=0)
    gain = moment.sum(axis=0) / total - np.log(total / prior_total)
    gap = 2 * np.log(QUARTERS)
    for share in (mass / total, prior_mass / prior_total):
        gap = gap + np.sum(share * np.log(share + 1e-30), axis=0)
    # For independent points a quarter's bias is four times the whole's, until few points are left.
    # Even points do better, so the bias lies between 0 and this.
    shortfall = gap / 3 + gap**2 / 2
    starved = gap > 1.2
    return gain + 0.6 * shortfall, 0.7 * shortfall + starved * np.maximum(guess - gain - 1, 0)


@dataclass(frozen=True)
class Nested:
    """`guess` is the linearised model's gain in the pilot trials."""

    term: Term
    guess: np.ndarray = field(compare=False)
    effort: float

    @classmethod
    def first(cls, term: Term) -> "Nested":
        guess = term.trials.guess(0, PILOT, [term.design], term.axes)
        return cls(term, guess, 12 if term.free == 1 else 48)

    @functools.cached_property
    def _sizing(self) -> Sizing:
        return Sizing.of(self.term.trials, self.term.axes, self.guess, self.effort)

    @property
    def runs(self) -> float:
        term = self.term
        return self._sizing.runs(term.trials, term.axes, self.guess, term.count) / term.count

    @functools.cached_property
    def cost(self) -> float:
        widths = (len(part.indices) * self._cost_of_reading(part) for part in self.term.parts)
        points = self._sizing.wanted(self.guess).mean()
        return points * (3 + sum(widths)) + self.runs * self.term.experiment.run_cost

    def _cost_of_reading(self, part: Part) -> float:
        if part.is_plain:
            return 0.1
        return 0.3 if part.noise.dof is None and is_whole(self.term.axes) else 8

    def improved(self, excess: np.ndarray) -> tuple["Nested", float]:
        successor = replace(self, effort=self.effort * growth(excess.sum() ** 0.8))
        return successor, max(successor.cost, self.cost * excess.sum() ** 0.8)

    def __call__(self, start: int, stop: int) -> np.ndarray:
        term, batch = self.term, self.term.trials(start, stop)
        guess = term.trials.guess(start, stop, [term.design], term.axes)
        sums = np.empty((3, QUARTERS, len(batch)))
        for points in points_for(term.trials, batch, term.axes, self._sizing(guess)):
            for rows, logs, log_weight in _log_likelihoods(term.parts, batch, points):
                sums[:, :, rows] = _sums(logs, log_weight)
        gain, bias = divergence(sums[0], sums[1], sums[2], guess)
        return np.array([gain, bias, 0 * bias])


def _log_likelihoods(
    parts: list[Part], batch: Batch, points: Points
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Some trials at a time, with their log likelihoods, up to a constant, and log weights."""
    size, shared = points.log_weight.shape[1], points.start is not None
    factors = {part: part.by_power(points.features[0]) if shared else None for part in parts}
    quadratic = {part: own for part, own in factors.items() if own is not None}
    others = [part for part in parts if part not in quadratic]
    right = np.hstack([np.empty((size, 0)), *quadratic.values()]).T
    width = size * (1 + sum(len(part.indices) for part in others))
    for at in chunks(len(points.trials), width, fewest=1 if others else 4):
        rows, own = points.trials[at], slice(None) if shared else at
        y = batch.y[rows]
        with np.errstate(invalid="ignore", over="ignore"):
            logs = np.hstack([y[:, :0], *(part.powers(y) for part in quadratic)]) @ right
        for part in others:
            logs += part.log_likelihood(y[:, None], points.features[own])
        yield rows, logs, points.log_weight[own]


def _sums(logs: np.ndarray, log_weight: np.ndarray) -> np.ndarray:
    """Those that `divergence` takes, for each row of log likelihoods."""
    log_weight = log_weight - log_weight.max(axis=1, keepdims=True)
    weights, even = np.exp(log_weight), not log_weight.any()
    logs -= np.fmax.reduce(logs if even else logs + log_weight, axis=1, keepdims=True)
    logs = np.fmax(logs, FLOOR, out=logs).astype(np.float32 if even else float)
    masses = np.exp(logs) if even else np.exp(np.minimum(logs, 600)) * weights
    masses, logs, weights = (a.reshape(len(a), QUARTERS, -1) for a in (masses, logs, weights))
    sums = np.broadcast_arrays(masses.sum(axis=2), np.vecdot(masses, logs), weights.sum(axis=2))
    return np.array(sums).mT
