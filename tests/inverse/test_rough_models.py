"""Expensive models with jumps and kinks. Expected values come from dense quadrature."""

import itertools

import numpy as np
import pytest
from figures import figure
from known_posteriors import expensive
from rough_posteriors import rough_problem
from scipy import stats
from tangled_posteriors import tangled_problem

import femphys as fp
from femphys.surrogates.emulation.gaps import chances
from femphys.surrogates.emulation.patchwork import Patchwork


def outcome(seed, dimension, tolerance, make=rough_problem):
    """The larger miss, of gain and evidence, over the stated error; None if it is refused."""
    known = make(seed, dimension)
    try:
        post = fp.infer(
            expensive(known.model), known.prior, known.data, tolerance=tolerance, seed=seed
        )
    except fp.Untrustworthy:
        return None
    pairs = (post.information_gain(), known.gain), (post.log_evidence, known.log_evidence)
    return max(abs(found.value - exact) / found.error for found, exact in pairs)


@pytest.mark.parametrize(("dimension", "count"), [(1, 16), (2, 4)])
def test_a_few_rough_models_are_answered_within_their_errors(dimension, count):
    assert max(outcome(seed, dimension, 0.01) for seed in range(count)) <= 1


@pytest.mark.parametrize("seed", [0, 156])
def test_a_second_mode_behind_a_jump_is_found_among_six_parameters(seed):
    assert outcome(seed, 6, 0.1) <= 1


@pytest.mark.parametrize("seed", range(3))
def test_curved_jumps_and_many_contacts_are_answered_within_their_errors(seed):
    assert outcome(seed, 4, 0.1, tangled_problem) <= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "dimension", "tolerance", "count"),
    [
        (rough_problem, 1, 1e-3, 100),
        (rough_problem, 2, 0.01, 100),
        (rough_problem, 3, 0.02, 40),
        (rough_problem, 6, 0.1, 100),
        (tangled_problem, 5, 0.1, 40),
        (tangled_problem, 10, 0.1, 20),
    ],
)
def test_errors_hold_on_rough_models(make, dimension, tolerance, count):
    outcomes = [outcome(seed, dimension, tolerance, make) for seed in range(1000, 1000 + count)]
    kinds = "jumps and kinks" if make is rough_problem else "curved jumps, contacts and waves"
    held = [ratio <= 1 for ratio in outcomes if ratio is not None]
    figure(
        f"Errors that hold: {kinds}, dimension {dimension}, tolerance {tolerance}",
        "92%",
        f"{sum(held)} of {len(held)}; {count - len(held)} refused",
        np.mean(held) >= 0.92,
    )


@pytest.mark.parametrize("seed", range(2))
def test_a_jump_in_the_tail_is_not_taken_for_a_smooth_rise(seed):
    """The data cut the prior of a at 1.8, and b is linear-Gaussian."""
    model = expensive(lambda a, b: {"y": 1 + 0.1 * b + 3 * (a > 1.8)})
    prior, data = {"a": stats.norm(), "b": stats.norm()}, {"y": fp.Observed(1, std=0.1)}
    post = fp.infer(model, prior, data, tolerance=0.01, max_runs=400, seed=seed)
    exact = -stats.norm.logcdf(1.8) + (np.log(2) - 0.5) / 2
    assert abs(post.information_gain().value - exact) <= post.information_gain().error
    assert np.abs(post.predict()["y"] - 1).max() < 0.5
    assert np.mean(post.sample(4000)["a"] > 1.9) < 0.005


def test_each_field_of_a_rough_model_gets_its_own_gain():
    """u tells only whether the sum exceeds 0.4, and v is linear-Gaussian in the difference."""
    model = expensive(lambda a, b: {"u": float(a + b > 0.4), "v": a - b, "unseen": a + 2 * b})
    data = {"u": fp.Observed(0, std=0.05), "v": fp.Observed(0, std=1)}
    post = fp.infer(model, {"a": stats.norm(), "b": stats.norm()}, data, tolerance=0.02)
    u, v = -stats.norm.logcdf(0.4 / np.sqrt(2)), (np.log(3) - 2 / 3) / 2
    for fields, exact in [(["u"], u), (["v"], v), (["u", "v"], u + v)]:
        found = post.information_gain(*fields)
        assert abs(found.value - exact) <= found.error <= 0.02
    mean = post.mean["a"] + 2 * post.mean["b"]
    assert post.predict()["unseen"].mean() == pytest.approx(mean, abs=0.3)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_patches_are_exact_on_either_side_of_a_jump(dimension):
    def output(z):
        return np.stack([z.sum(axis=1) ** 2 + 50 * (z[:, 0] > 0.3), z[:, -1]], axis=1)

    runs, z = np.random.default_rng(0).uniform(-1, 1, (2, 60 * 3**dimension, dimension))
    patchwork = Patchwork(runs, {"y": output(runs)}, {"y": np.ones(2)}, np.eye(dimension))
    corners, chance = patchwork.around(z)
    beyond = runs[corners, 0] > 0.3
    one_side = beyond.all(axis=1) | ~beyond.any(axis=1)
    misses = np.abs(patchwork(z)["y"] - output(z)).max(axis=1)
    assert np.quantile(misses[one_side], 0.97) < 0.01
    assert chance.sum(axis=1) == pytest.approx(1)


