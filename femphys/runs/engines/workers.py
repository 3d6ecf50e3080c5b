"""Worker processes on this machine. A run that crashes or hangs costs one worker, and no other run.

`ProcessPoolExecutor` will not do: one crash breaks its whole pool, it cannot end a run, and its
workers execute the user's script again.
"""

import faulthandler
import gc
import os
import sys
import time
from collections import deque
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path

import numpy as np

import femphys
from femphys.core.errors import FemphysError
from femphys.core.model import Model
from femphys.runs.engines.calls import Call, Pace, Save
from femphys.runs.engines.parcels import Parcel
from femphys.runs.engines.patience import Patience, Wait
from femphys.runs.engines.scratch import Scratch
from femphys.runs.outcomes import Outcome, mishap
from femphys.runs.programs.processes import Child, describe_status
from femphys.runs.ranks import portable

_START = (
    "import sys; sys.path.append({!r}); from femphys.runs.engines.workers import work; work({})"
)
_WORTH_A_WORKER = 0.5  # seconds of work, at the least
_SLOW_START = 8.0  # seconds with no first answer, after which runs are taken to be long


def work(descriptor: int) -> None:
    """The life of a worker: load the model, then answer chunks of rows."""
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    parent, model = Connection(descriptor), None
    try:
        while True:
            message, start = parent.recv(), time.monotonic()
            try:
                if model is None:
                    model, answer = message.open(same_python=True), list[Outcome]()
                else:
                    answer = message[0].run(model, message[1])
            except Exception as error:
                parent.send((portable(error), 0))
            else:
                sys.stdout.flush()
                parent.send((answer, time.monotonic() - start))
    except (EOFError, ConnectionError):
        gc.freeze()  # spares searching all libraries for garbage on the way out


class _Worker:
    def __init__(self) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            start = _START.format(str(Path(femphys.__file__).parents[1]), theirs.fileno())
            self.child = Child(
                [sys.executable, "-P", "-c", start], descriptors=[theirs.fileno()], warn=False
            )
        self.ready = False
        self.rows: Sequence[int] = ()
        self.wait = Wait(self.child)

    def end(self, patience: float = 0) -> int:
        self.pipe.close()
        end = time.monotonic() + patience
        while self.child.process.poll() is None and time.monotonic() < end:
            time.sleep(0.002)
        return self.child.release()


class _Thrift:
    """A further worker pays once there is work for twice the time that the first took to start."""

    def __init__(self) -> None:
        self.backlog = 0.0  # seconds spent while rows were waiting for a worker
        self._born, self._first, self._answers = time.monotonic(), 0.0, 0

    def note_answer(self) -> None:
        self._answers += 1
        if self._answers == 1:
            self._first, self.backlog = time.monotonic() - self._born, 0.0

    def workers(self, waiting: int, pace: Pace) -> int:
        if self._answers < 2:  # the first run holds the imports and the set-up
            return sys.maxsize if self.backlog > _SLOW_START else 1
        worth = max(_WORTH_A_WORKER, 2 * (self._first - pace.seconds))
        return 1 + int(max(waiting * pace.seconds, self.backlog / 2) / worth)


def _scratch_files(answers: list[list[Outcome] | str]) -> list[tuple[str, ...]]:
    """Of each worker. One that was lost may have used any."""
    known = [answer[0].used.scratch for answer in answers if isinstance(answer, list)]
    return known + [sum(known, ())] * (len(answers) - len(known))


