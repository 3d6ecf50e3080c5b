"""What true runs at random points say about a posterior that was found on a surrogate.

    ∫ g L prior = ∫ g L̃ prior + mean of g (L - L̃) prior / q

The first term is known from the surrogate's L̃. So only the difference is sampled, and the density q
of the points can reach beyond the surrogate's posterior, to mass that it has lost.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from femphys.core.estimate import Estimate
from femphys.inverse.fit import Fit
from femphys.inverse.likelihood import Fields
from femphys.inverse.problem import Problem
from femphys.inverse.sampling.mixture import Mixture
from femphys.inverse.sampling.proposal import Proposal

_ASTRAY = 0.4  # the share of the points that come from a blurred copy of the posterior
_SHAPING_DRAWS = 1024
_DEVIATIONS = 3.0
_UNSEEN = 2  # points' worth of the posterior may differ where none has landed


class Correction:
    """Of a `fit` on the `surrogate`. `run` gives the true fields at points of the model's z."""

    def __init__(
        self,
        fit: Fit,
        surrogate: Problem,
        target: int,
        run: Callable[[np.ndarray], Fields],
        most: int,
        rng: np.random.Generator,
    ) -> None:
        self._fit, self._target, self.most = fit, target, most
        self._exact = Problem(surrogate.likelihood, run)
        even = np.full(_SHAPING_DRAWS, 1 / _SHAPING_DRAWS)
        blurred = Proposal(Mixture.fit(fit.draw(_SHAPING_DRAWS, rng), even, _SHAPING_DRAWS / 4))
        astray = rng.random((most, 1)) < _ASTRAY
        self._z = z = np.where(astray, blurred.draw(most, rng), fit.draw(most, rng))
        self._approximate = np.fmax(surrogate.log_likelihood(target, z), -np.inf)
        log_prior = surrogate.prior.log_density(z) - fit.log_evidence.value
        self._log_weight = log_prior - np.logaddexp(
            np.log(_ASTRAY) + blurred.log_density(z),
            np.log(1 - _ASTRAY) + log_prior + self._approximate,
        )
        self._true = np.empty(0)

    def __len__(self) -> int:
        return len(self._true)

    def extend(self, count: int) -> None:
        """Run the model until it has `count` points, and estimate again."""
        z = self._z[len(self) : count]
        with np.errstate(invalid="ignore"):  # what the prior excludes is not run
            true = self._exact.log_density(self._target, z) - self._exact.prior.log_density(z)
        self._true = np.append(self._true, true)
        count, centre = len(self), self._fit.weight @ self._fit.log_likelihood
        logs = np.stack([np.fmax(self._true, -np.inf), self._approximate[:count]])
        weights = np.exp(np.minimum(self._log_weight[:count] + logs, 50))
        self._moved = weights[0] - weights[1]
        self._lifted = np.subtract(*(weights * np.where(weights > 0, logs - centre, 0)))
        self._hidden = float(np.mean(weights[1] * np.isnan(self._true)))

        self._mass = max(1 + self._moved.mean(), 1 / count)
        self._shift = self._lifted.mean() / self._mass  # of the mean log L
        # Each point's pull on the evidence and on the gain.
        pulls = self._moved, self._lifted - (self._shift + 1) * self._moved
        self._spread = _DEVIATIONS * max(pull.std() for pull in pulls) / self._mass
        self.error = float(self._spread / np.sqrt(count) + _UNSEEN / count)

    @property
    def failing(self) -> float:
        """The share of the posterior that is in doubt because runs fail there."""
        return 0.0 if self._exact.likelihood.cuts_prior else self._hidden

    def runs_for(self, tolerance: float) -> float:
        """About how many it takes to bring the scatter within a tolerance."""
        return float(self._spread / tolerance) ** 2

    def applied(self) -> Fit:
        """The fit with its new estimates, and its points tilted to the new means of z and log L."""
        fit, log_mass = self._fit, float(np.log(self._mass))
        traits = np.column_stack([fit.z, np.where(fit.weight > 0, fit.log_likelihood, 0)])
        mean = fit.weight @ traits
        traits -= mean
        of_z = self._moved @ (self._z[: len(self)] - mean[:-1]) / len(self) / self._mass
        slopes = np.linalg.lstsq(traits.T * fit.weight @ traits, np.append(of_z, self._shift))[0]
        tilt = np.clip(traits @ slopes, -3, 3)
        tilt -= special.logsumexp(tilt, b=fit.weight)
        corrected = replace(
            fit,
            weight=fit.weight * np.exp(tilt),
            log_likelihood=fit.log_likelihood + tilt + log_mass,
            log_evidence=fit.log_evidence + Estimate(log_mass, 0.0),
            gain=Estimate(max(float(fit.gain.value + self._shift - log_mass), 0.0), fit.gain.error),
            hidden=self._hidden,
        )
        return corrected.with_more_error(self.error)
