"""Expected values are from tests/reference/sensitivity.json, or from finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize
from surrogates.published import PRIOR, columns

import femphys as fp
from femphys.sensitivity import sobol_distribution
from femphys.surrogates import Constraint, Experiments, GaussianProcess, bounded, increasing
from femphys.surrogates.process.kernel import Likelihood
from femphys.surrogates.surrogate import DEVIATIONS

LIKELIEST = GaussianProcess(hyperparameters="likeliest")


def fitted(rows=None, learner=LIKELIEST, **physics):
    return Experiments(columns("experiments", slice(rows)), "porosity", PRIOR, **physics).fit(
        learner
    )


def assert_indices(surrogate, expected, of_the_mean):
    mean = fp.sobol(surrogate, PRIOR, tolerance=0.002)
    drawn = sobol_distribution(surrogate, draws=1000)
    for kind in ("first", "total"):
        for at, name in enumerate(PRIOR):
            index, draws = getattr(mean, kind)["porosity"][name], getattr(drawn, kind)[name].draws
            assert abs(index.value - expected[f"posterior_mean_{kind}"][at]) < of_the_mean
            assert draws.mean() == pytest.approx(expected[kind]["mean"][at], abs=0.01)
            assert draws.std() == pytest.approx(expected[kind]["sd"][at], rel=0.15)
            ends = [expected[kind][end][at] for end in ("q025", "q975")]
            assert np.quantile(draws, [0.025, 0.975]) == pytest.approx(ends, abs=0.02)


def test_fixed_hyperparameters(reference):
    expected = reference("sensitivity")["fff_gp_fixed"]
    hyper = [*expected["length_scales"], expected["signal_variance"], expected["noise_variance"]]
    surrogate = fitted()
    process = replace(surrogate.parts[0], hyper=np.log([hyper]))
    surrogate = replace(surrogate, parts=(process,))
    points = np.array(expected["points"])
    assert process.log_marginal_likelihood == pytest.approx(-31.018248, abs=1e-4)
    assert surrogate.mean(points) == pytest.approx(expected["mean_porosity"], abs=1e-7)
    assert surrogate.variance(points) ** 0.5 == pytest.approx(
        expected["latent_sd_porosity"], abs=1e-7
    )
    assert_indices(surrogate, expected, 0.002)


@pytest.mark.parametrize(("case", "rows"), [("fff_gp", 39), ("fff_gp_first_30_rows", 30)])
def test_the_better_of_two_optima_is_found(reference, case, rows):
    expected, surrogate = reference("sensitivity")[case], fitted(rows)
    found = surrogate.parts[0].log_marginal_likelihood
    assert found == pytest.approx(expected["log_marginal_likelihood"], abs=0.01)
    assert_indices(surrogate, expected, 0.002)


def test_discrepancy_and_warm_start(reference):
    expected = reference("sensitivity")["fff_gp_discrepancy"]
    surrogate = fitted(simulator=columns("runs", slice(1, None)))
    found = surrogate.parts[1].log_marginal_likelihood
    assert found == pytest.approx(expected["log_marginal_likelihood"], abs=0.2)
    assert_indices(surrogate, expected, 0.01)
    runs = columns("runs", slice(1, None, 9))
    (warm,) = fitted(learner=replace(LIKELIEST, update="warm_start"), simulator=runs).parts
    assert min(abs(warm.log_marginal_likelihood + np.array([27.932, 28.208]))) < 0.01


def test_the_penalty_moves_the_optimum(reference):
    expected = reference("sensitivity")["fff_gp_active_penalty"]
    constraints = [bounded(0, 0.187777, at=columns("runs"))]
    first_rows = columns("experiments", slice(12))
    experiments = Experiments(first_rows, "porosity", PRIOR, constraints=constraints)
    for at, weight in enumerate(expected["lambda"]):
        surrogate = experiments.fit(replace(LIKELIEST, penalty_weight=weight))
        found = surrogate.parts[0].log_marginal_likelihood
        assert found == pytest.approx(expected["log_marginal_likelihood"][at], abs=0.03)
        violations = experiments.violations(replace(surrogate, projection=None))
        assert violations == pytest.approx([expected["penalty"][at]], abs=1e-4)
        assert experiments.violations(surrogate) == pytest.approx([0], abs=1e-6)


def test_errors_on_the_last_nine_rows(reference):
    expected, test = reference("sensitivity")["fff_rmse"], columns("experiments", slice(30, None))
    measured = test.pop("porosity")
    for rows, rmse in zip(expected["n"][2:], expected["gp"][2:], strict=True):
        errors = fitted(rows)(**test)["porosity"] - measured
        assert np.sqrt(np.mean(errors**2)) == pytest.approx(rmse, abs=expected["tolerance_abs"])


def test_the_gradient_includes_each_kind_of_constraint():
    constraints = [
        bounded(0.02, 0.04),
        increasing("temperature"),
        Constraint(lambda y, speed: y**2 - 1e-5 * speed, equal=True),
    ]
    experiments = Experiments(columns("experiments"), "porosity", PRIOR, constraints=constraints)
    y, penalties = experiments.y, [(3e3, checks) for checks in experiments.checks]
    points = experiments.box.scaled(experiments.x)
    likelihood = Likelihood(points, (y - y.mean()) / y.std(), y.mean(), y.std(), penalties)
    hyper = np.log([0.4, 0.7, 2.0, 0.1])
    value, gradient = likelihood.with_gradient(hyper)
    assert value == pytest.approx(likelihood(hyper[None])[0])
    assert value < replace(likelihood, penalties=())(hyper[None])[0] - 10
    differences = optimize.approx_fprime(hyper, lambda h: likelihood(h[None])[0], 1e-6)
    assert gradient == pytest.approx(differences, abs=1e-3)


def test_draws_have_the_posteriors_mean_and_variance():
    surrogate = fitted(learner=GaussianProcess())
    points = {"temperature": np.array([220, 240, 212]), "speed": np.array([20, 30, 45])}
    draws = np.hstack([surrogate.draw(500, seed)(**points)["porosity"] for seed in range(8)])
    prediction = surrogate.predict(**points)
    assert np.all(np.abs(draws.mean(axis=1) - prediction.value) < 0.03 * prediction.error)
    assert DEVIATIONS * draws.std(axis=1) == pytest.approx(prediction.error, rel=0.1)
