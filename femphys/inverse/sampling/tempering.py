"""Sequential Monte Carlo along start^(1 - b) posterior^b, with b rising from 0 to 1.

Each stage raises b as far as the weights allow, fits a proposal to the particles, resamples and
moves them. The states along the way are all kept as the next particles (Dau and Chopin).
"""

import functools
from dataclasses import dataclass

import numpy as np

from femphys.core.errors import OutOfRuns
from femphys.core.prior import Prior
from femphys.inverse.fit import resample
from femphys.inverse.sampling.moves import Walkers
from femphys.inverse.sampling.proposal import Blend, Proposal
from femphys.inverse.sampling.target import Target, effective_size, log_ratio, normalised

_KEPT = 0.45  # of the effective size, at each stage
_STATES = 4  # of each walker, that become particles
_RENEWALS = 1.8  # times that a walker is to forget where it was, at each stage
_MAX_STAGES = 400


@dataclass(frozen=True)
class Cloud:
    """Equally weighted points of a posterior, worth `effective` independent ones."""

    z: np.ndarray
    log_density: np.ndarray
    effective: float
    log_evidence: float  # rough, and without an error
    step: float = 0.5

    def proposal(self, target: Target) -> Proposal:
        return target.proposal(self.z, np.ones(len(self.z)), self.effective)


def temper(
    target: Target, start: Prior | Blend, count: int, most: int, most_moves: int = 60
) -> Cloud | None:
    """With `count` walkers, and up to `most` once the posterior shows a shape that needs them.

    None if no draw from `start` can explain the data.
    """
    rng = target.rng

    def density(power: float, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(invalid="ignore"):
            log_start = start.log_density(z)
            ratio = log_ratio(target(z), log_start)
            return log_start + power * ratio, ratio

    z = start.draw(count * _STATES, rng)
    ratio = density(1, z)[1]
    while 0 < np.count_nonzero(ratio > -np.inf) < count and len(z) < 16 * count * _STATES:
        more = start.draw(len(z), rng)
        z, ratio = np.vstack([z, more]), np.append(ratio, density(1, more)[1])
    alive = ratio > -np.inf
    if alive.sum() < target.dimension + 2:
        return None
    z, ratio, log_evidence = z[alive], ratio[alive], np.log(alive.mean())
    power, step, leaps, effective = 0.0, 0.5, 1.0, float(len(z))

    for _ in range(_MAX_STAGES):
        rise = _rise(ratio, 1 - power)
        power = 1.0 if rise == 1 - power else power + rise
        weight, log_mean = normalised(rise * ratio)
        log_evidence += log_mean
        effective *= effective_size(weight) / len(z)
        proposal = target.proposal(z, weight, effective)
        if len(proposal.mixture.shares) > 1 or leaps < 0.3:
            count = max(count, min(2 * count, most))
        rows = resample(weight, count, rng)
        values = start.log_density(z[rows]) + power * ratio[rows], ratio[rows]
        walkers = Walkers(z[rows], values, functools.partial(density, power), proposal, rng, step)
        moves = int(np.clip(target.remaining / count / 25, 6, most_moves))
        z, ratio, renewals, leaps = _moved(walkers, moves)
        step, effective = walkers.step, count * min(0.5 + renewals, _STATES)
        if power == 1:
            return Cloud(z, start.log_density(z) + ratio, effective, log_evidence, step)
    raise OutOfRuns(f"Tempering has not reached the posterior in {_MAX_STAGES} stages.")


def _rise(ratio: np.ndarray, most: float) -> float:
    """The largest rise of the power that keeps enough of the effective size."""

    def keeps(rise: float) -> bool:
        return effective_size(normalised(rise * ratio)[0]) >= _KEPT * len(ratio)

    if keeps(most):
        return most
    low, high = np.log(min(0.5 / (ratio.max() - np.quantile(ratio, 0.2)), most)), np.log(most)
    while high - low > 0.03:
        middle = (low + high) / 2
        low, high = (middle, high) if keeps(np.exp(middle)) else (low, middle)
    return float(np.exp(low))


def _moved(walkers: Walkers, most: int) -> tuple[np.ndarray, np.ndarray, float, float]:
    """States along the moves, how often each was renewed, and the share of leaps that landed."""
    states: list[tuple[np.ndarray, np.ndarray]] = []
    renewals = leaps = 0.0
    while len(states) < _STATES or (renewals < _RENEWALS and len(states) < most):
        if leaps > 0.3 or len(states) % (2 if leaps > 0.1 else 5) == 0:
            leaps = walkers.leap()
            renewals += leaps
        else:
            renewals += walkers.walk(adapt=True)
        states.append((walkers.z, walkers.carried))
    kept = [states[len(states) * (k + 1) // _STATES - 1] for k in range(_STATES)]
    z, ratio = (np.concatenate(column) for column in zip(*kept, strict=True))
    return z, ratio, renewals, leaps
