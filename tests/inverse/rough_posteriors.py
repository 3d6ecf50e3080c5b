"""Seeded problems with a jump, a kink or a failing region, whose gains are known.

As in `known_posteriors`, each separates along turned axes, and is integrated piece by piece.
"""

import numpy as np
from known_posteriors import bending, separable, turned_by
from scipy import stats


def _around(place):
    return [(-9, place - 1e-12), (place + 1e-12, 9)]


def _base(rng):
    """A slope in units of the noise, from flat to steep, and a place 0.5 to 2.7 deviations out."""
    slope = rng.choice([0, 1, 3, 10])
    return slope, rng.choice([-1, 1]) * rng.uniform(0.5, 2.7) / np.hypot(1, slope)


def large_jump(rng):
    (slope, place), height = _base(rng), rng.choice([-1, 1]) * 10 ** rng.uniform(0.8, 2)
    output = lambda x: slope * x + height * (x / place > 1)  # noqa: E731
    return stats.norm(), output, 0.0, 1.0, _around(place)


def small_jump(rng):
    (slope, place), height = _base(rng), rng.choice([-1, 1]) * 10 ** rng.uniform(-0.7, 0.5)
    output = lambda x: slope * x + height * (x / place > 1)  # noqa: E731
    return stats.norm(), output, 0.0, 1.0, _around(place)


def contact(rng):
    (slope, place), stiffness = _base(rng), 10 ** rng.uniform(0.5, 2)
    output = lambda x: slope * x + stiffness * place * np.maximum(x / place - 1, 0)  # noqa: E731
    return stats.norm(), output, 0.0, 1.0, _around(place)


def steep_rise(rng):
    (slope, place), height = _base(rng), 10 ** rng.uniform(0.5, 1.7)
    sharpness = 10 ** rng.uniform(0.7, 1.5) * np.hypot(1, slope) * np.sign(place)
    output = lambda x: slope * x + height * (1 + np.tanh(sharpness * (x - place)))  # noqa: E731
    return stats.norm(), output, 0.0, 1.0, _around(place)


KINDS = [large_jump, small_jump, contact, steep_rise]


def rough_problem(seed, dimension):
    rng = np.random.default_rng(seed)
    parts = [KINDS[seed % len(KINDS)](rng)]
    parts += [bending(rng, 10 ** rng.uniform(-0.5, 0.3)) for _ in range(dimension - 1)]
    return separable(parts, turned_by(rng, dimension) if rng.random() < 0.6 else None)
