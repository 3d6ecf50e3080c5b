"""The commands from end to end. A line with a normal prior has its posterior in closed form."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import femphys as fp

STUDIES = Path(__file__).parents[2] / "studies"
COMMAND = [sys.executable, "-m", "femphys"]
PRECISION = 1 / 4 + 14 / 0.25
MEAN = (1.1 + 2 * 1.9 + 3 * 3.2) / 0.25 / PRECISION
GAIN = 0.5 * (np.log(4 * PRECISION) + (1 / PRECISION + MEAN**2) / 4 - 1)
PLAIN = "def model(slope): return {'y': [slope, 2 * slope, 3 * slope]}\n"


def summary_of(study):
    return json.loads((study.parent / f"{study.stem}-results" / "summary.json").read_text())


def assert_exact(study):
    summary = summary_of(study)
    assert summary["parameters"]["slope"]["mean"] == pytest.approx(MEAN, abs=1e-3)
    assert summary["information_gain"]["y"]["value"] == pytest.approx(GAIN, abs=1e-3)
    return summary


def test_cube_example_gives_the_reference(femphys, tmp_path, reference):
    assert "cube" in femphys("example").stdout
    femphys("example", "cube", tmp_path)
    result = femphys("study", tmp_path / "cube.toml")
    summary, known = summary_of(tmp_path / "cube.toml"), reference("cube")["cases"][0]["converged"]
    assert list(summary["information_gain"]) == ["displacement", "current", "displacement+current"]
    assert summary["riig"]["current"]["value"] == pytest.approx(known["riig"], abs=1e-3)
    assert summary["parameters"]["young"]["std"] == pytest.approx(known["both"]["std"][0], rel=0.01)
    assert set(summary["model_runs"]) == {"new", "reused", "failed"}
    assert "1.225" in result.stdout
    assert all((tmp_path / "cube-results" / name).stat().st_size for name in summary["files"])


def test_lung_study_gives_the_reference(femphys, tmp_path, reference):
    femphys("study", STUDIES / "lung.toml", "--out", tmp_path)
    post, case = fp.load(tmp_path), reference("lung_patch")["cases"][0]
    for field in ("displacement", "blood_fraction"):
        assert post.data[field].values == pytest.approx(np.array(case[field]["values"]), rel=1e-4)
    assert post.information_gain("displacement").value == pytest.approx(1.712, abs=2e-3)
    assert post.information_gain().value == pytest.approx(2.998, abs=2e-3)
    assert post.riig().value == pytest.approx(0.751, abs=2e-3)
    assert json.loads((tmp_path / "summary.json").read_text())["model_runs"]["new"] <= 150


def test_an_example_brings_its_files_and_overwrites_none(femphys, tmp_path):
    assert femphys("example", "printing", tmp_path).exit_code == 0
    assert list(tmp_path.glob("printing/*.csv"))
    (tmp_path / "cube.toml").write_text("mine")
    assert "exists already" in femphys("example", "cube", tmp_path).stderr
    assert (tmp_path / "cube.toml").read_text() == "mine"


def test_a_rerun_reuses_runs_and_a_failed_one_replaces_nothing(femphys, line, tmp_path):
    (tmp_path / "table.txt").write_text("1")
    depends = ("[parameters]", 'depends_on = ["table.txt"]\n[parameters]')
    study = line(*depends, model=PLAIN)
    femphys("study", study)
    runs = assert_exact(study)["model_runs"]["new"]
    femphys("study", study)
    assert assert_exact(study)["model_runs"] == {"new": 0, "reused": runs, "failed": 0}

    (tmp_path / "table.txt").write_text("2")
    femphys("study", study)
    assert assert_exact(study)["model_runs"]["reused"] == 0

    before = {path: path.read_bytes() for path in tmp_path.glob("line-results/*.*")}
    result = femphys("study", line("std = 0.5", "std = 0.1\n[analysis]\nmax_runs = 2", model=PLAIN))
    assert result.exit_code == 1
    assert {path: path.read_bytes() for path in tmp_path.glob("line-results/*.*")} == before


def test_check_makes_one_run_and_writes_nothing(femphys, line, tmp_path):
    counting = PLAIN.replace("return", "open('calls', 'a').write('x'); return")
    result = femphys("study", line(model=counting), "--check")
    assert (result.exit_code, (tmp_path / "calls").read_text()) == (0, "x")
    assert not (tmp_path / "line-results").exists()
    result = femphys("study", line(data="value\n1\n2\n"), "--check")
    assert "fields.y: The data for 'y' have shape (2,)" in result.stderr


def test_a_folder_that_cannot_be_written_is_refused(femphys, line, tmp_path):
    assert "cannot be written" in femphys("study", line(), "--out", tmp_path / "y.csv").stderr


def test_an_external_program_feeds_a_second_model(femphys, line, tmp_path):
    (tmp_path / "in.txt").write_text("{{slope}}\n")
    models = """[[model]]
