"""Simulated experiments: true parameters and the data that they give. All designs share them."""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.stats import qmc

from femphys.core.errors import Untrustworthy
from femphys.design.experiment import Design, Experiment
from femphys.design.experiment.linearised import Linearised
from femphys.design.gain.cloud import BITS, FIRST_POINTS, Cloud, IndependentDraws

BLOCKS = 16
_STANDARD_ERRORS = 2.4  # Student's t for 16 blocks, with room for stopping when it looks small
_GROUP = 16  # trials drawn from one stretch of the cloud
_MAX_QUASI_NOISE = 200
_MAX_STRIDE = 1024
_FEWEST_TO_UNTILT, _MOST_TO_UNTILT = 4, 32  # points of the cloud for each trial
_EDGE = 0.02  # of a flat prior's range


@dataclass(frozen=True)
class Batch:
    """Some trials. Each one's truth is the point `index` of the cloud, and gave the data `y`."""

    index: np.ndarray
    weight: np.ndarray
    u: np.ndarray
    features: np.ndarray
    y: np.ndarray
    controls: np.ndarray  # functions of the truth whose mean is known to be 0

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | np.ndarray) -> "Batch":
        return Batch(*(array[rows] for array in vars(self).values()))

    def __add__(self, other: "Batch") -> "Batch":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Batch(*map(np.concatenate, pairs))


