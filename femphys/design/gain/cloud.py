"""Points spread over the belief, with the model's readings at each. All trials share them."""

import numpy as np
from scipy import spatial, special
from scipy.stats import qmc

from femphys.core.chunks import chunks
from femphys.core.errors import Untrustworthy
from femphys.design.experiment import Experiment

BITS = 30  # of a Sobol' coordinate
FIRST_POINTS = 1024
LEAF = 128  # points
_DOUBLE_UP_TO = 8_000_000  # numbers in the cloud
_CLOUD_BYTES = 420_000_000
_KNOTS = 256
_POWER = 0.8  # of the density that would put equally many points in each posterior


class Tilt:
    """A warp of the cloud that makes it denser where posteriors are narrow.

    Each coordinate's density follows an additive fit to `gains` at the standard normal `u`.
    """

    def __init__(self, u: np.ndarray, gains: np.ndarray) -> None:
        def powers(values: np.ndarray) -> np.ndarray:
            return np.clip(values, -2.7, 2.7)[..., None] ** np.arange(1, 5)

        terms = np.c_[np.ones(len(u)), powers(u).reshape(len(u), -1)]
        coefficients = np.linalg.lstsq(terms, gains)[0][1:].reshape(u.shape[1], -1)
        edges = np.linspace(0, 1, 16 * _KNOTS + 1)
        logs = _POWER * coefficients @ powers(special.ndtri((edges[1:] + edges[:-1]) / 2)).T
        # Some of the prior stays in, which bounds the weights.
        masses = 0.85 * special.softmax(logs, axis=1) + 0.15 / logs.shape[1]
        steps = np.linspace(0, 1, _KNOTS + 1)
        self._knots = np.array([np.interp(steps, np.r_[0, m.cumsum()], edges) for m in masses])

    def __call__(self, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The warped points of the unit cube, and the log of their weights."""
        fraction, piece = np.modf(uniform * _KNOTS)
        at = np.arange(uniform.shape[1]), piece.astype(int)
        widths = np.diff(self._knots)[at]
        return self._knots[at] + fraction * widths, np.log(widths * _KNOTS).sum(axis=1)


class Cloud:
    """One growing Sobol' sequence from the belief's reference, with features and log weights.

    Each aligned stretch whose length is a power of 2 is evenly spread by itself.
    """

    def __init__(self, experiment: Experiment, seed: int, tilt: Tilt | None = None) -> None:
        self.experiment, self.tilt, dimension = experiment, tilt, experiment.belief.dimension
        self._sobol = qmc.Sobol(dimension, rng=np.random.default_rng([seed, 0]), bits=BITS)
        self.limit = min(1 << (_CLOUD_BYTES // (4 * experiment.width)).bit_length() - 1, 1 << 21)
        self.u, self.log_weight = np.empty((0, dimension)), np.empty(0)
        self.features = np.empty((0, experiment.width))
        self._single: np.ndarray | None = None
        self._leaves: dict[tuple[int, int], tuple[np.ndarray, ...]] = {}
        self.grow(FIRST_POINTS)

    def __len__(self) -> int:
        return len(self.u)

    def grow(self, size: int) -> None:
        while len(self) < size:
            old, experiment = len(self), self.experiment
            uniform = self._sobol.random(old or size) + 0.5 ** (BITS + 1)
            uniform, log_weight = self.tilt(uniform) if self.tilt else (uniform, 0 * uniform[:, 0])
            u, features = experiment.belief.quantile(uniform), self._room(old + len(uniform))
            for rows in chunks(len(u), experiment.width, fewest=1024):
                features[old:][rows] = new = experiment(u[rows])
                log_weight[rows] += experiment.log_weight(u[rows], new, u[rows])
            self.u, self.features = np.vstack([self.u, u]), features
            self.log_weight = np.append(self.log_weight, log_weight)

    @property
    def failures(self) -> np.ndarray:
        """The points at which the model has failed."""
        suspects = self.u[self.log_weight == -np.inf]
        return suspects[self.experiment.belief.log_prior(suspects) > -np.inf]

    def leaves(self, start: int, size: int) -> tuple[np.ndarray, ...]:
        """A stretch in small clusters: their rows, mean features, and radii for each candidate."""
        if (start, size) not in self._leaves:
            experiment, at = self.experiment, slice(start, start + size)
            tree = spatial.KDTree(self.u[at], leafsize=LEAF, compact_nodes=False)
            rows, starts = tree.indices.reshape(-1, LEAF), [p.indices[0] for p in experiment.parts]
            centres, radii = [], []
            for some in chunks(len(rows), LEAF * experiment.size):
                features = np.nan_to_num(self.features[at][rows[some], : experiment.size])
                centres.append(features.mean(axis=1))
                squares = np.add.reduceat((features - centres[-1][:, None]) ** 2, starts, axis=2)
                radii.append(np.sqrt(squares.max(axis=1)))
            self._leaves[start, size] = rows, np.vstack(centres), np.vstack(radii)
        return self._leaves[start, size]

    def _room(self, size: int) -> np.ndarray:
        width = self.experiment.width
        if size * width <= _DOUBLE_UP_TO:
            return np.vstack([self.features, np.empty((size - len(self), width))])
        if self._single is None:  # its pages take no memory until they are written
            self._single = np.empty((max(self.limit, size), width), dtype=np.float32)
            self._single[: len(self)] = self.features
        if size > len(self._single):
            raise Untrustworthy("The simulated experiments that this needs do not fit in memory.")
        return self._single[:size]


class IndependentDraws:
    """From a standard prior, for a method that needs no even spread."""

    def __init__(self, experiment: Experiment, seed: int) -> None:
        self._experiment, self._rng = experiment, np.random.default_rng([seed, 3])
        self._u = np.empty((0, experiment.belief.dimension))
        self._features = np.empty((0, experiment.width))

    def __len__(self) -> int:
        return len(self._u)

    def __call__(self, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the first `size` whose runs work: u, the features, and new data."""
        experiment = self._experiment
        u = self._rng.standard_normal((max(size - len(self), 0), self._u.shape[1]))
        self._u = np.vstack([self._u, u])
        self._features = np.vstack([self._features, experiment(u)])
        good = np.flatnonzero(~experiment.failed(self._features[:size]))
        u, features = self._u[good], self._features[good]
        normal = self._rng.standard_normal((len(u), experiment.size))
        return u, features, experiment.observe(features, normal)
