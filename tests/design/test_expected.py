"""Expected information, against the closed forms and quadratures of problems.py."""

import numpy as np
import pytest
from design.problems import PROBLEMS, gaussian_gain, scalar_gain
from figures import figure, near
from scipy import stats

import femphys as fp
from femphys.core.noise import FlatNoise
from femphys.design.experiment.features import Part
from femphys.models import Biaxial, Cube

HARD = ["five sums in a box", "bent ridges", "thin ring", "nuisance", "thin product, read often"]
CUBE_PRIOR = {"young": stats.norm(1e4, 1e3), "poisson": stats.uniform(0.1, 0.3)}
CUBE_NOISE = {"displacement": 2e-4, "current": 1e-3}
NORMALS = {name: stats.norm() for name in "abc"}
FIRST, SECOND = np.array([[3.0, 1, 0], [0, 2, 0]]), np.array([[0.0, 4, 5], [1, 0, 1]])


@fp.vectorised
def two_fields(a, b, c):
    x = np.stack([a, b, c], axis=-1)
    return {"first": x @ FIRST.T, "second": x @ SECOND.T, "blind": np.ones_like(x)}


def agrees(found, exact, tolerance=0.03):
    return abs(found.value - exact) <= found.error <= tolerance


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in HARD)) for name in PROBLEMS]
)
def test_known_answers(name):
    problem = PROBLEMS[name]()
    found, tolerance = problem.solve(), 0.01 if len(problem.prior) <= 2 else 0.03
    target, met = f"{problem.exact:.3f} ± {tolerance}", agrees(found, problem.exact, tolerance)
    figure(f"Expected information: {name}", target, found, met)


@pytest.mark.parametrize("name", ["linear, 20 nats", "ten, 5 nats", "product", "two modes"])
def test_a_plain_callable_needs_few_runs(name):
    problem = PROBLEMS[name]()
    found = problem.solve(vectorised=False)
    assert agrees(found, problem.exact)
    assert found.runs.new < 300


def test_a_kink_is_sampled_without_a_surrogate():
    found = fp.expected_information(lambda x: {"y": abs(x)}, {"x": stats.norm()}, {"y": 0.1})
    assert agrees(found, scalar_gain(stats.halfnorm.cdf, 0, 9, 0.1), 0.01)


@pytest.mark.slow
def test_errors_hold_over_seeds():
    ratios = []
    for name in PROBLEMS.keys() - HARD:
        problem = PROBLEMS[name]()
        found = [problem.solve(seed=seed) for seed in range(20)]
        ratios.append([abs(each.value - problem.exact) / each.error for each in found])
    assert np.mean(np.array(ratios) <= 1) >= 0.95
    assert np.min(np.sum(np.array(ratios) <= 1, axis=1)) >= 17
    assert np.max(ratios) < 3


def test_subsets_parameters_and_riig():
    noise = {"first": 1, "second": 1, "blind": 1}
    found = fp.expected_information(two_fields, NORMALS, noise, each_parameter=True)
    both, base = np.vstack([FIRST, SECOND]), gaussian_gain(FIRST)
    assert isinstance(found, fp.Estimate)
    assert agrees(found, gaussian_gain(both))
    assert agrees(found.information_gain("second", about="c"), gaussian_gain(SECOND, [2]))
    assert agrees(found.information_gain("first", about="c"), 0)
    assert agrees(found.information_gain("blind"), 0)
    assert agrees(found.riig("first", "second"), gaussian_gain(both) / base - 1)
    assert agrees(found.increase("first", "blind"), 0, 0.06)
    assert np.isnan(found.riig("blind", "first").value)
    assert "first+second" in found.summary()["expected_information"]
    assert "About c" in repr(found)


def test_correlated_noise_and_a_correlated_prior():
    covariance, spread = np.array([[1, 0.9], [0.9, 1]]), np.eye(3) + 2
    prior = {("a", "b", "c"): stats.multivariate_normal([1, 2, 3], spread)}
    noise = {"first": fp.Noise(covariance=covariance)}
    found = fp.expected_information(two_fields, prior, noise, each_parameter=True)
    after = np.linalg.inv(np.linalg.inv(spread) + FIRST.T @ np.linalg.solve(covariance, FIRST))
    assert agrees(found, np.log(np.linalg.det(spread) / np.linalg.det(after)) / 2)
    assert agrees(found.information_gain(about="c"), np.log(spread[2, 2] / after[2, 2]) / 2)


def test_a_joint_prior_known_only_by_its_density():
    class Square:
        def rvs(self, size, random_state):
            return random_state.random((size, 2))

        def logpdf(self, x):
            return stats.uniform.logpdf(x).sum(axis=-1)

    model = fp.vectorised(lambda a, b: {"y": np.stack([a, b], axis=-1)})
    found = fp.expected_information(model, {("a", "b"): Square()}, {"y": 0.2}, "b", tolerance=0.03)
    assert agrees(found, scalar_gain(stats.uniform.cdf, 0, 1, 0.2))


@pytest.mark.parametrize("about", [None, "c"])
def test_on_top_of_data(about):
    """For a linear model the increase does not depend on the data's values."""
    data, columns = {"first": fp.Observed([4.0, -1.0], std=1)}, about and [2]
    found = fp.expected_information(two_fields, NORMALS, {"second": 1}, about, given=data)
    exact = gaussian_gain(np.vstack([FIRST, SECOND]), columns) - gaussian_gain(FIRST, columns)
    assert agrees(found, exact)
    assert found.given == ("first",)


