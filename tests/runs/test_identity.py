"""A changed model is never served stored runs, and an unchanged one always is."""

import ctypes
import functools
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import femphys as fp
from femphys.models import Cube, LungPatch
from femphys.runs.dependencies import sources
from femphys.runs.dependencies.listener import Listener
from femphys.runs.identity import Identity, depending_on


def scaled(a, k=1):
    return {"y": a * k}


@dataclass
class Settings:
    k: float

    def __call__(self, a):
        return {"y": a * self.k}

    def method(self, a):
        return self(a)


MAKERS = [
    lambda k: lambda a: {"y": a * k},
    lambda k: lambda a, k=k: {"y": a * k},
    lambda k: eval(f"lambda a: {{'y': a * {k}}}"),
    lambda k: functools.partial(scaled, k=k),
    lambda k: functools.partial(scaled, k={"deep": [np.arange(5000) == 2000 + k]}),
    lambda k: functools.cache(lambda a: {"y": a * k}),
    lambda k: fp.vectorised(Settings(k)),
    lambda k: Settings(k).method,
    lambda k: depending_on(scaled, [], {"k": k}),
    lambda k: Cube(voltage=k),
    lambda k: LungPatch(cells=10 * k),
]


@pytest.mark.parametrize("make", MAKERS)
def test_values_count(make):
    one, same, other = (Identity(make(k)).digest for k in (1, 1, 2))
    assert one == same != other


def test_femphys_counts_for_its_own_models_alone(monkeypatch):
    models = (LungPatch(), eval("lambda a: fp.RunFailed", {"fp": fp}))
    before = [Identity(model).digest for model in models]
    monkeypatch.setattr(sources, "_own_digest", lambda: "another release")
    assert [Identity(m).digest == d for m, d in zip(models, before, strict=True)] == [False, True]


def test_a_model_that_counts_its_calls_stays_the_same(run, tmp_path):
    calls = []

    def model(a):
        calls.append(a)
        return {"y": a}

    run(model, [1, 2], store=tmp_path)
    run(model, [1, 2], store=tmp_path)
    assert calls == [1, 2]


def test_declared_files_count_and_must_hold_still(run, tmp_path):
    (folder := tmp_path / "tables").mkdir()
    model, counts = depending_on(scaled, [folder]), []
    for text in ("1", "1", "2"):
        (folder / "k").write_text(text)
        counts.append(run(model, [1], store=tmp_path / "store")[1].counts.new)
    assert counts == [1, 0, 1]
    meddler = depending_on(lambda a: {"y": (folder / "k").write_text("333")}, [folder])
    with pytest.raises(fp.InputError, match="has changed while"):
        run(meddler, [1], store=tmp_path / "store")


SCRIPT = """
from femphys.runs import Runs, run_once
import solver
NOISE = 1
SCALE = 1
solver.GAIN = 1
def model(a):
    return {"y": SCALE * solver.solve(a), "words": len({"in", "any", "order"})}
with Runs(model, store="store") as runs:
    for a in (1, 2, 3):
        y = run_once(runs, {"a": a})["y"]
print(runs.total.new, y / 3)
"""
SOLVER = """
from pathlib import Path
def solve(a):
    from parts import law
    with open("calls.txt", "a") as log:
        print(a, file=log)
    return GAIN * law.K * a * float((Path(__file__).parent / "data" / "k.txt").read_text())
"""


