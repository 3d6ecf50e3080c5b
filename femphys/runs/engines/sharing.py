"""Runs shared out over MPI ranks. No rank is a master: each draws the next rows when it is free."""

import contextlib
import faulthandler
import functools
import sys
import threading
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from femphys.core.errors import InputError
from femphys.core.model import Model
from femphys.runs import ranks
from femphys.runs.engines.calls import Call, Engine, Pace, Save
from femphys.runs.engines.scratch import Scratch
from femphys.runs.outcomes import Outcome
from femphys.runs.stop import STOPPED_STATUS

_ALL = 2**40  # more rows than any batch has
_PATIENCE = 30.0  # seconds that a rank whose run raised waits for the rest of its group


class _Tickets:
    """A counter on the first rank, which the others advance without its help."""

    def __init__(self, comm: Any) -> None:
        self._comm = comm
        self._window = MPI.Win.Allocate(8, 8, comm=comm)
        self._window.Lock_all(MPI.MODE_NOCHECK)
        ranks.at_common_exit.append(self._free)
        node = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self._one_node = node.size == comm.size
        node.Free()

    def _free(self) -> None:
        self._window.Unlock_all()
        self._window.Free()

    def draw(self, count: int, operation: Any = MPI.SUM) -> int:
        given, before = array("q", [count]), array("q", [0])
        self._window.Fetch_and_op(given, before, 0, op=operation)
        self._window.Flush(0)
        return before[0]

    @contextlib.contextmanager
    def from_zero(self) -> Iterator[None]:
        """Some networks serve the counter only while its rank is in MPI, so a thread calls in."""
        over = threading.Event()

        def attend() -> None:
            while not over.wait(0.002):
                self._comm.Iprobe()

        thread = None
        if self._comm.rank == 0:
            self.draw(0, MPI.REPLACE)
        ranks.meet()
        if (
            self._comm.rank == 0
            and not self._one_node
            and MPI.Query_thread() == MPI.THREAD_MULTIPLE
        ):
            thread = threading.Thread(target=attend, daemon=True)
            thread.start()
        try:
            yield
        finally:
            over.set()
            if thread:
                thread.join()


@functools.cache
def _tickets() -> _Tickets:
    return _Tickets(ranks.world())


