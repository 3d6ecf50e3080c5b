"""Truths here are formulas; the printing values are from tests/reference/sensitivity.json."""

import pickle

import numpy as np
import pandas as pd
import pytest
from figures import below
from scipy import stats
from surrogates.published import FOLDER, PRIOR, columns

import femphys as fp
from femphys.sensitivity import sobol_distribution
from femphys.surrogates import (
    Constraint,
    Experiments,
    GaussianProcess,
    Network,
    bounded,
    compare_surrogates,
    decreasing,
    increasing,
    load_surrogate,
)
from femphys.surrogates.comparison import deal_folds

UNIT = {"a": stats.uniform(), "b": stats.uniform()}
LEARNERS = pytest.mark.parametrize("learner", [GaussianProcess(), Network()], ids=["gp", "network"])


def truth(a, b):
    return np.tanh(6 * a - 3) + 2 * a * b**2


@fp.vectorised
def simulator(a, b):
    return {"y": 0.9 * truth(a, b) + 0.3 * b + 1}


def measured(count, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.random((2, count))
    return {"a": a, "b": b, "y": truth(a, b) + 0.05 * rng.standard_normal(count)}


@LEARNERS
def test_a_biased_simulator_halves_the_error_at_5_to_10_experiments(learner):
    x, errors = np.random.default_rng(99).random((500, 2)), []
    for count in range(5, 11):
        data = measured(count, seed=count)
        experiments = Experiments(data, "y", UNIT, simulator=simulator, simulator_runs=64)
        fits = map(experiments.fit_recipe, experiments.recipes([learner]))
        errors.append([np.sqrt(np.mean((fit.mean(x) - truth(*x.T)) ** 2)) for fit in fits])
    plain, helped = np.mean(errors, axis=0)
    what = f"Error from 5 to 10 experiments, simulator over none: {type(learner).__name__}"
    below(what, helped / plain, 0.5)


@pytest.mark.parametrize(
    "constraint",
    [
        bounded(upper=1),
        decreasing("b"),
        Constraint(
            lambda y, b: y - b, at={"a": np.zeros(9), "b": np.linspace(0, 1, 9)}, equal=True
        ),
        Constraint(
            lambda low, high: high - low - 1, at=[{"a": [0], "b": [1]}, {"a": [1], "b": [1]}]
        ),
    ],
    ids=["bound", "monotone", "equality", "pairs"],
)
def test_a_network_obeys_a_constraint_that_the_data_break(constraint):
    experiments = Experiments(measured(10), "y", UNIT, constraints=[constraint])
    recipes = experiments.recipes([Network(members=2, steps=600, penalty_weight=10)])
    (plain,), (bound,) = (experiments.violations(experiments.fit_recipe(r)) for r in recipes)
    assert bound < plain / 5


def test_true_constraints_lower_a_networks_error_at_5_to_10_experiments():
    edge = {"a": np.zeros(9), "b": np.linspace(0, 1, 9)}
    constraints = [increasing("a"), increasing("b"), Constraint(lambda y: y + 1, edge, equal=True)]
    x, errors = np.random.default_rng(99).random((500, 2)), []
    for count in range(5, 11):
        experiments = Experiments(measured(count, count), "y", UNIT, constraints=constraints)
        fits = map(experiments.fit_recipe, experiments.recipes([Network()]))
        errors.append([np.sqrt(np.mean((fit.mean(x) - truth(*x.T)) ** 2)) for fit in fits])
    plain, helped = np.mean(errors, axis=0)
    below("Error from 5 to 10 experiments, constraints over none", helped / plain, 0.9)


@LEARNERS
def test_a_saved_surrogate_is_the_same(tmp_path, learner):
    experiments = Experiments(measured(12), "y", UNIT, simulator=simulator, simulator_runs=32)
    surrogate = experiments.fit(learner)
    surrogate.save(tmp_path / "fit")
    with np.load(tmp_path / "fit", allow_pickle=False) as arrays:
        assert all(array.dtype.kind in "fiU" for array in arrays.values())
    loaded = load_surrogate(tmp_path / "fit")
    assert loaded.predict(a=0.2, b=0.7) == surrogate.predict(a=0.2, b=0.7)
    assert sobol_distribution(loaded).summary() == sobol_distribution(surrogate).summary()


def test_other_files_are_refused(tmp_path):
    (tmp_path / "fit").write_bytes(pickle.dumps({}))
    with pytest.raises(fp.InputError, match="not a saved surrogate"):
        load_surrogate(tmp_path / "fit")


def test_a_surrogate_and_its_draws_are_models():
    surrogate = Experiments(pd.DataFrame(measured(40)), "y", ["a", "b"]).fit()
    data = {"y": fp.Observed(truth(0.5, 0.6), std=0.05)}
    posterior = fp.infer(surrogate, {"a": stats.uniform(), "b": 0.6}, data)
    assert posterior.mean["a"] == pytest.approx(0.5, abs=0.02)
    function = surrogate.draw(seed=3)
    together = function(a=[0.1, 0.9], b=0.5)["y"]
    assert function(a=0.9, b=0.5)["y"] == pytest.approx(together[1], abs=1e-10)
    assert fp.sobol(function, UNIT, tolerance=0.1).first["y"]["a"].value > 0.7


def test_comparison_holds_out_whole_settings(reference):
    expected = reference("sensitivity")["fff_rmse_unseen_settings"]
    runs = columns("runs", slice(1, None, 7))
    experiments = Experiments(FOLDER / "experiments.csv", "porosity", PRIOR, simulator=runs)
    learners = [GaussianProcess(hyperparameters="likeliest")]
    comparison = compare_surrogates(experiments, learners, folds=20)
    found = [score.rmse.value for score in comparison.scores.values()]
    assert found == pytest.approx([expected["gp"], expected["discrepancy"]], abs=0.002)
    assert (comparison.groups, comparison.choice) == (20, "process + simulator")


def test_labels_that_share_a_setting_are_held_out_together():
    data = {"a": [0, 1, 1, 2, 3, 4, 5, 6], "y": np.arange(8), "day": list("ppqqrstt")}
    labels, folds = deal_folds(Experiments(data, "y", ["a"]), "day", 4, seed=0)
    assert labels.tolist() == [0, 0, 0, 0, 1, 2, 3, 3]
    assert len(set(zip(labels, folds, strict=True))) == len(set(folds)) == 4


def test_failed_simulator_runs_are_reported():
    model = fp.vectorised(lambda a, b: {"y": np.where(a > 0.75, np.nan, a + b)})
    surrogate = Experiments(measured(8), "y", UNIT, simulator=model, simulator_runs=32).fit()
    assert "8 of the simulator's 32 runs failed" in sobol_distribution(surrogate).notes[0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"output": "yy"}, "Did you mean 'y'"),
        ({"data": measured(5) | {"y": [1, 2, np.nan, 4, 5]}}, "nan at index 2"),
        ({"data": measured(5) | {"y": [1, 2]}}, "differ in length"),
        ({"data": measured(5) | {"y": np.ones(5)}}, "nothing to fit"),
        ({"inputs": UNIT | {"a": stats.uniform(273, 1)}}, "same unit"),
        ({"data": measured(2)}, "needs 3"),
        ({"constraints": [increasing("c")]}, "Unknown input 'c'"),
        ({"constraints": [Constraint(np.diff)]}, "elementwise"),
        ({"constraints": [Constraint(lambda y: y - y.mean())]}, "depends on others"),
        ({"constraints": [Constraint(lambda y, c: y - c)]}, "any of a, b by name"),
        ({"simulator": lambda a, b: {"z": a}}, "field of the simulator 'y'"),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    with pytest.raises(fp.InputError, match=cause):
        Experiments(**{"data": measured(5), "output": "y", "inputs": UNIT} | change)
