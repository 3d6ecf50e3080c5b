"""Failed runs. The model is y = x under a standard normal prior, so all values are closed forms."""

import numpy as np
import pytest
from scipy import integrate, stats

import femphys as fp

PRIOR = {"a": stats.norm(), "b": stats.norm()}
STD = 0.1


def failing_where(fails, kind):
    def model(a, b):
        return {"y": np.stack([np.where(fails(a, b), np.nan, a), b], axis=-1)}

    def raising(a, b):
        if fails(a, b):
            raise fp.RunFailed("the solver diverged")
        return model(a, b)

    raising.expensive = kind == "expensive"
    return fp.vectorised(model) if kind == "vectorised" else raising


def gain(observed, upper=np.inf):
    """Of one parameter whose prior is cut at `upper`."""
    mean, std = observed / (1 + STD**2), STD / np.hypot(1, STD)
    posterior = stats.truncnorm(-np.inf, (upper - mean) / std, mean, std)
    prior = stats.truncnorm(-np.inf, upper)
    density = lambda x: posterior.pdf(x) * (posterior.logpdf(x) - prior.logpdf(x))  # noqa: E731
    return integrate.quad(density, mean - 9 * std, min(upper, mean + 9 * std))[0]


def infer(fails, kind, observed=0.0, **options):
    data = {"y": fp.Observed([observed, 0], STD)}
    return fp.infer(failing_where(fails, kind), PRIOR, data, **options)


kinds = pytest.mark.parametrize("kind", ["vectorised", "plain", "expensive"])


@kinds
def test_failures_far_from_the_posterior_are_counted_and_change_nothing(kind):
    posterior = infer(lambda a, b: a + b > 2, kind)
    assert posterior.runs.failed > 0
    assert posterior.failures[0].parameters.keys() == {"a", "b"}
    assert posterior.information_gain().value == pytest.approx(2 * gain(0), abs=1e-3)
    assert posterior.prior_mass_removed.value == 0


@kinds
def test_scattered_failures_are_bridged(kind):
    posterior = infer(lambda a, b: np.sin(1e9 * (a + 0.77 * b)) > 0.99, kind)
    assert posterior.information_gain().value == pytest.approx(2 * gain(0), abs=1e-3)


@kinds
def test_failures_in_the_posterior_stop_the_analysis_and_name_the_region(kind):
    with pytest.raises(fp.Untrustworthy, match=r"fails where.* a from 0\.[12]\d* to .*impossible"):
        infer(lambda a, b: a > 0.15, kind)


def test_failures_in_a_tail_stop_it_without_spending_all_runs():
    """The posterior has 2% of its mass there, which no number of runs can make up for."""
    with pytest.raises(fp.Untrustworthy, match="fails where") as refusal:
        infer(lambda a, b: a > 0.2, "expensive")
    assert refusal.value.estimate.runs.new < 500


@pytest.mark.parametrize("wrap", [lambda model: model, fp.vectorised])
def test_a_second_mode_among_the_failures_stops_it_too(wrap):
    model = wrap(lambda a, b: {"y": np.stack([np.where(a < -0.5, np.nan, a**2), b], axis=-1)})
    with pytest.raises(fp.Untrustworthy, match="fails where"):
        fp.infer(model, PRIOR, {"y": fp.Observed([1, 0], 0.01)})


@pytest.mark.parametrize(
    ("kind", "edge", "observed"),
    [
        ("vectorised", 0.15, 0.1),
        ("plain", 0.15, 0.1),
        ("plain", 1, -1),
        ("expensive", 2, 0),
        ("expensive", 1, -1),
    ],
)
def test_impossible_parameters_are_cut_from_the_prior(kind, edge, observed):
    posterior = infer(lambda a, b: a > edge, kind, observed, failures="impossible")
    found, removed = posterior.information_gain(), posterior.prior_mass_removed
    assert abs(found.value - gain(observed, edge) - gain(0)) <= found.error <= 1e-3
    assert abs(removed.value - stats.norm.sf(edge)) <= removed.error
    assert posterior.sample(2000)["a"].max() <= edge + 1e-3


@kinds
def test_a_model_that_always_fails_says_so(kind):
    with pytest.raises(fp.FemphysError, match="fail"):
        infer(lambda a, b: np.isfinite(a), kind)
