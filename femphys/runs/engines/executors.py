"""Runs on a `concurrent.futures` executor of the user's, such as a Dask cluster's."""

import threading
import time
import uuid
from collections import deque
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any

import numpy as np

from femphys.core.errors import FemphysError, InputError
from femphys.core.model import Model
from femphys.runs.engines.calls import Call, Engine, InProcess, Pace, Save
from femphys.runs.engines.parcels import Parcel
from femphys.runs.engines.patience import Patience
from femphys.runs.engines.workers import Workers
from femphys.runs.outcomes import Outcome, mishap

_MOST_TASKS = 2048  # at the executor at once
_MOST_MODELS = 8  # that a worker keeps built
_worker = threading.local()  # a model with state is not shared between threads


def _run_chunk(
    token: str, parcel: Parcel, timeout: float | None, call: Call, rows: np.ndarray, unique: str
) -> tuple[list[Outcome], float]:
    """`unique` stops an executor that caches tasks from serving a failure a second time."""
    engines: dict[str, Engine] = vars(_worker).setdefault("engines", {})
    if token not in engines:
        if len(engines) == _MOST_MODELS:
            engines.pop(next(iter(engines))).close()
        model = parcel.open(same_python=False)
        engines[token] = Workers(model, 1, Patience(timeout)) if timeout else InProcess(model)
    start = time.monotonic()
    return engines[token].run(call, rows, lambda *_: None), time.monotonic() - start


class Executor:
    def __init__(self, model: Model, executor: Any, timeout: float | None) -> None:
        self._executor = executor.get_executor() if hasattr(executor, "get_executor") else executor
        if not hasattr(self._executor, "submit"):
            raise InputError(f"executor must be a concurrent.futures executor, not {executor!r}.")
        self._model = (uuid.uuid4().hex, Parcel.of(model), timeout)
        self._pace = Pace()

    def run(self, call: Call, rows: np.ndarray, save: Save) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        waiting, tasks = deque(range(len(rows))), dict[Future, list[int]]()

        def submit(held: list[int]) -> None:
            chunk = (*self._model, call, rows[held], uuid.uuid4().hex)
            tasks[self._executor.submit(_run_chunk, *chunk)] = held

        try:
            start = time.monotonic()
            while waiting or tasks:
                # Runs may be quick, and better sent in chunks, until the clock shows otherwise.
                room = _MOST_TASKS if outcomes or time.monotonic() > start + 0.5 else 16
                while waiting and len(tasks) < room:
                    size = min(self._pace.chunk(call, len(rows), 4), len(waiting))
                    submit([waiting.popleft() for _ in range(size)])
                for task in wait(tasks, 0.25, FIRST_COMPLETED).done:
                    held = tasks.pop(task)
                    answer = self._answer(task)
                    if isinstance(answer, str) and len(held) > 1 and not call.vectorised:
                        for row in held:
                            submit([row])
                        continue
                    answer = [mishap(answer)] * len(held) if isinstance(answer, str) else answer
                    save(held, answer)
                    outcomes.update(zip(held, answer, strict=True))
        except BrokenExecutor as error:
            raise FemphysError(
                f"The executor broke, perhaps because the model crashed its process: {error} "
                "With workers= or timeout=, a crash costs only its own run."
            ) from None
        finally:
            for task in tasks:
                task.cancel()
        return [outcomes[row] for row in range(len(rows))]

    def _answer(self, task: Future) -> list[Outcome] | str:
        error = task.exception()
        if isinstance(error, FemphysError | BrokenExecutor | KeyboardInterrupt):
            raise error
        if error is not None:
            return f"The executor lost the run: {type(error).__name__}: {error}"
        outcomes, seconds = task.result()
        self._pace.note(len(outcomes), seconds)
        return outcomes

    def close(self) -> None:
        pass  # the executor is the user's
