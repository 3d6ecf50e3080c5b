"""Rough models of many parameters. Expected values are closed forms."""

import json

import numpy as np
import pytest
from known_posteriors import expensive
from scipy import stats

import femphys as fp
from femphys.core.prior import Prior
from femphys.inverse.emulation.correction import Correction
from femphys.inverse.likelihood import Likelihood
from femphys.inverse.methods import recipe_for
from femphys.inverse.problem import Problem
from femphys.surrogates.emulation.basis import monomials
from femphys.surrogates.emulation.committee import Committee

TWO_FIELDS = """
import json
from scipy import stats
import femphys as fp

def model(a, b, c, d):
    return {"smooth": [a - b, 2 * c], "rough": [30.0 * (a + b > 0.4), d]}

model.expensive = True
data = {"smooth": fp.Observed([0, 0], std=1), "rough": fp.Observed([0, 0], std=1)}
post = fp.infer(model, dict.fromkeys("abcd", stats.norm()), data)
gains = [post.information_gain(*fields) for fields in (["smooth"], ["rough"], data)]
answer = json.dumps([[gain.value, gain.error] for gain in gains] + [[post.mean["a"], 0.1]])
"""


def linear_gain(slope_squared):
    """Of a standard normal parameter, if its output is observed to be 0 with unit noise."""
    return (np.log1p(slope_squared) - slope_squared / (1 + slope_squared)) / 2


def test_a_rough_field_spoils_no_smooth_one_on_any_number_of_ranks(mpirun):
    exec(TWO_FIELDS, space := {})
    values, errors = np.transpose(json.loads(space["answer"]))
    border = 0.4 / np.sqrt(2)
    smooth, rough = linear_gain(2) + linear_gain(4), linear_gain(1) - stats.norm.logcdf(border)
    mean = stats.truncnorm.mean(-np.inf, border) / np.sqrt(2)
    assert np.all(np.abs(values - [smooth, rough, smooth + rough, mean]) <= errors)
    assert errors[0] < 0.02
    mpirun(f"{TWO_FIELDS}\nassert answer == {space['answer']!r}")


@pytest.mark.parametrize("curvature", [0, 0.3])
def test_a_committee_follows_a_jump_and_a_kink_far_better_than_a_quadratic(curvature):
    def output(z):
        beyond = z[:, 0] - z[:, 1] + curvature * z[:, 2] ** 2 > 0.5
        return np.stack([z[:, 3] + 10 * beyond, 3 * np.maximum(z[:, 2] + z[:, 4], 0)], axis=1)

    rng = np.random.default_rng(0)
    runs, z, committee = rng.normal(size=(500, 5)), rng.normal(size=(2000, 5)), None
    for _ in range(3):
        fields, scales = {"y": output(runs)}, {"y": np.ones(2)}
        committee = Committee(runs, fields, scales, np.ones(len(runs)), z, rng, committee)
    quadratic = monomials(z) @ np.linalg.lstsq(monomials(runs), output(runs))[0]
    ours, plain = np.quantile(np.abs([committee(z)["y"], quadratic] - output(z)), 0.9, axis=1)
    assert np.all(ours < plain / 10)


def test_true_runs_restore_mass_that_a_surrogate_has_lost():
    """The surrogate cuts the posterior N(0, 1/2) of a at 0.7, and the model does not."""
    prior = Prior.of({"a": stats.norm(), "b": stats.norm()})
    likelihood = Likelihood.of_subsets(prior, {"y": fp.Observed(0, 1)}, [["y"]], False)
    surrogate = Problem(likelihood, lambda z: {"y": z[:, 0] + 50 * (z[:, 0] > 0.7)})
    [fit] = recipe_for("smc", 2).method(surrogate, np.array([0]), np.array([0.01]), 0)
    rng = np.random.default_rng(0)
    correction = Correction(
        fit, surrogate, 0, lambda z: {"y": z[:, 0]}, lambda n: 1 / n, 20_000, rng
    )
    correction.extend(20_000)
    fit, log_evidence = correction.applied(), stats.norm.logpdf(0, 0, np.sqrt(2))
    assert abs(fit.log_evidence.value - log_evidence) <= fit.log_evidence.error < 0.07
    assert abs(fit.gain.value - linear_gain(1)) <= fit.gain.error < 0.07
    assert abs(fit.weight @ fit.z[:, 0]) < 0.1  # and -0.2 on the surrogate