def test_the_chance_of_a_runs_side_falls_in_a_straight_line():
    runs = np.array([[0.0], [1.0], [3.0], [9.0]])
    assert chances(np.array([[1.5]]), runs)[0] == pytest.approx([0, 0.75, 0.25, 0])


def test_rounded_output_is_averaged_out():
    """Linear-Gaussian but for a rounding to a thirtieth of the noise."""
    slopes = np.linspace(1, 2, 8)
    model = expensive(lambda a, b: {"y": np.round(a * slopes + b * slopes**2, 2)})
    data = {"y": fp.Observed(np.zeros(8), std=0.3)}
    post = fp.infer(model, {"a": stats.norm(), "b": stats.norm()}, data, tolerance=0.02)
    design = np.stack([slopes, slopes**2]) / 0.3
    covariance = np.linalg.inv(np.eye(2) + design @ design.T)
    exact = (np.trace(covariance) - 2 - np.linalg.slogdet(covariance)[1]) / 2
    assert abs(post.information_gain().value - exact) <= post.information_gain().error
    assert post.runs.new < 600


def test_sobol_indices_through_a_kink():
    """max(a, 0) has the variance 1/2 - 1/(2 pi)."""
    prior = {"a": stats.norm(), "b": stats.norm()}
    model = expensive(lambda a, b: {"y": 3 * max(a, 0) + b})
    found = fp.sobol(model, prior, tolerance=0.003).first["y"]["a"]
    variance = 9 * (0.5 - 0.5 / np.pi)
    assert abs(found.value - variance / (variance + 1)) <= found.error <= 0.003


def test_expected_information_through_a_jump():
    """One reading tells the side of a, worth its entropy, and the other is linear-Gaussian."""
    model = expensive(lambda a, b: {"y": [20.0 * (a > 0.5), 2 * b]})
    prior = {"a": stats.norm(), "b": stats.norm()}
    found = fp.expected_information(model, prior, {"y": 1}, tolerance=0.05).information_gain()
    exact = stats.bernoulli(stats.norm.sf(0.5)).entropy() + np.log(5) / 2
    assert abs(found.value - exact) <= found.error <= 0.05


def test_a_field_that_is_not_observed_may_hold_nan():
    """The jump cuts the posterior N(0, 1/2) at 0.5."""
    model = expensive(lambda a: {"y": a + 30 * (a > 0.5), "extra": [a, np.nan]})
    data = {"y": fp.Observed(0, 1)}
    post = fp.infer(model, {"a": stats.norm()}, data, max_runs=120, tolerance=0.01)
    exact = stats.norm.logpdf(0, 0, np.sqrt(2)) + stats.norm.logcdf(0.5 * np.sqrt(2))
    assert "patchwork" in post.route
    assert abs(post.log_evidence.value - exact) <= post.log_evidence.error


def _answer(analysis, *arguments, **options):
    """The result, or the estimate of a refusal, and whether it was refused."""
    try:
        return analysis(*arguments, **options), False
    except fp.Untrustworthy as refusal:
        return refusal.estimate, True


def _rough_models(count, dimension=5):
    """Each as an expensive model and as a vectorised one, with its prior and noise."""
    for seed in range(1000, 1000 + count):
        known = (rough_problem, tangled_problem)[seed // 4 % 2](seed, dimension)
        dear = expensive(lambda model=known.model, **x: model(**x))
        yield seed, dear, fp.vectorised(known.model), known.prior, {"y": known.data["y"].std}


@pytest.mark.slow
def test_errors_of_sobol_indices_hold_on_rough_models():
    """Against sampling of the model itself. The estimates of refusals count too."""
    held, refused = [], 0
    for seed, dear, cheap, prior, _ in _rough_models(32):
        found, is_refused = _answer(fp.sobol, dear, prior, tolerance=0.02, seed=seed)
        exact, refused = _answer(fp.sobol, cheap, prior, tolerance=0.002)[0], refused + is_refused
        for kind, name in itertools.product(("first", "total"), prior):
            miss = getattr(found, kind)["y"][name] - getattr(exact, kind)["y"][name]
            held.append(np.mean(np.abs(miss.value) <= miss.error))
    what = "Errors that hold: Sobol' indices, dimension 5, tolerance 0.02"
    figure(what, "92%", f"{np.mean(held):.1%}; {refused} of 32 refused", np.mean(held) >= 0.92)


@pytest.mark.slow
def test_errors_of_expected_gains_hold_on_rough_models():
    """Against the model itself, at a third of the tolerance."""
    held = []
    for seed, dear, cheap, prior, noise in _rough_models(40):
        found, is_refused = _answer(
            fp.expected_information, dear, prior, noise, tolerance=0.05, seed=seed
        )
        if not is_refused:
            exact = _answer(
                fp.expected_information, cheap, prior, noise, tolerance=0.015, max_runs=10**8
            )[0]
            held.append(abs(found.value - exact.value) <= np.hypot(found.error, exact.error))
    what = "Errors that hold: expected information, dimension 5, tolerance 0.05"
    figure(
        what, "92%", f"{sum(held)} of {len(held)}; {40 - len(held)} refused", np.mean(held) >= 0.92
    )
