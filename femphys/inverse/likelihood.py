"""The likelihood of several fields, for many posteriors ("targets") at once.

log L = sum over the target's fields of log p(observed | predicted).
"""

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from femphys.core.errors import InputError, unknown_name
from femphys.core.observed import Observed
from femphys.core.prior import Prior
from femphys.runs.outcomes import Fields


@dataclass(frozen=True)
class Term:
    """One field's data, in variants that share the shape and the noise of `observed`."""

    field: str
    observed: Observed
    values: np.ndarray  # (variants, observations)
    levels: np.ndarray  # (variants,), each multiplying the noise
    variant: np.ndarray  # (targets,), or -1 for a target without this term


class Likelihood:
    """`prior` is the model's prior followed by any unknown noise levels; z has all its columns.

    With `cuts_prior`, a failure in any term counts for all targets, so that they share one prior.
    """

    def __init__(self, model_prior: Prior, terms: Sequence[Term], cuts_prior: bool) -> None:
        self.terms, self.cuts_prior = list(terms), cuts_prior
        self.count = len(terms[0].variant)
        self.model_dimension = model_prior.dimension
        levels = {term.field: term.observed.noise.level for term in terms}
        self.prior = with_noise_levels(model_prior, levels)

    @classmethod
    def of_subsets(
        cls,
        model_prior: Prior,
        data: Mapping[str, Observed],
        subsets: Sequence[Sequence[str]],
        cuts_prior: bool,
    ) -> "Likelihood":
        """One target for each subset of the fields."""
        terms = [
            Term(
                field,
                observed,
                observed.flat_values[None],
                np.ones(1),
                np.array([0 if field in subset else -1 for subset in subsets]),
            )
            for field, observed in data.items()
        ]
        return cls(model_prior, terms, cuts_prior)

    def __call__(self, target: Any, z: np.ndarray, fields: Fields) -> np.ndarray:
        """log L of each row's target, given the model's fields at z. NaN where a run failed."""
        total = np.zeros(len(z))
        for term, rows, observed, predicted, level in self._parts(target, z, fields):
            total[rows] += term.observed.flat_noise.log_density(observed, predicted, level)
        for term in self.terms if self.cuts_prior else ():
            total[np.isnan(_predicted(term, fields).sum(axis=1))] = np.nan
        return total

    def residuals(self, target: int, z: np.ndarray, fields: Fields) -> np.ndarray:
        """One target's misfits in units of its noise, of shape (points, observations)."""
        parts = [
            term.observed.flat_noise.whiten(predicted - observed, observed, level)
            for term, _, observed, predicted, level in self._parts(target, z, fields)
        ]
        return np.hstack([np.empty((len(z), 0)), *parts])

    def restricted(self, field: str) -> "Likelihood":
        """The part that one field contributes."""
        part = copy.copy(self)
        part.terms = [term for term in self.terms if term.field == field]
        return part

    def observes(self, target: Any) -> np.ndarray:
        """Whether each of these targets has any data."""
        return np.any([term.variant[target] >= 0 for term in self.terms], axis=0)

    @functools.cached_property
    def kinds(self) -> np.ndarray:
        """For each target a number, which those share that observe the same fields."""
        fields = dict.fromkeys(term.field for term in self.terms)
        observed = [self.restricted(field).observes(np.arange(self.count)) for field in fields]
        return np.unique(observed, axis=1, return_inverse=True)[1]

    def fields_of(self, target: Any) -> set[str]:
        """Those that the likelihood of any of these targets looks at."""
        used = (t for t in self.terms if self.cuts_prior or np.any(t.variant[target] >= 0))
        return {term.field for term in used}

    def scales(self) -> Fields:
        """The least noise on each output, NaN for those that no target observes."""
        scales: Fields = {}
        for term in self.terms:
            scale = term.observed.std * term.levels.min()
            scale = np.where(scale == 0, np.nanmax(scale) or 1, scale)
            scales[term.field] = np.fmin(scale, scales.get(term.field, np.nan))
        return scales

    def _parts(self, target: Any, z: np.ndarray, fields: Fields) -> list[tuple[Any, ...]]:
        x = self.prior.from_normal(z) if self.prior.dimension > self.model_dimension else z
        parts = []
        for term in self.terms:
            variant = term.variant[target]
            used = variant >= 0
            if not np.any(used):
                continue
            rows = slice(None) if np.all(used) else np.flatnonzero(used)
            if np.ndim(variant):
                variant = variant[rows] if len(term.values) > 1 else 0
            level = term.levels[variant]
            if term.observed.noise.level is not None:
                level = level * x[rows, self.prior.names.index(level_name(term.field))]
            parts.append((term, rows, term.values[variant], _predicted(term, fields)[rows], level))
        return parts


def with_noise_levels(prior: Prior, levels: Mapping[str, Any]) -> Prior:
    """The prior, followed by the noise levels of those fields that have a distribution for one."""
    unknown = {level_name(field): level for field, level in levels.items() if level is not None}
    for name in unknown.keys() & {*prior.names, *prior.fixed}:
        raise InputError(f"{name!r} names a noise level. Rename the model's parameter.")
    return Prior({**prior, **unknown}) if unknown else prior


def level_name(field: str) -> str:
    """The parameter that stands for a field's unknown noise level."""
    return f"{field}_noise"


def _predicted(term: Term, fields: Fields) -> np.ndarray:
    if term.field not in fields:
        raise unknown_name("model field", term.field, fields)
    return term.observed.select(term.field, fields[term.field])
