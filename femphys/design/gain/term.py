"""One term of a criterion for one design, and what a method that estimates it offers.

Costs are counted, never timed, so that results repeat. Their unit is about a nanosecond.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from femphys.design.experiment import Design, Experiment
from femphys.design.experiment.features import Part
from femphys.design.gain.trials import Trials

PILOT = 128  # trials, on which a method is tried


@dataclass(frozen=True, eq=False)
class Term:
    """The information in a design's data about the coordinates along `axes`, given the others.

    count: the number of trials that costs are shared over.
    cut: whether failed runs cut the prior.
    """

    trials: Trials
    design: Design
    axes: np.ndarray
    count: int
    cut: bool

    @property
    def experiment(self) -> Experiment:
        return self.trials.experiment

    @property
    def parts(self) -> list[Part]:
        return [self.experiment.parts[c] for c in self.design]

    @property
    def free(self) -> int:
        return self.axes.shape[1]


class Method(Protocol):
    @property
    def runs(self) -> float:
        """Of the model, for each trial."""

    @property
    def cost(self) -> float:
        """For each trial."""

    def __call__(self, start: int, stop: int) -> np.ndarray:
        """Three rows: the gain in each of these trials, and bounds on two kinds of bias."""

    def improved(self, excess: np.ndarray) -> tuple["Method", float]:
        """A successor for biases this many times too large, and what it would cost to get there."""


def growth(excess: float) -> int:
    """By how much to raise an effort that is this many times too small: 2, 4 or 8."""
    return int(2 ** np.clip(np.ceil(np.log2(max(excess, 1))), 1, 3))
