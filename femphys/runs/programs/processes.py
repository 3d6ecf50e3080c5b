"""Child processes that end, with all that they started, when told to or when this process dies."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from femphys.runs.ranks import child_environment

_GRACE_SECONDS = 2  # for a launcher such as mpirun to end its ranks

# Outlives a SIGKILL of this process, which closes its input, and then ends the groups still listed.
_GUARD = f"""
import os, signal, sys, time
groups = set()
for line in sys.stdin:
    groups ^= {{int(line)}}  # negative for one that gets no warning
for number in (signal.SIGTERM, signal.SIGKILL):
    for group in groups:
        try:
            os.killpg(abs(group), number if group > 0 else signal.SIGKILL)
        except OSError:
            pass
    time.sleep({_GRACE_SECONDS} if groups and number == signal.SIGTERM else 0)
"""


@functools.cache
def _guard(pid: int) -> int:
    """The input of the guard of the process `pid`."""
    source, sink = os.pipe()
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
    script = f"import os; os.setsid(); os.closerange(3, 4096)\n{_GUARD}"
    actions = [(os.POSIX_SPAWN_DUP2, source, 0), *quiet]
    command = [sys.executable, "-I", "-S", "-c", script]
    os.posix_spawn(sys.executable, command, os.environ, file_actions=actions)
    os.close(source)
    return sink


def _tell_guard(group: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(_guard(os.getpid()), b"%d\n" % group)


class Child:
    """A process in a session of its own, free of this one's MPI variables. No shell is involved.

    Unless `warn`, it is ended with no SIGTERM first, on which PETSc would print a crash report.
    """

    def __init__(
        self,
        command: Sequence[str],
        folder: Path | None = None,
        stdout: Any = None,
        stderr: Any = None,
        descriptors: Sequence[int] = (),
        warn: bool = True,
    ) -> None:
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env=child_environment() | ({"PWD": str(folder)} if folder else {}),
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            pass_fds=descriptors,
            start_new_session=True,
        )
        self._entry = self.process.pid if warn else -self.process.pid
        self._own_sockets = len(descriptors)
        _tell_guard(self._entry)

    def kill(self) -> None:
        """End it and its descendants, those that have left its group included."""
        family = _descendants(self.process.pid)
        self._signal(signal.SIGTERM if self._entry > 0 else signal.SIGKILL, family)
        end = time.monotonic() + _GRACE_SECONDS
        while self.process.poll() is None and time.monotonic() < end:
            time.sleep(0.002)
        self._signal(signal.SIGKILL, family)

    def release(self) -> int:
        """Its exit status. Whatever still runs of it is ended first."""
        if self.process.poll() is None:
            self.kill()
        self._signal(signal.SIGKILL, [])
        _tell_guard(self._entry)
        return self.process.wait()

    def activity(self) -> object:
        """What changes whenever it or a descendant runs. None if it may be waiting for work done
        elsewhere, as the client of a server or of a container engine is, or if nothing is known.
        """
        signs, sockets = [], set()
        try:
            for pid in (self.process.pid, *_descendants(self.process.pid)):
                for task in Path(f"/proc/{pid}/task").iterdir():
                    ticks = (task / "stat").read_text().rpartition(")")[2].split()[11:15]
                    signs.append((task, ticks, (task / "status").read_text().split("ctxt", 1)[1:]))
                files = [path for path in Path(f"/proc/{pid}/fd").iterdir() if int(path.name) > 2]
                sockets |= {path.readlink() for path in files if path.is_socket()}
        except OSError:
            return None
        return signs if len(sockets) <= self._own_sockets else None

    def _signal(self, number: int, family: list[int]) -> None:
        for pid in (-self.process.pid, *family):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)


def _descendants(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            children += map(int, listing.read_text().split())
    return children + [further for child in children for further in _descendants(child)]


def describe_status(status: int) -> str:
    if status >= 0:
        return f"ended with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def usable_cores() -> int:
    """The cores that this process may use, within the limits of its job or container."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, max(1, round(quota / period)))
    with contextlib.suppress(KeyError, ValueError):
        cores = min(cores, int(os.environ["SLURM_CPUS_ON_NODE"]))
    return cores
