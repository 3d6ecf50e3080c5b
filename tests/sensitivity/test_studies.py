"""Study files, through the command line. Expected values are closed forms or published ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from figures import near
from models.synthetic_lake import temperature, write_lake

import femphys as fp
from femphys.app.cli import main
from femphys.surrogates import load_surrogate

STUDIES = Path(__file__).parents[2] / "studies"
PARAMETERS = """
[parameters]
a = { distribution = "uniform", lower = 0, upper = 1 }
b = { distribution = "uniform", lower = 0, upper = 1 }
"""


def run(folder, text):
    (folder / "study.toml").write_text(text, encoding="utf-8")
    return CliRunner().invoke(
        main, ["study", str(folder / "study.toml"), "--out", str(folder / "out")]
    )


def summary_of(folder, text):
    result = run(folder, text)
    assert result.exit_code == 0, result.output
    return json.loads((folder / "out" / "summary.json").read_text())


@pytest.fixture
def table(tmp_path):
    a, b = np.random.default_rng(0).random((2, 14))
    np.savetxt(
        tmp_path / "data.csv", np.c_[a, b, a + 2 * b], delimiter=",", header="a,b,y", comments=""
    )
    return '[surrogate]\ndata = "data.csv"\noutput = "y"\n'


def test_indices_of_a_model(tmp_path):
    (tmp_path / "model.py").write_text("def f(a, b): return {'<y>': [a + 2 * b, 0], 'flat': 1}")
    text = (
        f'[model]\npython = "model.py:f"\n{PARAMETERS}[sobol]\nsecond_order = true\ntolerance = 0.1'
    )
    found = summary_of(tmp_path, text)["sobol"]
    assert found["first"]["<y>"]["a"]["value"] == pytest.approx([0.2, 0], abs=0.1)
    assert found["constant"] == {"<y>": [False, True], "flat": True}
    report = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "depends most on b" in report and "<y>" not in report


def test_all_eight_surrogates_and_their_learning_curves(tmp_path, table):
    (tmp_path / "laws.py").write_text("def above(y, a): return a - y")
    text = f"""{PARAMETERS}{table}runs = "data.csv"
