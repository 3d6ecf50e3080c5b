"""An interrupted job loses only the runs in flight, and ends with the answer of an unbroken one."""

import os
import random
import resource
import signal
import subprocess
import sys
import time

import pytest
from runs.interrupted import MODEL, answer, started, write_study

from femphys.runs.programs.processes import usable_cores
from femphys.runs.stop import STOPPED_STATUS

BATCH = """
import math, numpy as np
from scipy import stats
from femphys.runs import Runs
from model import model
x = np.random.default_rng(0).random((40, 2))
with Runs(model, dict.fromkeys("ab", stats.norm()), store="store", workers={workers}) as runs:
    assert runs(x)["v"].tolist() == [math.sin(a / 2) + b for a, b in x]
"""
STUDY = ["femphys", "study", "study.toml", "--out"]


def interrupt(command, folder, until, runs, delay=0.0, number=signal.SIGKILL):
    """Send a signal once this many more runs have ended, and return the exit status."""
    goal = len(started(folder)) + runs
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as job:
        until(lambda: len(started(folder)) >= goal or job.poll() is not None, 300)
        time.sleep(delay)
        job.send_signal(number)
    return job.returncode


@pytest.mark.parametrize("workers", [None, 2])
def test_a_few_kills(tmp_path, python, until, is_gone, workers):
    (tmp_path / "model.py").write_text(MODEL.format(seconds=0.05))
    (tmp_path / "main.py").write_text(source := BATCH.format(workers=workers))
    for runs in (7, 12):
        assert interrupt([sys.executable, "main.py"], tmp_path, until, runs) == -signal.SIGKILL
    until(lambda: all(map(is_gone, started(tmp_path))))
    python(source)
    assert len(started(tmp_path)) <= 40 + 2 * (workers or 1)


def test_a_write_that_is_cut_short(tmp_path, python):
    (tmp_path / "model.py").write_text(MODEL.format(seconds=0.05))
    (tmp_path / "main.py").write_text(source := BATCH.format(workers=None))
    job = subprocess.run(
        [sys.executable, "-B", "main.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1001, 1001)),
    )
    assert "cannot be written" in job.stderr
    python(source)
    assert len(started(tmp_path)) == 41


def test_a_study_stops_on_a_signal(tmp_path, until, is_gone):
    write_study(tmp_path, 0.1)
    assert interrupt([*STUDY, "out"], tmp_path, until, 2, 0, signal.SIGUSR1) == STOPPED_STATUS
    assert all(map(is_gone, started(tmp_path)))


@pytest.fixture
def unbroken(tmp_path):
    write_study(tmp_path, 0.05)
    subprocess.run([*STUDY, "unbroken"], cwd=tmp_path, check=True)
    (tmp_path / "runs.log").unlink()
    result, counts = answer(tmp_path / "unbroken")
    return result, counts["new"]


@pytest.mark.slow
def test_twenty_kills_at_random_moments(tmp_path, until, unbroken):
    (expected, runs), rng = unbroken, random.Random(0)
    for _ in range(20):
        moment = rng.randint(0, runs // 20), rng.uniform(0, 0.06)
        assert interrupt([*STUDY, "out"], tmp_path, until, *moment) == -signal.SIGKILL
    subprocess.run([*STUDY, "out"], cwd=tmp_path, check=True)
    print(f"{len(started(tmp_path))} runs in place of {runs}")
    assert answer(tmp_path / "out")[0] == expected
    assert answer(tmp_path / "out")[1]["reused"] > 0
    assert len(started(tmp_path)) <= runs + 20 * usable_cores()


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
def test_a_full_disk(tmp_path, unbroken):
    (expected, runs), disk = unbroken, tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", disk]).returncode:
        pytest.skip("cannot mount a small disk")
    try:
        job = subprocess.run([*STUDY, disk], cwd=tmp_path, capture_output=True, text=True)
        assert job.returncode == 1
        assert "cannot be written: No space left" in job.stderr
        assert "Traceback" not in job.stderr
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        subprocess.run([*STUDY, disk], cwd=tmp_path, check=True)
        assert answer(disk)[0] == expected
        assert answer(disk)[1]["reused"] > 0
        assert len(started(tmp_path)) <= runs + usable_cores()
    finally:
        subprocess.run(["umount", disk], check=True)


def test_a_model_that_starts_petsc_still_stops_cleanly(python):
    source = """
import signal
from femphys.runs import run_once
from femphys.runs.stop import Stopped, stop_on_signals
def model(a):
    from petsc4py import PETSc
    signal.raise_signal(signal.SIGTERM)
try:
    with stop_on_signals():
        run_once(model, {"a": 1})
except Stopped as stop:
    print(stop)
"""
    assert "Stopped by SIGTERM" in python(source)
