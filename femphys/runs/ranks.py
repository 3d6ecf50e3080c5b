"""The ranks of an MPI job. MPI starts only where a launcher's environment shows several."""

import atexit
import contextlib
import os
import sys
import threading
import time
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from femphys.core.errors import FemphysError, InputError

T = TypeVar("T")

GRACE_SECONDS = 5.0  # for the other ranks to fail in the same way, which is a clean end
# The variables that hold the size and the rank under MPICH and its kin, Open MPI and srun.
_LAUNCHERS = {
    "PMI_SIZE": "PMI_RANK",
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_SIZE": "MV2_COMM_WORLD_RANK",
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
}
_INHERITED = ("PMI_", "PMIX_", "HYDI_", "MPI_LOCAL", "MV2_COMM_", "SLURM_STEP_", "OPAL_", "PRTE_")
# Open MPI keeps the user's settings under the same prefix as the state of a running job.
_OPEN_MPI_SETTINGS = ("ALLOW_RUN_AS_ROOT", "MCA_btl", "MCA_pml", "MCA_mtl", "MCA_osc", "MCA_rmaps")
_WAITING = (
    "femphys: rank {} is waiting for the others. Every rank must call an analysis, so it cannot "
    "stand under `if rank == 0`."
)


@dataclass
class _State:
    comm: Any = None
    guarded: bool = False
    alone: int = 0
    status: int = 0  # that this process is about to exit with


_state = _State()
at_common_exit: list[Callable[[], None]] = []  # collective clean-up, for when all ranks leave


def launched() -> tuple[int, int]:
    """This process's rank and the number of ranks, as its launcher tells them."""
    for size, rank in _LAUNCHERS.items():
        if os.environ.get(size, "").isdigit():
            return int(os.environ.get(rank, 0)), int(os.environ[size])
    return 0, 1


def is_first_rank() -> bool:
    """Whether this is the process that writes and prints. It starts no MPI."""
    return launched()[0] == 0


def child_environment() -> dict[str, str]:
    """This process's environment, less what would make a child take itself for one of the ranks."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_INHERITED)
        and not (name.startswith("OMPI_") and not name[5:].startswith(_OPEN_MPI_SETTINGS))
    }


def world() -> Any:
    """femphys's own communicator of all ranks, or None for one process. First call: collective."""
    if _state.alone or (_state.comm is None and launched()[1] == 1):
        return None
    if _state.comm is None:
        guard_ranks()
        _connect(None)
    return _state.comm


def _connect(patience: float | None) -> bool:
    size = launched()[1]
    try:
        from mpi4py import MPI
        from mpi4py.util import pkl5
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"This is one of {size} ranks, but MPI cannot start ({error}). "
            "Install mpi4py, or leave the launcher out and use workers."
        ) from None
    if MPI.COMM_WORLD.size != size:
        raise InputError(
            f"The launcher started {size} ranks, but MPI sees {MPI.COMM_WORLD.size}: the launcher "
            f"is from another MPI than mpi4py's {MPI.get_vendor()[0]}. Use the mpirun beside "
            f"{sys.executable}, or `srun --mpi=pmi2`. `femphys doctor` checks this."
        )
    comm, request = MPI.COMM_WORLD.Idup()
    if patience is None and not wait(request, 6 * GRACE_SECONDS):
        print(_WAITING.format(launched()[0]), file=sys.stderr, flush=True)
    if wait(request, patience):
        _state.comm = pkl5.Intracomm(comm)  # no limit on a message's size
    return _state.comm is not None


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """While ranks do different things, an analysis that one of them starts is its own."""
    _state.alone += 1
    try:
        yield
    finally:
        _state.alone -= 1


def wait(request: Any, patience: float | None = None) -> bool:
    """Whether a request ends in time. Unlike a blocking call, this hears signals and sleeps."""
    start = time.monotonic()
    while not request.Test():
        waited = time.monotonic() - start
        if patience is not None and waited > patience:
            return False
        time.sleep(min(waited / 20, 0.002) if waited > 0.001 else 0)
    return True


def _compare(value: int, patience: float | None = None) -> tuple[int, int] | None:
    """The least and the greatest of the ranks' values, or None if some rank stays away."""
    from mpi4py import MPI

    extremes = array("q", [-value, value])
    if not wait(_state.comm.Iallreduce(MPI.IN_PLACE, extremes, MPI.MAX), patience):
        return None
    return -extremes[0], extremes[1]


def meet(checksum: int = 0, patience: float | None = None) -> bool:
    """Whether all ranks come, and with the same checksum. Goes before every blocking call."""
    if (extremes := _compare(checksum, patience)) is None:
        return False
    least, greatest = extremes
    if least < 0:
        time.sleep(GRACE_SECONDS)  # that rank knows why, and is ending the job
        raise FemphysError("Another rank has ended.")
    if least != greatest:
        raise InputError(
            "The ranks ask for different runs. Under mpirun all must make the same calls with the "
            "same data and seeds, so look for a random generator without a seed."
        )
    return True


def on_first_rank(work: Callable[[], T]) -> T:
    """Call `work` on the first rank. Every rank gets its result, or raises its error."""
    comm = world()
    if comm is None:
        return work()
    result: Any = None
    error = None
    if comm.rank == 0:
        try:
            with alone():
                result = work()
        except Exception as caught:
            error = caught
    meet()
    result, sent = comm.bcast((result, error and portable(error)))
    if sent is not None:
        raise error or sent
    return result


def portable(error: BaseException) -> BaseException:
    """An error in a form that another process can read."""
    import pickle

    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return FemphysError(f"{type(error).__name__}: {error}")


def abort(message: str, status: int = 1) -> NoReturn:
    from mpi4py import MPI

    print(f"femphys: rank {launched()[0]} {message} Ending all ranks.", file=sys.stderr, flush=True)
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    time.sleep(0.1)  # for the launcher to pass the message on
    MPI.COMM_WORLD.Abort(status)
    raise SystemExit(status)


def guard_ranks() -> None:
    """From now on, an uncaught error or an early exit on this rank ends the whole job."""
    if _state.guarded or launched()[1] == 1:
        return
    _state.guarded = True
    show, leave = sys.excepthook, sys.exit

    def note(status: int) -> None:
        # The latest hook runs first, and this one must go before PETSc's, which is collective.
        _state.status = status
        atexit.unregister(_leave)
        atexit.register(_leave, os.getpid())

    def show_and_note(*error: Any) -> None:
        note(1)
        show(*error)

    def note_and_leave(status: Any = None) -> NoReturn:  # `atexit` is not told the status
        if threading.current_thread() is threading.main_thread():
            note(status if isinstance(status, int) else int(status is not None))
        leave(status)

    sys.excepthook, sys.exit = show_and_note, note_and_leave
    atexit.register(_leave, os.getpid())


def _leave(pid: int) -> None:
    if pid != os.getpid() or (_state.comm is None and not _state.status):
        return
    if "mpi4py.MPI" in sys.modules and sys.modules["mpi4py.MPI"].Is_finalized():
        return
    patience = GRACE_SECONDS if _state.status else None
    try:
        connected = _state.comm is not None or _connect(patience)
    except InputError:  # without a shared MPI, no rank waits for this one
        return
    if not connected or _compare(-1, patience) != (-1, -1):
        abort("has ended while others go on.", _state.status or 1)
    for clean_up in at_common_exit:
        clean_up()
