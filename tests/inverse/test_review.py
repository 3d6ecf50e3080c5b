"""Marginal gains, attribution, unidentified directions, model checks and Bayes factors."""

import json
import subprocess
import sys
import warnings

import numpy as np
import pytest
from inverse import many_parameters as problems
from inverse.known_posteriors import along_a_line
from inverse.many_parameters import Linear, normal_gain
from scipy import stats

import femphys as fp
from femphys.core.truncated_normal import TruncatedNormal

rng_of = np.random.default_rng
TIMES = np.linspace(0, 1, 30)


def infer(known, **settings):
    return fp.infer(fp.vectorised(known.model), known.prior, known.data, **settings)


def within(estimate, truth, largest_error):
    return abs(estimate.value - truth) <= estimate.error <= largest_error


@pytest.mark.parametrize(
    ("method", "dimension", "about", "largest_error"),
    [
        ("grid", 2, [1], 2e-3),
        ("grid", 3, [0, 2], 5e-3),
        ("smc", 10, [3], 0.02),
        ("mcmc", 10, [1, 2], 0.04),
        ("laplace", 10, [0, 4, 5], 0.04),
        ("variational", 10, [1, 2, 3, 4, 5, 6], 0.06),
    ],
)
def test_marginal_gains_of_a_linear_problem(method, dimension, about, largest_error):
    known = Linear(rng_of(0), dimension)
    gain = infer(known, method=method).information_gain(about=[f"x{k}" for k in about])
    assert within(gain, known.gain_of(about=about), largest_error)


@pytest.mark.slow
def test_errors_of_marginal_gains_hold():
    hits = []
    for seed in range(120):
        rng = rng_of(seed)
        known = Linear(rng, 8)
        about = sorted(rng.permutation(8)[: 1 + seed % 6])
        post = infer(known, method=["smc", "mcmc", "laplace", "smc", "mcmc"][seed % 5], seed=seed)
        gain = post.information_gain(about=[f"x{k}" for k in about])
        hits.append(within(gain, known.gain_of(about=about), 0.1))
    assert np.mean(hits) >= 0.95


def test_marginal_gains_with_several_modes_and_on_a_thin_ridge():
    post = infer(problems.eight_modes(rng_of(0), 5))
    each = along_a_line(stats.norm(0.3), np.square, 1.0, 0.05, [(-3, 3)])[1]
    assert within(post.information_gain(about="x0"), each, 0.02)
    assert within(post.information_gain(about=["x1", "x2"]), 2 * each, 0.04)
    gain = infer(problems.ridges(rng_of(0), 4)).information_gain(about=["x0", "x1"])
    assert within(gain, problems.ridges(rng_of(0), 2).gain, 0.05)


def test_marginal_gain_within_a_joint_prior():
    """Only a is observed, and b is known through its correlation with it."""
    model, data = fp.vectorised(lambda a, b: {"y": a}), {"y": fp.Observed(1.0, std=0.5)}
    covariance = [[1, 0.8], [0.8, 1]]
    post = fp.infer(model, {("a", "b"): stats.multivariate_normal([0, 0], covariance)}, data)
    truth = normal_gain(np.array([0.8 * 0.8]), np.array([[1 - 0.64 * 0.8]]))
    assert within(post.information_gain(about="b"), truth, 2e-3)

    # Whatever the prior, all that is learnt is about a.
    post = fp.infer(model, {("a", "b"): TruncatedNormal([0, 0], covariance, lower=0)}, data)
    assert within(post.information_gain(about="a"), post.information_gain().value, 0.08)


def test_marginal_gains_are_against_the_prior_that_failures_leave():
    model = fp.vectorised(lambda a, b: {"y": np.where(b > 0.3, np.nan, a)})
    prior, data = dict.fromkeys("ab", stats.norm()), {"y": fp.Observed(1.0, std=0.5)}
    post = fp.infer(model, prior, data, failures="impossible")
    assert within(post.information_gain(about="b"), 0, 0.1)


