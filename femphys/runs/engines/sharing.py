"""Runs shared out over MPI ranks. No rank is a master: each draws the next rows when it is free."""

import contextlib
import faulthandler
import functools
import sys
import threading
import time
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mpi4py import MPI

from femphys.core.errors import InputError
from femphys.core.model import Model
from femphys.runs import ranks
from femphys.runs.dependencies.named_files import named_paths
from femphys.runs.dependencies.watch import say_one_at_a_time
from femphys.runs.engines.calls import Call, Engine, Pace, Save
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


class _Collision(Exception):
    """A run wrote this file, and so may have one on another rank."""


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
        self._files = named_paths(model) if self._working > self._size else ()
        if ranks_per_model > 1:
            for_model, self._group = _groups(ranks_per_model)
            model = model.on(for_model)  # type: ignore[attr-defined]
        self._model, self._own = model, own

    def run(self, call: Call, rows: np.ndarray, save: Save) -> list[Outcome]:
        finished: dict[int, Outcome] = {}

        def keep(places: Sequence[int], outcomes: list[Outcome]) -> None:
            if outcomes[0].wrote:
                raise _Collision(outcomes[0].wrote)
            places = [left[place] for place in places]
            save(places, outcomes)
            finished.update(zip(places, outcomes, strict=True))

        while left := [row for row in range(len(rows)) if row not in finished]:
            try:
                self._share(replace(call, files=self._files), rows[left], keep, finished)
            except _Collision as collision:
                self._working, self._files = self._size, ()
                if self._comm.rank == 0:
                    say_one_at_a_time(str(collision))
        return [finished[row] for row in range(len(rows))]

    def _share(
        self, call: Call, rows: np.ndarray, save: Save, finished: dict[int, Outcome]
    ) -> None:
        """Afterwards all ranks know what each has finished, and raise the same error if any."""
        error: BaseException | None = None
        with self._tickets.from_zero(), ranks.alone():
            try:
                work = self._work_alone if self._group is None else self._work_in_group
                if self._comm.rank < self._working:
                    work(call, rows, save)
            except (Exception, KeyboardInterrupt) as caught:
                error = caught
                self._tickets.draw(_ALL)
        # The rest of its group may be in a collective call, where it hears no signal.
        stopped = isinstance(error, KeyboardInterrupt) and self._group is not None
        if not ranks.meet(patience=ranks.GRACE_SECONDS if stopped else None):
            ranks.abort("was told to stop. Finished runs are in the store.", STOPPED_STATUS)
        for theirs, their_error in self._comm.allgather(
            (finished, error and ranks.portable(error))
        ):
            finished.update(theirs)
            error = their_error or error if isinstance(error, _Collision | None) else error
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
        results = self._group.allgather(result if trouble else None)
        for theirs in results:
            if isinstance(theirs, BaseException):
                raise theirs
        return next((failed for failed in results if failed), result)  # type: ignore[return-value]

    def close(self) -> None:
        self._own.close()
