"""Information as the data's entropy less the noise's, for a few readings of many parameters.

The data's density is then smooth however low the noise, so nearest neighbours resolve it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, spatial, special, stats

from femphys.design.gain.term import Term

_MAX_DIMENSION = 4
_FEW, _MANY = 3, 12  # neighbours
_STANDARD_ERRORS = 2.5  # neighbours' terms are correlated


@dataclass(frozen=True)
class Entropy:
    """From `size` independent draws of its own. So to the trials its whole error is a bias."""

    term: Term
    size: int = 1 << 15

    @staticmethod
    def suits(term: Term) -> bool:
        readings, held = sum(len(part.indices) for part in term.parts), len(term.axes) - term.free
        fits = readings <= min(term.free, _MAX_DIMENSION - held)
        return fits and term.experiment.belief.is_standard and not (held and term.cut)

    @property
    def runs(self) -> float:
        return max(self.size - len(self.term.trials.independent), 0) / self.term.count

    @property
    def cost(self) -> float:
        return 5000 * self.size / self.term.count + self.runs * self.term.experiment.run_cost

    def improved(self, excess: np.ndarray) -> tuple["Entropy", float]:
        needed = excess.sum() ** 2
        successor = Entropy(self.term, int(self.size * np.clip(1.1 * needed, 1.5, 8)))
        return successor, max(successor.cost, self.cost * needed)

    def __call__(self, start: int, stop: int) -> np.ndarray:
        return np.repeat(self._result[:, None], stop - start, axis=1)

    @cached_property
    def _result(self) -> np.ndarray:
        """h(Y | what is known) - h(Y | u), its sampling error, and a bound on its bias."""
        u, features, y = self.term.trials.independent(self.size)
        parts, known = self.term.parts, u @ linalg.null_space(self.term.axes.T)
        terms = np.zeros(len(u))
        for part in parts:
            noise = stats.norm() if part.noise.dof is None else stats.t(part.noise.dof)
            scales = part.noise.scale(features[:, part.columns], part.levels(features))
            terms -= np.sum(np.log(scales) + noise.entropy(), axis=-1)
        # Removing a function of what is known changes no entropy, and rounds the cloud.
        points = np.hstack([y[:, part.columns] for part in parts])
        trend = np.c_[known, np.ones(len(u))]
        points = points - trend @ np.linalg.lstsq(trend, points)[0]
        widths = np.linalg.qr(points, mode="r") / np.sqrt(len(u))
        points = np.hstack([points @ np.linalg.inv(widths), known])
        terms += np.log(np.abs(np.diag(widths))).sum() + special.digamma(len(u))
        terms -= (np.vecdot(known, known) + known.shape[1] * np.log(2 * np.pi)) / 2
        radii = spatial.KDTree(points).query(points, [_FEW + 1, _MANY + 1], p=np.inf)[0]
        dimension = points.shape[1]
        few, many = (
            terms + dimension * np.log(2 * radius + 1e-300) - special.digamma(k)
            for radius, k in zip(radii.T, (_FEW, _MANY), strict=True)
        )
        # At worst, at an edge, the bias grows with the neighbourhood's width.
        bias = (many.mean() - few.mean()) / ((_MANY / _FEW) ** (1 / dimension) - 1)
        error = _STANDARD_ERRORS * few.std() / np.sqrt(len(u))
        return np.array([few.mean() - bias / 2, error, 0.75 * abs(bias)])
