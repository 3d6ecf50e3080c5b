"""Charts for uniform priors, whose posteriors are normal distributions cut off at the bounds.

In normal coordinates a bound becomes a long, skewed tail and a flat ridge a curved one. So these
charts linearise in the prior's probability, and truncate one coordinate after another.
"""

import numpy as np
from scipy import special

from femphys.core.distributions import log_standard_normal
from femphys.core.truncated_normal import from_tails, log_interval_mass
from femphys.design.gain.modes import Modes

FLAT_CURVATURE = 4.0  # stands in for the bounds of a flat prior on (0, 1)
_INSIDE = 1e-14


class BoxCharts:
    """`Charts` through coordinates w: the probability along `flat` axes, else u itself."""

    def __init__(self, modes: Modes, flat: np.ndarray) -> None:
        self._flat, place, free = flat, modes.place, len(flat)
        w = self._probabilities(place)
        slope = np.where(flat, np.exp(log_standard_normal(np.clip(place, -6, 6)[..., None])), 1)
        curvature = modes.root.mT @ modes.root
        score = (np.matvec(curvature, modes.step) + place) / slope
        fisher = (curvature - np.eye(free)) / slope[:, :, None] / slope[:, None]
        prior = np.where(flat, FLAT_CURVATURE, 1)
        values, vectors = np.linalg.eigh(fisher + np.diag(prior))
        halves = vectors / np.sqrt(np.maximum(values, 1))[:, None]
        pull = score + prior * (0.5 * flat - w)
        self._centre = w + np.matvec(halves, np.vecmat(pull, halves))
        lower = np.linalg.qr(halves.mT, mode="r").mT
        self._factor = lower * np.sign(np.diagonal(lower, axis1=1, axis2=2))[:, None]

    def _probabilities(self, u: np.ndarray) -> np.ndarray:
        return np.where(self._flat, np.clip(special.ndtr(u), _INSIDE, 1 - _INSIDE), u)

    def points(self, rows: np.ndarray, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        factor, e, log_masses = self._factor[rows], xi.copy(), np.zeros(xi.shape[:2])
        for i in np.flatnonzero(self._flat).tolist():
            a, b = self._bounds(rows, e, i)
            p, q = special.log_ndtr(xi[..., i]), special.log_ndtr(-xi[..., i])
            below = np.logaddexp(special.log_ndtr(a) + q, special.log_ndtr(b) + p)
            above = np.logaddexp(special.log_ndtr(-a) + q, special.log_ndtr(-b) + p)
            e[..., i], log_masses = from_tails(below, above), log_masses + log_interval_mass(a, b)
        w = self._centre[rows, None] + e @ factor.mT
        u = np.where(self._flat, special.ndtri(np.clip(w, _INSIDE, 1 - _INSIDE)), w)
        return u, self._log_volume(rows, xi, e, u) + log_masses

    def coordinates(self, rows: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        e = self._standardised(rows, self._probabilities(points))
        xi, log_masses = e.copy(), np.zeros(e.shape[:2])
        for i in np.flatnonzero(self._flat).tolist():
            a, b = self._bounds(rows, e, i)
            inside, whole = np.clip(e[..., i], a, b), log_interval_mass(a, b)
            sides = [
                np.maximum(log_interval_mass(*ends) - whole, -700)
                for ends in ((a, inside), (inside, b))
            ]
            xi[..., i], log_masses = from_tails(*sides), log_masses + whole
        return xi, self._log_volume(rows, xi, e, points) + log_masses

    def distances(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        e = self._standardised(rows, self._centre[others])
        return np.vecdot(e, e)

    def _standardised(self, rows: np.ndarray, w: np.ndarray) -> np.ndarray:
        return (w - self._centre[rows, None]) @ np.linalg.inv(self._factor[rows]).mT

    def _bounds(self, rows: np.ndarray, e: np.ndarray, i: int) -> tuple[np.ndarray, np.ndarray]:
        row = self._factor[rows, i]
        middle = self._centre[rows, i, None] + (e[..., :i] @ row[:, :i, None])[..., 0]
        return -middle / row[:, i, None], (1 - middle) / row[:, i, None]

    def _log_volume(
        self, rows: np.ndarray, xi: np.ndarray, e: np.ndarray, u: np.ndarray
    ) -> np.ndarray:
        widths = np.log(np.diagonal(self._factor[rows], axis1=1, axis2=2)).sum(axis=1)
        stretch = (np.vecdot(e, e) - np.vecdot(xi, xi)) / 2
        return widths[:, None] + stretch - log_standard_normal(u[..., self._flat])
