"""What true runs at random points say about a posterior that was found on a surrogate.

    ∫ g L prior = ∫ g L̃ prior + mean of g (L - L̃) prior / q

The first term is known from the surrogate's L̃. So only the difference is sampled, and the density q
of the points can reach beyond the surrogate's posterior, to mass that it has lost.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from femphys.core.estimate import Estimate
from femphys.inverse.fit import Fit, resample
from femphys.inverse.likelihood import Fields
from femphys.inverse.problem import Problem
from femphys.inverse.sampling.mixture import Mixture
from femphys.inverse.sampling.proposal import Proposal

_ASTRAY = 0.4  # the share of the points that come from a blurred copy of the posterior
_SHAPING_DRAWS = 1024
_KEPT = 1000  # runs, or about so many, for predictions
_DEVIATIONS = 3.0


@dataclass(frozen=True)
class Witnessed(Problem):
    """A surrogate's problem that predicts by weighted true runs, and so gets every field right."""

    z: np.ndarray
    weight: np.ndarray
    fields: Fields

    def predictions(
        self, target: int, fit: Fit, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, Fields]:
        rows = rng.permutation(resample(self.weight, count, rng))
        return self.z[rows], {name: field[rows] for name, field in self.fields.items()}


class Correction:
    """Of a `fit` on the `surrogate`. `run` gives the true fields at points of the model's z.

    `unseen(n)` is the error from places where none of n points has landed.
    """

    def __init__(
        self,
        fit: Fit,
        surrogate: Problem,
        target: int,
        run: Callable[[np.ndarray], Fields],
        unseen: Callable[[int], float],
        most: int,
        rng: np.random.Generator,
    ) -> None:
        self._fit, self._target, self.most = fit, target, most
        self._surrogate, self._run, self._likelihood = surrogate, run, surrogate.likelihood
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
        self._unseen = unseen
        self._true, self._kept = np.empty(0), list[tuple[np.ndarray, Fields]]()

    def __len__(self) -> int:
        return len(self._true)

    def extend(self, count: int) -> None:
        """Run the model until it has `count` points, and estimate again."""
        z = self._z[len(self) : count]
        true = np.full(len(z), -np.inf)
        if len(rows := np.flatnonzero(self._likelihood.prior.log_density(z) > -np.inf)):
            fields = self._run(z[rows, : self._likelihood.model_dimension])
            true[rows] = self._likelihood(self._target, z[rows], fields)
            self._kept += [(len(self) + rows, fields)] * (len(self) < _KEPT)
        self._true = np.append(self._true, true)
        count, centre = len(self), self._fit.weight @ self._fit.log_likelihood
        logs = np.stack([np.fmax(self._true, -np.inf), self._approximate[:count]])
        weights = np.exp(np.minimum(self._log_weight[:count] + logs, 50))
        self._weight, self._moved = weights[0], weights[0] - weights[1]
        self._lifted = np.subtract(*(weights * np.where(weights > 0, logs - centre, 0)))
        self._hidden = float(np.mean(weights[1] * np.isnan(self._true)))

        self._mass = max(1 + self._moved.mean(), 1 / count)
        self._shift = self._lifted.mean() / self._mass  # of the mean log L
        # Each point's pull on the evidence and on the gain.
        pulls = self._moved, self._lifted - (self._shift + 1) * self._moved
        self._spread = _DEVIATIONS * max(pull.std() for pull in pulls) / self._mass
        self.error = float(self._spread / np.sqrt(count) + self._unseen(count))

    @property
    def failing(self) -> float:
        """The share of the posterior that is in doubt because runs fail there."""
        return 0.0 if self._likelihood.cuts_prior else self._hidden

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

    def witnessed(self) -> Problem:
        if not any(self._weight[rows].any() for rows, _ in self._kept):
            return self._surrogate
        rows = np.concatenate([rows for rows, _ in self._kept])
        fields = {n: np.concatenate([own[n] for _, own in self._kept]) for n in self._kept[0][1]}
        source = self._surrogate.source
        return Witnessed(self._likelihood, source, self._z[rows], self._weight[rows], fields)
