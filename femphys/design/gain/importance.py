"""Importance sampling around the modes of each trial's posterior, for when those are narrow.

The gain is the belief's entropy less the posterior's. Counting the truth among the samples gives a
lower bound on it, and leaving the truth out an upper bound. The estimate lies midway.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special, stats

from femphys.core.chunks import chunks
from femphys.core.distributions import log_standard_normal
from femphys.design.experiment.features import Part
from femphys.design.gain.box_charts import BoxCharts
from femphys.design.gain.charts import BentCharts, Charts, LaplaceCharts, Ridge
from femphys.design.gain.cloud import FIRST_POINTS
from femphys.design.gain.modes import Posteriors
from femphys.design.gain.term import PILOT, Term, growth
from femphys.design.gain.trials import Batch

_STEPS = 25
_NEGLIGIBLE = 12.0  # a mode's log mass below the largest
_SAME = 2.0  # the squared distance, in deviations, within which a mode is no new one
_WIDEST_GAP = 20.0
# The signs in a gain of the posterior's entropy, its two biases and its two controls
_SIGNS = np.array([[-1], [1], [1], [-1], [-1]])


@dataclass(frozen=True)
class Importance:
    """Each trial gets `starts` climbs that look for modes, and `samples` around those.

    Its charts are truncated at the prior's bounds if `boxed`, and bend if there is a `ridge`.
    """

    term: Term
    starts: int = 2
    samples: int = 24
    boxed: bool = False
    ridge: Ridge | None = None

    @classmethod
    def kinds(cls, term: Term) -> list["Importance"]:
        boxed = [cls(term, boxed=True)] * bool(term.experiment.belief.flat(term.axes).any())
        ridge = Ridge.of(term.trials.linearised(0, PILOT).fisher(term.design, term.axes))
        return [*boxed, cls(term), *[cls(term, samples=16, ridge=ridge)] * bool(ridge)]

    @property
    def _stiff(self) -> int:
        return len(self.ridge.across) if self.ridge else 0

    @property
    def _steps(self) -> tuple[float, float]:
        """The Gauss-Newton steps toward modes, and toward crests."""
        return 5 * (self.starts + 1), 4 * (self.samples + self.starts) * bool(self.ridge)

    @property
    def runs(self) -> float:
        modes, crests = self._steps
        return modes * (self.term.free + 1) + crests * (self._stiff + 1) + self.samples

    @property
    def cost(self) -> float:
        each_run = self.term.experiment.run_cost + 20 * self.term.free
        return self.runs * each_run + sum(self._steps) * 2000

    def improved(self, excess: np.ndarray) -> tuple["Importance", float]:
        successor, (few_samples, few_starts) = self, excess
        if few_starts > 0.3 * excess.sum():
            successor = replace(self, starts=min(self.starts * (4 if few_starts > 8 else 2), 512))
        if few_samples > 0.3 * excess.sum() or successor.starts == self.starts:
            successor = replace(successor, samples=self.samples * growth(few_samples))
        return successor, max(successor.cost, self.cost * few_samples / 2)

    def __call__(self, start: int, stop: int) -> np.ndarray:
        """The biases are from too few samples, and from missed modes."""
        term, belief, batch = self.term, self.term.experiment.belief, self.term.trials(start, stop)
        rng = np.random.default_rng([term.trials.seed, 2, int(batch.index[0]), len(batch)])
        points = max(self.samples * (1 + self._stiff), (self.starts + 1) * (term.free + 1))
        results = []
        for rows in chunks(len(batch), points * (term.experiment.width + belief.dimension), 10**6):
            result = self._entropy(term.parts, batch[rows], rng) * _SIGNS
            if term.cut or not belief.is_standard:  # then its entropy has no closed form
                result += replace(self, ridge=None)._entropy([], batch[rows], rng)
            else:
                result[0] += np.sum(~belief.flat(term.axes)) * np.log(2 * np.pi * np.e) / 2
            results.append(result)
        gains, *biases, first, second = np.hstack(results)
        # Each half of the trials says how much of the controls to take off the other half.
        controls, adjusted = np.c_[first, second, np.ones(len(gains))], gains.copy()
        for half in (0, 1):
            slopes = np.linalg.lstsq(controls[1 - half :: 2], gains[1 - half :: 2])[0]
            adjusted[half::2] -= controls[half::2, :2] @ slopes[:2]
        return np.array([adjusted, *biases])

    def _entropy(self, parts: list[Part], batch: Batch, rng: np.random.Generator) -> np.ndarray:
        """Given the data of `parts`: each trial's entropy, two biases, and two controls."""
        experiment, axes, free = self.term.experiment, self.term.axes, self.term.free
        truth = batch.u @ axes
        posteriors = Posteriors(experiment, parts, batch.y, batch.u - truth @ axes.T, axes)
        mixture, missed = self._mixture(posteriors, batch)
        spare = max(sum(len(part.indices) for part in parts) - free, 1)
        dof = min([4 + 2 * free, *(part.noise.dof * spare for part in parts if part.noise.dof)])
        student = stats.multivariate_t(np.zeros(free), df=dof)
        xi = student.rvs(len(batch) * (self.samples + 1), rng).reshape(len(batch), -1, free)
        points, log_proposal = mixture.sample(truth, xi, student, rng)

        u = posteriors.base[:, None] + points @ axes.T
        features = np.concatenate([batch.features[:, None], experiment(u[:, 1:])], axis=1)
        heights = posteriors.log_density(u, features)
        log_total = special.logsumexp(heights - log_proposal, axis=1)
        weights = np.exp(heights - log_proposal - log_total[:, None])
        # Along flat axes the entropy is taken in the prior's probability, where it varies far less.
        heights -= log_standard_normal(points[..., experiment.belief.flat(axes)])
        mean_height = np.vecdot(weights, np.where(weights > 0, heights, 0))
        entropy = log_total - np.log(xi.shape[1]) - mean_height
        # What the same draws would get wrong for a normal posterior has mean 0.
        ideal = np.exp(log_standard_normal(xi) - _log_density(student, xi))[:, 1:]
        controls = np.mean([ideal * (np.vecdot(xi, xi)[:, 1:] - free), ideal - 1], axis=2)
        # The bounds differ by -log(1 - w) and a constant, w being the truth's weight. Any sample is
        # the truth with probability w, which tames the mean of all but the largest gaps.
        gaps = np.minimum(-np.log(np.maximum(1 - weights, 1e-300)), _WIDEST_GAP)
        mild = np.vecdot(weights, gaps * (weights <= 0.5)) - np.log1p(1 / self.samples)
        severe = gaps[:, 0] * (weights[:, 0] > 0.5)
        return np.array([entropy - (mild + severe) / 2, mild / 4 + severe / 2, missed, *controls])

    def _mixture(self, posteriors: Posteriors, batch: Batch) -> tuple["_Mixture", np.ndarray]:
        """Charts at each trial's distinct modes.

        The last climb starts from the truth. How often it alone finds a mode measures how much
        mass all climbs together miss, and that is returned too.
        """
        count, slots, axes = len(batch), self.starts + 1, self.term.axes
        starts = np.concatenate([self._best_fits(posteriors, batch), batch.u[:, None]], 1) @ axes
        each = posteriors[np.repeat(np.arange(count), slots)]
        modes = each.ascend(starts.reshape(count * slots, -1), _STEPS)
        # The truth's own mode counts as new only if no other chart could reach it.
        same = np.full(slots, 4.0 * self.term.free + 12)
        charts: Charts
        if self.ridge:
            charts = BentCharts(each, modes, self.ridge)
        else:
            flat, same[:-1] = posteriors.experiment.belief.flat(axes), _SAME
            charts = BoxCharts(modes, flat) if self.boxed else LaplaceCharts(modes)
        log_mass = modes.height + modes.log_volume
        rows = np.argsort(-log_mass.reshape(count, slots)[:, :-1], axis=1, kind="stable")
        rows = np.c_[rows, np.full(count, slots - 1)] + slots * np.arange(count)[:, None]
        log_mass = log_mass[rows]
        kept = log_mass > log_mass[:, :1] - _NEGLIGIBLE
        for slot in range(slots - 1):
            later = slice(slot + 1, None)
            if len(at := np.flatnonzero(kept[:, slot] & kept[:, later].any(axis=1))):
                kept[at, later] &= charts.distances(rows[at, slot], rows[at, later]) > same[later]
        kept &= log_mass > log_mass.max(1, where=kept, initial=-np.inf)[:, None] - _NEGLIGIBLE
        shares = special.softmax(np.where(kept, log_mass, -np.inf), axis=1)
        missed = np.minimum(-np.log(np.maximum(1 - shares[:, -1], 1e-9)), 1)
        shares = 0.9 * shares + 0.1 * kept / kept.sum(axis=1, keepdims=True)
        order = np.argsort(-shares, axis=1, kind="stable")[:, : kept.sum(axis=1).max()]
        return _Mixture(charts, *(np.take_along_axis(a, order, 1) for a in (rows, shares))), missed

    def _best_fits(self, posteriors: Posteriors, batch: Batch) -> np.ndarray:
        """The points that fit each trial's data best, from a stretch without its truth."""
        cloud, size = self.term.trials.cloud, min(max(32 * self.starts, 128), 4 * FIRST_POINTS)
        cloud.grow(2 * size)
        first = size * (batch.index < size)
        fits = cloud.log_weight[first[:, None] + np.arange(size)]
        for start in (0, size):
            members, features = np.flatnonzero(first == start), cloud.features[start:][:size]
            for rows in (members[at] for at in chunks(len(members), size, 20_000)):
                for part in posteriors.parts:
                    fits[rows] += part.log_likelihood(batch.y[rows, None], features)
        best = np.argpartition(-np.nan_to_num(fits, nan=-np.inf), self.starts, axis=1)
        return cloud.u[first[:, None] + best[:, : self.starts]]


