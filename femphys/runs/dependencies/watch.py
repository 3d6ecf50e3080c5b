"""What a run does to files: those that it reads, and those that it writes under fixed names."""

import functools
import os
import sys
from collections.abc import Collection
from typing import Any, Self

_watches: list["Watch"] = []
_appended: set[str] = set()  # logs, which do runs side by side no harm


class Watch:
    """Use it in a `with` block around runs. All paths are absolute.

    Python tells of each file that it opens. Compiled code does not, so `named` files are also
    compared with how they were.
    """

    def __init__(self, named: Collection[str], for_reading: bool) -> None:
        self._stamps = {path: _stamp(path) for path in named}
        self._for_reading = for_reading
        self._modules = {*sys.modules} if for_reading else set()
        self._read, self._written = set[str](), set[str]()

    def __enter__(self) -> Self:
        if self._stamps or self._for_reading:
            _listen()
        _watches.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _watches.remove(self)

    def hear(self, path: str, flags: int) -> None:
        if flags & os.O_TRUNC:
            self._written.add(path)
        elif flags & os.O_APPEND and path in self._stamps:
            _appended.add(path)
        elif not flags & os.O_WRONLY and not path.endswith((".py", ".pyc")):
            self._read.add(path)  # a traceback reads source too, so code counts by its import

    def read(self) -> tuple[str, ...]:
        if not self._for_reading:
            return ()
        new = sys.modules.keys() - self._modules if len(sys.modules) != len(self._modules) else ()
        files = (getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in new)
        return (*(self._read - self._written), *(file for file in files if isinstance(file, str)))

    def written(self) -> str:
        """One of the named files, if any was written other than by appending."""
        for path, stamp in self._stamps.items():
            if path not in _appended and (path in self._written or _stamp(path) != stamp):
                return path
        return ""


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("open", "os.remove") and _watches and isinstance(arguments[0], str | os.PathLike):
        try:
            path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
        except OSError:  # the working directory is gone
            return
        for watch in _watches:
            watch.hear(path, arguments[2] if event == "open" else os.O_TRUNC)


@functools.cache
def _listen() -> None:
    sys.addaudithook(_hear)


def say_one_at_a_time(path: str) -> None:
    print(
        f"femphys: the model writes {path}, so its runs go one at a time. For parallel runs, let "
        "each write in a folder of its own, such as a tempfile.TemporaryDirectory().",
        file=sys.stderr,
        flush=True,
    )
