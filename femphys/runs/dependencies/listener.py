"""Which files in some folders are opened, by whatever code. Linux tells that through inotify."""

import contextlib
import ctypes
import functools
import os
import struct
import weakref
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

_OPEN, _IS_FOLDER = 0x20, 0x40000000
_EVENT = struct.Struct("iIII")  # the watch, the kind, a cookie, and the length of the name behind
_MOST_FOLDERS, _MOST_ENTRIES = 256, 10_000
# The kernel does not say who opened a file. These are for people, or are known in other ways.
_NO_INPUTS = (".py", ".ipynb", ".toml", ".md", ".html", ".pdf", ".log", ".sbatch", ".runs")
_NOT_A_MODELS = {"summary.json", "pyvenv.cfg", "conda-meta"}  # results, and environments


class Listener:
    """It hears nothing where the system has no inotify, or none to spare."""

    def __init__(self, folders: tuple[str, ...]) -> None:
        libc, flags = ctypes.CDLL(None), os.O_NONBLOCK | os.O_CLOEXEC
        self._events = libc.inotify_init1(flags) if hasattr(libc, "inotify_init1") else -1
        self._folders, self._logs = {}, _logs()
        if self._events >= 0:
            weakref.finalize(self, os.close, self._events)
            for folder in folders:
                watch = libc.inotify_add_watch(self._events, os.fsencode(folder), _OPEN)
                self._folders[watch] = folder

    def opened(self) -> set[str]:
        """Since the last call."""
        paths = set()
        with contextlib.suppress(OSError):  # there are no more
            while events := os.read(self._events, 2**16):
                at = 0
                while at < len(events):
                    watch, kind, _, length = _EVENT.unpack_from(events, at)
                    at += _EVENT.size + length
                    name = os.fsdecode(events[at - length : at].rstrip(b"\0"))
                    if kind & (_OPEN | _IS_FOLDER) == _OPEN and not name.endswith(_NO_INPUTS):
                        paths.add(f"{self._folders[watch]}/{name}")
        return {path for path in paths if os.path.realpath(path) not in self._logs}


def _logs() -> set[str]:
    """Files that some process prints to, by its standard streams or through `tee`."""
    logs = set()
    for link in Path("/proc").glob("[0-9]*/fd/[123]"):
        with contextlib.suppress(OSError):  # it has ended, or is someone else's
            if link.name != "3" or (link.parents[1] / "comm").read_text() == "tee\n":
                logs.add(str(link.readlink()))
    return logs


@functools.lru_cache(maxsize=8)
def listener(folders: tuple[str, ...], thread: int) -> Listener:
    return Listener(folders)


def folders_below(tops: Iterable[Path]) -> tuple[str, ...]:
    """These and the nearest of the folders in them, less those that hold no model's files."""
    folders = sorted(map(str, tops))
    count = len(folders)
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            inner = [e.path for e in islice(entries, _MOST_ENTRIES) if _may_hold_inputs(e)]
            folders += sorted({*inner} - {*folders})[: count + _MOST_FOLDERS - len(folders)]
        if len(folders) >= count + _MOST_FOLDERS:
            break
    return tuple(folders)


def _may_hold_inputs(entry: os.DirEntry) -> bool:
    if not entry.is_dir() or entry.name.startswith((".", "__")):
        return False
    return not any(os.path.exists(f"{entry.path}/{name}") for name in _NOT_A_MODELS)  # noqa: PTH110
