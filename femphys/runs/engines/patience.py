"""How long to wait for a run: the timeout, or else far longer than any run has taken."""

import contextlib
import math
import sys
import time
from pathlib import Path

from femphys.runs.programs.processes import Child

_HUNG_SECONDS, _HUNG_FACTOR = 60.0, 100
_ONCE_HUNG = 1 / 6  # of those seconds, for a model that has been seen to hang
_ASLEEP = 1.5  # of those seconds, for a first run that shows no sign of life
_MARK = "longest-ms-"
_STILL_FIRST = (
    "femphys: the model's first run has taken {:.0f} s so far. While it computes, only a timeout "
    "can tell whether it hangs, so set one if it should have ended by now."
)


class Wait:
    """For a worker's answer. Time in which the whole job was suspended does not count."""

    def __init__(self, child: Child) -> None:
        self._child, self._seconds, self._then = child, 0.0, time.monotonic()
        self._activity: object = None
        self._looked = self._active = 0.0

    def seconds(self) -> float:
        now = time.monotonic()
        self._seconds, self._then = self._seconds + min(now - self._then, 1.0), now
        return self._seconds

    def asleep(self) -> float:
        """For how long none of its processes has run."""
        if self._seconds > self._looked + 0.5:
            before, self._activity = self._activity, self._child.activity()
            self._looked = self._seconds
            if self._activity is None or self._activity != before:
                self._active = self._seconds
        return self._looked - self._active


class Patience:
    """The longest run is noted in the store's `folder`, as the name of an empty file.

    Otherwise a resumed job would start with the run that hung, and have nothing to judge it by.
    Other ranks and jobs learn of it there too.
    """

    def __init__(self, timeout: float | None, folder: Path | None = None) -> None:
        self.timeout, self._folder = timeout, folder
        self._longest, self._least = 0.0, _HUNG_SECONDS
        self._noted, self._has_said = 0.0, False

    def note_success(self, seconds: float) -> None:
        self._longest = max(self._longest, seconds, 1e-3)
        if self._folder and self._longest > 2 * self._noted:
            self._noted = self._longest
            with contextlib.suppress(OSError):
                (self._folder / f"{_MARK}{math.ceil(1000 * self._longest)}").touch()

    def verdict(self, wait: Wait) -> str:
        """Why a run is given up, or nothing if it is not."""
        waited = wait.seconds()
        if self.timeout:
            return f"No answer within the timeout of {self.timeout:g} s." * (waited > self.timeout)
        if waited <= max(self._least, _HUNG_FACTOR * self._longest):
            return ""
        self._read_notes()
        if self._longest and waited > _HUNG_FACTOR * self._longest:
            cause = f"over {_HUNG_FACTOR} times the slowest other run"
        elif not self._longest and wait.asleep() > _ASLEEP * self._least:
            cause = "and its processes have stopped doing anything"
        else:
            if not self._longest and not self._has_said:
                self._has_said = True
                print(_STILL_FIRST.format(waited), file=sys.stderr, flush=True)
            return ""
        self._least = _HUNG_SECONDS * _ONCE_HUNG
        return f"No answer within {waited:.0f} s, {cause}. If such a run is sound, set a timeout."

    def _read_notes(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            for path in self._folder.glob(f"{_MARK}*") if self._folder else ():
                self._longest = max(self._longest, int(path.name.removeprefix(_MARK)) / 1000)
