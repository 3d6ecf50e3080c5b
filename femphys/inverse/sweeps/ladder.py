"""Which of a field's noise levels to solve at, and how to interpolate between them.

All levels scale the same draws, so a gain is a smooth function of the log of the level.
"""

import numpy as np
from scipy import interpolate

_STEP = 0.4  # in log std
_DEGREE = 3
_CONVERGENCE = 8  # by which halving the step cuts the error; 16 in the limit


class Ladder:
    """`rungs` are the levels that are solved, as indices into `log_std`, in rising order."""

    def __init__(self, log_std: np.ndarray) -> None:
        self.log_std = log_std
        self._places, self._first = np.unique(log_std, return_index=True)
        steps = 2 * max(int(np.ceil(np.ptp(log_std) / _STEP / 2)), _DEGREE)
        self._taken = np.ones(len(self._places), dtype=bool)
        even = np.linspace(self._places[0], self._places[-1], steps + 1)
        nearest = np.unique(np.abs(self._places - even[:, None]).argmin(axis=1))
        if len(nearest) == len(even):  # else the levels are too few or too uneven to skip any
            self._taken = np.isin(np.arange(len(self._places)), nearest)

    @property
    def rungs(self) -> np.ndarray:
        return self._first[self._taken]

    def values(self, at_rungs: np.ndarray, axis: int) -> np.ndarray:
        """At every level, from an array whose `axis` runs over the rungs."""
        if self._taken.all():
            return self.largest_beside(at_rungs, axis)
        return _spline(self.log_std[self.rungs], at_rungs, axis)(self.log_std)

    def largest_beside(self, at_rungs: np.ndarray, axis: int) -> np.ndarray:
        """At every level, the larger of the values at the rungs on either side, or at its own."""
        below, above = self._beside()
        return np.maximum(at_rungs.take(below, axis), at_rungs.take(above, axis))

    def errors(self, at_rungs: np.ndarray, axis: int) -> np.ndarray:
        """Of `values` at every level: from how well half of the rungs predict the others."""
        if self._taken.all():
            return np.zeros(len(self.log_std))
        x, rows = self.log_std[self.rungs], np.moveaxis(at_rungs, axis, 0)
        half = np.union1d(np.arange(0, len(x), 2), [len(x) - 1])
        misses = np.abs(_spline(x[half], rows[half], 0)(x) - rows).reshape(len(x), -1).max(axis=1)
        nearby = np.lib.stride_tricks.sliding_window_view(np.pad(misses, 1), 3).max(axis=1)
        return self.largest_beside(nearby, 0) * np.not_equal(*self._beside()) / _CONVERGENCE

    def refine(self, late: np.ndarray) -> None:
        """Solve at these levels too."""
        self._taken |= np.isin(self._places, self.log_std[late])

    def _beside(self) -> tuple[np.ndarray, np.ndarray]:
        x = self.log_std[self.rungs]
        return np.searchsorted(x, self.log_std, "right") - 1, np.searchsorted(x, self.log_std)


def _spline(x: np.ndarray, y: np.ndarray, axis: int) -> interpolate.BSpline:
    return interpolate.make_interp_spline(x, y, k=_DEGREE, axis=axis)