def test_a_fixed_grid_has_marginal_gains_too():
    known = Linear(rng_of(0), 2, std=1.0)
    gain = infer(known, grid=fp.FixedGrid(50)).information_gain(about="x0")
    assert within(gain, known.gain_of(about=[0]), 2e-3)


@pytest.mark.parametrize(("about", "cause"), [("x9", "Unknown free parameter"), ([], "at least")])
def test_about_must_name_parameters(about, cause):
    with pytest.raises(fp.InputError, match=cause):
        infer(Linear(rng_of(0), 2)).information_gain(about=about)


def test_attribution_of_three_fields_by_default():
    known = Linear(rng_of(0), 5, fields="abc", rows=3)
    shares, gain = infer(known).attribution(), known.gain_of
    shapley = (gain("a") + gain("a", "b", "c") - gain("b", "c")) / 3 + (
        gain("a", "b") - gain("b") + gain("a", "c") - gain("c")
    ) / 6
    assert within(shares.alone["a"], gain("a"), 0.05)
    assert within(shares.on_top["a"], gain() - gain("b", "c"), 0.05)
    assert within(shares.shapley["a"], shapley, 0.05)
    assert sum(s.value for s in shares.shapley.values()) == pytest.approx(shares.total.value)


def test_shapley_shares_of_many_fields_need_all_subsets():
    known = Linear(rng_of(0), 1, fields="abcde")
    shares = infer(known).attribution()
    assert list(shares.on_top) == list("abcde")
    assert 'subsets="all"' in str(shares)
    assert list(infer(known, subsets="all").attribution().shapley) == list("abcde")


@pytest.mark.parametrize("method", ["grid", "smc"])
@pytest.mark.parametrize("marginal", [stats.norm(), stats.uniform(0, 20), stats.lognorm(0.5)])
def test_a_sum_leaves_the_difference_open_until_a_second_field_sees_one_term(method, marginal):
    model = fp.vectorised(lambda x1, x2: {"y": np.outer(x1 + x2, TIMES), "direct": x1})
    data = fp.synthesise(model, {"x1": 0.7, "x2": 0.9}, std={"y": 0.1, "direct": 0.05})
    post = fp.infer(model, {"x1": marginal, "x2": marginal}, data, method=method)
    assert [str(direction) for direction in post.unidentified("y")] == ["x1 - x2"]
    assert [str(direction) for direction in post.unidentified("direct")] == ["x2"]
    assert post.unidentified() == []


def test_a_product_is_open_in_logs_and_an_unused_parameter_alone():
    model = fp.vectorised(lambda a, b, c, d: {"y": np.column_stack([a * b, d])})
    prior = dict.fromkeys("abcd", stats.uniform(0.5, 3))
    post = fp.infer(model, prior, {"y": fp.Observed([2, 1], std=0.01)})
    assert [str(direction) for direction in post.unidentified()] == ["log(a) - log(b)", "c"]


@fp.vectorised
def lines(a, b):
    return {"y": a[:, None] + np.outer(b, TIMES), "direct": a}


def noisy(values):
    return values + 0.05 * rng_of(0).standard_normal(len(TIMES))


@pytest.mark.parametrize(
    ("data", "kind", "words"),
    [
        ({"y": fp.Observed(noisy(np.sin(6 * TIMES)), 0.05)}, "fit", "cannot fit y"),
        ({"y": fp.Observed(noisy(0.4 * (TIMES == 1)), 0.05)}, "fit", "y"),
        ({"y": fp.Observed(noisy(np.sin(6 * TIMES)), stats.loguniform(0.01, 1))}, "fit", "pattern"),
        (
            {"y": fp.Observed(noisy(TIMES), 0.05), "direct": fp.Observed(0.13, 0.02)},
            "conflict",
            "y and direct ask for different parameters",
        ),
        ({"y": fp.Observed(noisy(6 * TIMES), 0.05)}, "prior", "push b to the upper edge"),
    ],
)
def test_a_failed_check_is_the_first_thing_said(data, kind, words):
    with pytest.warns(fp.ModelCheckWarning, match=words):
        post = fp.infer(lines, dict.fromkeys("ab", stats.norm()), data)
    assert kind in [check.kind for check in post.checks.failed]
    assert str(post).startswith("Warning: Do not rely on this posterior")
    assert post.summary()["model_checks"]["passed"] is False


