"""Two ranks: the same answers as one, and no rank left waiting."""

import json

import pytest

from femphys.runs import run_once

HEAD = """
import json, os, sys, time
import numpy as np
import femphys as fp
from types import SimpleNamespace
from femphys.runs import Runs, ranks, run_once
rank = ranks.launched()[0]
ranks.GRACE_SECONDS = 1
"""


def test_ranks_share_runs_as_they_come_free_and_agree(mpirun, tmp_path):
    source = """
from scipy import stats
def model(a):
    while a == 0 and not os.path.exists("last.log"):  # until the other rank has done the rest
        time.sleep(0.01)
    if a == 19:
        open("last.log", "w").close()
    return {"y": 1 / (a - 5), "rank": int(os.environ["PMI_RANK"])}
x = np.arange(20.0)[:, None]
with Runs(model, {"a": stats.norm()}, store="store") as runs:
    fields = runs(x)
with Runs(model, {"a": stats.norm()}, store="store") as again:
    again(x)
def smooth(a):
    return {"y": a + a**3 / 10}
post = fp.infer(smooth, {"a": stats.norm()}, {"y": fp.Observed(0.5, std=0.3)})
found = [fields["rank"].tolist(), vars(runs.counts), vars(again.counts), post.mean["a"]]
json.dump(found, open(f"{rank}.json", "w"))
"""
    job = mpirun(HEAD + source)
    assert job.stdout + job.stderr == ""
    first, second = ((tmp_path / f"{rank}.json").read_text() for rank in (0, 1))
    assert first == second
    who, counts, again, mean = json.loads(first)
    assert who.count(who[0]) == 1
    assert counts == {"new": 20, "reused": 0, "failed": 1}
    assert again == {"new": 0, "reused": 20, "failed": 1}

    from scipy import stats

    import femphys as fp

    data = {"y": fp.Observed(0.5, std=0.3)}
    assert mean == fp.infer(lambda a: {"y": a + a**3 / 10}, {"a": stats.norm()}, data).mean["a"]


def test_each_solve_gets_its_own_group(mpirun):
    source = """
class Together:
    def __init__(self, comm=None):
        self.comm = comm
    def on(self, comm):
        return Together(comm)
    def __call__(self, a):
        total = self.comm.allreduce(a)
        if a < 0 and self.comm.rank == 1:
            raise ValueError("only here")
        return {"total": total}
with Runs(Together(), ranks_per_model=2) as runs:
    assert [run_once(runs, {"a": a})["total"] for a in (1, 2)] == [2, 4]
    try:
        run_once(runs, {"a": -1})
    except fp.RunFailed as error:
        print(error)
"""
    assert mpirun(HEAD + source, ranks=4).stdout.count("ValueError: only here") == 4


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("raise ValueError('early')", "pass", "early"),
        ("pass", "raise ValueError('late')", "late"),
        ("pass", "raise SystemExit", "rank 1 has ended"),
        ("pass", "point['a'] = 2", "different runs"),
    ],
)
def test_trouble_on_one_rank_ends_all(mpirun, before, after, words):
    source = f"""
point = {{"a": 1}}
if rank == 1: {before}
ranks.world()
if rank == 1: {after}
run_once(lambda a: {{"y": a}}, point)
"""
    job = mpirun(HEAD + source, check=False, timeout=60)
    assert job.returncode != 0
    assert words in job.stderr


def test_an_exit_ends_ranks_that_wait_in_the_users_own_collective(mpirun):
    source = "from mpi4py import MPI\nif rank == 1: sys.exit(3)\nMPI.COMM_WORLD.Barrier()"
    assert mpirun(HEAD + source, check=False, timeout=60).returncode != 0


