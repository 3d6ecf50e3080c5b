"""Workers and executors give what one process gives, and outlive a model that crashes or hangs."""

import ctypes
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import femphys as fp
from femphys.runs.engines import patience

VALUES = np.linspace(-1, 1, 300)
OFFSET = 4


def closure(scale):
    return lambda a: {"y": [scale * a + OFFSET, 1 / (a + 1)]}


@pytest.mark.parametrize("count", [2, "auto"])
def test_workers_change_no_answer(run, count):
    (alone, first), (shared, second) = (run(closure(3), VALUES, workers=w) for w in (None, count))
    np.testing.assert_array_equal(alone["y"], shared["y"])
    assert (first.counts, first.failures) == (second.counts, second.failures)


def test_threads_and_a_dask_cluster_change_no_answer(run):
    from distributed import Client, LocalCluster

    expected = run(closure(3), VALUES)[0]["y"]
    with ThreadPoolExecutor(2) as threads:
        np.testing.assert_array_equal(run(closure(3), VALUES, executor=threads)[0]["y"], expected)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        fields, _ = run(closure(3), VALUES, executor=client.get_executor())
        np.testing.assert_array_equal(fields["y"], expected)
        assert os.getpid() not in run(lambda a: {"p": os.getpid()}, [1], executor=client)[0]["p"]


def troubled(a):
    if a == 50:
        ctypes.string_at(0)
    if a == 51:
        os._exit(3)
    if a == -1:
        time.sleep(600)
    return {"y": a}


def test_a_crash_costs_only_its_own_run_and_is_not_stored(run, tmp_path):
    fields, runs = run(troubled, range(100), workers=1, store=tmp_path)
    assert np.flatnonzero(np.isnan(fields["y"])).tolist() == [50, 51]
    assert "Segmentation" in runs.failures[0].reason
    assert "status 3" in runs.failures[1].reason
    assert run(troubled, [49, 51], workers=1, store=tmp_path)[1].counts.new == 1


def test_a_hang_ends_at_the_timeout(run):
    fields, runs = run(troubled, [-1, 2], timeout=1)
    np.testing.assert_array_equal(fields["y"], [np.nan, 2])
    assert "timeout of 1 s" in runs.failures[0].reason


def test_a_hang_ends_even_with_no_timeout(run, monkeypatch):
    monkeypatch.setattr(patience, "_HUNG_SECONDS", 0.5)
    _, runs = run(troubled, [*range(10), -1], workers="auto")
    assert [failure.parameters for failure in runs.failures] == [{"a": -1}]


def test_a_script_needs_no_main_guard_and_workers_use_one_thread(python, monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    source = """
import numpy, threadpoolctl
from femphys.runs import run_once
def model(a):
    return {"threads": max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())}
print(run_once(model, {"a": 1}, workers=1)["threads"])
"""
    assert python(source) == "1.0"
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert float(python(source)) == min(2, len(os.sched_getaffinity(0)))


def test_a_model_that_cannot_travel(run):
    lock = threading.Lock()

    def model(a):
        with lock:
            return {"y": a}

    assert run(model, [1], workers="auto")[0]["y"] == 1
    with pytest.raises(fp.InputError, match="cannot be sent"):
        run(model, [1], workers=2)


def test_a_worker_has_the_model_as_this_process_has_it(python, tmp_path):
    """A module's set-up is repeated, a script's change to it is kept, and a later edit is not."""
    (tmp_path / "solver.py").write_text(
        "import ctypes, decimal\n"
        "decimal.getcontext().prec = 5\n"
        "LIBRARY, GAIN = ctypes.CDLL(None), 1\n"
        "def model(a):\n"
        "    return {'y': GAIN * LIBRARY.abs(-decimal.getcontext().prec)}\n"
    )
    source = """
import pathlib, solver
from femphys.runs import run_once
def show():
    print(run_once(solver.model, {"a": 1}, workers=1)["y"])
show()
solver.GAIN = 2
file = pathlib.Path("solver.py")
file.write_text(file.read_text().replace("GAIN *", "100 *"))
show()
"""
    assert python(source).split() == ["5.0", "10.0"]


def test_a_resumed_job_gives_up_on_the_run_that_hung(run, monkeypatch, tmp_path):
    monkeypatch.setattr(patience, "_HUNG_SECONDS", 0.5)
    run(troubled, [1], workers=1, store=tmp_path)
    _, runs = run(troubled, [1, -1], workers=1, store=tmp_path)
    assert vars(runs.counts) == {"new": 1, "reused": 1, "failed": 1}


def test_a_first_run_is_left_alone_while_it_works_and_given_up_once_asleep(
    run, monkeypatch, capsys
):
    def model(a):
        end = time.monotonic() + 3
        while a == 1 and time.monotonic() < end:
            time.sleep(0.1)
        return troubled(a)

    monkeypatch.setattr(patience, "_HUNG_SECONDS", 0.5)
    fields, runs = run(model, [-1, 1], workers=1)
    np.testing.assert_array_equal(fields["y"], [np.nan, 1])
    assert "stopped doing anything" in runs.failures[0].reason
    assert capsys.readouterr().err.count("first run") == 1


def test_time_in_which_the_job_was_suspended_does_not_count(monkeypatch):
    wait = patience.Wait(None)
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 3600)
    assert not patience.Patience(timeout=10).verdict(wait)


UNTIDY = """
import os, subprocess, tempfile, time
from concurrent.futures import ThreadPoolExecutor
from threading import get_native_id
import numpy as np
from scipy import stats
from femphys.runs import Runs
def model(a):
    name = {name}
    open(f"{{get_native_id()}}.log", "a").close()
    while len([file for file in os.listdir() if file.endswith(".log")]) < 2 and a:
        time.sleep(0.01)
    {write}
    time.sleep(0.03)
    return {{"y": np.loadtxt(name, ndmin=1)[0], "who": get_native_id()}}
with Runs(model, {{"a": stats.norm()}}, {where}) as runs:
    fields = runs(np.arange(1, 13.0)[:, None])
print(fields["y"].tolist() == list(range(1, 13)), len(set(fields["who"])))
"""
BY_PYTHON, BY_A_PROGRAM = "np.savetxt(name, [a])", "os.system(f'echo {a} > {name}')"


@pytest.mark.parametrize(
    ("name", "write", "where", "side_by_side"),
    [
        ("'deck.txt'", BY_PYTHON, "workers=2", 1),
        ("f'deck_{len(dir(os))}'", BY_PYTHON, "workers=2", 1),
        ("f'deck_{len(dir(os))}'", BY_A_PROGRAM, "workers=2", 1),
        ("f'deck_{os.getpid()}'", BY_PYTHON, "workers=2", 2),
        (
            "f'deck_{a}'",
            "np.savetxt(name, [a]); print(a, file=open('all.txt', 'a'))",
            "workers=2",
            2,
        ),
        ("f'deck_{len(dir(os))}'", BY_PYTHON, "executor=ThreadPoolExecutor(2)", None),
    ],
)
def test_runs_never_read_each_others_files(python, name, write, where, side_by_side):
    right, count = python(UNTIDY.format(name=name, write=write, where=where)).split()
    assert right == "True"
    assert side_by_side in (int(count), None)
