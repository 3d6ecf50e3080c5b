"""Expected values are closed forms: see closed_forms.py."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sensitivity.closed_forms import corner, g_function, ishigami, log_normal, misses, product

import femphys as fp
from femphys.sensitivity import SobolDesign

UNIT = {"a": stats.uniform(), "b": stats.uniform()}


@pytest.mark.parametrize(
    ("case", "seeds", "tolerance"),
    [
        (ishigami(), 20, 0.01),
        (g_function(), 20, 0.01),
        (corner(), 30, 0.03),
        (log_normal(), 20, 0.05),
        (g_function(np.arange(30.0)), 2, 0.03),
    ],
    ids=["ishigami", "g", "discontinuous", "heavy tail", "30 inputs"],
)
def test_errors_hold_19_times_in_20(case, seeds, tolerance):
    model, prior, first, total = case
    results = [fp.sobol(model, prior, seed=seed, tolerance=tolerance) for seed in range(seeds)]
    distances, errors = np.stack([misses(result, first, total) for result in results], axis=1)
    assert errors.max() <= tolerance
    assert np.mean(distances <= errors) >= 0.95


def test_pairs_and_groups_of_ishigami():
    model, prior, first, total = ishigami()
    indices = fp.sobol(model, prior, second_order=True, groups={"ends": ["x0", "x2"]})
    for index, truth in [
        (indices.second["y"]["x2", "x0"], total[2]),
        (indices.second["y"]["x0", "x1"], 0),
        (indices.first["y"]["ends"], 1 - first[1]),
        (indices.total["y"]["ends"], 1 - first[1]),
    ]:
        assert abs(index.value - truth) <= index.error <= 0.01
    assert "uniform from -3.14159 to 3.14159" in str(indices)
    json.dumps(indices.summary(), allow_nan=False)


def test_a_plain_model_with_fields_of_any_shape():
    slopes = np.arange(1.0, 7).reshape(3, 2)

    def model(a, b, c):
        return {"grid": slopes * a + c * b, "number": a}

    indices = fp.sobol(model, UNIT | {"c": 2}, tolerance=0.03)
    index = indices.first["grid"]["a"]
    assert index.value.shape == index.error.shape == (3, 2)
    assert np.all(np.abs(index.value - slopes**2 / (slopes**2 + 4)) <= index.error)
    assert indices.total["number"]["b"].value == pytest.approx(0, abs=1e-9)
    assert indices.distribution["c"] == "fixed at 2"


@given(st.floats(-40, 40), st.floats(-1e6, 1e6))
def test_indices_do_not_depend_on_the_outputs_unit(exponent, shift):
    model, prior, *_ = ishigami()
    design = SobolDesign(prior, 256)
    y = model(**design.points)["y"]
    first = design.analyse({"y": y, "scaled": 10**exponent * (y + shift)}).first
    assert first["scaled"]["x0"].value == pytest.approx(first["y"]["x0"].value, abs=1e-6)
    assert first["scaled"]["x0"].error == pytest.approx(first["y"]["x0"].error, abs=1e-6)


@pytest.mark.parametrize("max_runs", [None, 500], ids=["sampling", "surrogate"])
def test_constant_outputs_are_flagged_and_small_ones_are_not(max_runs):
    @fp.vectorised
    def model(a, b):
        return {
            "one": np.sin(a) ** 2 + np.cos(a) ** 2,
            "cancelled": (a + b) - a - b,
            "field": np.column_stack([a, 0 * a, 1e-17 * np.sin(1e9 * a * b)]),
            "tiny": 1e-20 * a,
            "offset": 1e9 + a,
        }

    indices = fp.sobol(model, UNIT, max_runs=max_runs)
    assert indices.constant["field"].tolist() == [False, True, True]
    for field in ("one", "cancelled"):
        assert indices.constant[field]
        assert indices.first[field]["a"] == indices.total[field]["b"] == fp.Estimate(0, 0)
    for field in ("tiny", "offset"):
        assert indices.first[field]["a"].value == pytest.approx(1, abs=0.01)
    assert "'one' does not vary" in str(indices)


def failing(where):
    return fp.vectorised(lambda a, b: {"y": np.where(where(a, b), np.nan, a + 2 * b)})


def test_a_few_failed_runs_are_named_and_counted_in_the_error():
    indices = fp.sobol(failing(lambda a, b: a > 0.9998), UNIT)
    assert indices.runs.failed > 0
    assert all(failure.parameters["a"] > 0.9998 for failure in indices.failures)
    assert abs(indices.first["y"]["a"].value - 0.2) <= indices.first["y"]["a"].error <= 0.01
    assert "failed, the first at a = 0.999" in indices.notes[0]


@pytest.mark.parametrize("max_runs", [None, 400], ids=["sampling", "surrogate"])
def test_a_failing_region_is_refused(max_runs):
    with pytest.raises(fp.Untrustworthy, match=r"failed, the first at a = 0\.[89]") as caught:
        fp.sobol(failing(lambda a, b: a > 0.8), UNIT, max_runs=max_runs)
    assert caught.value.runs.used < 20_000


def test_a_heavy_tail_that_many_inputs_share_is_answered():
    """No one input can make a run extreme, so such a run says little about any index."""
    model, prior, first, total = log_normal(np.full(20, 0.17))
    miss, error = misses(fp.sobol(model, prior, max_runs=800_000), first, total)
    assert np.mean(miss <= error) >= 0.9 and np.max(error) <= 0.01


def test_an_infinite_variance_is_refused_with_the_estimate():
    model = fp.vectorised(lambda a, b: {"y": a + b})
    with pytest.raises(fp.Untrustworthy, match="logarithm") as caught:
        fp.sobol(model, {"a": stats.cauchy(), "b": stats.cauchy()}, max_runs=100_000)
    assert caught.value.estimate.first["y"]["a"].error > 0.01


def test_an_expensive_model_needs_few_runs():
    model, prior, first, total = ishigami()
    model.expensive = True
    results = [fp.sobol(model, prior, seed=seed) for seed in range(2)]
    for indices in results:
        distances, errors = misses(indices, first, total)
        assert indices.method == "surrogate"
        assert indices.runs.new < 500
        assert np.all(distances <= errors) and errors.max() <= 0.01


def test_a_jump_that_the_surrogate_misses_is_found_and_counted_in_the_error():
    ratios = [1 / 27, 4 * 0.02 * 0.98 / 1.04**2]
    case = product(lambda i, x: 1 + (2 * (x > 0.98) if i else x), stats.uniform(), ratios)
    for seed in range(3):
        with pytest.raises(fp.Untrustworthy, match="kink") as caught:
            fp.sobol(*case[:2], max_runs=12_000, seed=seed)
        distances, errors = misses(caught.value.estimate, *case[2:])
        assert np.all(distances <= errors)


def test_a_dozen_runs_give_no_confident_indices():
    """Ishigami's total index of its first input is 0.558."""

    def model(a, b, c):
        return {"y": np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2}

    model.expensive = True
    prior = dict.fromkeys("abc", stats.uniform(-np.pi, 2 * np.pi))
    with pytest.raises(fp.Untrustworthy) as caught:
        fp.sobol(model, prior, max_runs=12, seed=2, tolerance=0.15)
    found = caught.value.estimate.total["y"]["a"]
    assert abs(found.value - 0.558) <= found.error


