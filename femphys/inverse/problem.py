"""What an inference method is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from femphys.core.chunks import chunks
from femphys.core.prior import Prior
from femphys.inverse.fit import Fit, resample
from femphys.inverse.likelihood import Fields, Likelihood

_NUMBERS_PER_BATCH = 100_000  # small enough to stay in the processor's cache


@dataclass(frozen=True)
class Problem:
    """Posteriors to find. `source` is the model or its surrogate, in the model prior's z."""

    likelihood: Likelihood
    source: Callable[[np.ndarray], Fields]

    @property
    def prior(self) -> Prior:
        return self.likelihood.prior

    @property
    def width(self) -> int:
        """Of the largest field."""
        return max(term.observed.values.size for term in self.likelihood.terms)

    def predict(self, target: Any, z: np.ndarray) -> Fields:
        """At least the targets' fields. Neighbours that differ only in noise levels share a run."""
        model_z = z[:, : self.likelihood.model_dimension]
        new = np.append(True, np.any(model_z[1:] != model_z[:-1], axis=1))
        if new.all():
            return self._fields(target, model_z)
        fields = self._fields(target, model_z[new])
        return {name: field[new.cumsum() - 1] for name, field in fields.items()}

    def _fields(self, target: Any, model_z: np.ndarray) -> Fields:
        return self.source(model_z)

    def fields_at_draws(self, target: int, z: np.ndarray) -> Fields:
        """All of the model's fields, observed or not, at draws from a target's posterior."""
        return self.source(z[:, : self.likelihood.model_dimension])

    def predictions(
        self, target: int, fit: Fit, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, Fields]:
        """Draws of z from a target's posterior, and the fields there."""
        rows = rng.permutation(resample(fit.weight, count, rng))
        distinct, inverse = np.unique(rows, return_inverse=True)
        fields = self.fields_at_draws(target, fit.z[distinct])
        return fit.z[rows], {name: field[inverse] for name, field in fields.items()}

    def log_likelihood(self, target: Any, z: np.ndarray) -> np.ndarray:
        """For one target, or one for each row. NaN where a run failed."""
        result = np.empty(len(z))
        for group in self._groups(target, len(z)):
            for piece in chunks(len(group), self.width, _NUMBERS_PER_BATCH, fewest=128):
                rows = group[piece]
                targets = target[rows] if np.ndim(target) else target
                result[rows] = self._log_likelihood(targets, z[rows])
        return result

    def _groups(self, target: Any, count: int) -> list[np.ndarray]:
        """Rows to evaluate together: all, since a model gives all fields at once."""
        return [np.arange(count)]

    def _log_likelihood(self, target: Any, z: np.ndarray) -> np.ndarray:
        return self.likelihood(target, z, self.predict(target, z))

    def log_density(self, target: Any, z: np.ndarray) -> np.ndarray:
        """log(prior * likelihood). What the prior excludes is minus infinity, and never run."""
        total = self.prior.log_density(z)
        rows = slice(None) if self.prior.is_standard else np.flatnonzero(total > -np.inf)
        total[rows] += self.log_likelihood(target[rows] if np.ndim(target) else target, z[rows])
        return total

    def with_noise_levels(self, model_z: np.ndarray, fit: Fit) -> np.ndarray:
        """Points of the model's z, with any unknown noise levels at their mean in `fit`."""
        levels = fit.weight @ fit.z[:, model_z.shape[1] :]
        return np.hstack([model_z, np.tile(levels, (len(model_z), 1))])

    def model_residuals(self, target: int, fit: Fit) -> Callable[[np.ndarray], np.ndarray]:
        """A target's misfits in units of its noise, as a function of the model's z."""
        return lambda model_z: self.likelihood.residuals(
            target, self.with_noise_levels(model_z, fit), self.predict(target, model_z)
        )


#: method(problem, targets, tolerances, seed): a fit for each target, its gain within tolerance.
Method = Callable[[Problem, np.ndarray, np.ndarray, int], list[Fit]]
