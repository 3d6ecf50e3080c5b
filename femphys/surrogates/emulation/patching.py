"""Patchworks of an emulator's runs, and the new runs that close in on what is rough."""

from collections.abc import Sequence

import numpy as np

from femphys.surrogates.emulation.emulator import MAX_FITTED_RUNS, Emulator
from femphys.surrogates.emulation.field import output_scales
from femphys.surrogates.emulation.patchwork import Patchwork

_FEWEST_RUNS = 40  # a parameter. With fewer, patches share their runs and agree for no reason
_BEST_RATE = 2  # no error falls faster than this power of the runs


def ready_to_patch(emulator: Emulator) -> bool:
    """Whether a patchwork can take over. If it only lacks runs, and they are there, makes them."""
    dimension, worked = emulator.prior.dimension, int(np.count_nonzero(~emulator.failed))
    lacking = _FEWEST_RUNS * dimension - worked
    if not emulator.is_enclosed or 2 * lacking > emulator.runs.remaining:
        return False
    if lacking > 0:
        emulator.run(emulator.prior.draw(lacking, emulator.rng))
    return True


def patchwork_of(
    emulator: Emulator, shapes: Sequence[np.ndarray] = (), with_failures: bool = False
) -> Patchwork:
    """With distances measured by the mean shape of some sets of points z."""
    dimension = emulator.prior.dimension
    covariance = 1e-3 * np.eye(dimension)
    for z in shapes:
        own = np.atleast_2d(np.cov(z[:, :dimension].T))
        covariance += own / np.trace(own)
    rows = ~emulator.failed | with_failures
    outputs = {name: field[rows] for name, field in emulator.outputs.items()}
    scales = {}
    for name, field in emulator.outputs.items():  # NaN where no datum looks is no failed run
        gaps = np.isnan(field[~emulator.failed]).any(axis=0)
        scales[name] = np.where(gaps, np.nan, output_scales(name, field, None))
    return Patchwork(emulator.z[rows], outputs, scales | emulator.given_scales, covariance)


class Closing:
    """Adds runs where there is most doubt, while the runs that are left could remove enough."""

    def __init__(self, emulator: Emulator) -> None:
        self._emulator = emulator
        self._at_best: list[float] = []

    @property
    def _left(self) -> int:
        return min(self._emulator.runs.remaining, MAX_FITTED_RUNS - len(self._emulator.z))

    def is_spent(self, excess: float) -> bool:
        """`excess` is how many times too large the error is now."""
        used = len(self._emulator.z)
        self._at_best.append(excess * (used / (used + self._left)) ** _BEST_RATE)
        return self._left < 4 or (len(self._at_best) > 4 and min(self._at_best[-4:]) > 1)

    def run(self, z: np.ndarray, nearest: np.ndarray, doubt: np.ndarray) -> None:
        """Around the runs with most `doubt`, the most doubtful of the points that are `nearest`."""
        order = np.argsort(-doubt)
        near, worst = np.unique(nearest[order], return_index=True)
        need = np.bincount(nearest, doubt)[near]
        chosen = np.argsort(-need)[: min(len(self._emulator.z) // 5 + 4, self._left)]
        self._emulator.run(z[order[worst[chosen[need[chosen] >= need.max() / 30]]]])
