"""Budgets, counts and checks. Expected values are those of the toy models' formulas."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import femphys as fp
from femphys.core.errors import OutOfRuns
from femphys.runs import RunCounts, Runs, run_once

PRIOR = {"a": stats.norm()}


def line(a, b=2.0):
    return {"y": [a, a * b], "z": a + b}


@fp.vectorised
def lines(a, b):
    assert a.shape == b.shape
    return {"y": np.stack([a, a * b], axis=1), "z": a + b}


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=40))
def test_both_kinds_of_model_give_the_formula(values):
    x = np.array(values)[:, None]
    for model in (line, lines):
        with Runs(model, PRIOR | {"b": 3}) as runs:
            fields = runs(x)
        assert np.array_equal(fields["y"], x * [1, 3])
        assert np.array_equal(fields["z"], x[:, 0] + 3)
        assert runs.shapes == {"y": (2,), "z": ()}
        assert runs.counts.new + runs.counts.reused == runs.used == len(x)


@pytest.mark.parametrize("model", [line, lines])
def test_large_batches_are_cut_up_and_joined_in_order(run, model):
    values = np.arange(50_000)
    assert np.array_equal(run(model, values, {"b": 1})[0]["z"], values + 1)


def test_budget_empty_batch_and_sharing():
    with Runs(line) as shared:
        with Runs(shared, PRIOR, 3) as first:
            first([[1], [2]])
            assert first(np.empty((0, 1)))["y"].shape == (0, 2)
            with pytest.raises(OutOfRuns) as caught:
                first([[3], [4]])
        with Runs(shared, PRIOR | {"b": 5}) as second:
            assert second([[1]])["z"] == 6
        assert run_once(shared, {"a": 1, "b": 5})["z"] == 6
    with Runs(caught.value.runs, {"a": stats.uniform()}) as later:
        later([[2], [3]])
    assert later.counts == RunCounts(new=1, reused=1)
    assert shared.total == RunCounts(new=4, reused=2)


@pytest.mark.parametrize(
    "option",
    [
        {"max_runs": 0},
        {"max_runs": 2.5},
        {"max_runs": True},
        {"workers": -1},
        {"workers": "all"},
        {"wrokers": 2},
        {"timeout": 0},
        {"store": True},
        {"ranks_per_model": 2},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(fp.InputError, match=next(iter(option))):
        Runs(line, PRIOR, **option)


@pytest.mark.parametrize("mark", [lambda model: model, fp.vectorised])
@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda a: a, "dict of named fields"),
        (lambda a: None, "not None"),
        (lambda a: {}, "dict of named fields"),
        (lambda a: {0: a}, "must be a string"),
        (lambda a: {"y": "1.5"}, "must hold numbers"),
        (lambda a: {"y": None}, "must hold numbers"),
        (lambda a: {"y": a * 1j}, "complex"),
        (lambda a: {"y": [a, [a, a]]}, "not an array of numbers"),
    ],
)
def test_bad_output_is_refused(run, mark, model, words):
    with pytest.raises(fp.InputError, match=words):
        run(mark(model), [1, 2, 3])


def test_failures_are_recorded_and_other_values_kept(run):
    def model(a):
        if a == 1:
            raise SystemExit(3)
        if a == 2:
            return {"y": np.nan, "z": 7.0}
        if a == 3:
            return {"z": a, "y": [a, np.inf]}
        return {"y": [a] * (3 if a == 0 else 2), "z": math.sqrt(a)}

    fields, runs = run(model, [0, 1, 2, 3, -1, 4, 9])
    nan = np.nan
    np.testing.assert_array_equal(fields["z"], [nan, nan, 7, 3, nan, 2, 3])
    np.testing.assert_array_equal(fields["y"][:, 0], [nan, nan, nan, 3, nan, 4, 9])
    assert np.isnan(fields["y"][3, 1])
    assert runs.counts == RunCounts(new=7, failed=5)
    expected = ["shape (3,)", "SystemExit", "NaN", "infinity", "math.sqrt(a)"]
    assert all(words in f.reason for words, f in zip(expected, runs.failures, strict=True))
    assert runs.failures[4].parameters == {"a": -1}


@pytest.mark.parametrize("mark", [lambda model: model, fp.vectorised])
def test_a_model_that_always_raises_shows_its_line(run, mark):
    def model(a):
        return {"y": a.misspelt}

    with pytest.raises(fp.RunFailed, match=r"AttributeError.*test_runs.py, line \d+: .*misspelt"):
        run(mark(model), range(3000))


def test_a_vectorised_model_loses_only_the_rows_that_raise(run):
    @fp.vectorised
    def inverse(a):
        return {"y": np.linalg.inv(a[:, None, None])[:, 0, 0]}

    fields, runs = run(inverse, [1, 2, 0, 4, 5])
    np.testing.assert_array_equal(fields["y"], [1, 0.5, np.nan, 0.25, 0.2])
    assert "Singular" in runs.failures[0].reason


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda a: {"y": np.array([a, a])}, r"shape \(2, 3\)"),
        (lambda a: {"y": a if a > 0 else -a}, "on none of them alone"),
    ],
)
def test_a_model_that_is_not_truly_vectorised(run, model, words):
    with pytest.raises(fp.InputError, match=words):
        run(fp.vectorised(model), [1, 2, 3])


def test_a_vectorised_model_keeps_its_shapes_and_cannot_alter_its_caller():
    @fp.vectorised
    def model(a):
        a *= 2
        return {"y": np.outer(a, a)}

    x = np.ones((2, 1))
    with Runs(model, PRIOR) as runs:
        runs(x)
        with pytest.raises(fp.InputError, match="keep their names and shapes"):
            runs(np.ones((3, 1)))
    assert (x == 1).all()


def test_run_once_raises_without_an_answer():
    with pytest.raises(fp.RunFailed, match=r"a = 1: .*NaN"):
        run_once(lambda a: {"y": np.nan}, {"a": 1})


def test_no_mpi_starts_without_a_launcher(python):
    source = """
import sys, femphys as fp
from scipy import stats
fp.infer(lambda a: {"y": a}, {"a": stats.norm()}, {"y": fp.Observed(0.5, std=1)})
print([name for name in ("mpi4py", "petsc4py", "dolfinx") if name in sys.modules])
"""
    assert python(source) == "[]"


@pytest.mark.parametrize("typed", ["Pressure", "presure", "stifness"])
def test_a_unit_under_a_misspelt_name_is_refused(typed):
    def model(stiffness, time_step=1):
        return {"pressure": stiffness}

    prior, x = {"stiffness": stats.norm()}, np.ones((1, 1))
    model.units = {typed: "kPa"}
    with pytest.raises(fp.InputError, match=f"unit for '{typed}'"), Runs(model, prior) as runs:
        runs(x)
    model.units = {"pressure": "kPa", "time": "s", "pressure_2": "kPa"}
    with Runs(model, prior) as runs:
        assert runs(x)["pressure"] == 1


def test_a_model_that_takes_any_name_may_state_its_parameters_units():
    def model(**given):
        return {"volume_ratio": given["volume_rate"]}

    model.units = {"volume_rate": "mL/s"}
    with Runs(model, {"volume_rate": stats.norm()}) as runs:
        assert runs(np.ones((1, 1)))["volume_ratio"] == 1
