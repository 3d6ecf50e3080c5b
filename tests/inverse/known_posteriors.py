"""Seeded problems whose evidence and information gain are known independently of femphys.

Each is one-dimensional, or separates into such problems in some coordinates. Those are integrated
by the trapezoid rule on a dense grid that is laid over the known place of the posterior.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import femphys as fp


@dataclass
class Known:
    model: object
    prior: dict
    data: dict
    log_evidence: float
    gain: float


def expensive(model):
    model.expensive = True
    return model


def along_a_line(prior, output, observed, std, windows):
    """Log evidence and gain of one parameter, whose posterior lies within `windows`."""
    low, high = prior.support()
    grids = [np.linspace(max(a, low), min(b, high), 40_001) for a, b in windows]
    x = np.concatenate(grids)
    step = np.concatenate([np.convolve(np.diff(grid), [0.5, 0.5]) for grid in grids])
    log_likelihood = stats.norm.logpdf(observed, output(x), std)
    log_mass = log_likelihood + prior.logpdf(x) + np.log(step)
    log_evidence = special.logsumexp(log_mass)
    return np.array([log_evidence, np.exp(log_mass - log_evidence) @ log_likelihood - log_evidence])


def separable(parts, rotation=None):
    """Independent parts (prior, output, observed, std, windows), optionally in turned axes."""
    names = "abcdefgh"[: len(parts)]
    rotation = np.eye(len(parts)) if rotation is None else rotation

    def model(**parameters):
        x = np.stack([parameters[name] for name in names], axis=-1) @ rotation
        return {"y": np.stack([part[1](x[..., k]) for k, part in enumerate(parts)], axis=-1)}

    prior = {name: part[0] for name, part in zip(names, parts, strict=True)}
    data = {"y": fp.Observed([part[2] for part in parts], std=[part[3] for part in parts])}
    return Known(model, prior, data, *sum(along_a_line(*part) for part in parts))


def turned(part, rng, dimension):
    """`part`, on a standard normal prior, mixed with ordinary parameters by a random rotation."""
    parts = [part] + [bending(rng, 10 ** rng.uniform(-1.5, 0)) for _ in range(dimension - 1)]
    rotation = np.linalg.qr(rng.standard_normal((dimension, dimension)))[0]
    return separable(parts, rotation)


def bending(rng, std, centre=None):
    centre = rng.normal() if centre is None else centre
    rate = rng.uniform(0.1, 0.4)
    output = lambda x: np.exp(rate * (x - centre)) / rate  # noqa: E731
    window = (centre - 14 * std, centre + 14 * std) if std < 0.02 else (-12, 14)
    return stats.norm(), output, 1 / rate + std * rng.normal(), std, [window]


def narrow(rng, dimension):
    return separable([bending(rng, 1e-5) for _ in range(dimension)], turned_by(rng, dimension))


def turned_by(rng, dimension):
    return np.linalg.qr(rng.standard_normal((dimension, dimension)))[0]


def in_the_tail(rng, dimension):
    centre = rng.choice([-1, 1]) * rng.uniform(5, 6)
    return turned(bending(rng, 10 ** rng.uniform(-3, -1), centre), rng, dimension)


def against_a_bound(rng, dimension):
    std = 10 ** rng.uniform(-4, -1)
    prior = [stats.uniform(1, 2), stats.truncnorm(-1, np.inf, 2, 1), stats.expon(1)][
        rng.integers(3)
    ]
    part = prior, np.square, 1 + std * rng.uniform(-5, 2), std, [(1, 1 + 8 * std)]
    return separable([part] + [bending(rng, 0.2) for _ in range(dimension - 1)])


def two_modes(rng, dimension):
    centre, half, std = rng.uniform(-0.7, 0.7), rng.uniform(0.1, 1.5), 10 ** rng.uniform(-4, -2.5)
    windows = [
        (centre + s * half - 6 * std / half, centre + s * half + 6 * std / half) for s in (-1, 1)
    ]
    if std / half**2 > 0.01:
        windows = [(centre - 3 * half, centre + 3 * half)]
    part = stats.norm(), lambda x: (x - centre) ** 2, half**2, std, windows
    return turned(part, rng, dimension)


def almost_flat(rng, dimension):
    parts = [bending(rng, 10 ** rng.uniform(1, 3)) for _ in range(dimension)]
    return separable(parts, turned_by(rng, dimension))


def kinked(rng, dimension):
    corner, slope, std = rng.uniform(-1, 1), rng.uniform(-1, 3), 10 ** rng.uniform(-1.7, -0.3)
    output = lambda x: x - corner + (slope - 1) * np.maximum(x - corner, 0)  # noqa: E731
    part = stats.norm(), output, std * rng.normal(), std, [(-9, corner), (corner, 9)]
    return turned(part, rng, dimension)


def curved_ridge(rng, dimension):
    """y = b - bend a², with standard normal priors. Given a, the rest is linear-Gaussian."""
    bend, std, observed = rng.uniform(0.2, 1.5), 10 ** rng.uniform(-4, -1), rng.normal()
    a = np.linspace(-9, 9, 20_001)
    offset, variance = observed + bend * a**2, 1 + std**2
    mass = stats.norm.pdf(a) * stats.norm.pdf(offset, 0, np.sqrt(variance)) * (a[1] - a[0])
    squares = (offset * std / variance) ** 2 + 1 / variance  # of the misfit, in units of std
    mean_log_likelihood = -(mass @ squares / mass.sum()) / 2 - np.log(std * np.sqrt(2 * np.pi))
    return Known(
        lambda a, b: {"y": b - bend * a**2},
        {"a": stats.norm(), "b": stats.norm()},
        {"y": fp.Observed(observed, std=std)},
        np.log(mass.sum()),
        mean_log_likelihood - np.log(mass.sum()),
    )


KINDS = [narrow, in_the_tail, against_a_bound, curved_ridge, two_modes, almost_flat, kinked]


def known_problem(seed):
    dimension = 3 if seed % 20 == 19 else 1 + seed // len(KINDS) % 2
    return KINDS[seed % len(KINDS)](np.random.default_rng(seed), dimension)
