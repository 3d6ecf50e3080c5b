"""The methods "smc" and "mcmc". Both reach the posterior by tempering, and differ after that."""

import numpy as np

from femphys.core.estimate import Estimate
from femphys.core.prior import Prior
from femphys.inverse.fit import Fit
from femphys.inverse.sampling.chains import chains
from femphys.inverse.sampling.finish import nothing
from femphys.inverse.sampling.importance import Draws, importance, is_sound
from femphys.inverse.sampling.linearised import Linearised
from femphys.inverse.sampling.mixture import Mixture
from femphys.inverse.sampling.proposal import Blend, Proposal
from femphys.inverse.sampling.summits import climbed, modes
from femphys.inverse.sampling.target import Target, effective_size, log_ratio, normalised
from femphys.inverse.sampling.tempering import Cloud, temper

_STARTS = 32
_FROM_THE_PRIOR = 7_000  # evaluations a parameter. With fewer, tempering starts at the summits
_UNCOVERED = 4.0  # log of the posterior over the proposal at a summit that the particles missed


def smc(target: Target, start: Proposal | None) -> tuple[Fit, Proposal | None]:
    """The particles shape a proposal. Fresh draws from it give the answer, or else chains do."""
    if (explored := _explore(target, start)) is None:
        return nothing(target), None
    cloud, proposal, efficiency = explored
    if efficiency > 0.25:
        fit = importance(target, proposal)
        if len(fit.z) and is_sound(fit.diagnostics) and fit.diagnostics["efficiency"] > 0.25:
            return fit, proposal
    return chains(target, cloud, proposal, count=256, r_hat=1.1), proposal


def mcmc(target: Target, start: Proposal | None) -> tuple[Fit, Proposal | None]:
    if (explored := _explore(target, start)) is None:
        return nothing(target), None
    cloud, proposal, _ = explored
    return chains(target, cloud, proposal, count=64, r_hat=1.01), proposal


def scout(target: Target, start: Proposal | None) -> tuple[Fit, Proposal | None]:
    """A quick look at where the mass is. Its numbers have no error, and are never an answer."""
    summits = _summits(target)
    count = _walkers(target)[0] // 2
    cloud = temper(target, _origin(target, start, summits), count, count, most_moves=12)
    if cloud is None:
        return nothing(target), None
    z, rows, counts = np.unique(cloud.z, axis=0, return_index=True, return_counts=True)
    weight = counts / counts.sum()
    log_likelihood = cloud.log_density[rows] - target.problem.prior.log_density(z)
    gain = Estimate(max(weight @ log_likelihood - cloud.log_evidence, 0), np.inf)
    fit = Fit(z, weight, log_likelihood, Estimate(cloud.log_evidence, np.inf), gain)
    return fit, cloud.proposal(target)


def _walkers(target: Target) -> tuple[int, int]:
    """The first number, and the most that the allowance pays for."""
    dimension = target.dimension
    first = max(min(max(512, 40 * dimension), target.allowance // 80), 12 * dimension, 64)
    most = np.clip(400 * dimension, 2048, 6144) * np.clip(0.1 / target.tolerance, 1, 4)
    most = min(int(most), target.allowance // 300)
    return max(first, most // 2 * target.has_unknown_noise), most


def _summits(target: Target) -> Mixture | None:
    ends = climbed(target, _STARTS // 2)
    return ends and modes(target, ends)


def _origin(target: Target, start: Proposal | None, summits: Mixture | None) -> Prior | Blend:
    """The distribution from which tempering sets out."""
    start = Proposal(summits) if summits else start
    return target.problem.prior if start is None else Blend([start])


def _explore(target: Target, start: Proposal | None) -> tuple[Cloud, Proposal, float] | None:
    is_short = target.allowance < _FROM_THE_PRIOR * target.dimension
    summits = _summits(target) if is_short else None
    if (cloud := temper(target, _origin(target, start, summits), *_walkers(target))) is None:
        return None
    proposal = cloud.proposal(target)
    more: list[Proposal | Linearised] = []
    if not summits and (missed := _missed_modes(target, cloud, proposal)):
        more.append(Proposal(missed))
    if target.has_unknown_noise:
        more.append(Linearised(target.problem, target.index, cloud.z[cloud.log_density.argmax()]))
    if more:
        cloud = temper(target, Blend([proposal, *more]), *_walkers(target)) or cloud
        proposal = cloud.proposal(target)
    return cloud, *_sharpened(target, cloud, proposal)


def _missed_modes(target: Target, cloud: Cloud, proposal: Proposal) -> Mixture | None:
    """Tempering can lose a mode that is narrow but high. Climbing finds such a one readily."""
    levels = cloud.z[:, target.problem.likelihood.model_dimension :].mean(axis=0)
    starts = _STARTS * (4 if len(proposal.mixture.shares) > 1 else 1)
    starts = min(starts, target.remaining // (200 * target.dimension))
    ends = climbed(target, starts, levels) if starts > 0 else None
    if ends is None:
        return None
    height = target(ends.means) - cloud.log_evidence
    uncovered = log_ratio(height, proposal.log_density(ends.means)) > _UNCOVERED
    rows = np.flatnonzero(uncovered & (height + ends.log_volumes > -8))
    return (
        modes(target, Mixture.joined([ends.component(k) for k in rows.tolist()]))
        if len(rows)
        else None
    )


def _sharpened(target: Target, cloud: Cloud, proposal: Proposal) -> tuple[Proposal, float]:
    """The proposal refitted to its own weighted draws, and the worth of one of its draws.

    That worth is also judged at the particles, which show what the draws never reach.
    """
    count = min(2 ** int(np.log2(400 * target.dimension + 4096)), target.draws // 2)
    best, known = (proposal, 0.0), cloud.effective
    for _ in range(3):
        draws = Draws.of(target, proposal, count)
        weight, log_evidence = normalised(draws.log_weight)
        size = effective_size(weight)
        at_particles = normalised(log_ratio(cloud.log_density, proposal.log_density(cloud.z)))[1]
        efficiency = min(size / count, np.exp(min(log_evidence - at_particles, 0)))
        if efficiency > best[1]:
            best = proposal, efficiency
        if efficiency > 0.75 or size < known / 4 or target.remaining < 8 * count:
            break
        z = np.vstack([draws.z, cloud.z])
        weight = np.append(size * weight, np.full(len(cloud.z), known / len(cloud.z)))
        proposal = target.proposal(z, weight, size + known)
    return best
