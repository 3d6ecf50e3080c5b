"""Rows of nothing but numbers, which is what most long tables hold. NumPy reads them at once."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from femphys.core.layouts import HEADER_WITHIN, Row, split

_PLAIN = "0123456789eE+-.,; \t\n"
_OTHER = re.compile(f"[^{re.escape(_PLAIN)}]")
_WITNESSES = 30  # lines of numbers that show the layout of the rest


def telling_lines(lines: list[str]) -> list[str]:
    """The top of a table, down to well below its last words."""
    wordy = [at for at, line in enumerate(lines[:HEADER_WITHIN]) if _OTHER.search(line)]
    return lines[: max(wordy, default=0) + _WITNESSES]


class PlainRows(Sequence[Row]):
    """Their numbers are in `values`. A row is cut into cells only if its text is asked for."""

    def __init__(self, lines: list[str], first: int, delimiter: str, mark: str) -> None:
        """`first` is the row that they start at. Raises ValueError unless all are plain."""
        self._lines, self._delimiter = lines, delimiter
        body = lines[first - 1 :]
        text = "".join(body)
        if text.encode().translate(None, _PLAIN.encode()) or (mark == "," and "." in text):
            raise ValueError
        body = text.replace(",", ".").split("\n") if mark == "," else body
        between = None if delimiter in " \0" else delimiter
        self.values = np.loadtxt(body, delimiter=between, comments=None, ndmin=2)
        if not np.isfinite(self.values).all():
            raise ValueError
        self._numbers = [at for at in range(first, len(lines) + 1) if not lines[at - 1].isspace()]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        number = self._numbers[index]
        return number, split([self._lines[number - 1]], self._delimiter)[0][1]
