"""Everyday formulas that are smooth but steep over their priors, run as expensive models.

The expected values come from the same formulas at every point of a grid, with no surrogate.
"""

import functools

import known_posteriors
import numpy as np
import pytest

import femphys as fp

HOURS = np.array([0.25, 0.5, 1, 2, 4, 6, 8, 12, 24])
DRUG = {
    "uptake": fp.log_normal(median=1, factor=2),
    "clearance": fp.log_normal(median=4, factor=1.6),
    "volume": fp.log_uniform(10, 100),
}
LEVELS = np.array([0.981, 1.615, 2.484, 2.744, 2.290, 2.026, 1.781, 1.163, 0.307])
SECONDS = np.linspace(0.2, 10, 20)


def drug(uptake, clearance, volume):
    a, k, v = (np.expand_dims(x, -1) for x in (uptake, clearance / volume, volume))
    left = (a * np.exp(-12 * k) - k * np.exp(-12 * a)) / (a - k)
    level = 100 / v * a / (a - k) * (np.exp(-k * HOURS) - np.exp(-a * HOURS))
    return {"level": level, "urine": 100 * (1 - left[..., 0])}


def oscillator(frequency, damping):
    frequency, damping = np.expand_dims(frequency, -1), np.expand_dims(damping, -1)
    return {"y": np.exp(-damping * SECONDS) * np.cos(frequency * SECONDS)}


def expensive(formula):
    return known_posteriors.expensive(functools.partial(formula))  # the formula stays cheap


def agree(first, second):
    return np.all(np.abs(first.value - second.value) <= first.error + second.error)


@pytest.mark.parametrize(
    "noise", [fp.Noise(relative=0.08), pytest.param(0.15, marks=pytest.mark.slow)]
)
def test_a_field_that_says_little_is_followed_into_the_tails(noise):
    data = {"level": fp.Observed(LEVELS, noise), "urine": fp.Observed(67, 3)}
    found, exact = fp.infer(expensive(drug), DRUG, data), fp.infer(fp.vectorised(drug), DRUG, data)
    assert all(agree(found.information_gain(s), exact.information_gain(s)) for s in exact.subsets)


@pytest.mark.filterwarnings("ignore::femphys.ModelCheckWarning")
def test_no_floor_hides_a_gross_outlier():
    """One datum is a hundred times too large, and pulls the posterior as it should."""

    def decay(rate, size):
        return {"y": np.expand_dims(size, -1) * np.exp(-np.multiply.outer(rate, [1, 2, 3]))}

    prior = {"rate": fp.uniform(0.9, 1.1), "size": fp.uniform(0.9, 1.1)}
    data = {"y": fp.Observed([0.37, 13.5, 0.05], fp.Noise(relative=0.2))}
    found, exact = (fp.infer(wrap(decay), prior, data) for wrap in (expensive, fp.vectorised))
    assert agree(found.log_evidence, exact.log_evidence)


def test_six_printed_digits_cost_few_runs():
    def pressure(resistance, compliance):
        r, c = np.expand_dims(resistance, -1), np.expand_dims(compliance, -1)
        return {"p": 120 * np.exp(-np.linspace(0, 0.9, 10) / r / c) + 5 * r}

    def printed(**parameters):
        return {"p": [float(f"{value:g}") for value in pressure(**parameters)["p"]]}

    prior = dict.fromkeys(["resistance", "compliance"], fp.log_normal(median=1.2, factor=1.5))
    values = pressure(1.1, 1.4)["p"] + np.random.default_rng(0).normal(0, 0.6, 10)
    data = {"p": fp.Observed(values, fp.log_uniform(0.3, 10))}
    found = fp.infer(expensive(printed), prior, data)
    exact = fp.infer(fp.vectorised(pressure), prior, data)
    assert agree(found.information_gain(), exact.information_gain())
    assert found.runs.new < 600


def test_sobol_indices_of_an_oscillator():
    prior = {"frequency": fp.uniform(0.5, 6), "damping": fp.log_normal(median=0.2, factor=2)}
    frequency, damping = (each.ppf((np.arange(500) + 0.5) / 500) for each in prior.values())
    y = oscillator(frequency[:, None], damping)["y"]
    found = fp.sobol(expensive(oscillator), prior).first["y"]["frequency"]
    assert agree(found, fp.Estimate(y.mean(axis=1).var(axis=0) / y.var(axis=(0, 1)), 5e-4))


@pytest.mark.slow
def test_expected_gain_of_a_drug_under_relative_noise():
    """Its Fisher matrix is 1 + 2r² times that of noise r on the logarithm: r² nats a parameter."""

    def logarithm(**parameters):
        return {"level": np.log(drug(**parameters)["level"])}

    noise = {"level": fp.Noise(relative=0.08), "urine": 3}
    found = fp.expected_information(fp.vectorised(drug), DRUG, noise).information_gain("level")
    near = fp.expected_information(fp.vectorised(logarithm), DRUG, {"level": 0.08})
    assert abs(found.value - near.value) <= found.error + near.error + 3 * 0.08**2