constraints = [{{ increasing = "a" }}, {{ python = "laws.py:above", at = "data.csv" }}]
folds = 2
network = {{ steps = 100, members = 2 }}
process = {{ hyperparameters = "likeliest" }}
learning = {{ sizes = [6, 14], test_rows = 4 }}
"""
    found = summary_of(tmp_path, text)["surrogate"]
    assert len(found["comparison"]["scores"]) == len(found["learning"]["rmse"]) == 8
    assert found["learning"]["rmse"]["process"][1] is None
    assert found["first"]["b"]["mean"] == pytest.approx(0.8, abs=0.01)
    assert (tmp_path / "out" / "surrogate-learning.png").exists()


def test_the_lake_study_on_a_synthetic_lake(tmp_path):
    write_lake(tmp_path / "mendota.mat")
    text = (STUDIES / "lake.toml").read_text(encoding="utf-8") + "compare = false\ndraws = 20\n"
    refused = run(tmp_path, text.replace('distribution = "uniform"', ""))
    assert refused.exit_code and "depend on each other" in refused.output
    assert summary_of(tmp_path, text)["surrogate"]["name"] == "process + penalty + simulator"
    surrogate = load_surrogate(tmp_path / "out" / "surrogate.npz")
    errors = surrogate.mean(surrogate.x) - temperature(surrogate.x[:, 0], surrogate.x[:, 2])
    assert np.abs(errors).max() < 0.3


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("constraints = [{ lower = 0, increasing = 'a' }]", "constraint 1: Give one of"),
        ("constraints = [{ uper = 0 }]", "Did you mean 'upper'"),
        ("hold_out = 'date'", "no column 'date'"),
        ("learning = { sizes = [50], test_rows = 2 }", "14 measurements"),
        ("network = { dropout = 2 }", "dropout"),
    ],
)
def test_faults_in_the_table_are_named(tmp_path, table, line, cause):
    result = run(tmp_path, PARAMETERS + table + line)
    assert result.exit_code and cause in result.output


@pytest.mark.slow
def test_the_printing_study(tmp_path):
    shutil.copytree(STUDIES / "printing", tmp_path / "printing")
    found = summary_of(tmp_path, (STUDIES / "printing.toml").read_text(encoding="utf-8"))
    first = [index["mean"] for index in found["surrogate"]["first"].values()]
    near("Printing, first indices of temperature and speed", first, [0.26, 0.63], 0.02)
    assert found["sobol"]["first"]["porosity"]["speed"]["value"] == pytest.approx(0.2386, abs=0.01)


@pytest.mark.slow
def test_the_lung_study_against_quadrature(tmp_path):
    """On a coarse mesh. The permeabilities hardly act, so a Gauss grid in the rest does."""
    from femphys.models import LungPatch

    text = (STUDIES / "lung_sobol.toml").read_text(encoding="utf-8")
    text = text.replace('"lung_patch"', '"lung_patch"\nsettings = { cells = 10 }')
    found = summary_of(tmp_path, text)["sobol"]["first"]["blood_fraction"]
    nodes, weights = np.polynomial.legendre.leggauss(4)
    u, weights, model = (nodes + 1) / 2, weights / 2, LungPatch(cells=10)
    axes = {"young_healthy": 3 * (13 / 3) ** u, "young_diseased": 3 * (35 / 3) ** u}
    axes |= {"k_j": 1.5 * u - 1.5, "poisson": 0.2 + 0.2 * u}
    y = np.empty((4, 4, 4, 4, 2))
    for at in np.ndindex(y.shape[:-1]):
        y[at] = model(**{n: axes[n][i] for n, i in zip(axes, at, strict=True)})["blood_fraction"]
    y -= weights @ (weights @ (weights @ (weights @ y)))
    variance = weights @ (weights @ (weights @ (weights @ y**2)))
    for axis, name in enumerate(axes):
        effect = weights @ (weights @ (weights @ np.moveaxis(y, axis, 0)))
        index = fp.Estimate(**found[name])
        assert np.all(np.abs(weights @ effect**2 / variance - index.value) <= index.error)


def test_a_laboratorys_table_with_units_and_a_failed_experiment(tmp_path):
    a, b = np.random.default_rng(0).random((2, 14))
    rows = [f"{x},{y},{x + 2 * y}" for x, y in zip(a, b, strict=True)]
    (tmp_path / "data.csv").write_text("\n".join(["Load (N),Time (s),Wear", "0.5,0.5,", *rows]))
    text = '[surrogate]\ndata = "data.csv"\noutput = "wear"\ncompare = false\n'
    assert "data.csv has: Load (N), Time (s), Wear" in run(tmp_path, text).output
    text += 'inputs = ["Load (N)", "Time (s)"]\nconstraints = [{ increasing = ["load", "time"] }]'
    result = run(tmp_path, text)
    assert result.exit_code == 0, result.output
    assert "1 of 15 experiments, first data.csv, row 2" in " ".join(result.output.split())
    assert "Model runs" not in result.output
    report = (tmp_path / "out" / "report.html").read_text()
    assert "Time (s) matters most" in report
    assert "1 of 15 experiments" in report


def test_columns_are_converted_to_the_parameters_units(tmp_path):
    """y = a + 2 b with a in hours. Over 30 minutes, a explains 0.25 / 4.25 of the variance."""
    a, b = np.random.default_rng(0).random((2, 14))
    table = np.c_[a, b, a + 2 * b]
    np.savetxt(tmp_path / "data.csv", table, delimiter=",", header="a (h),b,y", comments="")
    text = PARAMETERS.replace("upper = 1 }", 'upper = 30, unit = "min" }', 1)
    text += '[surrogate]\ndata = "data.csv"\noutput = "y"\ncompare = false\n'
    found = summary_of(tmp_path, text)["surrogate"]
    assert found["first"]["a"]["mean"] == pytest.approx(0.25 / 4.25, abs=0.005)
    assert found["distribution"]["a"].endswith("(min)")
    assert "cannot be converted" in run(tmp_path, text.replace('"min"', '"kg"')).output
