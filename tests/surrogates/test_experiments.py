"""Truths here are formulas; the printing values are from tests/reference/sensitivity.json."""

import pickle
from pathlib import Path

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


GRID = dict(zip("ab", np.mgrid[0:1:41j, 0:1:21j], strict=True))
EDGE = {"a": np.zeros(21), "b": np.linspace(0, 1, 21)}
LAWS = {  # all true, each with how far values on GRID break it
    "bound": (bounded(-1, 3), lambda y: np.abs(y - 1) - 2),
    "monotone": (increasing("a"), lambda y: y[:-1] - y[1:]),
    "equality": (Constraint(lambda y: y - truth(0, 0), EDGE, True), lambda y: y[0] - truth(0, 0)),
    "nonlinear": (
        Constraint(lambda y, a: np.exp(y - 4 * a) - 1),
        lambda y: y - 4 * GRID["a"][..., None],
    ),
}


@LEARNERS
@pytest.mark.parametrize("law", LAWS)
def test_mean_and_draws_meet_a_constraint_also_once_saved(learner, law, tmp_path):
    """On a grid of other points than the check points, to 2% of the output's range of 4."""
    constraint, excess = LAWS[law]
    plain = Experiments(measured(7), "y", UNIT).fit(learner)
    Experiments(measured(7), "y", UNIT, constraints=[constraint]).fit(learner).save(tmp_path / "s")
    free, bound = (
        excess(np.dstack([each(**GRID)["y"], each.draw(20)(**GRID)["y"]])).max()
        for each in (plain, load_surrogate(tmp_path / "s"))
    )
    assert bound < min(0.08, free / 3) or max(bound, free) <= 1e-3


def test_the_comparison_chooses_only_what_meets_the_constraints():
    experiments = Experiments(measured(30), "y", UNIT, constraints=[bounded(upper=2)])
    comparison = compare_surrogates(experiments, [GaussianProcess()], folds=3)
    plain, bound = comparison.scores.values()
    assert plain.rmse.value < bound.rmse.value
    assert comparison.choice == "process + penalty"
    assert comparison.best(**GRID)["y"].max() == 2


@pytest.mark.parametrize("analysis", [Experiments.fit, compare_surrogates])
def test_constraints_that_cannot_hold_are_refused(analysis):
    with pytest.raises(fp.InputError, match="measurements contradict constraint 2"):
        analysis(Experiments(measured(15), "y", UNIT, constraints=[bounded(-9), decreasing("a")]))
    far = {"a": [3.0], "b": [3.0]}
    laws = [bounded(lower=1, at=far), bounded(upper=0, at=far)]
    with pytest.raises(fp.Untrustworthy, match="contradict each other"):
        analysis(Experiments(measured(6), "y", UNIT, constraints=laws))


def test_intervals_that_fail_cross_validation_are_stretched():
    """Each day has an offset of its own, which a fit takes for part of the function."""
    rng, day = np.random.default_rng(1), np.repeat(np.arange(12), 5)
    a = (day + 0.1 * rng.random(60)) / 12
    data = {"a": a, "day": day, "y": a + 0.1 * rng.standard_t(1, 12)[day]}
    learners = [Network(members=1, steps=300)]
    comparison = compare_surrogates(Experiments(data, "y", ["a"]), learners, hold_out="day")
    assert comparison.scores["network"].coverage < 0.9
    assert comparison.best.stretch > 1


@LEARNERS
def test_true_constraints_lower_the_error_at_5_to_10_experiments(learner):
    edge = {"a": np.zeros(9), "b": np.linspace(0, 1, 9)}
    constraints = [increasing("a"), increasing("b"), Constraint(lambda y: y + 1, edge, equal=True)]
    x, errors = np.random.default_rng(99).random((500, 2)), []
    for count in range(5, 11):
        experiments = Experiments(measured(count, count), "y", UNIT, constraints=constraints)
        fits = map(experiments.fit_recipe, experiments.recipes([learner]))
        errors.append([np.sqrt(np.mean((fit.mean(x) - truth(*x.T)) ** 2)) for fit in fits])
    plain, helped = np.mean(errors, axis=0)
    below(
        f"{learner.label.title()}: error from 5 to 10 experiments, constraints over none",
        helped / plain,
        0.9,
    )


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


@pytest.mark.parametrize(
    ("kind", "value"), [("process", 1.59468234588), ("network", 1.58938064274)]
)
def test_files_of_the_first_format_open(kind, value):
    """The values are those that the surrogates gave before they were saved."""
    stored = Path(__file__).parents[1] / "reference" / "stored" / f"surrogate_{kind}.npz"
    assert load_surrogate(stored).predict(a=0.2, b=0.7).value == pytest.approx(value)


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
