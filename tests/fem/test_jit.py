import fcntl
import threading

import pytest
from fem.examples import rod
from mpi4py import MPI

from femphys import FemphysError, fem
from femphys.fem.jit import cache_folder


def length():
    problem = fem.Problem(fem.box(MPI.COMM_SELF, [0], [3], [2]))
    return fem.Integral(1 * problem.dx()).read(problem)


def test_a_killed_compile_is_redone_and_a_running_one_awaited(tmp_path, monkeypatch):
    monkeypatch.setenv("FEMPHYS_CACHE", str(tmp_path))
    assert length() == pytest.approx(3)
    (finished,) = tmp_path.rglob("*.c.cached")
    finished.unlink()
    assert length() == pytest.approx(3) and finished.exists()

    # Another process is compiling: it holds the lock, and has not yet marked its code as done.
    finished.unlink()
    with (finished.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        other = threading.Timer(0.3, lambda: (finished.write_text("theirs"), lock.close()))
        other.start()
        assert length() == pytest.approx(3)
    assert finished.read_text() == "theirs"


def test_a_cache_that_cannot_be_written_says_how_to_move_it(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FEMPHYS_CACHE", str(tmp_path / "file"))
    with pytest.raises(FemphysError, match="Set FEMPHYS_CACHE"):
        length()


def test_building_again_compiles_nothing_new():
    forms = set()
    for _ in range(30):  # UFL's running counts pass 10 and 100
        problem = rod()
        forms.add(problem.compile(*problem.terms["temperature"]).form.module.__file__)
    assert len(forms) == 1 and forms.pop().startswith(str(cache_folder()))
