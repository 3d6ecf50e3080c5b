"""Seeded rough problems of many parameters that do not separate, and have no flat border.

Their gains come from importance sampling of the model itself, within about 0.01 nats.
"""

import numpy as np
from known_posteriors import Known
from scipy import special, stats

import femphys as fp

_TIMES = np.linspace(0, 1, 12)


def _smooth(rng, dimension):
    """Readings whose directions matter less and less, as most models' do."""
    shapes = np.cos(np.pi * np.arange(dimension)[:, None] * _TIMES)
    shapes /= (1 + np.arange(dimension)[:, None]) ** 0.8
    slopes = stats.ortho_group.rvs(dimension, random_state=rng) @ shapes
    return lambda x: 5 * np.expm1(x @ slopes / 4)


def curved_jump(rng, dimension, truth):
    smooth, height = _smooth(rng, dimension), 10 ** rng.uniform(-0.3, 1.3)
    level = lambda x: x[..., 0] * x[..., 1] / 2 + np.exp(x[..., 2] / 2)  # noqa: E731
    border = level(truth) + rng.normal(0, 0.4)
    return lambda x: smooth(x) + height * _TIMES * (level(x) > border)[..., None]


def many_contacts(rng, dimension, truth):
    smooth = _smooth(rng, dimension)
    wall = smooth(truth) + rng.normal(0.5, 0.7, len(_TIMES))
    return lambda x: 1.5 * np.minimum(smooth(x), wall)


def two_jumps(rng, dimension, truth):
    smooth, normals = _smooth(rng, dimension), rng.normal(size=(dimension, 2)) / np.sqrt(dimension)
    heights = rng.normal(size=(2, len(_TIMES))) * 10 ** rng.uniform(-0.5, 1, (2, 1))
    borders = truth @ normals + rng.normal(0, 0.7, 2)
    return lambda x: smooth(x) + (x @ normals > borders) @ heights


def waves(rng, dimension, truth):
    """Smooth, but with several modes."""
    smooth, rate = _smooth(rng, dimension), rng.uniform(1.5, 4)
    return lambda x: smooth(x) + 6 * np.sin(rate * x[..., :1] + 0.3 * x[..., 1:2]) * (_TIMES > 0.95)


KINDS = [curved_jump, many_contacts, two_jumps, waves]


def _integrated(log_likelihood, dimension, rng):
    """Log evidence and gain. Draws from the prior shape a wide normal, and that shapes the next."""
    prior = proposal = stats.multivariate_normal(np.zeros(dimension))
    for count in (2**17, 2**17, 2**19):
        x = np.vstack([prior.rvs(count // 8, rng), proposal.rvs(7 * count // 8, rng)])
        logs = log_likelihood(x)
        log_weight = logs - np.log(1 / 8 + 7 / 8 * np.exp(proposal.logpdf(x) - prior.logpdf(x)))
        weight = special.softmax(log_weight)
        proposal = stats.multivariate_normal(weight @ x, 1.3 * np.cov(x.T, aweights=weight))
    assert weight @ weight < 1 / 15_000
    log_evidence = special.logsumexp(log_weight) - np.log(count)
    return log_evidence, weight @ logs - log_evidence


def tangled_problem(seed, dimension):
    rng = np.random.default_rng(seed)
    truth = rng.normal(0, 0.7, dimension)
    output = KINDS[seed % len(KINDS)](rng, dimension, truth)
    observed = output(truth) + rng.normal(size=len(_TIMES))
    prior = {f"p{k}": stats.norm() for k in range(dimension)}
    return Known(
        lambda **x: {"y": output(np.stack([x[name] for name in prior], axis=-1))},
        prior,
        {"y": fp.Observed(observed, std=1)},
        *_integrated(lambda x: stats.norm.logpdf(observed - output(x)).sum(axis=1), dimension, rng),
    )
