"""Points in the prior's normal coordinates z at which to run a model."""

import numpy as np
from scipy import spatial

from femphys.core.distributions import Marginal
from femphys.core.prior import Prior
from femphys.core.quasi import quasi_normal

_SCOUTING_RADIUS = 3.7


def widened_prior(
    prior: Prior, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Points that reach further into the tails than the prior's own, and its weight at each."""
    normal = quasi_normal(count, prior.dimension, rng)
    z = normal * (1 + 0.8 / prior.dimension**0.7)
    weight = np.exp(prior.log_density(z) + 0.5 * np.sum(normal**2, axis=1))
    return z[weight > 0], weight[weight > 0] / weight.sum()


def scouts(prior: Prior, count: int, rng: np.random.Generator) -> np.ndarray:
    """First runs, spread evenly out to the prior's tails so that no large feature goes unseen."""
    z = widened_prior(prior, 512, rng)[0]
    z = z[np.linalg.norm(z, axis=1) < _SCOUTING_RADIUS + np.sqrt(prior.dimension - 1) * 0.9]
    z = _clear_of_bounds(prior, np.vstack([prior.draw(count, rng), np.clip(z, -3.7, 3.7)]))
    x = prior.from_normal(z)
    # Half in x, since a uniform prior's tails in z are all the same place.
    places = np.hstack([z / z.std(axis=0), x / x.std(axis=0)])
    chosen = [int(np.linalg.norm(z, axis=1).argmin())]
    distance = np.full(len(z), np.inf)
    while len(chosen) < count:
        distance = np.minimum(distance, np.linalg.norm(places - places[chosen[-1]], axis=1))
        chosen.append(int(distance.argmax()))
    return z[chosen]


def _clear_of_bounds(prior: Prior, z: np.ndarray) -> np.ndarray:
    """Solvers struggle next to a bound, such as a modulus of zero. Go there only with a reason."""
    for at, block in prior.blocks:
        if isinstance(block, Marginal):
            median = block.from_normal(np.zeros(1))
            low, high = block.to_normal(0.85 * np.array([block.lower, block.upper]) + 0.15 * median)
            z[:, at] = np.clip(z[:, at], min(low, -2), max(high, 2))
    return z


def supported(prior: Prior, z: np.ndarray, instead: np.ndarray) -> np.ndarray:
    """The points z, with the row of `instead` for each that the prior excludes."""
    return np.where(prior.log_density(z)[:, None] > -np.inf, z, instead)


def spread_of(z: np.ndarray) -> np.ndarray:
    """The matrix R for which R'R is the points' covariance."""
    return np.linalg.qr((z - z.mean(axis=0)) / np.sqrt(len(z)), mode="r")


def distinct(z: np.ndarray) -> np.ndarray:
    """Without points that repeat an earlier one, as climbs to the same summit do."""
    return z[~np.tril(spatial.distance.cdist(z, z) < 1e-9, -1).any(axis=1)]


def rounded(prior: Prior, z: np.ndarray, taken: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """z and x of the points, moved to the coarsest lattice in x that keeps them apart.

    Analyses with similar data, noise or priors then find many of their runs in the store.
    """
    distance = spatial.KDTree(np.vstack([taken, z])).query(z, k=2, p=np.inf)[0][:, 1:]
    reach = np.clip(0.6 * distance, 1e-12, 1) / np.sqrt(prior.dimension / 2 + 0.5)
    x = prior.from_normal(z)
    room = np.zeros_like(x)  # a joint distribution's parameters stay where they are
    for at, block in prior.blocks:
        if isinstance(block, Marginal):
            below, above = (block.from_normal(z[:, at] + way * reach) for way in (-1, 1))
            room[:, at] = np.minimum(above - x[:, at], x[:, at] - below)
    spacing = 2 ** np.floor(np.log2(np.maximum(room, np.spacing(np.abs(x)))))
    node = np.round(x / spacing) * (room > 0)
    # Each node lies off its place by an amount of its own. Runs that shared a parameter's value
    # would seem to confirm each other, whatever lay between those values.
    mixers = np.sqrt(2 + np.arange(prior.dimension**2).reshape(prior.dimension, -1) * np.pi)
    shift = np.sum((node % 1009 + 1)[:, :, None] * mixers, axis=1) % 1 - 0.5
    x = np.where(room > 0, (node + 0.8 * shift) * spacing, x)
    z = z.copy()
    for at, block in prior.blocks:
        if isinstance(block, Marginal):
            z[:, at] = np.where(room[:, at] > 0, block.to_normal(x[:, at]), z[:, at])
    return z, x


def most_telling(needs: list[tuple[np.ndarray, np.ndarray]], count: int) -> list[int]:
    """Greedily, the candidates whose values would remove most error.

    Each need is one field's: the correlation of its errors between candidates, which this uses up,
    and each candidate's share of its error.
    """
    chosen: list[int] = []
    for _ in range(min(count, len(needs[0][1])) if needs else 0):
        variances = [np.maximum(np.diag(covariance), 0) + 1e-6 for covariance, _ in needs]
        relief = np.sum(
            [
                (share / np.sqrt(variance)) @ covariance**2 / variance
                for (covariance, share), variance in zip(needs, variances, strict=True)
            ],
            axis=0,
        )
        relief[chosen] = -1
        chosen.append(best := int(relief.argmax()))
        for (covariance, _), variance in zip(needs, variances, strict=True):
            covariance -= np.outer(covariance[best], covariance[best] / variance[best])
    return chosen
