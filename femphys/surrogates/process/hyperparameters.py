"""A Gaussian process's hyperparameters: the likeliest set, or a sample of the plausible ones."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from femphys.surrogates.process.kernel import Likelihood

_STARTS = 8
_ROWS_FOR_STARTS = 200
_CHAINS = 20
_SWEEPS = 25


def _each(dimension: int, length: float, signal: float, noise: float) -> np.ndarray:
    return np.array([*[length] * dimension, signal, noise])


def _bounds(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    return np.log(_each(dimension, 0.05, 1e-3, 1e-6)), np.log(_each(dimension, 100, 1e3, 10))


def typical(dimension: int) -> np.ndarray:
    """The mean of broad normal priors. Distances in the box grow like √d."""
    return np.log(_each(dimension, 0.4 * np.sqrt(dimension), 2.0, 0.02))


def _widths(dimension: int) -> np.ndarray:
    return _each(dimension, 1.0, 1.5, 2.5)


def _ridge(dimension: int) -> np.ndarray:
    """The direction in which longer length scales and a larger variance fit about as well."""
    return _each(dimension, 0.5, 1.5, 0)


def likeliest(
    likelihood: Likelihood, rng: np.random.Generator, start: np.ndarray | None = None
) -> np.ndarray:
    """The optimum nearest to `start`, or else the best from several starts."""
    rows, dimension = likelihood.points.shape
    if start is not None:
        return climb(likelihood, start).x
    centre, width = typical(dimension), _widths(dimension)
    if rows <= _ROWS_FOR_STARTS:
        starts = centre + np.outer(np.linspace(-2, 2, _STARTS), _ridge(dimension))
        starts += 0.4 * width * rng.standard_normal(starts.shape)
        return min((climb(likelihood, start) for start in starts), key=lambda end: end.fun).x
    some = rng.permutation(rows)[:_ROWS_FOR_STARTS]
    rough = likeliest(Likelihood(likelihood.points[some], likelihood.y[some]), rng)
    # Few rows miss a weak input, and at a very long length scale the slope back is too flat.
    rough[:-2] = np.minimum(rough[:-2], np.log(10))
    plain = replace(likelihood, penalties=())
    optimum = min((climb(plain, start) for start in (rough, centre)), key=lambda end: end.fun).x
    return climb(likelihood, optimum).x if likelihood.penalties else optimum


def climb(likelihood: Likelihood, start: np.ndarray) -> optimize.OptimizeResult:
    """To the optimum nearest to `start`."""
    rows, dimension = likelihood.points.shape

    def loss(hyper: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = likelihood.with_gradient(hyper)
        return -value / rows, -gradient / rows  # by the row, so that the first step is modest

    bounds = optimize.Bounds(*_bounds(dimension))
    options = {"ftol": 1e-7, "gtol": 1e-5, "maxcor": 30, "maxfun": 300}
    return optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )


def plausible(likelihood: Likelihood, optimum: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws from the posterior: the ends of Metropolis chains, which run side by side."""
    dimension = likelihood.points.shape[1]
    (lower, upper), centre, width = _bounds(dimension), typical(dimension), _widths(dimension)

    def log_posterior(hyper: np.ndarray) -> np.ndarray:
        allowed = np.clip(hyper, lower, upper)
        density = likelihood(allowed) - np.sum(((hyper - centre) / width) ** 2, axis=1) / 2
        return np.where(np.all(allowed == hyper, axis=1), density, -np.inf)

    chains = np.tile(optimum, (_CHAINS, 1))
    density = log_posterior(chains)
    for direction in [*np.diag(width), _ridge(dimension)] * _SWEEPS:
        # Steps of many sizes need no tuning.
        sizes = rng.standard_normal(_CHAINS) * np.exp(rng.uniform(-2, 0.7, _CHAINS))
        proposed = chains + np.outer(sizes, direction)
        new = log_posterior(proposed)
        accept = new - density > -rng.exponential(size=_CHAINS)
        chains[accept], density[accept] = proposed[accept], new[accept]
    return chains
