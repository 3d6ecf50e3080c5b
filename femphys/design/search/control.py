"""A control variate for sweeps: the gain of the linearised model, with the prior's bounds felt.

Most of the scatter between trials comes from where a posterior happens to lie, against a bound
above all. This gain follows it, and its mean over the noise has a closed form, so its overall mean
is cheap to find on many more points.
"""

import math
from collections.abc import Sequence

import numba
import numpy as np
from scipy import special

from femphys.core.distributions import log_standard_normal
from femphys.core.quasi import quasi_normal
from femphys.design.experiment import Design
from femphys.design.experiment.linearised import Linearised, padded
from femphys.design.gain.box_charts import FLAT_CURVATURE
from femphys.design.gain.simulation import Simulation
from femphys.design.gain.term import PILOT
from femphys.design.gain.trials import BLOCKS, Trials

_POINTS = 4096
_NUMBERS = 20_000_000
# Cutting a normal t deviations from its centre lowers its entropy by about
# _HEIGHT * Phi((_SHIFT - t) / _WIDTH).
_HEIGHT, _SHIFT, _WIDTH = 1.6, -0.24, 1.42


class Control:
    def __init__(self, trials: Trials, linearised: Linearised) -> None:
        self.trials, self._linearised = trials, linearised

    @classmethod
    def of(cls, simulation: Simulation, most: int) -> "Control | None":
        """None unless the prior is standard, the noise is Gaussian and no run fails.

        It comes with up to `most` trials that suit it, on the simulation's cloud.
        """
        trials = simulation.trials
        experiment, dimension = trials.experiment, trials.experiment.belief.dimension
        plain = experiment.belief.is_standard and experiment.is_plain
        room = _NUMBERS / (experiment.width * dimension)
        room = min(room, experiment.runs_left() / 8 / (dimension + 1), _POINTS)
        if not plain or dimension > 5 or room < 1024 or len(trials.cloud.failures):
            return None
        rng = np.random.default_rng([trials.seed, 6])
        u = quasi_normal(1 << int(np.log2(room)), dimension, rng)
        features = experiment(u)
        failed = experiment.failed(features).any()
        return None if failed else cls(trials.untilted(most), Linearised(experiment, u, features))

    def __call__(
        self, designs: Sequence[Design], axes: np.ndarray, start: int, stop: int
    ) -> np.ndarray:
        """Its values in some trials, of shape (trials, designs)."""
        return self._gains(self.trials.linearised(start, stop), designs, axes, stop - start)

    def means(self, designs: Sequence[Design], axes: np.ndarray) -> np.ndarray:
        """Its mean in each block of its own points, of shape (blocks, designs)."""
        return self._gains(self._linearised, designs, axes, BLOCKS)

    def _gains(
        self, linearised: Linearised, designs: Sequence[Design], axes: np.ndarray, groups: int
    ) -> np.ndarray:
        flat = self.trials.experiment.belief.flat(axes)
        return _gains(linearised, designs, axes, flat, linearised.has_data, groups)


def linearised_gains(trials: Trials, designs: Sequence[Design], axes: np.ndarray) -> np.ndarray:
    """The mean of `Linearised.gain` over the pilot trials, for many designs."""
    none = np.zeros(axes.shape[1], dtype=bool)
    gains = _gains(trials.linearised(0, PILOT), designs, axes, none, False, PILOT)
    return np.average(gains, axis=0, weights=trials(0, PILOT).weight) - axes.shape[1] / 2


def _gains(
    linearised: Linearised,
    designs: Sequence[Design],
    axes: np.ndarray,
    flat: np.ndarray,
    with_data: bool,
    groups: int,
) -> np.ndarray:
    """Means over groups of points, up to a constant. Without data, also over the noise."""
    u, table = linearised.u @ axes, padded(designs)
    # Flat axes are measured in the prior's probability, about its middle.
    places = np.where(flat, special.ndtr(u) - 0.5, u)
    scaled = axes / np.where(flat, np.exp(log_standard_normal(u[..., None])), 1)[:, None]
    used = np.unique(table[table >= 0])
    table = np.where(table < 0, -1, np.searchsorted(used, table))
    result, spans = np.zeros((groups, len(table))), linearised.starts[np.c_[used, used + 1]]
    arrays = linearised.slopes, linearised.misfits * with_data, scaled, spans, places, flat, table
    _add_gains(result, *map(np.ascontiguousarray, arrays), with_data)
    return result * (groups / len(u))


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _add_gains(
    result: np.ndarray,
    slopes: np.ndarray,
    misfits: np.ndarray,
    axes: np.ndarray,
    spans: np.ndarray,
    places: np.ndarray,
    flat: np.ndarray,
    table: np.ndarray,
    with_data: bool,
) -> None:
    count, free = places.shape
    inverse, pull, row = np.empty((free, free)), np.empty(free), np.empty(free)
    fisher, scores = np.zeros((len(spans) + 1, free, free)), np.zeros((len(spans) + 1, free))
    for n in range(count):
        fisher[:], scores[:] = 0.0, 0.0
        for c in range(len(spans)):
            for equation in range(spans[c, 0], spans[c, 1]):
                for i in range(free):
                    row[i] = 0.0
                    for k in range(axes.shape[1]):
                        row[i] += axes[n, k, i] * slopes[n, k, equation]
                    scores[c, i] += row[i] * misfits[n, equation]
                    for j in range(i + 1):
                        fisher[c, i, j] += row[i] * row[j]
        for d in range(len(table)):
            for i in range(free):
                total = -_curvature(flat[i]) * places[n, i]
                for c in range(table.shape[1]):
                    total += scores[table[d, c], i]
                pull[i] = total
                for j in range(i + 1):
                    total = _curvature(flat[i]) * (i == j)
                    for c in range(table.shape[1]):
                        total += fisher[table[d, c], i, j]
                    inverse[i, j] = inverse[j, i] = total
            gain = 0.5 * math.log(_invert(inverse))
            for i in range(free):
                centre, variance = places[n, i], max(inverse[i, i], 1e-30)
                scatter = variance
                for j in range(free):
                    centre += inverse[i, j] * pull[j]
                    scatter -= inverse[i, j] ** 2 * _curvature(flat[j])
                scatter = 0.0 if with_data else max(scatter, 0.0)
                if not flat[i]:
                    gain += (centre**2 + scatter + variance) / 2
                    continue
                shift = _SHIFT * math.sqrt(variance) - 0.5
                width = math.sqrt(2 * (_WIDTH**2 * variance + scatter))
                for side in (centre, -centre):
                    if shift + side > -3.5 * width:
                        gain += _HEIGHT / 2 * math.erfc(-(shift + side) / width)
            result[n * len(result) // count, d] += gain


@numba.njit(inline="always")
def _curvature(flat: bool) -> float:
    return FLAT_CURVATURE if flat else 1.0


@numba.njit(inline="always")
def _invert(matrix: np.ndarray) -> float:
    """In place, by Gauss-Jordan steps. Returns the determinant. All eigenvalues are at least 1."""
    determinant, size = 1.0, len(matrix)
    for k in range(size):
        pivot = max(matrix[k, k], 1.0)
        determinant, matrix[k, k] = determinant * pivot, 1.0
        for j in range(size):
            matrix[k, j] /= pivot
        for i in range(size):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
    return determinant
