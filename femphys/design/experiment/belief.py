"""What is believed of the parameters before the new measurements: a prior, or a posterior."""

from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import linalg, special

from femphys.core.distributions import Block, JointNormal, Marginal, log_standard_normal
from femphys.core.prior import Prior

_LOGISTIC_WIDTH = 0.6  # a standard deviation of 1.09


class Belief:
    """Coordinates u, with z = centre + factor u, in which the belief resembles a standard normal.

    Points are drawn from a reference with independent coordinates. For a standard prior that is the
    prior itself. Otherwise it has logistic tails and the moments of `sample`, and its points
    get weights.
    """

    def __init__(self, prior: Prior, sample: np.ndarray | None = None) -> None:
        self.prior, self.dimension = prior, prior.dimension
        self.is_standard = sample is None
        if sample is None:
            self.centre, self.factor = np.zeros(self.dimension), np.eye(self.dimension)
        else:
            self.centre = sample.mean(axis=0)
            triangle = np.linalg.qr(sample - self.centre, mode="r")
            self.factor = triangle.T / np.sqrt(len(sample))

    def z(self, u: np.ndarray) -> np.ndarray:
        return u if self.is_standard else self.centre + u @ self.factor.T

    def log_prior(self, u: np.ndarray) -> np.ndarray:
        z = self.z(u).reshape(-1, self.dimension)
        return self.prior.log_density(z).reshape(u.shape[:-1])

    def quantile(self, p: np.ndarray) -> np.ndarray:
        return special.ndtri(p) if self.is_standard else _LOGISTIC_WIDTH * special.logit(p)

    def probability(self, u: np.ndarray) -> np.ndarray:
        return special.ndtr(u) if self.is_standard else special.expit(u / _LOGISTIC_WIDTH)

    def log_reference(self, u: np.ndarray) -> np.ndarray:
        """The reference's log density, up to a constant."""
        if self.is_standard:
            return log_standard_normal(u)
        return -2 * np.logaddexp(u / (2 * _LOGISTIC_WIDTH), -u / (2 * _LOGISTIC_WIDTH)).sum(axis=-1)

    def u(self, z: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.factor, (z - self.centre).T).T

    def flat(self, axes: np.ndarray) -> np.ndarray:
        """Which of the columns of `axes` are parameters with a flat prior between two bounds."""
        if not (self.is_standard and self.prior.is_independent):
            return np.zeros(axes.shape[1], dtype=bool)
        return np.array([is_flat(block) for _, block in self.prior.blocks]) @ axes > 0

    def free_axes(self, known: Collection[str]) -> np.ndarray:
        """Orthonormal columns that span the moves in u which leave these parameters unchanged."""
        names = self.prior.names
        if not known or (self.is_standard and self.prior.is_independent):
            return np.eye(self.dimension)[:, [name not in known for name in names]]
        mixing = np.eye(self.dimension)
        for at, block in self.prior.blocks:
            if isinstance(block, JointNormal):
                mixing[at, at] = block.factor
        held = (mixing @ self.factor)[[name in known for name in names]]
        return linalg.null_space(held / np.linalg.norm(held, axis=1, keepdims=True))


def is_flat(block: Block) -> bool:
    return isinstance(block, Marginal) and block.family in ("uniform", "loguniform")


def separable(prior: Prior) -> Prior:
    """The same prior, in coordinates where holding any parameter fixed is a linear constraint."""
    entries: dict[Any, Any] = dict(prior)
    for at, block in prior.blocks:
        if not isinstance(block, Marginal | JointNormal):
            joint = entries[prior.names[at]]
            entries[prior.names[at]] = SimpleNamespace(rvs=joint.rvs, logpdf=joint.logpdf)
    return prior if all(entries[key] is prior[key] for key in prior) else Prior(entries)


def in_normal_coordinates(
    prior: Prior, sample: Mapping[str, np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Draws of z from a sample of parameters. Those that it lacks come from the prior."""
    x = prior.from_normal(prior.draw(len(next(iter(sample.values()))), rng))
    for column, name in enumerate(prior.names):
        x[:, column] = sample.get(name, x[:, column])
    return np.clip(prior.to_normal(x), -38, 38)
