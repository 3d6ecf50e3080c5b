"""The design search, against linear-Gaussian closed forms and tests/reference/biaxial.json."""

import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner
from design.problems import gaussian_gain, scalar_gain
from scipy import stats

import femphys as fp
from femphys.app.cli import main
from femphys.design import fisher_information
from femphys.design.search import choices
from femphys.models import Biaxial

PRIOR = {"a": stats.norm(), "b": stats.norm()}
ROWS = np.array([[3, 0], [0, 2], [2, 2.2], [0.3, 0.1], [3, 0], [1, -1]])
COLUMNS = {"joint": "I_joint", "k1": "I_k1", "k2": "I_k2", "dependence": "CMI", "penalised": "S"}


@fp.vectorised
def sensors(a, b):
    return {"y": np.stack([a, b], axis=-1) @ ROWS.T, "first": 10 * a}


def search(candidates="y", std=1, **options):
    return fp.search_designs(sensors, PRIOR, {"y": std, "first": 1}, candidates, **options)


def matrix(design):
    return ROWS[[int(name[2]) for name in design]]


def test_every_criterion_of_every_design():
    ranking = search(size=(1, 3), criterion="penalised", tau=0.5, tolerance=0.02)
    assert ranking.exhaustive
    assert len(ranking.designs) == 6 + 15 + 20
    for design in ranking.designs:
        rows = matrix(design)
        joint, a, b = (gaussian_gain(rows, about) for about in (None, [0], [1]))
        exact = {"joint": joint, "a": a, "sum": a + b, "penalised": a + b - (joint - a - b) / 2}
        for name, value in exact.items():
            found = ranking.score(design, name)
            assert abs(found.value - value) <= 1.5 * found.error <= 0.03
        if np.linalg.matrix_rank(rows) == 2:
            classical = [ranking.score(design, name).value for name in ("d-optimal", "a-optimal")]
            inverse = np.linalg.inv(rows.T @ rows)
            assert classical == pytest.approx(
                [-np.log(np.linalg.det(inverse)), -inverse.trace()], rel=1e-4
            )
        else:
            assert ranking.score(design, "d-optimal").value == -np.inf


def test_narrow_posteriors_of_uneven_width_between_bounds():
    """Each reading sees one parameter, so one-dimensional quadrature gives the gains."""

    @fp.vectorised
    def growth(a, b):
        return {"y": np.stack([np.exp(3 * a), np.exp(3 * b), np.exp(3 * b)], axis=-1)}

    def exact(std):
        return scalar_gain(lambda y: np.log(np.clip(y, 1, np.e**3)) / 3, 1, np.e**3, std)

    prior = {"a": stats.uniform(), "b": stats.uniform()}
    ranking = fp.search_designs(growth, prior, {"y": 0.2}, "y", size=(2, 3))
    for design, value in [
        (["y[0]", "y[1]"], 2 * exact(0.2)),
        (["y[1]", "y[2]"], exact(0.2 / np.sqrt(2))),
        (["y[0]", "y[1]", "y[2]"], exact(0.2) + exact(0.2 / np.sqrt(2))),
    ]:
        found = ranking.score(design)
        assert abs(found.value - value) <= 1.5 * found.error <= 0.015


@pytest.mark.slow
@pytest.mark.parametrize(("std", "tolerance"), [(1, 0.02), (0.1, 0.02), (0.1, 0.15)])
def test_errors_hold_over_seeds(std, tolerance):
    held = []
    for seed in range(10):
        ranking = search(std=std, size=2, criterion="sum", tolerance=tolerance, seed=seed)
        for name, about in {"joint": None, "about a": [0], "about b": [1]}.items():
            exact = [gaussian_gain(matrix(design) / std, about) for design in ranking.designs]
            held.append(np.abs(ranking.scores[name].value - exact) <= ranking.scores[name].error)
    assert np.mean(held) >= 0.95


