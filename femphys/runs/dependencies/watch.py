"""What a run does to files: those that it depends on, and those that it uses as scratch."""

import functools
import os
import sys
import threading
import time
from dataclasses import dataclass
from typing import Any, Self

from femphys.runs.dependencies.listener import listener
from femphys.runs.dependencies.sources import is_local, is_users
from femphys.runs.outcomes import Used

_watches: list["Watch"] = []
_first_read: dict[str, set[str]] = {}  # by the model's digest


@dataclass(frozen=True)
class Concerns:
    """What to watch for. All paths are absolute."""

    model: str = ""  # its digest, if its runs are stored
    folders: tuple[str, ...] = ()  # in which compiled code and programs may open files
    in_python: bool = True  # or else it is a program, and what Python opens is not its doing
    scratch: bool = False  # whether any file that a run writes may be another run's too
    named: tuple[str, ...] = ()  # files that the model names, for which that is always so


class Watch:
    """Use it in a `with` block around runs, and then ask what they `used`.

    Python tells of each file that it opens. For other code, the kernel tells of those in the
    model's folders, and the named files are compared with how they were.
    """

    def __init__(self, concerns: Concerns) -> None:
        self._concerns, self._thread = concerns, threading.get_ident()
        self._stamps = {path: _stamp(path) for path in concerns.named}
        self._for_reading = bool(concerns.model) and concerns.in_python
        self._modules = {*sys.modules} if self._for_reading else set()
        self._read, self._written, self._appended = set[str](), set[str](), set[str]()
        self._listener = listener(concerns.folders, self._thread) if concerns.folders else None
        self._start = time.time_ns() - 10**7  # a file's clock may lag

    def __enter__(self) -> Self:
        if self._listener:
            self._listener.opened()
        if self._stamps or self._for_reading or self._concerns.scratch:
            _listen_to_python()
        _watches.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _watches.remove(self)

    def hear(self, path: str, flags: int) -> None:
        if flags & os.O_APPEND:
            self._appended.add(path)  # a log, which does runs side by side no harm
        elif flags & os.O_TRUNC and threading.get_ident() == self._thread:
            self._written.add(path)
        elif not flags & os.O_WRONLY and not path.endswith((".py", ".pyc")):
            self._read.add(path)  # a traceback reads source too, so code counts by its import

    def used(self) -> Used:
        opened = self._listener.opened() if self._listener else set()
        return Used(self._inputs(opened), tuple(opened), self._scratch())

    def _inputs(self, opened: set[str]) -> tuple[str, ...]:
        if not self._for_reading:
            return ()
        new = sys.modules.keys() - self._modules if len(sys.modules) != len(self._modules) else ()
        files = (getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in new)
        read = self._read - self._written | {file for file in files if isinstance(file, str)}
        read = set(filter(is_local, read))
        # The first run loads what the model keeps, also for later analyses in this process.
        return tuple(read | _first_read.setdefault(self._concerns.model, read | opened))

    def _scratch(self) -> tuple[str, ...]:
        """Files that these runs wrote, or that were written for them to read."""
        paths = {p for p, was in self._stamps.items() if p in self._written or _stamp(p) != was}
        if self._concerns.scratch:
            fresh = {path for path in self._read if (_stamp(path) or (0,))[0] > self._start}
            paths |= {path for path in fresh | self._written if is_users(path)}
        return tuple(paths - self._appended)


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("open", "os.remove") and _watches and isinstance(arguments[0], str | os.PathLike):
        if event == "os.remove" and arguments[1] != -1:  # the name is not in the working directory
            return
        try:
            path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
        except OSError:  # the working directory is gone
            return
        for watch in list(_watches):
            watch.hear(path, arguments[2] if event == "open" else os.O_TRUNC)


@functools.cache
def _listen_to_python() -> None:
    sys.addaudithook(_hear)
