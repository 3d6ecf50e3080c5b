"""Least predictions under relative noise, whose log L has a pole where a prediction is zero.

Far from its runs a polynomial crosses zero again and again, and a grid would chase each pole. A
floor removes them. It lies so far short of a datum that no posterior has mass below it.
"""

import numpy as np

from femphys.inverse.likelihood import Fields, Likelihood

_DEVIATIONS = 40  # beyond twice those by which the best run misses all data together


def floors_of(likelihood: Likelihood, outputs: Fields) -> Fields:
    """For the fields that need one, given the `outputs` of the model's runs."""
    terms = likelihood.terms
    relative = [term for term in terms if term.observed.flat_noise.relative is not None]
    is_plain = all(t.observed.noise.level is None and t.levels.tolist() == [1] for t in terms)
    if not relative or not is_plain:
        return {}
    shortfall = 0.0
    for term in terms:
        noise, values = term.observed.flat_noise, term.values[0]
        predicted = term.observed.select(term.field, outputs[term.field])
        shortfall += noise.log_density(values, values) - noise.log_density(values, predicted)
    least = np.fmin.reduce(shortfall, initial=1e12)
    deviations, floors = _DEVIATIONS + 2 * np.sqrt(2 * max(least, 0)), {}
    for term in (term for term in relative if term.observed.noise.dof is None):
        noise, values = term.observed.flat_noise, term.values[0]
        below = (values - deviations * noise.std) / (1 + deviations * noise.relative)
        floor = np.full(term.observed.values.shape, -np.inf)
        floor[term.observed.present] = np.where(below > 0, below, -np.inf)
        floors[term.field] = floor.reshape(outputs[term.field].shape[1:])
    return floors
