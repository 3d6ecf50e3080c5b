"""The cells of an xlsx workbook, as text."""

import functools
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import openpyxl

from femphys.core.errors import InputError
from femphys.core.layouts import HEADER_WITHIN, Row, column_key, filled_rows

_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")


def sheet_rows(path: Path, data: bytes, keys: set[str], sheet: str | None) -> list[Row]:
    """Of the named sheet, or else of the one that has a column of these keys."""
    sheets = _sheets(path, data)
    if sheet is not None:
        if sheet not in sheets:
            raise InputError(f"{path} has no sheet {sheet!r}. Its sheets: {', '.join(sheets)}.")
        return sheets[sheet]
    filled = [name for name, rows in sheets.items() if rows]
    marked = [
        name
        for name in filled
        if any(column_key(c) in keys for _, row in sheets[name][:HEADER_WITHIN] for c in row)
    ]
    choices = marked or filled
    if len(choices) > 1:
        raise InputError(
            f"{path} has tables on the sheets {', '.join(choices)}. "
            f'Choose one, as in sheet = "{choices[0]}".'
        )
    return sheets[choices[0]] if choices else []


@functools.lru_cache(maxsize=1)  # a study's fields often share one workbook
def _sheets(path: Path, data: bytes) -> dict[str, list[Row]]:
    """Each sheet's rows. A formula gives its saved result, or itself if it has none."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            sheets = _cells(data, saved=True)
            formulas = _cells(data, saved=False) if _has_formulas(data) else sheets
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise
        raise InputError(f"{path} cannot be read as an xlsx workbook: {error}.") from None
    return {
        name: filled_rows(
            (number, map(_text, *both))
            for number, both in enumerate(zip(rows, formulas[name], strict=True), start=1)
        )
        for name, rows in sheets.items()
    }


def _has_formulas(data: bytes) -> bool:
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        return any(_FORMULA.search(book.read(part)) for part in book.namelist())


def _cells(data: bytes, saved: bool) -> dict[str, list[list[Any]]]:
    """None stands for a cell with no value, which a formula whose result is "" does have."""
    book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=saved)
    for sheet in book:
        sheet.reset_dimensions()  # some programs record a wrong size
    return {
        sheet.title: [
            [(cell.value or "") if cell.data_type == "str" else cell.value for cell in row]
            for row in sheet.rows
        ]
        for sheet in book
    }


def _text(result: Any, formula: Any) -> str:
    value = formula if result is None else result
    return "" if value is None else str(value)
