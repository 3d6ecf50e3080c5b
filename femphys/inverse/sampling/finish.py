"""What every sampler adds to its draws: errors, the reach of failed runs, and a harmless blur."""

from dataclasses import replace

import numpy as np

from femphys.core.estimate import Estimate
from femphys.inverse.fit import BATCHES, Fit, resample
from femphys.inverse.sampling.proposal import Proposal
from femphys.inverse.sampling.target import Target, log_ratio, normalised
from femphys.surrogates.emulation.placement import spread_of

_DEVIATIONS = 3.0  # Student's t asks for 2.1; the rest allows for skew and for stopping early
_PROBES = 256


def estimate(value: float, deviations: np.ndarray) -> Estimate:
    """With the error that follows from how far each independent batch alone would be off."""
    error = _DEVIATIONS * np.std(deviations, ddof=1) / np.sqrt(BATCHES)
    return Estimate(float(value), float(error + 1e-12))


def nothing(target: Target) -> Fit:
    """The fit of a posterior of which no trace was found."""
    unknown = Estimate(0.0, np.inf)
    return Fit(np.empty((0, target.dimension)), np.empty(0), np.empty(0), unknown, unknown, 1.0)


def hidden_share(proposal: Proposal, z: np.ndarray, log_density: np.ndarray) -> float:
    """The posterior's share at those draws from `proposal` whose runs failed.

    Their log density is continued from the other draws', as the proposal's times a quadratic.
    """
    failed = np.isnan(log_density)
    if not failed.any():
        return 0.0
    log_weight = log_ratio(log_density, proposal.log_density(z))
    weight, log_evidence = normalised(log_weight)
    rows = np.flatnonzero(weight > 1e-3 / len(z))[:8000]
    unknown = z[failed][:8000]
    centre, scale = z[rows].mean(axis=0), z[rows].std(axis=0) + 1e-300
    core = replace(proposal, tails=False)
    first, second = np.triu_indices(z.shape[1] + 1)
    if len(rows) < 4 * len(first):  # too few for the mixed terms, which the proposal has too
        first, second = (index[(first == 0) | (first == second)] for index in (first, second))

    def terms(points: np.ndarray) -> np.ndarray:
        t = np.column_stack([np.ones(len(points)), (points - centre) / scale])
        return np.column_stack([t[:, first] * t[:, second], core.log_density(points)])

    if len(rows) < 2 * len(first):
        return 1.0
    guess = terms(unknown) @ np.linalg.lstsq(terms(z[rows]), log_density[rows])[0]
    guess = np.minimum(guess, log_density[rows].max() + 3)
    log_mass = normalised(guess - proposal.log_density(unknown))[1] + np.log(failed.mean())
    return float(np.exp(min(log_mass - log_evidence, 0)))


def with_blur(fit: Fit, target: Target) -> Fit:
    """With the largest jitter, up to 5% of the spread, that the density does not notice."""
    rows = resample(fit.weight, _PROBES, target.rng)
    z = fit.z[rows]
    before = fit.log_likelihood[rows] + target.problem.prior.log_density(z)
    shape = spread_of(z)
    for size in 0.05 * 0.1 ** np.arange(4):
        after = target(z + size * target.rng.standard_normal(z.shape) @ shape)
        if np.mean(np.abs(after - before)) < 0.3:
            break
    return replace(fit, blur=size * shape)