def test_edits_between_processes(python, tmp_path):
    files = {
        "main.py": SCRIPT,
        "solver.py": SOLVER,
        "parts/law.py": "from .constants import K",
        "parts/constants.py": "K = 1",
        "data/k.txt": "1",
        "notes.txt": "1",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert python(SCRIPT) == "3 1.0"
    for name, old, expected in [
        ("notes.txt", "1", "0 1.0"),
        ("main.py", "NOISE = 1", "0 1.0"),
        ("main.py", "SCALE = 1", "3 2.0"),
        ("main.py", "GAIN = 1", "3 4.0"),
        ("parts/constants.py", "1", "3 8.0"),
        ("data/k.txt", "1", "3 16.0"),
    ]:
        path = tmp_path / name
        path.write_text(path.read_text().replace(old, old[:-1] + "2"))
        assert python((tmp_path / "main.py").read_text()) == expected, (name, old)


@pytest.mark.parametrize("workers", [None, 1])
def test_a_file_whose_name_is_computed_counts(run, tmp_path, monkeypatch, workers):
    def model(a):
        Path(f"scratch_{a}").write_text(Path(f"table_{1 + 1}").read_text())
        return {"y": a * float(Path(f"scratch_{a}").read_text())}

    monkeypatch.chdir(tmp_path)
    found = []
    for number, value in [(2, 1), (3, 7), (2, 5)]:
        Path(f"table_{number}").write_text(str(value))
        os.utime(f"table_{number}", (0, value))
        fields, runs = run(model, [1, 2], store="store", workers=workers)
        found.append((fields["y"][0], runs.counts.new))
    assert found == [(1, 2), (1, 0), (5, 2)]


@pytest.mark.parametrize("command", [["sh", "start.sh"], [sys.executable, "-m", "solver"]])
def test_what_a_programs_scripts_import_counts(tmp_path, command):
    (tmp_path / "start.sh").write_text('python "$(dirname "$0")/solver.py"')
    (tmp_path / "solver.py").write_text("import law")
    digests = set()
    for text in ("K = 1", "K = 1", "K = 2"):
        (tmp_path / "law.py").write_text(text)
        digests.add(Identity(fp.External(command, {"y": "y.csv"}, root=tmp_path)).digest)
    assert len(digests) == 2


def aged(path, text):
    """A file as new as the runs would count as one of their own."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    os.utime(path, (0, 1))


@pytest.mark.parametrize("kind", ["compiled", "program", "outside"])
def test_a_computed_name_counts_whoever_opens_it(run, tmp_path, monkeypatch, kind):
    def compiled(a):
        libc = ctypes.CDLL(None)
        libc.close(libc.open(b"%b/k%d" % (b"tables", a), os.O_RDONLY))
        return {"y": a}

    def outside(a):
        return {"y": float(Path(tables, f"k{a:.0f}").read_text())}

    tables = tmp_path / ("elsewhere" if kind == "outside" else "study/tables")
    aged(tmp_path / "study/solve.sh", 'cp "$(dirname "$0")/tables/k$1" y.csv')
    monkeypatch.chdir(tmp_path / "study")
    program = fp.External(["sh", "solve.sh", "{{a:d}}"], {"y": "y.csv"})
    model, counts = {"compiled": compiled, "program": program, "outside": outside}[kind], []
    for number in (1, 2, 3):
        aged(tables / f"k{number}", "1")
    for changed in (3, 3, 2, 1):
        aged(tables / f"k{changed}", str(2 + len(counts)))
        counts.append(run(model, [1, 2], store=tmp_path / "store")[1].counts.new)
    assert counts[:3] == [2, 0, 1]
    assert counts[3] >= 1


def test_a_variable_that_the_model_names_counts_unless_it_is_the_jobs(monkeypatch):
    model = eval("lambda a: {'y': get('REFINE'), 'id': get('SLURM_JOB_ID')}", {"get": os.getenv})
    digests = []
    for refine, job in ("11", "12", "22"):
        monkeypatch.setenv("REFINE", refine)
        monkeypatch.setenv("SLURM_JOB_ID", job)
        digests.append(Identity(model).digest)
    assert digests[0] == digests[1] != digests[2]


def test_reading_the_jobs_log_costs_no_stored_run(run, tmp_path, monkeypatch):
    def model(a):  # as if someone looked at the log meanwhile
        libc = ctypes.CDLL(None)
        libc.close(libc.open(b"job-%d.out" % (7 + 0 * a), os.O_RDONLY))
        return {"y": a}

    aged(path := tmp_path / f"study/job-{7}.out", "Started")  # a name spelt out would count
    monkeypatch.chdir(path.parent)
    with (
        path.open("a") as log,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=log),
    ):
        assert run(model, [1, 2], store=tmp_path / "store")[1].counts.new == 2
        print("Stopped", file=log)
    assert run(model, [1, 2], store=tmp_path / "store")[1].counts.new == 0


def test_an_input_that_its_writer_keeps_open_is_no_log(tmp_path):
    with subprocess.Popen(
        ["sh", "-c", "exec 3> load.dat; echo; cat"],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as writer:
        writer.stdout.readline()
        listener = Listener((str(tmp_path),))
        (tmp_path / "load.dat").read_text()
        assert str(tmp_path / "load.dat") in listener.opened()
