"""Whole functions drawn from a Gaussian process (Wilson et al. 2020).

    f(x) = g(x) + k(x, X) C⁻¹ (y - g(X) - ε)

g is a draw from the prior, made of random cosines, and ε a draw of the noise.
"""

from typing import TYPE_CHECKING

import numpy as np

from femphys.core.chunks import in_chunks
from femphys.surrogates.process.kernel import exponent_columns, exponent_rows, exponential

if TYPE_CHECKING:
    from femphys.surrogates.process import FittedProcess


class PriorPaths:
    """`each` functions for each row of `hyper`. A call gives shape (rows, points, each)."""

    def __init__(
        self, hyper: np.ndarray, each: int, rng: np.random.Generator, precision: type
    ) -> None:
        sets, dimension = len(hyper), hyper.shape[1] - 2
        self.cosines = max(512 // sets, 64 * min(dimension, 4))
        # What the data leave uncertain lies in the spectrum's tail. So half the frequencies come
        # from a wider spectrum, and all are weighted back to the true one.
        wider = 1 + min(2.6 / dimension, 1.3)
        frequencies = rng.standard_normal((sets, dimension, self.cosines))
        frequencies[..., ::2] *= wider
        excess = np.sum(frequencies**2, axis=1) * (1 - wider**-2) / 2 - dimension * np.log(wider)
        power = 4 / self.cosines * np.exp(hyper[:, -2:-1] - np.logaddexp(0, excess))
        frequencies /= np.exp(hyper[:, :-2, None])
        phases = rng.uniform(-np.pi, np.pi, (sets, 1, self.cosines))
        self._waves: np.ndarray = np.concatenate([frequencies, phases], axis=1, dtype=precision)
        amplitudes = np.sqrt(power)[..., None] * rng.standard_normal((sets, self.cosines, each))
        self._amplitudes: np.ndarray = np.where(abs(amplitudes) > 1e-12, amplitudes, 0).astype(
            precision
        )

    def __call__(self, points: np.ndarray) -> np.ndarray:
        rows = np.hstack([points, np.ones((len(points), 1))], dtype=self._waves.dtype)
        angles = rows @ self._waves
        return np.cos(angles, out=angles) @ self._amplitudes


class Paths:
    """`count` functions, dealt in turn to the process's sets of hyperparameters: a column each.

    `rough` ones use single precision wherever that keeps three digits, which is much faster.
    """

    def __init__(
        self, process: "FittedProcess", count: int, rng: np.random.Generator, rough: bool
    ) -> None:
        hyper, sets = process.hyper, len(process.hyper)
        self._process = process
        self._prior = PriorPaths(hyper, -(-count // sets), rng, np.float32 if rough else np.float64)
        at_data = self._prior(process.points)
        noise = np.exp(hyper[:, -1:, None] / 2) * rng.standard_normal(at_data.shape)
        weights = process.solve(process.y[:, None] - at_data - noise)
        columns = exponent_columns(process.points, hyper)
        self._columns, self._weights = columns, weights
        if rough:
            rows = exponent_rows(process.points[:8])
            single = columns.astype(np.float32), weights.astype(np.float32)
            if np.abs(_update(rows, *single) - _update(rows, columns, weights)).max() < 1e-3:
                self._columns, self._weights = single
        self._width = sets * max(len(process.y), self._prior.cosines)
        turns = (np.arange(count) + rng.integers(sets)) % (sets * weights.shape[2])
        self._places, self._sets = np.divmod(turns, sets)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        values = in_chunks(self._standardised, points, self._width)
        return self._process.offset + np.float64(self._process.scale) * values

    def _standardised(self, points: np.ndarray) -> np.ndarray:
        values = _update(exponent_rows(points), self._columns, self._weights) + self._prior(points)
        return values[self._sets, :, self._places].T


def _update(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return exponential(rows.astype(columns.dtype) @ columns) @ weights