def test_on_top_of_a_posterior_with_two_modes():
    model = fp.vectorised(lambda x: {"square": x**2, "sign": np.tanh(50 * x)})
    prior = {"x": stats.norm()}
    post = fp.infer(model, prior, {"square": fp.Observed(1.0, std=0.05)})
    assert agrees(fp.expected_information(model, prior, {"sign": 0.1}, given=post), np.log(2), 0.01)


def test_failed_runs_stop_it_or_cut_the_prior():
    model = fp.vectorised(lambda a, b: {"y": np.where(a > 0, a, np.nan)})
    arguments = model, {"a": stats.norm(), "b": stats.norm()}, {"y": 0.05}
    with pytest.raises(fp.Untrustworthy, match=r"fail on 50.*a from -.*impossible"):
        fp.expected_information(*arguments)
    found = fp.expected_information(*arguments, each_parameter=True, failures="impossible")
    assert agrees(found, scalar_gain(stats.halfnorm.cdf, 0, 9, 0.05), 0.01)
    assert agrees(found.information_gain(about="b"), 0, 0.01)


def test_too_few_runs_keep_the_estimate_and_the_runs():
    with pytest.raises(fp.Untrustworthy) as caught:
        fp.expected_information(
            lambda x: {"y": abs(x)}, {"x": stats.norm()}, {"y": 1e-4}, max_runs=40
        )
    assert caught.value.runs.used <= 40
    assert caught.value.estimate.value == pytest.approx(8.5, abs=1)


def test_many_outputs_of_five_parameters_in_a_hundred_runs():
    times = np.linspace(0.05, 2, 300)

    def decay(a, b, c, d, e):
        a, b, c, d, e = (np.expand_dims(p, -1) for p in (a, b, c, d, e))
        return {"u": a * np.exp(-b * times) + c * times, "v": d * times / (e + times) + a * b / 4}

    prior, noise = {name: stats.lognorm(0.2) for name in "abcde"}, {"u": 0.1, "v": 0.05}
    options = {"each_parameter": True, "tolerance": 0.1}
    cheap = fp.expected_information(decay, prior, noise, max_runs=100, **options)
    assert cheap.runs.new <= 100
    exact = fp.expected_information(fp.vectorised(decay), prior, noise, "e", tolerance=0.03)
    difference = cheap.information_gain(about="e") - exact
    assert abs(difference.value) <= difference.error


def test_the_biaxial_reference(reference, tissue):
    row = reference("biaxial")["noisy_information"]["rows"][6]
    sheet, noise = Biaxial(row["angles"]), {"strain": row["noise_sd"]}
    found = fp.expected_information(sheet, tissue, noise, each_parameter=True)
    values = [found.information_gain(about=name).value for name in (None, "k1", "k2")]
    expected = [row["I_joint"], row["I_k1"], row["I_k2"]]
    near("Biaxial test, information about both, k1 and k2", values, expected, 0.01)


@pytest.mark.filterwarnings("ignore::femphys.ModelCheckWarning")
def test_on_the_cube_fields_only_add_and_realised_gains_average_to_it():
    found = fp.expected_information(Cube(), CUBE_PRIOR, CUBE_NOISE)
    assert all(found.value > found.information_gain(name).value for name in CUBE_NOISE)
    gains = []
    for seed, point in enumerate(stats.qmc.Sobol(2, rng=0).random(32)):
        truth = {name: CUBE_PRIOR[name].ppf(p) for name, p in zip(CUBE_PRIOR, point, strict=True)}
        data = fp.synthesise(Cube(), truth, std=CUBE_NOISE, seed=seed)
        post = fp.infer(Cube(), CUBE_PRIOR, data, tolerance=0.02)
        gains.append([post.information_gain(subset).value for subset in found.subsets])
    expected = np.array([found.information_gain(subset).value for subset in found.subsets])
    assert np.all(np.abs(np.mean(gains, axis=0) - expected) < 2 * stats.sem(gains))


def test_two_ranks_give_the_same_answer(mpirun):
    source = (
        "import femphys as fp; from scipy import stats\n"
        "found = fp.expected_information(lambda x: {'y': x**3}, {'x': stats.norm()}, {'y': 0.5})\n"
    )
    scope = {}
    exec(source, scope)
    mpirun(source + f"assert abs(found.value - {scope['found'].value!r}) < 1e-9")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"noise": {"frist": 1}}, "Did you mean 'first'"),
        ({"noise": 0.1}, "must be a dict"),
        ({"noise": {"first": 0}}, "must be positive"),
        ({"noise": {"first": [1, 2, 3]}}, "does not fit"),
        ({"about": "d"}, "Unknown free parameter"),
        ({"tolerance": 0}, "tolerance"),
        ({"given": {"first": [1, 2]}}, "Observed"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.expected_information(two_fields, NORMALS, **{"noise": {"first": 1}} | options)


@pytest.mark.parametrize(("relative", "level"), [(None, None), (0.1, None), (None, -1), (0.1, -1)])
def test_log_likelihoods_by_matrix_product_equal_the_noise_s_own(relative, level):
    rng = np.random.default_rng(0)
    features, y = rng.uniform(0.5, 2, (50, 4)), rng.uniform(0.5, 2, (7, 4))
    noise = FlatNoise(np.ones(2), relative and np.full(2, relative))
    part = Part(slice(1, 3), noise, level, 0.0, None)
    difference = part.powers(y) @ part.by_power(features).T - part.log_likelihood(
        y[:, None], features
    )
    assert np.ptp(difference, axis=1).max() < 1e-12  # a constant for each row of data