def test_too_few_runs_say_so():
    with pytest.raises(fp.Untrustworthy, match="max_runs"):
        fp.sobol(*ishigami()[:2], max_runs=5)


@pytest.mark.parametrize(
    "joint",
    [
        stats.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]]),
        stats.multivariate_t([0, 0], 0.9 * np.array([[1, 0.5], [0.5, 1]]), df=20),
    ],
)
def test_dependent_parameters_have_indices_only_together(joint):
    model = fp.vectorised(lambda a, b, c: {"y": a + b + c})
    prior = {("a", "b"): joint, "c": stats.norm()}
    with pytest.raises(fp.InputError, match="a, b are dependent"):
        fp.sobol(model, prior)
    first = fp.sobol(model, prior, groups={"both": ["a", "b"]}).first["y"]
    assert list(first) == ["c", "both"]
    assert abs(first["both"].value - 0.75) <= first["both"].error


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"groups": {"g": ["aa"]}}, "Did you mean 'a'"),
        ({"groups": {"a": ["b"]}}, "parameter's name"),
        ({"groups": {"g": "ab"}}, "must list"),
        ({"tolerance": 0}, "tolerance"),
    ],
)
def test_bad_settings_are_refused_before_any_run(settings, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.sobol(lambda a, b: pytest.fail("ran"), UNIT, **settings)


def test_given_runs_keep_a_failure_in_its_place():
    model, prior, first, total = g_function()
    design = SobolDesign(prior, 4096)
    y = model(**design.points)["y"]
    clean = misses(design.analyse({"y": y}), first, total)[1]
    y[17] = np.nan
    indices = design.analyse({"y": y})
    distances, errors = misses(indices, first, total)
    assert np.all(distances <= errors) and np.all((clean < errors) & (errors < clean + 0.02))
    assert indices.failures[0].parameters["x0"] == design.points["x0"][17]
    with pytest.raises(fp.InputError, match="in its place"):
        design.analyse({"y": np.delete(y, 17)})


def test_two_ranks_give_the_serial_answer(mpirun):
    source = """
import femphys as fp
from scipy import stats
prior = {"a": stats.uniform(), "b": stats.norm()}
indices = fp.sobol(lambda a, b: {"y": a * b + a}, prior, tolerance=0.1)
found = repr(indices.first["y"]["a"]) + "\\n"
"""
    serial = {}
    exec(source, serial)
    assert mpirun(source + "print(found, end='')").stdout.count(serial["found"]) == 2