def test_equal_sensors_are_tied():
    ranking = search(criterion="a")
    assert sorted(ranking.tied) == [("y[0]",), ("y[4]",)]
    assert repr(ranking).count("1 (tied)") == 2


def test_what_is_always_measured_changes_the_best():
    ranking = search({"left": ("y", [0, 4]), "right": ("y", 1)}, always="first")
    assert ranking.best == ("right",)
    assert ranking.score().value == pytest.approx(np.log(101 * 5) / 2, abs=0.01)


def test_on_top_of_data():
    ranking = search(given={"first": fp.Observed(3.0, std=1)}, criterion="b", tolerance=0.03)
    assert ranking.best == ("y[2]",)
    assert ranking.score("y[1]").value == pytest.approx(np.log(5) / 2, abs=0.03)


@pytest.mark.parametrize("limit", [1000, 3])
def test_a_budget_is_spent_best_by_either_search(limit, monkeypatch):
    monkeypatch.setattr(choices, "MAX_EXHAUSTIVE", limit)
    costs = np.array([2, 1, 3.5, 0.5, 3, 1])
    ranking = search(costs=costs, budget=4, tolerance=0.02)
    groups = (list(g) for size in range(1, 7) for g in itertools.combinations(range(6), size))
    best = max((g for g in groups if costs[g].sum() <= 4), key=lambda g: gaussian_gain(ROWS[g]))
    assert ranking.best == tuple(f"y[{row}]" for row in best)
    assert ranking.exhaustive == (limit == 1000)
    assert ranking.costs.max() <= 4


def test_at_very_low_noise_designs_are_screened_and_the_leaders_scored_in_full():
    ranking = search(std=1e-5, size=(1, 3))
    exact = np.array([gaussian_gain(matrix(design) * 1e5) for design in ranking.designs])
    assert ranking.score().value == pytest.approx(exact.max(), abs=0.01)
    assert ranking.score().error <= 0.01
    assert np.all(np.abs(ranking.scores["joint"].value - exact) <= ranking.scores["joint"].error)
    assert "screened" in ranking.notes[0]


def test_the_sum_when_each_parameter_is_pinned_down():
    """Lines of points are then run only near the truth, and must still find the second mode."""
    model = fp.vectorised(lambda a, b: {"y": np.stack([a**2, b, 0.5 * b], axis=-1)})
    ranking = fp.search_designs(
        model, PRIOR, {"y": 0.03}, "y", size=2, criterion="sum", tolerance=0.04
    )
    square = scalar_gain(stats.chi2(1).cdf, 0, 40, 0.03)
    for name, exact in {"a": square, "sum": square + np.log1p(0.03**-2) / 2}.items():
        found = ranking.score(["y[0]", "y[1]"], name)
        assert abs(found.value - exact) <= found.error <= 0.04


def test_the_best_of_many_sensors():
    rows = np.random.default_rng(0).normal(size=(300, 2))
    model = fp.vectorised(lambda a, b: {"y": np.stack([a, b], axis=-1) @ rows.T})
    ranking = fp.search_designs(model, PRIOR, {"y": 1}, "y", size=2, tolerance=0.03)
    exact = np.array([gaussian_gain(rows[[int(n[2:-1]) for n in d]]) for d in ranking.designs])
    assert not ranking.exhaustive
    assert ranking.score().error <= 0.03
    assert ranking.is_tied[exact.argmax()]
    assert np.all(np.abs(ranking.scores["joint"].value - exact) <= ranking.scores["joint"].error)


def test_heavy_tailed_noise_equals_the_single_estimate():
    noise = fp.Noise(1, dof=4)
    ranking = search(std=noise, size=6, tolerance=0.03)
    difference = ranking.score() - fp.expected_information(sensors, PRIOR, {"y": noise}, seed=1)
    assert abs(difference.value) <= difference.error


