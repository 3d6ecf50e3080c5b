"""How long to wait for a run: the timeout, or else far longer than any run has taken."""

import contextlib
import math
import sys
from pathlib import Path

_HUNG_SECONDS, _HUNG_FACTOR = 60.0, 100
_ONCE_HUNG = 1 / 6  # of those seconds, for a model that has been seen to hang
_MARK = "longest-ms-"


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

    def verdict(self, waited: float) -> str:
        """Why a run that has taken this long is given up, or nothing if it is not."""
        if self.timeout:
            return f"No answer within the timeout of {self.timeout:g} s." * (waited > self.timeout)
        if waited <= max(self._least, _HUNG_FACTOR * self._longest):
            return ""
        self._read_notes()
        if not self._longest and not self._has_said:
            self._has_said = True
            print(
                f"femphys: the model's first run has taken {waited:.0f} s so far. Only a timeout "
                "can tell whether it hangs, so set one if it should have ended by now.",
                file=sys.stderr,
                flush=True,
            )
        if not self._longest or waited <= _HUNG_FACTOR * self._longest:
            return ""
        self._least = _HUNG_SECONDS * _ONCE_HUNG
        return (
            f"No answer within {waited:.0f} s, over {_HUNG_FACTOR} times the slowest other run. "
            "If such a run is sound, set a longer timeout."
        )

    def _read_notes(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            for path in self._folder.glob(f"{_MARK}*") if self._folder else ():
                self._longest = max(self._longest, int(path.name.removeprefix(_MARK)) / 1000)
