"""Distributions that hug the posteriors' modes, for importance sampling."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from femphys.design.gain.modes import Modes, Posteriors

_STEPS = 8
_STIFF = 10.0  # times the belief's own curvature


class Charts(Protocol):
    """For each row's mode, an invertible map from standard coordinates xi to points.

    Both have shape (rows, points, free). With them comes the log of the volume that a unit of xi
    fills there.
    """

    def points(self, rows: np.ndarray, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    def coordinates(
        self, rows: np.ndarray, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def distances(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """From each row's mode to those of its `others`, squared and in deviations."""


class LaplaceCharts:
    """Linear maps, with each mode's own curvature."""

    def __init__(self, modes: Modes) -> None:
        self._modes, self._log_volume = modes, modes.log_volume[:, None]
        reach = np.linalg.norm(np.matvec(modes.root, modes.step), axis=1, keepdims=True)
        self._centre = modes.place + modes.step * (reach < 3)

    def points(self, rows: np.ndarray, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets = xi @ np.linalg.inv(self._modes.root[rows]).mT
        return self._centre[rows, None] + offsets, self._log_volume[rows]

    def coordinates(self, rows: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets = points - self._centre[rows, None]
        return offsets @ self._modes.root[rows].mT, self._log_volume[rows]

    def distances(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.sum(self.coordinates(rows, self._modes.place[others])[0] ** 2, axis=2)


@dataclass(frozen=True, eq=False)
class Ridge:
    """Orthonormal rows: the directions that data usually pin down, and the others.

    A ridge may fold over its own tangent, yet not over the usually soft directions.
    """

    across: np.ndarray
    along: np.ndarray

    @classmethod
    def of(cls, fisher: np.ndarray) -> "Ridge | None":
        """From the Fisher matrices of some trials."""
        values, vectors = np.linalg.eigh(fisher)
        curvatures = np.median(values, axis=0)
        stiff = min(np.sum(curvatures > max(_STIFF, 1e-14 * curvatures[-1])), len(curvatures) - 1)
        if not stiff:
            return None
        stiffest = vectors[..., -stiff:]
        usual = np.linalg.eigh((stiffest @ stiffest.mT).mean(axis=0)).eigenvectors.T[::-1]
        return cls(usual[:stiff], usual[stiff:])


class BentCharts:
    """Linear along a ridge. Across it they are centred anew, on its crest at that place."""

    def __init__(self, posteriors: Posteriors, modes: Modes, ridge: Ridge) -> None:
        self._posteriors, self._places, self._across = posteriors, modes.place, ridge.across
        self._stiff = stiff = len(ridge.across)
        reach = np.linalg.norm(modes.step, axis=1, keepdims=True)
        self._centre = modes.place + modes.step * (reach < 3)
        turned = modes.root @ np.vstack([ridge.across, ridge.along]).T
        root = np.linalg.qr(turned, mode="r")[:, stiff:, stiff:]
        self._to_soft = (root @ ridge.along).mT
        self._from_soft = np.linalg.inv(root).mT @ ridge.along
        self._log_volume = -np.linalg.slogdet(root)[1]

    def points(self, rows: np.ndarray, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        crest, root, log_volume = self._crest(rows, xi[..., self._stiff :])
        across = np.linalg.solve(root, xi[..., : self._stiff, None])[..., 0]
        return crest + across @ self._across, log_volume

    def coordinates(self, rows: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        soft = (points - self._centre[rows, None]) @ self._to_soft[rows]
        crest, root, log_volume = self._crest(rows, soft)
        stiff = np.matvec(root, (points - crest) @ self._across.T)
        return np.concatenate([stiff, soft], axis=2), log_volume

    def distances(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.sum(self.coordinates(rows, self._places[others])[0] ** 2, axis=2)

    def _crest(self, rows: np.ndarray, soft: np.ndarray) -> tuple[np.ndarray, ...]:
        """The highest point across the ridge, the root of its curvature, and the log volume."""
        shape, stiff = soft.shape[:2], self._stiff
        feet = self._centre[rows, None] + soft @ self._from_soft[rows]
        each = self._posteriors[np.repeat(rows, shape[1])]
        sections = each.through(feet.reshape(len(each.y), -1), self._across.T)
        found = sections.ascend(np.zeros((len(each.y), stiff)), _STEPS)
        reach = np.linalg.norm(found.step, axis=1, keepdims=True)
        across = (found.place + found.step * (reach < 0.1)).reshape(*shape, stiff)
        log_volume = found.log_volume.reshape(shape) + self._log_volume[rows, None]
        return feet + across @ self._across, found.root.reshape(*shape, stiff, stiff), log_volume
