"""Many posteriors at once, one for each row, and their modes by Gauss-Newton steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from femphys.design.experiment import Experiment
from femphys.design.experiment.features import Part
from femphys.design.experiment.linearised import least_squares

_CLOSE = 0.3  # a step, in posterior deviations, that is taken without a check
_PATIENCE = 6  # steps without a real gain
_MEMORY = 3  # a step must improve on the worst of this many before it


@dataclass(frozen=True)
class Modes:
    """Each row's highest point, its log density, and the Gauss-Newton step from there.

    `root` is triangular, and rootᵀ root is the curvature.
    """

    place: np.ndarray
    height: np.ndarray
    step: np.ndarray
    root: np.ndarray

    @property
    def log_volume(self) -> np.ndarray:
        return -np.log(np.abs(np.diagonal(self.root, axis1=1, axis2=2))).sum(axis=1)


@dataclass(frozen=True)
class Posteriors:
    """The belief times the likelihood of `parts` of each row of `y`, on u = base + axes · place."""

    experiment: Experiment
    parts: Sequence[Part]
    y: np.ndarray
    base: np.ndarray
    axes: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Posteriors":
        return replace(self, y=self.y[rows], base=self.base[rows])

    def through(self, places: np.ndarray, directions: np.ndarray) -> "Posteriors":
        """Their sections through `places`, along the columns of `directions`."""
        return replace(self, base=self.base + places @ self.axes.T, axes=self.axes @ directions)

    def log_density(self, u: np.ndarray, features: np.ndarray) -> np.ndarray:
        """At a point for each row, or at several along the second axis."""
        total, y = self.experiment.log_belief(u, features), self.y
        y = y if u.ndim == 2 else y[:, None]
        for part in self.parts:
            total += part.log_likelihood(y, features)
        return np.where(np.isnan(total), -np.inf, total)

    def ascend(self, start: np.ndarray, steps: int) -> Modes:
        """Steps may go down for a while, since only then do they follow a curved valley."""
        count, free = start.shape
        place, step, recent = start.copy(), np.zeros_like(start), np.full((count, _MEMORY), -np.inf)
        roots = np.tile(np.eye(free), (count, 1, 1))
        best = Modes(place.copy(), np.full(count, -np.inf), step.copy(), roots)
        active, last_gain = np.arange(count), np.zeros(count)
        for iteration in range(steps):
            trial, these = place[active] + step[active], self[active]
            u = these.base + trial @ self.axes.T
            features = self.experiment(u)
            height = these.log_density(u, features)
            good = height > recent[active].min(axis=1)
            step[active[~good]] *= 0.3
            rows, height, done = active[good], height[good], np.full(len(active), iteration == 0)
            if len(rows):
                root, side = these[good]._factorised(u[good], features[good])
                newton = np.linalg.solve(root, side[..., None])[..., 0]
                length = np.linalg.norm(newton, axis=1, keepdims=True)
                place[rows] = trial[good]
                step[rows] = newton / np.maximum(length / (1 + np.sqrt(free)), 1)
                recent[rows] = np.c_[height, recent[rows, :-1]] if iteration else height[:, None]
                done[good] = np.linalg.norm(side, axis=1) < _CLOSE
                last_gain[rows[height > best.height[rows] + _CLOSE]] = iteration
                higher = height + done[good] > best.height[rows]  # a summit may be a nat lower
                at = rows[higher]
                best.place[at], best.height[at] = place[at], height[higher]
                best.step[at], best.root[at] = newton[higher], root[higher]
            active = active[~done & (iteration < last_gain[active] + _PATIENCE)]
            if not len(active):
                break
        return best

    def _factorised(self, u: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """R and Qᵀb of the linearised problem. QR keeps the prior's digits beside low noise."""
        experiment, belief, free = self.experiment, self.experiment.belief, self.axes.shape[1]
        beside = experiment.slopes(u, features, self.axes)
        rows, side = least_squares([*self.parts, *experiment.taken], features, beside, self.y)
        system = np.zeros((len(u), side.shape[1] + u.shape[1] + 1, free + 1))
        data, prior = system[:, : side.shape[1]], system[:, side.shape[1] : -1]
        data[..., :free], data[..., free] = rows.mT, side
        prior[..., :free], prior[..., free] = belief.factor @ self.axes, -belief.z(u)
        triangle = np.linalg.qr(np.clip(np.nan_to_num(system), -1e100, 1e100), mode="r")
        return triangle[:, :free, :free], triangle[:, :free, free]