@dataclass(frozen=True)
class _Mixture:
    """For each trial, the `rows` of its charts and their `shares`, largest first."""

    charts: Charts
    rows: np.ndarray
    shares: np.ndarray

    def sample(
        self, truth: np.ndarray, xi: np.ndarray, student: Any, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The truth, then a point for each further draw xi of `student`; and their log density."""
        shares, is_bent = self.shares, isinstance(self.charts, BentCharts)
        picks = np.sum(rng.random(xi.shape[:2])[..., None] > shares.cumsum(axis=1)[:, None], axis=2)
        picks = np.minimum(picks, (shares > 0).sum(axis=1, keepdims=True) - 1)
        picks[:, 0] = -1
        points = np.repeat(truth[:, None], xi.shape[1], axis=1)
        log_density = np.full(picks.shape, -np.inf)
        # Each chart first places its own points, and then weighs those of the others.
        for own, slot in ((own, slot) for own in (True, False) for slot in range(shares.shape[1])):
            wanted = ((picks == slot) == own) & (shares[:, slot, None] > 0)
            # A bent chart pays for each point, so it is given only those that are wanted.
            at = np.nonzero(wanted if is_bent else wanted.any(axis=1))
            if not len(at[0]):
                continue
            rows, index = self.rows[at[0], slot], tuple(a[:, None] for a in at) if is_bent else at
            if own:
                (placed, log_volume), seen = self.charts.points(rows, xi[index]), xi[index]
                points[index] = np.where(wanted[index][..., None], placed, points[index])
            else:
                seen, log_volume = self.charts.coordinates(rows, points[index])
            part = _log_density(student, seen) - log_volume + np.log(shares[at[0], slot, None])
            part = np.where(wanted[index], part, -np.inf)
            log_density[index] = np.logaddexp(log_density[index], part)
        return points, log_density


def _log_density(student: Any, xi: np.ndarray) -> np.ndarray:
    return np.reshape(student.logpdf(xi.reshape(-1, xi.shape[-1])), xi.shape[:-1])