def test_a_program_may_be_an_mpi_job_within_one(mpirun, tmp_path):
    (tmp_path / "inner.py").write_text(
        "from mpi4py import MPI\n"
        "total = MPI.COMM_WORLD.allreduce(1)\n"
        "if MPI.COMM_WORLD.rank == 0: open('n.json', 'w').write(str(total))"
    )
    source = """
from femphys.runs.external import External
model = External(["mpirun", "-n", "3", sys.executable, "inner.py"], {"n": "n.json"})
assert model.cores == 3 and run_once(model, {"a": 1})["n"] == 3
"""
    assert mpirun(HEAD + source).returncode == 0


def test_a_launcher_from_another_mpi_is_refused(python, monkeypatch):
    assert run_once(lambda a: {"y": a}, {"a": 1})["y"] == 1
    monkeypatch.setenv("MV2_COMM_WORLD_SIZE", "2")
    source = "try: ranks.world()\nexcept fp.InputError as error: print(error)"
    assert "another MPI" in python(HEAD + source)


def test_a_studys_defaults_contain_hangs_crashes_and_shared_files(mpirun):
    source = """
from scipy import stats
from femphys.runs.engines import patience
patience._HUNG_SECONDS = 0.5
def troubled(a):
    if a == 0:
        time.sleep(600)
    if a == 3:
        os._exit(1)
    return {"y": a}
def untidy(a):
    with open("deck.txt", "w") as deck:
        print(a, file=deck)
    time.sleep(0.02)
    return {"y": np.loadtxt("deck.txt")}
x = np.arange(12.0)[:, None]
with Runs(troubled, {"a": stats.norm()}, workers="auto", store="store") as runs:
    assert np.flatnonzero(np.isnan(runs(x)["y"])).tolist() == [0, 3]
with Runs(untidy, {"a": stats.norm()}) as runs:
    assert runs(x)["y"].tolist() == list(range(12))
assert runs.counts.new == 12
"""
    assert mpirun(HEAD + source).stderr.count("one at a time") == 1


def test_a_group_stops_though_one_rank_cannot_hear_the_signal(mpirun):
    source = """
import signal
class Together:
    def on(self, comm):
        self.comm = comm
        return self
    def __call__(self, a):
        if rank == 1:
            signal.raise_signal(signal.SIGTERM)
        return {"total": self.comm.allreduce(a)}
with fp.stop_on_signals():
    run_once(Together(), {"a": 1}, ranks_per_model=2)
"""
    assert mpirun(HEAD + source, check=False, timeout=60).returncode == 75


def test_a_model_on_the_worlds_communicator_is_solved_by_all_ranks_together(mpirun):
    source = """
from mpi4py import MPI
from dolfinx import mesh
from scipy import stats
line = mesh.create_unit_interval(MPI.COMM_WORLD, 4)
x = np.arange(1.0, 8)[:, None]
def solved(model):
    with Runs(model, {"a": stats.norm()}) as runs:
        return runs(x)["y"].tolist()
assert solved(lambda a: {"y": MPI.COMM_WORLD.allreduce(a)}) == (2 * x[:, 0]).tolist()
assert solved(lambda a: {"y": line.comm.allreduce(a)}) == (2 * x[:, 0]).tolist()
assert len(solved(lambda a: {"y": MPI.COMM_WORLD.rank})) == 7
solved(lambda a: {"y": a * line.comm.rank})
"""
    errors = mpirun(HEAD + source, check=False, timeout=60).stderr
    assert "return different values" in errors
    assert "AssertionError" not in errors


def test_ranks_with_scratch_files_of_their_own_stay_side_by_side(mpirun):
    source = """
from scipy import stats
def model(a):
    np.savetxt(f"deck_{rank}", [a])
    time.sleep(0.05)
    return {"y": np.loadtxt(f"deck_{rank}")}
with Runs(model, {"a": stats.norm()}) as runs:
    assert runs(np.arange(9.0)[:, None])["y"].tolist() == list(range(9))
assert runs.counts.new == 9
"""
    assert mpirun(HEAD + source).stderr == ""
