"""Models whose Sobol' indices are known exactly: each gives (model, prior, first, total)."""

import numpy as np
from scipy import stats

import femphys as fp
from femphys.sensitivity import sobol_distribution
from femphys.surrogates import Experiments


def product(factor, marginal, ratios):
    """f = ∏ factor(i, xᵢ). With rᵢ = variance / mean² of a factor, V ∝ ∏(1 + rᵢ) - 1."""
    ratios = np.asarray(ratios, dtype=float)
    prior = {f"x{i}": marginal for i in range(len(ratios))}

    @fp.vectorised
    def model(**x):
        return {"y": np.prod([factor(i, x[name]) for i, name in enumerate(prior)], axis=0)}

    whole = np.prod(1 + ratios)
    return model, prior, ratios / (whole - 1), ratios / (1 + ratios) * whole / (whole - 1)


def g_function(a=(0, 1, 4.5, 9, 99, 99)):
    ratios = 1 / (3 * (1 + np.array(a)) ** 2)
    return product(lambda i, x: (abs(4 * x - 2) + a[i]) / (1 + a[i]), stats.uniform(), ratios)


def log_normal(widths=(0.8, 0.5, 0.2)):
    return product(lambda i, x: np.exp(widths[i] * x), stats.norm(), np.expm1(np.square(widths)))


def corner(shares=(0.2, 0.5, 0.9)):
    """1 in a corner of the unit box, and 0 elsewhere."""
    return product(lambda i, x: 1.0 * (x < shares[i]), stats.uniform(), 1 / np.array(shares) - 1)


def ishigami(a=7, b=0.1):
    @fp.vectorised
    def model(x0, x1, x2):
        return {"y": np.sin(x0) * (1 + b * x2**4) + a * np.sin(x1) ** 2}

    v0, v1, v02 = (1 + b * np.pi**4 / 5) ** 2 / 2, a**2 / 8, 8 * b**2 * np.pi**8 / 225
    prior = {f"x{i}": stats.uniform(-np.pi, 2 * np.pi) for i in range(3)}
    variance = v0 + v1 + v02
    return model, prior, np.array([v0, v1, 0]) / variance, np.array([v0 + v02, v1, v02]) / variance


def misses(indices, first, total):
    """Each index's distance from the truth, and its stated error."""
    found = [*indices.first["y"].values(), *indices.total["y"].values()]
    values, errors = np.transpose([(index.value, index.error) for index in found])
    return np.abs(values - np.r_[first, total]), errors


def exponential(rates=(1.5, 1.0)):
    w = np.array(rates)
    ratios = np.expm1(2 * w) / (2 * w) / (np.expm1(w) / w) ** 2 - 1
    return product(lambda i, x: np.exp(w[i] * x), stats.uniform(), ratios)


def waves(sizes=(0.8, 0.4)):
    ratios = np.square(sizes) / 2
    return product(lambda i, x: 1 + sizes[i] * np.sin(2 * np.pi * x), stats.uniform(), ratios)


def coverage(case, count, seeds, learner=None, **physics):
    """How often 95% intervals hold the truth, from `count` random measurements with 10% noise.

    It gives the share for the Sobol' indices, and the share for predictions at random points.
    """
    model, prior, first, total = case
    truths, held = np.r_[first, total], []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x, elsewhere = (
            {name: marginal.rvs(size, random_state=rng) for name, marginal in prior.items()}
            for size in (count, 200)
        )
        y = model(**x)["y"]
        y += 0.1 * (y.std() or 1) * rng.standard_normal(count)
        surrogate = Experiments(x | {"y": y}, "y", prior, **physics).fit(learner, seed=seed)
        indices, predicted = (
            sobol_distribution(surrogate, seed=seed),
            surrogate.predict(**elsewhere),
        )
        low, high = np.transpose(
            [i.interval() for i in [*indices.first.values(), *indices.total.values()]]
        )
        near = np.abs(predicted.value - model(**elsewhere)["y"]) <= predicted.error
        held.append([np.mean((low <= truths) & (truths <= high)), near.mean()])
    return np.mean(held, axis=0)