class Trials:
    """`trials(start, stop)` are always the same ones. Both ends are multiples of 16."""

    def __init__(self, experiment: Experiment, seed: int, cloud: Cloud | None = None) -> None:
        self.experiment, self.seed = experiment, seed
        self.cloud = cloud = Cloud(experiment, seed) if cloud is None else cloud
        self._rng = np.random.default_rng([seed, 1])
        self.independent = IndependentDraws(experiment, seed)
        self._made: Batch | None = None
        self._linearised: dict[tuple[int, int], Linearised] = {}
        # The noise continues the cloud's sequence in further dimensions.
        quasi = min(experiment.size, _MAX_QUASI_NOISE)
        self._sobol = qmc.Sobol(experiment.belief.dimension + quasi, rng=self._rng, bits=BITS)
        #: The effective share of the cloud's points, and how many of them go to one trial.
        self.share, self._stride = 1.0, 1
        if not experiment.belief.is_standard:
            cloud.grow(16 * FIRST_POINTS)
            weight = special.softmax(cloud.log_weight)
            self.share = float(1 / np.sum(weight**2) / len(cloud))
            if not self.share > 2 / _MAX_STRIDE:
                raise Untrustworthy(
                    "What is known already is too far from any normal distribution to simulate "
                    "experiments from: it lies on a thin curved ridge or in narrow modes. Put the "
                    "fields already measured into `noise` too, and take the expected increase."
                )
            self._stride = 1 << int(np.ceil(np.log2(2 / self.share)))
        self._top = cloud.log_weight.max()
        self._edged = np.zeros(experiment.belief.dimension, dtype=bool)

    def untilted(self, most: int) -> "Trials":
        """Up to `most` other trials on the same cloud, for estimates that have a control variate.

        A tilted cloud has few points where posteriors are wide, and gives each a large weight. Yet
        wide posteriors that bounds cut are what a linearised model follows worst. So if there are
        bounds, the truths are resampled to follow the prior, with more of them near the bounds.
        """
        cloud, belief = self.cloud, self.experiment.belief
        stride = min(cloud.limit, self.experiment.runs_left() / 4) / most
        flat = belief.flat(np.eye(belief.dimension))
        if not (cloud.tilt and flat.any()) or stride < _FEWEST_TO_UNTILT:
            return self
        other = Trials(self.experiment, self.seed, cloud)
        other._stride = min(1 << int(np.log2(stride)), _MOST_TO_UNTILT)
        other._edged = flat
        return other

    def __call__(self, start: int, stop: int) -> Batch:
        if not self._made:
            self._made = self._make(0, stop)
        elif len(self._made) < stop:
            self._made += self._make(len(self._made), stop)
        return self._made[start:stop]

    def linearised(self, start: int, stop: int) -> Linearised:
        if (start, stop) not in self._linearised:
            batch = self(start, stop)
            self._linearised[start, stop] = Linearised(
                self.experiment, batch.u, batch.features, y=batch.y
            )
        return self._linearised[start, stop]

    def guess(
        self, start: int, stop: int, designs: Sequence[Design], axes: np.ndarray
    ) -> np.ndarray:
        """The log of how many points it takes to put one in each trial's narrowest posterior."""
        guess = self.linearised(start, stop).gain(designs, axes).max(axis=1)
        if self.cloud.tilt and is_whole(axes):
            guess += self.cloud.log_weight[self(start, stop).index]
        return guess

    def _make(self, start: int, stop: int) -> Batch:
        cloud, experiment, count = self.cloud, self.experiment, stop - start
        index, weight, controls = self._truths(start, stop)
        with warnings.catch_warnings(action="ignore"):  # a count that is no power of 2
            uniform = self._sobol.random(count)[:, experiment.belief.dimension :]
        rest = self._rng.standard_normal((count, experiment.size - uniform.shape[1]))
        normal = np.hstack([special.ndtri(uniform + 0.5 ** (BITS + 1)), rest])
        u, features = cloud.u[index], cloud.features[index]
        if features.dtype != float:
            features = experiment(u)
        y = experiment.observe(features, normal)
        for part in experiment.taken:
            y[:, part.columns] = part.values
        return Batch(index, weight, u, features, y, controls)

    def _truths(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their rows in the cloud, their weights and their controls."""
        cloud, count = self.cloud, stop - start
        cloud.grow(stop * self._stride)
        rows = np.arange(start * self._stride, stop * self._stride)
        weights = np.exp(cloud.log_weight[rows] - self._top)
        controls = _controls(cloud.u[rows], few=self._stride > 1 or cloud.u.shape[1] > 3)
        # A failed truth has no weight, and a good one stands in to keep the numbers finite.
        stand_in = cloud.log_weight.argmax()
        if self._stride == 1:
            return np.where(weights > 0, rows, stand_in), weights, controls
        # Each group of trials is resampled from its own stretch of the cloud, one to a stratum.
        weights = weights.reshape(-1, _GROUP * self._stride) + 1e-300
        p = special.ndtr(cloud.u[rows][:, self._edged])
        favour = np.prod(p * (1 - p) + _EDGE, axis=1) ** -0.5
        chances = weights * favour.reshape(weights.shape)
        ends = np.cumsum(chances / chances.sum(axis=1, keepdims=True))
        chosen = np.searchsorted(ends, (np.arange(count) + self._rng.random(count)) / _GROUP)
        chosen = np.minimum(chosen, len(rows) - 1)
        weight = np.repeat(chances.mean(axis=1), _GROUP) / favour[chosen]
        grouped = controls.reshape(*weights.shape, -1)
        means = np.einsum("gp,gpc->gc", weights, grouped) / weights.sum(axis=1, keepdims=True)
        controls = controls[chosen] - np.repeat(means, _GROUP, axis=0)
        return np.where(weight > 1e-200, rows[chosen], stand_in), weight, controls

    def mean(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each column, from its values in the first trials, and its sampling error."""
        batch = self(0, len(values))
        weight = batch.weight / batch.weight.sum()
        plain = weight @ values
        shares = (values - plain) * weight[:, None]
        if len(values) >= 10 * batch.controls.shape[1]:
            # Without weights, the controls' mean is 0 only if failed truths count too.
            weighted = self._stride > 1 or self.cloud.tilt
            controls = batch.controls * (weight[:, None] if weighted else 1 / len(weight))
            centred = controls - controls.mean(axis=0)
            slopes = np.linalg.pinv(centred.T @ centred, hermitian=True) @ (centred.T @ shares)
            shares -= controls @ slopes
        blocks = shares.reshape(BLOCKS, -1, values.shape[1]).sum(axis=1)
        return plain + blocks.sum(axis=0), BLOCKS * block_error(blocks)


def is_whole(axes: np.ndarray) -> bool:
    """Whether no parameter is known, so that a posterior can be taken on the cloud."""
    return axes.shape[0] == axes.shape[1]


def _controls(u: np.ndarray, few: bool) -> np.ndarray:
    """Smooth functions with mean 0 under a standard normal: in u, and in its probability."""
    columns = [u, u**2 - 1]
    if not few:
        legendre = np.polynomial.legendre.legvander(2 * special.ndtr(u) - 1, 4)[..., 1:]
        columns.append(legendre.reshape(len(u), -1))
        for i, j in itertools.combinations(range(u.shape[1]), 2):
            columns.append(
                (legendre[:, i, :2, None] * legendre[:, j, None, :2]).reshape(len(u), -1)
            )
    return np.hstack(columns)


def block_error(blocks: np.ndarray) -> np.ndarray:
    """The error of the mean over the first axis, which holds the blocks."""
    return _STANDARD_ERRORS * blocks.std(axis=0, ddof=1) / np.sqrt(BLOCKS)
