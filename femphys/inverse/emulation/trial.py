"""The last test of a polynomial in many parameters, where it can bend around a jump unnoticed."""

from collections.abc import Sequence

import numpy as np

from femphys.core.prior import Prior
from femphys.inverse.fit import Fit
from femphys.inverse.likelihood import Fields
from femphys.surrogates.emulation.emulator import Emulator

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
    return np.where(prior.log_density(z)[:, None] > -np.inf, z, far)


def passes_trial(emulator: Emulator, fits: Sequence[Fit], focus: Fields) -> bool:
    """Whether it predicts fresh runs around the posteriors about as well as it expects to."""
    polynomials, first = emulator.fits, len(emulator.z)
    typical = {n: np.mean(p.sizes(emulator.typical_errors(n)) ** 2) for n, p in polynomials.items()}
    count = min(4 + 2 * emulator.prior.dimension, emulator.runs.remaining // 2)
    emulator.add(outward(emulator.prior, fits, count, emulator.rng), focus)
    z = emulator.z[first:]
    for name, polynomial in polynomials.items():
        misses = polynomial.sizes(polynomial(z) - emulator.outputs[name][first:])
        expected = np.sqrt(typical[name]) * polynomial.spread(z)
        if np.any(misses > np.maximum(_UNEXPECTED * expected, _NOTICEABLE)):
            return False
    return True
