"""The model linearised at some points: Fisher information, and a first guess of the gain."""

from collections.abc import Sequence

import numpy as np

from femphys.design.experiment.experiment import STEP, Design, Experiment
from femphys.design.experiment.features import Part


def padded(designs: Sequence[Design]) -> np.ndarray:
    """The designs as the rows of one array, filled up with -1."""
    width = max(1, *map(len, designs))
    return np.array([design + (-1,) * (width - len(design)) for design in designs])


def summed(terms: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Each of the `padded` designs' sum of its candidates' terms. The last of the terms is 0."""
    total = terms[table[:, 0]]
    for column in table.T[1:]:
        total += terms[column]
    return total


def least_squares(
    parts: Sequence[Part], features: np.ndarray, beside: np.ndarray, y: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Aᵀ and b, such that AᵀA is the Fisher information and Aᵀb the log likelihood's gradient.

    Each part gives its `equations`. With data `y`, Student-t readings are weighted by their fit.
    """

    def linear(at: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        misfit = np.zeros_like(features[:, at]) if y is None else y[:, at] - features[:, at]
        return (beside[:, :, at] - features[:, None, at]) / STEP, misfit

    if all(part.is_plain for part in parts):
        columns = [column for part in parts for column in part.indices]
        every = columns == list(range(len(columns)))
        return linear(slice(len(columns)) if every else np.array(columns))
    rows, sides = [], []
    for part in parts:
        at, dof, (slope, misfit) = part.columns, part.noise.dof, linear(part.columns)
        scale = part.noise.scale(features[:, at], part.levels(features)) + 1e-300
        scale = np.broadcast_to(scale, misfit.shape)
        e = misfit / scale
        pull, of_mean, of_scale = e, np.ones_like(e), 2.0
        if dof is not None:
            pull, of_scale = (dof + 1) * e / (dof + e**2), 2 * dof / (dof + 3)
            of_mean *= (dof + 1) / (dof + (3 if y is None else e**2))
        rows.append(slope * (np.sqrt(of_mean) / scale)[:, None])
        sides.append(pull / np.sqrt(of_mean))
        if part.scale_varies:
            widened = part.noise.scale(beside[:, :, at], part.levels(beside)) + 1e-300
            rows.append(np.log(widened / scale[:, None]) * (np.sqrt(of_scale) / STEP))
            sides.append((pull * e - 1) / np.sqrt(of_scale))
    return np.concatenate(rows, axis=2), np.concatenate(sides, axis=1)


class Linearised:
    """At the points `u`, along `axes` or else u itself. Data `y` count only under plain noise."""

    def __init__(
        self,
        experiment: Experiment,
        u: np.ndarray,
        features: np.ndarray,
        axes: np.ndarray | None = None,
        y: np.ndarray | None = None,
    ) -> None:
        beside = experiment.slopes(u, features, np.eye(u.shape[1]) if axes is None else axes)
        self.u, self.has_data = u, y is not None and experiment.is_plain
        self.slopes, self.misfits = least_squares(
            experiment.parts, features, beside, y if self.has_data else None
        )
        #: Where each candidate's equations start, and where the last one's end.
        self.starts = np.cumsum([0, *(part.equations for part in experiment.parts)])

    def of(self, design: Design) -> np.ndarray:
        """A design's equations."""
        return np.concatenate([np.arange(*self.starts[c : c + 2]) for c in design])

    def fisher(self, design: Design, axes: np.ndarray) -> np.ndarray:
        slopes = axes.T @ self.slopes[:, :, self.of(design)]
        return slopes @ slopes.mT

    def gain(self, designs: Sequence[Design], axes: np.ndarray) -> np.ndarray:
        """KL(posterior || prior) along `axes`, averaged over the noise: shape (points, designs).

        With P = I + F it is (log det P + |u|² - uᵀP⁻¹u - tr(I - P⁻¹)) / 2, which is exact for a
        linear model, a normal belief and Gaussian noise.
        """
        u, unit = self.u @ axes, np.eye(axes.shape[1])
        fisher = np.array([self.fisher(design, axes) for design in designs])
        rounding = 1e-15 * np.trace(fisher, axis1=2, axis2=3)[..., None, None]
        inverse = np.linalg.inv(fisher + (1 + rounding) * unit)
        pulled = np.einsum("ni,dnij,nj->dn", u, unit - inverse, u)
        shrunk = np.trace(unit - inverse, axis1=2, axis2=3)
        return (pulled - shrunk - np.linalg.slogdet(inverse)[1]).T / 2
