"""Expected values are closed forms, or the published indices of the printing study."""

import numpy as np
import pytest
from scipy import stats
from sensitivity.closed_forms import coverage, exponential, g_function, waves
from surrogates.published import PRIOR, columns

import femphys as fp
from femphys.sensitivity import sobol_distribution
from femphys.surrogates import Experiments, GaussianProcess, Network


def test_the_default_surrogates_intervals_cover_the_truth():
    cases = [exponential(), waves(), g_function((0, 1))]
    held = [coverage(case, count, range(100, 106)) for case in cases for count in (6, 12, 30)]
    assert np.all(np.mean(held, axis=0) >= 0.95)


@pytest.mark.parametrize(
    "learner", [GaussianProcess(hyperparameters="likeliest"), Network(members=1, steps=300)]
)
def test_so_do_those_of_overconfident_learners(learner):
    held = [coverage(case, 8, range(100, 104), learner) for case in (exponential(), waves())]
    assert np.all(np.mean(held, axis=0) >= 0.95)


def test_printing_has_the_published_indices():
    first = sobol_distribution(Experiments(columns("experiments"), "porosity", PRIOR).fit()).first
    assert [index.mean for index in first.values()] == pytest.approx([0.26, 0.63], abs=0.03)
    assert all(index.sampling_error < index.std / 10 for index in first.values())


def test_quadrature_and_sampling_agree_draw_by_draw():
    experiments = Experiments(columns("experiments"), "porosity", PRIOR)
    surrogate, settings = experiments.fit(), {"draws": 20, "second_order": True}
    same = PRIOR | {"speed": stats.beta(1, 1, 15, 31)}
    exact, sampled = (sobol_distribution(surrogate, p, **settings) for p in (PRIOR, same))
    assert (exact.method, sampled.method) == ("quadrature", "sampling")
    for kind, key in [("first", "speed"), ("total", "speed"), ("second", ("speed", "temperature"))]:
        one, other = getattr(exact, kind)[key], getattr(sampled, kind)[key]
        assert np.sqrt(np.mean((one.draws - other.draws) ** 2)) < other.sampling_error


def test_a_prior_may_fix_or_reorder_inputs():
    a, b, c = np.random.default_rng(0).random((3, 30))
    surrogate = Experiments({"a": a, "b": b, "c": c, "y": a + b * c}, "y", list("abc")).fit()
    first = sobol_distribution(
        surrogate, {"c": stats.uniform(), "b": 0.5, "a": stats.uniform()}
    ).first
    assert [first["a"].mean, first["c"].mean] == pytest.approx([0.8, 0.2], abs=0.01)


@pytest.mark.parametrize("tie", [lambda a: a, lambda a: 4 * a * (1 - a)], ids=["line", "season"])
def test_dependent_inputs_need_a_stated_distribution(tie):
    a, noise = np.random.default_rng(0).random((2, 40))
    b = tie(a) + 0.2 * noise
    surrogate = Experiments({"a": a, "b": b, "y": a + b}, "y", ["a", "b"]).fit()
    with pytest.raises(fp.InputError, match="depend on each other"):
        sobol_distribution(surrogate)
    indices = sobol_distribution(surrogate, "uniform")
    assert indices.distribution["a"].startswith("uniform from")
    expected = np.ptp(a) ** 2 / (np.ptp(a) ** 2 + np.ptp(b) ** 2)
    assert indices.first["a"].mean == pytest.approx(expected, abs=0.01)


def test_observed_marginals():
    rng = np.random.default_rng(0)
    a, flag = rng.random(40) ** 3, 1.0 * (rng.random(40) < 0.2)
    surrogate = Experiments({"a": a, "flag": flag, "y": a + flag}, "y", ["a", "flag"]).fit()
    indices = sobol_distribution(surrogate, "observed", draws=20)
    assert indices.first["a"].mean == pytest.approx(a.var() / (a.var() + flag.var()), abs=0.01)
    assert indices.distribution["flag"] == "as observed, from 0 to 1"
