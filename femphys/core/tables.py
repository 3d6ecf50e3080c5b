"""Tables as people and programs save them: CSV, TSV, aligned text and xlsx.

The delimiter, the header's row and the decimal mark are read from the content. Whatever could be
read in two ways is an error that names the file, the row and the cause.
"""

import contextlib
import csv
import functools
import io
import itertools
import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from femphys.core.errors import InputError
from femphys.core.layouts import (
    UNIT,
    Row,
    column_key,
    find_delimiter,
    find_header,
    split,
)
from femphys.core.numerals import decimal_marks, is_numeral, to_number
from femphys.core.plain_rows import PlainRows, telling_lines
from femphys.core.units import conversion, is_unit

LARGEST_FILE = 200 * 2**20
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """Cells under a header. Columns are found by name, in any letter case, or by position."""

    path: Path
    names: list[str]  # as spelt in the file; none if it has no header
    rows: list[Row] | PlainRows
    delimiter: str

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self._places

    def where(self, index: int) -> str:
        """The place of a row, for a message."""
        return f"{self.path}, row {self.rows[index][0]}"

    def unit(self, column: str | int) -> str | None:
        """The unit in brackets behind a column's name."""
        match = UNIT.search(self.names[self._position(column)]) if self.names else None
        return match[1].strip() if match else None

    def factor(self, column: str | int, to: str | None) -> float:
        """What takes a column's numbers to the unit `to`."""
        try:
            return conversion(self.unit(column), to)
        except InputError as cause:
            raise InputError(f"{self.path}, column {column!r}: {cause}") from None

    def text(self, column: str | int) -> list[str]:
        at = self._position(column)
        return [cells[at] if at < len(cells) else "" for _, cells in self.rows]

    def numbers(self, column: str | int, *, allow_missing: bool = False) -> np.ndarray:
        """A column's numbers. An empty cell is NaN if allowed, and otherwise an error."""
        at = self._position(column)
        if isinstance(self.rows, PlainRows) and 0 <= at < self.rows.values.shape[1]:
            return self.rows.values[:, at].copy()
        cells, values = self.text(column), np.empty(len(self))
        for index, cell in enumerate(cells):
            try:
                values[index] = to_number(cell, self._decimal_mark)
            except ValueError as cause:
                raise InputError(f"{self.where(index)}, column {column!r}: {cause}") from None
        if not allow_missing and not np.isfinite(values).all():
            index = int(np.argmin(np.isfinite(values)))
            found = repr(cells[index]) if cells[index] else "an empty cell"
            raise InputError(f"{self.where(index)}, column {column!r}: {found} is not a number.")
        return values

    def matrix(
        self, columns: Iterable[str | int] | None = None, *, allow_missing: bool = False
    ) -> np.ndarray:
        """Some columns, by default all, as an array with a row per row."""
        if columns is None:
            rows = [self.rows[0]] if isinstance(self.rows, PlainRows) else self.rows
            columns = range(len(self.names) or max(len(cells) for _, cells in rows))
        return np.column_stack([self.numbers(c, allow_missing=allow_missing) for c in columns])

    def _decimal_mark(self, cell: str) -> str | None:
        """For a cell such as 1.500 or 1,500: what the others prove, or the delimiter suggests."""
        if "." in cell and self.delimiter in (",", ""):
            return "."
        if self._proven_marks:
            return min(self._proven_marks) if len(self._proven_marks) == 1 else None
        if self.delimiter == ";":  # spreadsheets choose it where the comma is decimal
            return "," if "," in cell else None
        return "." if "." in cell else None

    @functools.cached_property
    def _proven_marks(self) -> set[str]:
        return decimal_marks(cell for _, cells in self.rows for cell in cells)

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            places.setdefault(column_key(name), []).append(at)
        return places

    def _position(self, column: str | int) -> int:
        if isinstance(column, int):
            return column
        found = self._places.get(column_key(column), [])
        if len(found) > 1 and self.names.count(column) == 1:
            return self.names.index(column)  # such as T beside t
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns named {column!r}. Keep one.")
        if not found:
            present = ", ".join(filter(None, self.names))
            instead = f"Its columns are: {present}." if present else "It has no header row."
            raise InputError(f"{self.path} has no column {column!r}. {instead}")
        return found[0]