command = ["cp", "in.txt", "out.csv"]
templates = ["in.txt"]
outputs = { echo = "out.csv" }
[[model]]"""
    source = "import numpy\ndef model(echo): return {'y': numpy.ravel(echo) * [1, 2, 3]}"
    study = line("[model]", models, model=source)
    assert femphys("study", study).exit_code == 0
    assert_exact(study)


def test_a_served_study_is_another_studys_model(femphys, line):
    command = [*COMMAND, "serve", line(), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[3].rstrip(".")
            study = line('python = "model.py:model"', f'umbridge = "{url}"')
            assert femphys("study", study).exit_code == 0
        finally:
            server.terminate()
    assert server.returncode == 0
    assert_exact(study)


def test_two_ranks_print_once_and_agree(line):
    command = ["mpirun", "-n", "2", *COMMAND, "study", line(model=PLAIN)]
    job = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (job.returncode, job.stdout.count("Report:")) == (0, 1), job.stderr
    assert_exact(command[-1])

    line("std = 0.5", "std = -1")
    job = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert job.returncode != 0
    assert (job.stderr.count("must be positive"), "Traceback" in job.stderr) == (1, False)


def test_a_signal_stops_the_study_and_it_resumes(line, tmp_path, monkeypatch):
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    pausing = """import os, time
def model(slope):
    with open(os.environ["CALLS"], "a") as calls:
        calls.write("x")
    time.sleep(100 if os.path.getsize(os.environ["CALLS"]) == 4 else 0.05)
    return {"y": [slope, 2 * slope, 3 * slope]}
"""
    study, calls = (
        line("[fields", "[analysis]\nworkers = 1\n[fields", model=pausing),
        tmp_path / "calls",
    )
    with subprocess.Popen([*COMMAND, "study", study], stderr=subprocess.PIPE, text=True) as job:
        while job.poll() is None and not (calls.exists() and calls.stat().st_size >= 4):
            time.sleep(0.05)
        job.send_signal(signal.SIGTERM)
        assert "run again to resume" in job.communicate(timeout=30)[1]
    assert job.returncode == 75
    subprocess.run([*COMMAND, "study", study], check=True, capture_output=True)
    assert assert_exact(study)["model_runs"]["reused"] == 3


def test_help_imports_nothing_heavy():
    code = "import sys, femphys.app.cli; print({'numpy', 'pydantic', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_model_that_cannot_explain_the_data_ends_with_its_own_status(femphys, line, tmp_path):
    result = femphys("study", line(data="value\n9\n-9\n9\n"))
    assert result.exit_code == 3
    assert "model check failed" in result.stderr.splitlines()[-1]
    assert "Do not rely" in (tmp_path / "line-results" / "report.html").read_text()


@pytest.mark.parametrize(
    ("std", "data", "words"),
    [("0.5", "1e3\n2e3\n3e3", "by a factor of 1e+03"), ("500", "1\n2\n3", "noise is far larger")],
)
def test_check_points_to_a_slip_of_units(femphys, line, std, data, words):
    study = line("std = 0.5", f"std = {std}", "mean = 0", "mean = 1", data=f"value\n{data}")
    assert words in femphys("study", study, "--check").stdout


def test_what_was_found_is_printed_though_a_later_analysis_is_refused(femphys, line):
    result = femphys("study", line("std = 0.5", "std = 0.5\n[sobol]\ntolerance = 1e-13"))
    assert result.exit_code == 1
    assert "information gain" in result.stdout
