"""Runs on a `concurrent.futures` executor of the user's, such as a Dask cluster's."""

import threading
import time
import uuid
from collections import defaultdict, deque
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any

import numpy as np

from femphys.core.errors import FemphysError, InputError
from femphys.core.model import Model
from femphys.runs.engines.calls import Call, Engine, InProcess, Pace, Save
from femphys.runs.engines.parcels import Parcel
from femphys.runs.engines.patience import Patience
from femphys.runs.engines.scratch import Scratch
from femphys.runs.engines.workers import Workers
from femphys.runs.outcomes import Outcome, mishap

_MOST_TASKS = 2048  # at the executor at once
_MOST_HELD = 8  # answers from one worker alone, after which it is taken to be the only one
_MOST_MODELS = 8  # that a worker keeps built
_worker = threading.local()  # a model with state is not shared between threads


def _run_chunk(
    token: str, parcel: Parcel, timeout: float | None, call: Call, rows: np.ndarray, unique: str
) -> tuple[list[Outcome], float, str]:
    """The outcomes, their time, and who made them.

    `unique` stops an executor that caches tasks from serving a failure a second time.
    """
    engines: dict[str, Engine] = vars(_worker).setdefault("engines", {})
    if token not in engines:
        if len(engines) == _MOST_MODELS:
            engines.pop(next(iter(engines))).close()
        model = parcel.open(same_python=False)
        engines[token] = Workers(model, 1, Patience(timeout)) if timeout else InProcess(model)
    start = time.monotonic()
    outcomes = engines[token].run(call, rows, lambda *_: None)
    return outcomes, time.monotonic() - start, vars(_worker).setdefault("name", unique)


class Executor:
    def __init__(self, model: Model, executor: Any, timeout: float | None) -> None:
        self._executor = executor.get_executor() if hasattr(executor, "get_executor") else executor
        if not hasattr(self._executor, "submit"):
            raise InputError(f"executor must be a concurrent.futures executor, not {executor!r}.")
        self._model = (uuid.uuid4().hex, Parcel.of(model), timeout)
        self._pace, self._scratch = Pace(), Scratch(model, side_by_side=True)
        self._most_tasks = _MOST_TASKS

    def run(self, call: Call, rows: np.ndarray, save: Save) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        waiting, tasks = deque(range(len(rows))), dict[Future, list[int]]()
        used, finished = defaultdict[str, set[str]](set), []

        def submit(held: list[int]) -> None:
            chunk = (*self._model, self._scratch.watch(call), rows[held], uuid.uuid4().hex)
            tasks[self._executor.submit(_run_chunk, *chunk)] = held

        try:
            start = time.monotonic()
            while waiting or tasks:
                # Runs may be quick, and better sent in chunks, until the clock shows otherwise.
                room = _MOST_TASKS if outcomes or time.monotonic() > start + 0.5 else 16
                while waiting and len(tasks) < min(room, self._most_tasks):
                    size = min(self._pace.chunk(call, len(rows), 4), len(waiting))
                    submit([waiting.popleft() for _ in range(size)])
                for task in wait(tasks, 0.25, FIRST_COMPLETED).done:
                    held = tasks.pop(task)
                    answer, worker = self._answer(task)
                    if isinstance(answer, str) and len(held) > 1 and not call.vectorised:
                        for row in held:
                            submit([row])
                        continue
                    answer = [mishap(answer)] * len(held) if isinstance(answer, str) else answer
                    if scratch := {path for outcome in answer for path in outcome.used.scratch}:
                        used[worker] |= scratch
                    finished.append((held, answer))
                if len(used) == 1 and (waiting or tasks) and len(finished) < _MOST_HELD:
                    continue  # until it is known what another worker uses
                if self._scratch.is_shared(used.values()):
                    self._most_tasks = 1
                    wait([task for task in tasks if not task.cancel()])
                    tasks.clear()
                    waiting = deque(row for row in range(len(rows)) if row not in outcomes)
                    finished.clear()
                for held, answer in finished:
                    save(held, answer)
                    outcomes.update(zip(held, answer, strict=True))
                used.clear()
                finished.clear()
        except BrokenExecutor as error:
            raise FemphysError(
                f"The executor broke, perhaps because the model crashed its process: {error} "
                "With workers= or timeout=, a crash costs only its own run."
            ) from None
        finally:
            for task in tasks:
                task.cancel()
        return [outcomes[row] for row in range(len(rows))]

    def _answer(self, task: Future) -> tuple[list[Outcome] | str, str]:
        error = task.exception()
        if isinstance(error, FemphysError | BrokenExecutor | KeyboardInterrupt):
            raise error
        if error is not None:
            return f"The executor lost the run: {type(error).__name__}: {error}", ""
        outcomes, seconds, worker = task.result()
        self._pace.note(len(outcomes), seconds)
        return outcomes, worker

    def close(self) -> None:
        pass  # the executor is the user's