class Workers:
    """Up to `count` workers. If `thrifty`, more than one only while enough work is waiting."""

    def __init__(self, model: Model, count: int, patience: Patience, thrifty: bool = False) -> None:
        self._parcel = Parcel.of(model)
        self._count, self._patience = count, patience
        self._scratch = Scratch(model, side_by_side=count > 1)
        self._thrift = _Thrift() if thrifty else None
        self._workers: list[_Worker] = []
        self._pace = Pace()

    def run(self, call: Call, rows: np.ndarray, save: Save) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        waiting, suspects = deque(range(len(rows))), deque[int]()
        answers: list[tuple[Sequence[int], list[Outcome] | str]] = []
        try:
            while len(outcomes) < len(rows):
                if not answers:
                    self._hire(len(waiting) + len(suspects))
                    self._hand_out(self._scratch.watch(call), rows, waiting, suspects)
                start = time.monotonic()
                for worker, answer in self._answers():
                    answers += [(worker.rows, answer)] * bool(worker.rows)
                    worker.rows = ()
                if self._thrift and waiting:
                    self._thrift.backlog += time.monotonic() - start
                used = _scratch_files([answer for _, answer in answers])
                if any(used) and any(worker.rows for worker in self._workers):
                    continue  # until it is known what the runs beside them have used
                if any(used) and self._scratch.is_shared(used):
                    self._count = 1
                    self._end_all(0)
                    answers = [(held, []) for held, _ in answers]
                for held, answer in answers:
                    if isinstance(answer, str):
                        if len(held) > 1 and not call.vectorised:  # try each alone
                            suspects.extend(held)
                            continue
                        answer = [mishap(answer)] * len(held)
                    waiting.extendleft(reversed(held[len(answer) :]))
                    if answer:
                        save(held[: len(answer)], answer)
                        outcomes.update(zip(held, answer, strict=False))
                answers = []
        except BaseException:
            self._end_all(0)
            raise
        return [outcomes[row] for row in range(len(rows))]

    def _hire(self, waiting: int) -> None:
        wanted = min(self._count, waiting + sum(bool(worker.rows) for worker in self._workers))
        wanted = min(wanted, self._thrift.workers(waiting, self._pace)) if self._thrift else wanted
        hired = [_Worker() for _ in range(wanted - len(self._workers))]
        self._workers += hired
        for worker in hired:
            self._send(worker, self._parcel)

    def _hand_out(self, call: Call, rows: np.ndarray, waiting: deque, suspects: deque) -> None:
        for worker in self._workers:
            if not worker.ready or worker.rows or not (waiting or suspects):
                continue
            size = self._pace.chunk(call, len(waiting), len(self._workers))
            if suspects or (self._patience.timeout and not call.vectorised):
                size = 1
            queue = suspects or waiting
            worker.rows = [queue.popleft() for _ in range(min(size, len(queue)))]
            worker.wait = Wait(worker.child)
            self._send(worker, (call, rows[worker.rows]))

    def _send(self, worker: _Worker, message: object) -> None:
        try:
            worker.pipe.send(message)
        except ConnectionError:  # it is dead, as its pipe will tell
            return

    def _answers(self) -> list[tuple[_Worker, list[Outcome] | str]]:
        """What workers have to say, within a moment: outcomes, or how a worker was lost."""
        answers: list[tuple[_Worker, list[Outcome] | str]] = []
        heard = wait([worker.pipe for worker in self._workers], 0.05)
        for worker in list(self._workers):
            if worker.pipe in heard:
                answers.append((worker, self._receive(worker)))
            elif worker.rows and (late := self._patience.verdict(worker.wait)):
                self._workers.remove(worker)
                worker.end()
                answers.append((worker, late))
            elif worker.child.process.poll() is not None and not worker.pipe.poll():
                answers.append((worker, self._bury(worker)))  # its children hold the pipe open
        return answers

    def _receive(self, worker: _Worker) -> list[Outcome] | str:
        try:
            answer, seconds = worker.pipe.recv()
        except (EOFError, OSError):
            return self._bury(worker)
        if isinstance(answer, BaseException):
            raise answer
        worker.ready = True
        if answer:
            self._pace.note(len(answer), seconds)
            if self._thrift:
                self._thrift.note_answer()
            if not all(outcome.reason for outcome in answer):
                self._patience.note_success(seconds)
        return answer

    def _bury(self, worker: _Worker) -> str:
        self._workers.remove(worker)
        fate = describe_status(worker.end(patience=1))
        if not worker.ready:
            raise FemphysError(f"A worker {fate} while it was loading the model.")
        return f"The model's process {fate}."

    def close(self) -> None:
        self._end_all(patience=5)

    def _end_all(self, patience: float) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.pipe.close()
        for worker in workers:
            worker.end(patience if worker.ready else 0)
