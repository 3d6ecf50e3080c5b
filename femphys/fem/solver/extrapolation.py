"""A starting guess for a step, from the steps before it."""

import numpy as np

from femphys.fem.parallel import total
from femphys.fem.solver.system import System

_DEPTH = 8


class Extrapolation:
    """Newton's polynomial through the last states, cut off where its terms stop shrinking.

    So the order is high where the history is smooth, and falls after a jump or a kink.
    """

    def __init__(self, system: System) -> None:
        self._system = system
        self._states = np.zeros((_DEPTH, system.owned))
        self._samples = np.zeros((_DEPTH, len(system.sample)))
        self._times: list[float] = []

    def clear(self) -> None:
        self._times = []

    def add(self, time: float, state: np.ndarray) -> None:
        slot = len(self._times) % _DEPTH
        self._states[slot], self._samples[slot] = state, state[self._system.sample]
        self._times.append(time)

    def at(self, time: float) -> np.ndarray:
        """Collective."""
        system, count = self._system, min(len(self._times), _DEPTH)
        steps = len(self._times) - 1 - np.arange(count)  # the newest first
        times = np.array(self._times[: -count - 1 : -1])
        gaps = times[:, None] - times + np.eye(count)
        reach = np.cumprod([1, *(time - times[:-1])])
        weights = np.empty((count, count))  # of each stored state in each term
        weights[:, steps % _DEPTH] = np.tril(reach[:, None] / np.cumprod(gaps, axis=1).T)

        terms = (weights @ self._samples[:count]) / system.scales[system.sample_field]
        sizes = total(system.comm, np.einsum("ij,ij->i", terms, terms))
        order = 1 + sizes[1:].argmin() if count > 1 else 0
        return weights[: order + 1].sum(axis=0) @ self._states[:count]