def read_text(path: Path) -> str:
    """A file that the user named, as text."""
    data = _read_bytes(path)
    return data.decode(json.detect_encoding(data), errors="replace")


def read_table(path: str | Path, expect: Collection[str] = (), sheet: str | None = None) -> Table:
    """Read a table. Titles above the header, empty rows and lines that start with # are dropped.

    `expect` names columns, any of which marks the header's row and a workbook's sheet. Without
    them the header is the first row of words as wide as the table.
    """
    path, keys = Path(path), set(map(column_key, expect))
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: this kind of workbook cannot be read. Save it as xlsx or CSV.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        from femphys.core.workbooks import sheet_rows

        return _table(path, sheet_rows(path, _read_bytes(path), keys, sheet), keys, "")
    text = read_text(path)
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save the table as CSV, or as .xlsx.")
    lines = io.StringIO(text, newline=None).readlines()
    try:
        top = telling_lines(lines)
        delimiter = find_delimiter(top, keys)
        if len(top) < len(lines):
            with contextlib.suppress(ValueError):  # the slow way says what is wrong
                return _continued(_table(path, split(top, delimiter), keys, delimiter), lines)
        return _table(path, split(lines, delimiter), keys, delimiter)
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}. Is a quote left open?") from None


def _continued(top: Table, lines: list[str]) -> Table:
    """The whole table, if it is all plain numbers with the layout and decimal mark of its top."""
    mark = top._decimal_mark("1.000")
    rows = PlainRows(lines, top.rows[0][0], top.delimiter, mark) if mark else None
    if rows is None or not np.array_equal(rows.values[: len(top)], top.matrix()):
        raise ValueError
    return replace(top, rows=rows)


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"{path} is larger than the limit of {LARGEST_FILE >> 20} MB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _table(path: Path, rows: list[Row], keys: set[str], delimiter: str) -> Table:
    at = find_header(rows, keys)
    names = [] if at is None else rows[at][1]
    body = [
        (number, cells)
        for number, cells in rows[0 if at is None else at + 1 :]
        if cells != names and not _is_comment(cells)
    ]
    if names and len(body) > 1 and _are_units(body[0][1], body[1][1]):
        units = [unit.strip("()[] ") for unit in body.pop(0)[1]] + [""] * len(names)
        names = [f"{a} ({b})" if a and b else a for a, b in zip(names, units, strict=False)]
    if not body:
        raise InputError(f"{path} has no rows of data.")
    width = len(names or body[0][1])
    for number, cells in body:
        if _TOTAL.fullmatch(next(filter(None, cells))) and number in [n for n, _ in body[-3:]]:
            raise InputError(f"{path}, row {number} sums up the rows above it. Delete it.")
        # A note beside the table is harmless, but a number there means that cells have shifted.
        shifted = names and any(map(is_numeral, cells[width:]))
        if shifted or (delimiter == " " and len(cells) != width):
            hint = " With decimal commas, separate the columns by semicolons." * (delimiter == ",")
            raise InputError(f"{path}, row {number}: {len(cells)} cells for {width} columns.{hint}")
    return Table(path, names, body, delimiter)


def _are_units(cells: list[str], below: list[str]) -> bool:
    """Whether each cell is in brackets, a known unit above a number or, beside others, a dash."""
    marked = [
        re.fullmatch(r"[(\[].*[)\]]|-", cell) or (is_unit(cell) and is_numeral(number))
        for cell, number in itertools.zip_longest(cells, below, fillvalue="")
        if cell
    ]
    return (
        all(marked) and cells != ["-"] and not any(is_numeral(cell.strip("()[]")) for cell in cells)
    )


def _is_comment(cells: list[str]) -> bool:
    """A line behind #, unless that is a spreadsheet's #N/A or a label such as #3."""
    return bool(re.match(r"```|#(?![A-Z/0]+[!?]$|N/A$)", cells[0])) and not (
        re.fullmatch(r"#\d+", cells[0]) and len(cells) > 1
    )