def test_too_few_runs_for_a_rough_model_are_refused_by_name():
    exec(TWO_FIELDS.split("post =")[0], space := {})
    with pytest.raises(fp.Untrustworthy, match=r"no surrogate predicts.*Raise max_runs"):
        fp.infer(space["model"], dict.fromkeys("abcd", stats.norm()), space["data"], max_runs=50)


@expensive
def contact(a, b, c, d):
    return {"y": [3 * max(a + b, 0) + c, 2 * d, 0.0], "side": 20.0 * (a - b > 0.5)}


def test_sobol_indices_through_a_kink_among_four_inputs():
    """With s = a + b, max(s, 0) has the variance 1 - 1/pi."""
    prior, model = dict.fromkeys("abcd", stats.norm()), lambda **x: {"y": contact(**x)["y"]}
    model.expensive = True
    found = fp.sobol(model, prior, tolerance=0.003).first["y"]["c"]
    assert abs(found.value[0] - 1 / (10 - 9 / np.pi)) <= found.error[0] <= 0.003


def test_expected_information_through_a_jump_among_four_parameters():
    """The reading tells a side, which is worth its entropy."""
    prior = dict.fromkeys("abcd", stats.norm())
    found = fp.expected_information(contact, prior, {"side": 1}, tolerance=0.05).information_gain()
    exact = stats.bernoulli(stats.norm.sf(0.5 / np.sqrt(2))).entropy()
    assert abs(found.value - exact) <= found.error <= 0.05


def test_a_far_plateau_that_fits_the_data_is_found():
    """Beyond 2 the first output is 0 again, and holds more mass than the narrow mode at 0."""
    turn = stats.ortho_group.rvs(5, random_state=2)

    def model(**x):
        first, *others = np.array(list(x.values())) @ turn
        return {"y": [100 * first * (first < 2), *2 * np.array(others)]}

    data = {"y": fp.Observed(np.zeros(5), std=1)}
    post = fp.infer(expensive(model), dict.fromkeys("abcde", stats.norm()), data, seed=2)
    masses = (stats.norm.sf(2) + 1 / np.hypot(1, 100)) / 5**2
    exact = np.log(masses) + 5 * stats.norm.logpdf(0)
    assert abs(post.log_evidence.value - exact) <= post.log_evidence.error


def test_whims_of_the_solver_are_borne_and_unobserved_fields_are_true():
    def model(a, b, c, d):
        whim = np.nan if hash(a) % 30 == 0 else 0
        return {"y": [30.0 * (a + b > 0.4) + whim, d], "other": np.exp(3 * c)}

    data = {"y": fp.Observed([0, 0], std=1)}
    post = fp.infer(expensive(model), dict.fromkeys("abcd", stats.norm()), data)
    exact = linear_gain(1) - stats.norm.logcdf(0.4 / np.sqrt(2))
    assert post.runs.failed and "true runs" in post.route
    assert abs(post.information_gain().value - exact) <= post.information_gain().error
    assert np.std(np.log(post.predict()["other"])) == pytest.approx(3, rel=0.3)


@pytest.mark.parametrize("max_runs", [30, 40])
def test_runs_are_kept_back_for_the_trial(max_runs):
    model = expensive(lambda **x: {"y": sum(x.values())})
    prior = dict.fromkeys("abcdefghij", stats.norm())
    gain = fp.infer(model, prior, {"y": fp.Observed(0, 1)}, max_runs=max_runs).information_gain()
    assert abs(gain.value - linear_gain(10)) <= gain.error