@functools.cache
def _groups(size: int) -> tuple[Any, Any]:
    """This rank's group twice, for the model and for femphys. Made once: MPI has few to give."""
    comm = ranks.world()
    group = MPI.Intracomm(comm.Split(comm.rank // size))
    return group, group.Dup()


class _UsedFiles(Exception):
    """A run has used scratch files, and one on another rank may have used the same."""


def _agreed(outcomes: list[Outcome]) -> Outcome:
    """The first of a group's outcomes. Each rank must have the whole result, not its own share."""
    first, *others = outcomes
    values = np.nan_to_num(np.frombuffer(first.values))
    for other in others:
        theirs, scale = np.nan_to_num(np.frombuffer(other.values)), np.abs(values).max(initial=0)
        if other.layout != first.layout or not np.allclose(theirs, values, 1e-6, 1e-12 * scale):
            raise InputError(
                "The ranks that solve a run together return different values. Each must return "
                "the whole result: add up the ranks' shares with comm.allreduce, or gather them."
            )
    return first


class Ranks:
    """`own` makes the runs of a rank that solves alone."""

    def __init__(
        self, model: Model, own: Engine, ranks_per_model: int, timeout: float | None
    ) -> None:
        self._comm = ranks.world()
        if self._comm.size % ranks_per_model:
            raise InputError(
                f"ranks_per_model = {ranks_per_model} does not divide the {self._comm.size} ranks."
            )
        ranks.meet()
        self._tickets, self._pace, self._timeout = _tickets(), Pace(), timeout
        self._group: Any = None
        self._size, self._working = ranks_per_model, self._comm.size
        self._scratch = Scratch(model, side_by_side=self._working > self._size)
        if ranks_per_model > 1:
            for_model, self._group = _groups(ranks_per_model)
            model = model.on(for_model) if hasattr(model, "on") else model
        self._model, self._own = model, own

    def run(self, call: Call, rows: np.ndarray, save: Save) -> list[Outcome]:
        finished: dict[int, Outcome] = {}
        held: list[tuple[list[int], list[Outcome]]] = []

        def keep(places: Sequence[int], outcomes: list[Outcome]) -> None:
            save(places, outcomes)
            finished.update(zip(places, outcomes, strict=True))

        def hold_or_keep(places: Sequence[int], outcomes: list[Outcome]) -> None:
            places = [left[place] for place in places]
            if outcomes[0].used.scratch:
                held.append((places, outcomes))
                raise _UsedFiles
            keep(places, outcomes)

        def keep_held() -> None:
            for places, outcomes in held:
                keep(places, outcomes)

        while left := [row for row in range(len(rows)) if row not in finished]:
            work = functools.partial(
                self._work, self._scratch.watch(call), rows[left], hold_or_keep
            )
            self._together(work, finished)
            used = self._comm.allgather([p for _, each in held for p in each[0].used.scratch])
            if self._scratch.is_shared(used):
                self._working = self._size
            elif any(used):
                self._together(keep_held, finished)
            held.clear()
        return [finished[row] for row in range(len(rows))]

    def _work(self, call: Call, rows: np.ndarray, save: Save) -> None:
        if self._comm.rank < self._working:
            (self._work_alone if self._group is None else self._work_in_group)(call, rows, save)

    def _together(self, work: Callable[[], None], finished: dict[int, Outcome]) -> None:
        """Afterwards all ranks know what each has finished, and raise the same error if any."""
        error: BaseException | None = None
        with self._tickets.from_zero(), ranks.alone():
            try:
                work()
            except (Exception, KeyboardInterrupt) as caught:
                error = None if isinstance(caught, _UsedFiles) else caught
                self._tickets.draw(_ALL)
        # The rest of its group may be in a collective call, where it hears no signal.
        stopped = isinstance(error, KeyboardInterrupt) and self._group is not None
        if not ranks.meet(patience=ranks.GRACE_SECONDS if stopped else None):
            ranks.abort("was told to stop. Finished runs are in the store.", STOPPED_STATUS)
        for theirs, their_error in self._comm.allgather(
            (finished, error and ranks.portable(error))
        ):
            finished.update(theirs)
            error = error or their_error
        if error is not None:
            raise error

    def _work_alone(self, call: Call, rows: np.ndarray, save: Save) -> None:
        first = 0

        def keep(places: Sequence[int], outcomes: list[Outcome]) -> None:
            save([first + place for place in places], outcomes)

        while True:
            size = self._pace.chunk(call, len(rows), self._comm.size)
            first, start = self._tickets.draw(size), time.monotonic()
            if first >= len(rows):
                return
            count = len(self._own.run(call, rows[first : first + size], keep))
            self._pace.note(count, time.monotonic() - start)

    def _work_in_group(self, call: Call, rows: np.ndarray, save: Save) -> None:
        leads, error = self._group.rank == 0, None
        while True:
            row = self._group.bcast(self._tickets.draw(_ALL if error else 1) if leads else None)
            if error or row >= len(rows):
                break
            outcome = self._solve_together(call, rows[row : row + 1])
            if leads:
                try:
                    save([row], [outcome])
                except Exception as caught:  # the group must hear that no more rows will come
                    error = caught
                    self._tickets.draw(_ALL)
        if error:
            raise error

    def _solve_together(self, call: Call, row: np.ndarray) -> Outcome:
        result: Outcome | BaseException
        if self._timeout:  # nothing can take one solve from a group of ranks and leave it sound
            faulthandler.dump_traceback_later(self._timeout, exit=True, file=sys.__stderr__ or 2)
        try:
            result = call.run(self._model, row)[0]
        except Exception as error:
            result = ranks.portable(error)
        finally:
            if self._timeout:
                faulthandler.cancel_dump_traceback_later()
        trouble = result.reason if isinstance(result, Outcome) else repr(result)
        if not ranks.wait(self._group.Ibarrier(), _PATIENCE if trouble else None):
            ranks.abort(f"failed alone in a solve that its group is still in: {trouble}.")
        results = self._group.allgather(result)
        for theirs in results:
            if isinstance(theirs, BaseException):
                raise theirs
        return next((theirs for theirs in results if theirs.reason), None) or _agreed(results)

    def close(self) -> None:
        self._own.close()