def test_fisher_matrices_match_the_reference(reference, tissue):
    for row in reference("biaxial")["fisher"]["rows"]:
        at = {"k1": row["k1"], "k2": row["k2"]}
        found = fisher_information(Biaxial([row["angle"]]), tissue, {"strain": 1}, at=at)
        assert found.value[np.triu_indices(2)] == pytest.approx(row["F11_F12_F22"], rel=1e-5)


@pytest.mark.slow
def test_mean_fisher_matrices_match_the_reference(reference, tissue):
    for row in reference("biaxial")["fisher"]["log_det_inv_H"]["rows"]:
        mean = fisher_information(Biaxial(row["angles"]), tissue, {"strain": 1}, tolerance=0.004)
        assert -np.linalg.slogdet(mean.value)[1] == pytest.approx(row["value"], abs=1e-3)


@pytest.mark.parametrize(
    ("std", "angles", "most", "tolerance"),
    [
        (0.05, [0, 90], 2, 0.03),
        pytest.param(0.01, range(0, 91, 6), 5, 0.01, marks=pytest.mark.slow),
    ],
)
def test_biaxial_protocols_match_the_reference(std, angles, most, tolerance, reference, tissue):
    options = {"size": (1, most), "criterion": "penalised", "tolerance": tolerance}
    ranking = fp.search_designs(Biaxial(angles), tissue, {"strain": std}, "strain", **options)
    for row in reference("biaxial")["noisy_information"]["rows"]:
        if row["noise_sd"] == std and set(row["angles"]) <= set(angles):
            found = [
                ranking.score([f"{a}°" for a in row["angles"]], name).value for name in COLUMNS
            ]
            assert found == pytest.approx([row[key] for key in COLUMNS.values()], abs=tolerance)
    for row in reference("biaxial")["noisy_best_and_worst"]["rows"]:
        if row["noise_sd"] == std and most == 5:
            name = next(name for name, key in COLUMNS.items() if key == row["criterion"])
            ranked = ranking.of_size(row["n_angles"]).by(name)
            assert tuple(f"{a}°" for a in row["best"]) in ranked.tied
            ends = [ranked.score().value, ranked.score(ranked.designs[-1]).value]
            assert ends == pytest.approx([row["value"], row["worst_value"]], abs=0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"size": 7}, "from 1 to 6"),
        ({"criterion": "jiont"}, "Did you mean 'joint'"),
        ({"costs": [1, 2]}, "each of 6"),
        ({"size": 2, "budget": 1}, "cheapest design costs 2"),
        ({"candidates": {"far": ("y", 9)}}, "picks nothing"),
        ({"candidates": "first"}, "no axis"),
        ({"std": fp.Noise(covariance=np.eye(6) + 1)}, "independent candidates"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(fp.InputError, match=cause):
        search(**options)


STUDY = """
model = { python = "model.py:model" }
parameters.a = { distribution = "normal", mean = 0, std = 1 }
fields.taken = { values = [0.5], std = 1 }
fields.planned = { std = 1 }
expected_information = { after_data = true }
[design]
candidates = { "=one" = { field = "planned", rows = [0] }, two = { field = "planned", rows = [1] } }
size = [1, 2]
"""


def test_a_study_file_asks_for_both(tmp_path):
    model = "def model(a):\n    return {'taken': [a], 'planned': [a, 3 * a]}"
    (tmp_path / "model.py").write_text(model)
    (tmp_path / "plan.toml").write_text(STUDY + "[analysis]\nworkers = 1")
    out = tmp_path / "out"
    done = CliRunner().invoke(main, ["study", str(tmp_path / "plan.toml"), "--out", str(out)])
    assert done.exit_code == 0, done.output
    summary = json.loads((out / "summary.json").read_text())
    gain = summary["expected_information"]["planned"]["value"]
    assert gain == pytest.approx(np.log(12 / 2) / 2, abs=0.01)
    assert summary["design"]["leaders"][0]["candidates"] == ["=one", "two"]
    assert "Best designs" in (out / "report.html").read_text()
    assert "\n[=one]," in (out / "designs.csv").read_text()
