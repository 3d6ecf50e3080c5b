"""What a polynomial's errors do to posteriors, and where new runs would help."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from femphys.core.chunks import chunks
from femphys.inverse.emulation.problems import Emulated
from femphys.inverse.fit import Fit
from femphys.inverse.likelihood import Likelihood
from femphys.surrogates.emulation.emulator import Emulator

_SAFETY = 1.5
_LARGEST_EFFECT = 3.0  # on log L; a ridge that is off by more has only moved
_MISSES = 5  # tried at each point


@dataclass(frozen=True)
class Audit:
    """Points of the model's z, each with its target and its share of that target's error."""

    z: np.ndarray
    target: np.ndarray
    share: np.ndarray  # a column for each of the surrogate's fields
    hidden: np.ndarray  # the point's posterior weight if runs seem to fail there, else 0

    def __add__(self, other: "Audit") -> "Audit":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Audit(*(np.concatenate(pair) for pair in pairs))

    def totals(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The error and the hidden mass of each of so many targets."""
        errors = np.bincount(self.target, self.share.sum(axis=1), count)
        return errors, np.bincount(self.target, self.hidden, count)


def within(problem: Emulated, targets: np.ndarray, fits: Sequence[Fit]) -> Audit:
    """An error e(z) in log L moves log Z by E[e] and the gain by E[e (log L - E[log L])].

    Both are bounded here with |e|.
    """
    emulator, count = problem.source, max(1200 // len(targets), 40)
    samples = [fit.into_the_tails(count, emulator.rng) for fit in fits]
    z, weight = (np.concatenate(column) for column in zip(*samples, strict=True))
    sizes = [len(sample[0]) for sample in samples]
    target, model_z = np.repeat(targets, sizes), z[:, : problem.likelihood.model_dimension]
    from_mean = -np.repeat([fit.weight @ fit.log_likelihood for fit in fits], sizes)

    effects, failing = np.zeros((len(z), len(emulator.fits))), np.zeros(len(z), dtype=bool)
    for column, name in enumerate(emulator.fits):
        part = problem.likelihood.restricted(name)
        observing = part.observes(target)
        failing |= (observing | part.cuts_prior) & emulator.seems_to_fail(model_z, [name])
        for piece in chunks(observing.sum(), emulator.scales[name].size, 2**21, fewest=64):
            rows = np.flatnonzero(observing)[piece]
            plain, effects[rows, column] = _effect(part, emulator, name, target[rows], z[rows])
            from_mean[rows] += plain
    leverage = np.fmax(np.fmin(np.abs(from_mean), 30), 1)
    share = weight * ~failing * leverage * np.linalg.norm(effects, axis=1) * _SAFETY
    return Audit(model_z, target, split(share, effects**2), weight * failing)


def _effect(
    part: Likelihood, emulator: Emulator, name: str, target: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One field's log L, and its error.

    If the model is smooth, the polynomial's recent misses on true runs give that error. If it is
    not, a run's surprise may hold anywhere in the gaps around that run.
    """
    model_z, errors = z[:, : part.model_dimension], emulator.typical_errors(name)
    predicted, spread = emulator.fits[name](model_z), emulator.fits[name].spread(model_z)
    plain = part(target, z, {name: predicted})

    def change(miss: np.ndarray) -> np.ndarray:
        return part(target, z, {name: predicted + miss}) - plain

    first = emulator.rng.integers(len(errors), size=len(z))
    misses = ((errors[(first + k) % len(errors)].T * spread).T for k in range(_MISSES))
    smooth = np.sqrt(np.mean([change(miss) ** 2 for miss in misses], axis=0))
    surprise, chance = emulator.possible_surprises(name, model_z)
    rough = chance * np.abs(np.expm1(np.fmin(change(surprise), _LARGEST_EFFECT)))
    return plain, np.maximum(np.fmin(smooth, _LARGEST_EFFECT), rough)


def split(share: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Each point's share, divided among the fields as their squared errors are."""
    return share[:, None] * squares / (squares.sum(axis=1, keepdims=True) + 1e-300)