def test_a_right_model_rarely_fails_a_check():
    """Three kinds of check, each wrong once in 1,000."""
    with warnings.catch_warnings(action="ignore"):
        posts = (infer(Linear(rng_of(seed), 2, "ab", rows=20)) for seed in range(100))
        assert sum(not post.checks.passed for post in posts) <= 1


def test_data_without_noise_and_outliers_under_student_noise_pass():
    prior = dict.fromkeys("ab", stats.norm())
    assert fp.infer(lines, prior, {"y": fp.Observed(TIMES, 0.5)}).checks.passed
    outlier = noisy(TIMES) + 5 * (TIMES == 1)
    assert fp.infer(lines, prior, {"y": fp.Observed(outlier, fp.Noise(0.05, dof=4))}).checks.passed


@pytest.mark.filterwarnings("ignore::femphys.ModelCheckWarning")
def test_bayes_factor_of_nested_linear_models():
    data = {"y": fp.Observed(noisy(0.4 * TIMES), 0.05)}
    sloped = fp.infer(lines, dict.fromkeys("ab", stats.norm()), data)
    flat = fp.infer(lambda a: {"y": a + 0 * TIMES}, {"a": stats.norm()}, data)
    covariance = 0.05**2 * np.eye(len(TIMES)) + 1
    truth = [
        stats.multivariate_normal(cov=covariance + extra).logpdf(data["y"].values)
        for extra in (np.outer(TIMES, TIMES), 0)
    ]
    factor = fp.bayes_factor(sloped, flat, names=("a slope", "a constant"))
    assert within(factor.log, truth[0] - truth[1], 2e-3)
    assert "favour a slope over a constant very strongly" in str(factor)
    assert factor.adequate == (True, False)
    other = fp.infer(lines, dict.fromkeys("ab", stats.norm()), {"y": fp.Observed(TIMES, 0.05)})
    with pytest.raises(fp.InputError, match="same data"):
        fp.bayes_factor(sloped, other)


STUDY = """
[model]
python = "model.py:model"
[parameters]
a = { distribution = "normal", mean = 0, std = 1 }
b = { distribution = "normal", mean = 0, std = 1 }
c = { distribution = "normal", mean = 0, std = 1 }
d = { distribution = "normal", mean = 0, std = 1 }
[fields.y]
values = [1, 1, 3]
std = 0.1
[fields.w]
values = [0.5, 0.2]
std = 0.1
[attribution]
about = ["c"]
[comparison]
settings = { bend = 2 }
"""
MODEL = """
def model(a, b, c, d, bend=0):
    return {"y": [a + b, a + b, a + b + bend], "w": [c, d]}
"""


def test_a_study_opens_with_the_failed_check_and_reports_the_rest(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    (tmp_path / "model.py").write_text(MODEL)
    command = [sys.executable, "-m", "femphys", "study", "study.toml", "--out", "out"]
    job = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)
    printed = job.stdout
    assert job.returncode == 3
    assert printed.startswith("Warning: Do not rely on this posterior")
    assert "unidentified: a - b" in printed
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    about = summary["about"]["information_gain"]["y+w"]
    truth = normal_gain(np.array([0.5 / 1.01]), np.array([[0.01 / 1.01]]))
    assert abs(about["value"] - truth) <= about["error"]
    assert summary["comparison"]["log_bayes_factor"]["value"] < -100
    report = (tmp_path / "out/report.html").read_text()
    assert report.index("Do not rely") < report.index("nats")
