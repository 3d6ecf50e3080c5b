"""Where runs happen and are kept."""

import math
import numbers
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypedDict

from femphys.core.errors import InputError, unknown_name
from femphys.core.model import Model
from femphys.runs import ranks
from femphys.runs.engines.calls import Engine, InProcess
from femphys.runs.outcomes import RunCounts

_MOST_WORKERS = 1024


class RunOptions(TypedDict, total=False):
    """Where runs happen and are kept. Only a time-out that is reached changes an answer."""

    workers: int | Literal["auto"] | None
    executor: Any
    store: str | os.PathLike | None
    ranks_per_model: int
    timeout: float | None
    progress: Callable[[RunCounts], None] | None


def check_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (number and least <= value <= most and value % 1 == 0):
        limits = f"of {least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)


def check_timeout(timeout: Any) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}.")


def check_options(options: RunOptions) -> None:
    for name in options:
        if name not in RunOptions.__annotations__:
            raise unknown_name("option", name, RunOptions.__annotations__)
    if options.get("workers") not in (None, "auto"):
        check_count("workers", options["workers"], most=_MOST_WORKERS)
        if options.get("executor") is not None:
            raise InputError("Give workers or an executor, not both.")
    if not isinstance(options.get("store"), str | os.PathLike | None):
        raise InputError(f"store must be the path of a folder, not {options['store']!r}.")
    check_count("ranks_per_model", options.get("ranks_per_model", 1))
    check_timeout(options.get("timeout"))


def choose_engine(model: Model, options: RunOptions, folder: Path | None) -> Engine:
    """Each engine loads only when it is chosen. `folder` is the model's in the store."""
    timeout, executor = options.get("timeout"), options.get("executor")
    if ranks.world() is not None:
        from femphys.runs.dependencies.fingerprint import Fingerprint
        from femphys.runs.engines.sharing import Ranks

        if executor is not None:
            raise InputError(
                "Under mpirun the ranks do the runs. Leave out mpirun or the executor."
            )
        group = int(options.get("ranks_per_model", 1)) if hasattr(model, "on") else 1
        own = _on_this_machine(model, options, folder, most=1) if group == 1 else InProcess(model)
        if group == 1 and isinstance(own, InProcess) and Fingerprint.of(model).uses_all_ranks:
            group = ranks.launched()[1]  # apart, its ranks would mix the runs of different points
        return Ranks(model, own, group, None if timeout == math.inf else timeout)
    if executor is not None:
        from femphys.runs.engines.executors import Executor

        return Executor(model, executor, timeout)
    return _on_this_machine(model, options, folder, _MOST_WORKERS)


def _on_this_machine(model: Model, options: RunOptions, folder: Path | None, most: int) -> Engine:
    workers, timeout = options.get("workers"), options.get("timeout")
    if workers is None and timeout is None:
        return InProcess(model)
    from femphys.runs.engines.patience import Patience
    from femphys.runs.engines.workers import Workers
    from femphys.runs.programs.processes import usable_cores

    patience = Patience(timeout, folder)
    if workers != "auto":
        return Workers(model, min(int(workers or 1), most), patience)
    count = max(1, int(usable_cores() / getattr(model, "cores", 1)))
    try:
        return Workers(model, min(count, most), patience, thrifty=True)
    except InputError:
        if timeout not in (None, math.inf):
            raise
        return InProcess(model)  # it cannot be sent to a worker, and none was asked for
