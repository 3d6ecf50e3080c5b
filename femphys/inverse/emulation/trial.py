"""The last test of a polynomial in many parameters, where it can bend around a jump unnoticed."""

from collections.abc import Sequence

import numpy as np

from femphys.core.prior import Prior
from femphys.inverse.fit import Fit
from femphys.inverse.likelihood import Fields, Likelihood
from femphys.surrogates.emulation.emulator import Emulator
from femphys.surrogates.emulation.field import FieldFit
from femphys.surrogates.emulation.placement import supported

SLACK = 3.0  # of the noise: outputs so near the posterior's count as the same
_CHANCES = 2
_UNEXPECTED = 5.0  # times the expected miss. Smooth models stay below 3.5
_NOTICEABLE = 0.3  # of the noise


def outward(prior: Prior, fits: Sequence[Fit], count: int, rng: np.random.Generator) -> np.ndarray:
    """Points of the model's z at all stages of the way from some posteriors to the prior."""
    pool = np.vstack(
        [fit.draw(count, rng) for fit in fits if len(fit.z)] or [prior.draw(count, rng)]
    )
    near, far = rng.choice(pool, count)[:, : prior.dimension], prior.draw(count, rng)
    way = (np.arange(count)[:, None] + 0.5) / count
    z = np.sqrt(1 - way**2) * near + way * far
    return supported(prior, z, far)


class Trial:
    """`suspects` are the fields whose polynomials have yet to pass."""

    def __init__(self, emulator: Emulator) -> None:
        self._emulator, self._left = emulator, _CHANCES
        self.suspects = set() if emulator.is_enclosed else set(emulator.fits)

    @property
    def runs(self) -> int:
        """Those that the next trial should have."""
        return (4 + 2 * self._emulator.prior.dimension) * bool(self.suspects and self._left)

    def hold(self, fits: Sequence[Fit], focus: Fields) -> bool:
        """Run the model around the posteriors, if a trial is due, and say whether one was.

        A polynomial passes if it predicts those runs about as well as it expects to, and if no run
        is odd.
        """
        emulator, first = self._emulator, len(self._emulator.z)
        if (count := min(self.runs, emulator.runs.remaining)) < 4:
            return False
        before = {n: (emulator.fits[n], emulator.typical_errors(n)) for n in self.suspects}
        emulator.add(outward(emulator.prior, fits, count, emulator.rng), focus)
        z, self._left = emulator.z[first:], self._left - 1
        for name, (polynomial, typical) in before.items():
            misses = polynomial.sizes(polynomial(z) - emulator.outputs[name][first:])
            expected = np.sqrt(np.mean(polynomial.sizes(typical) ** 2)) * polynomial.spread(z)
            is_expected = np.all(misses <= np.maximum(_UNEXPECTED * expected, _NOTICEABLE))
            if is_expected and not len(odd_runs(emulator.fits[name], focus[name])):
                self.suspects.remove(name)
        return True

    def discredits(self, likelihood: Likelihood) -> np.ndarray:
        """Whether each target observes a suspect."""
        discredited = np.zeros(likelihood.count, dtype=bool)
        for name in self.suspects:
            discredited |= likelihood.restricted(name).observes(np.arange(likelihood.count))
        return discredited


def odd_runs(fit: FieldFit, focus: np.ndarray) -> np.ndarray:
    """The z of runs beside which a mode could lie.

    Their surprise exceeds their distance from the outputs at the points `focus`.
    """
    away = fit.sizes(fit.outputs - np.median(fit(focus), axis=0))
    return fit.z[fit.jumps > away + SLACK]
