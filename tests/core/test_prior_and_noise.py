"""Priors, noise and estimates, against SciPy's own densities and quantiles."""

import numpy as np
import pytest
from scipy import stats

import femphys as fp
from femphys.core.estimate import relative_increase
from femphys.core.observed import add_noise
from femphys.core.prior import Prior

Z = np.linspace(-5, 5, 21)[:, None]


@pytest.mark.parametrize(
    "distribution",
    [
        stats.norm(3, scale=2),
        stats.uniform(1, 4),
        stats.truncnorm(-1.5, np.inf, loc=15, scale=10),
        stats.truncnorm(6, 9),
        stats.lognorm(0.7, scale=5),
        stats.loguniform(1e-3, 10),
        stats.gamma(2),
    ],
)
def test_normal_coordinates_are_quantiles(distribution):
    prior = Prior({"x": distribution})
    x = prior.from_normal(Z)
    assert x == pytest.approx(distribution.ppf(stats.norm.cdf(Z)), rel=1e-7)
    assert prior.to_normal(x) == pytest.approx(Z, abs=1e-6)


def test_any_joint_distribution_keeps_its_density():
    joint = stats.multivariate_t([1, 2], [[2, 1], [1, 3]], df=6)
    prior = Prior({("a", "b"): joint})
    z = prior.draw(5, np.random.default_rng(0))
    differences = prior.log_density(z) - joint.logpdf(prior.from_normal(z))
    jacobian = np.diff(prior.from_normal(np.array([[0.0, 0], [1, 0], [1, 1]])), axis=0)
    assert differences == pytest.approx(np.log(np.linalg.det(jacobian)))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"x": stats.norm}, "has no numbers"),
        ({"x": stats.norm(0, -1)}, "invalid arguments"),
        ({"x": stats.poisson(3)}, "discrete"),
        ({"x": (0, 1)}, "must be a number or a SciPy distribution"),
        ({"x": 1.0}, "fixes every parameter"),
        ({("x", "y"): stats.multivariate_normal([0, 0, 0])}, "3 dimensions for 2 names"),
        ({"x": stats.norm(), ("x", "y"): stats.multivariate_normal([0, 0])}, "twice"),
    ],
)
def test_a_bad_prior_is_named(prior, message):
    with pytest.raises(fp.InputError, match=message):
        Prior(prior)


@pytest.mark.parametrize(
    ("values", "std", "message"),
    [
        ([1, 2], -1, "negative"),
        ([1, 2], 0, "zero"),
        ([1, 2], np.nan, "finite"),
        ([1, 2], [1, 2, 3], "does not fit"),
        ([[1, 2], [3, 4]], [1, 2], "per observation or per component"),
        ([np.nan], 1, "all missing"),
        ([np.inf], 1, "infinite"),
        ([1, 2], stats.norm(), "positive values"),
        ([1, 2], fp.Noise(covariance=[[1, 2], [2, 1]]), "positive definite"),
    ],
)
def test_bad_observations_are_named(values, std, message):
    with pytest.raises(fp.InputError, match=message):
        fp.Observed(values, std)


def test_relative_noise_in_percent_is_refused_unless_a_level_scales_it():
    for relative in (8, [0.5, 8, np.nan]):
        with pytest.raises(fp.InputError, match=r"For 8%, write 0\.08\."):
            fp.Noise(relative=relative)
    assert fp.Observed(3, fp.Noise(relative=1)).std == 3
    assert fp.Observed(3, fp.Noise(relative=8, level=fp.uniform(0.5, 2))).std == 24


def test_a_std_may_be_per_observation_or_per_component():
    assert fp.Observed(np.ones((3, 2)), [1, 2, 3]).std.tolist() == [[1, 1], [2, 2], [3, 3]]
    assert fp.Observed(np.ones((3, 2)), [1, 2]).std.tolist() == [[1, 2]] * 3


@pytest.mark.parametrize("shape", [(3, 2, 4), (6, 4), (3, 8), (24,), (1, 6, 1, 4)])
def test_data_may_merge_neighbouring_axes_of_the_field(shape):
    field = np.arange(24.0).reshape(3, 2, 4)
    values = np.where(field == 5, np.nan, field).reshape(shape)
    observed = fp.Observed(values, values + 1)
    np.testing.assert_array_equal(observed.select("u", field[None])[0], np.delete(range(24), 5))
    np.testing.assert_array_equal(observed.flat_noise.std, observed.flat_values + 1)


@pytest.mark.parametrize("shape", [(2, 3, 4), (4, 6), (8, 3), (12, 2), (3, 2, 2, 2), (6,)])
def test_data_with_other_axes_than_the_field_are_refused(shape):
    with pytest.raises(fp.InputError, match="but the model returns shape"):
        fp.Observed(np.ones(shape), 1).select("u", np.ones((1, 3, 2, 4)))


def test_synthetic_noise_has_the_snr_and_is_independent_between_fields():
    clean = np.full((5000, 2), 3.0)
    first, second = (add_noise(name, clean, snr=100).values - clean for name in "ab")
    assert stats.kstest(first.ravel(), stats.norm(0, 0.3).cdf).pvalue > 0.01
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.03


def test_estimates_print_to_their_error_and_make_strict_json():
    assert str(fp.Estimate(1.71174, 2.1e-3)) == "1.712 ± 0.003"
    undefined = relative_increase(fp.Estimate(1e-4, 1e-3), fp.Estimate(1.0, 1e-3))
    assert (str(undefined), undefined.to_json()) == ("undefined", {"value": None, "error": None})


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (2.345e-6, 1.8e-8, "(2.35 ± 0.02)e-6"),
        (-1503510.4, 10111.6, "(-1.50 ± 0.02)e6"),
        (3e-9, 1e-8, "0.0000 ± 0.0001"),
    ],
)
def test_an_estimate_keeps_its_digits_in_any_unit(value, error, text):
    assert str(fp.Estimate(value * (1 + 1e-9), error)) == text


def test_a_log_normal_is_described_as_it_was_given():
    words = Prior({"k": fp.log_normal(median=3, factor=2)}).describe()["k"]
    assert words == "log-normal with median 3, 68% within a factor of 2"
