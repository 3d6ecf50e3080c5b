"""A field's table of observations: which columns hold its values and noise, and in what unit."""

import contextlib
import re
from pathlib import Path

import numpy as np

from femphys.core.errors import InputError
from femphys.core.layouts import UNIT, column_key
from femphys.core.tables import Table, read_table
from femphys.core.units import conversion


class DataTable:
    """A column without a unit has that of the values beside it, or else the study file's `unit`."""

    def __init__(
        self, path: Path, field: str, chosen: list[str] | None, sheet: str | None, unit: str | None
    ) -> None:
        self.table = read_table(path, chosen, sheet) if chosen else _found(path, field, sheet)
        self._values = chosen or _value_columns(self.table, field)
        self.unit = next(filter(None, map(self._stated_unit, self._values)), unit)

    def values(self, unit: str | None) -> np.ndarray:
        return self._numbers(self._values, unit)

    def std(self, column: str | None, unit: str | None) -> np.ndarray | None:
        """From this column, or else from those named std, if there are any."""
        columns = [column] if column else _components(self.table, "std")
        if not columns:
            return None
        values = self.values(unit)
        rows = values.reshape(len(values), -1)
        if len(columns) not in (1, rows.shape[1]):
            raise InputError(f"{self.table.path} needs one std column, or one for each value.")
        std = np.broadcast_to(self._numbers(columns, unit).reshape(len(rows), -1), rows.shape)
        bad = (~(std > 0) & ~np.isnan(rows)).any(axis=1)
        if bad.any():
            raise InputError(f"{self.table.where(int(np.argmax(bad)))}: std must be positive.")
        return np.where(np.isnan(rows), np.nan, std).reshape(values.shape)

    def times(self) -> tuple[np.ndarray, str | None] | None:
        """With their unit, unless there is no such column or it holds dates or gaps."""
        with contextlib.suppress(InputError):
            return self.table.numbers("time"), self.table.unit("time")
        return None

    def _stated_unit(self, column: str) -> str | None:
        return unit if (unit := self.table.unit(column)) != "-" else None

    def _numbers(self, columns: list[str], unit: str | None) -> np.ndarray:
        factors = [
            self.table.factor(name, unit)
            if self._stated_unit(name)
            else conversion(self.unit, unit)
            for name in columns
        ]
        numbers = self.table.matrix(columns, allow_missing=True) * factors
        if np.isinf(numbers).any():
            row = int(np.argmax(np.isinf(numbers).any(axis=1)))
            raise InputError(f"{self.table.where(row)}: a number is infinite.")
        return numbers[:, 0] if len(columns) == 1 else numbers


def _found(path: Path, field: str, sheet: str | None) -> Table:
    with contextlib.suppress(InputError):  # alone first, since a title may hold the name too
        table = read_table(path, ("value", "value_0", "value_1"), sheet)
        if _components(table, "value"):
            return table
    return read_table(path, ("value", field, "value_0", f"{field}_0"), sheet)


def _value_columns(table: Table, field: str) -> list[str]:
    """Those named `value` or, failing that, like the field."""
    names = list(filter(None, table.names))
    is_other_letter = len(field) == 1 and field not in [name[0] for name in names]
    columns = _components(table, "value") or ([] if is_other_letter else _components(table, field))
    if names and not columns:
        raise InputError(
            f"{table.path} has no column 'value' or {field!r}. Its columns are: "
            f"{', '.join(names)}. Choose one with the key `column`."
        )
    return columns or ["value"]


def _components(table: Table, stem: str) -> list[str]:
    """The column `stem`, or else stem_0, stem_1, ..."""
    pattern = rf"{re.escape(column_key(stem))}(\d+)"
    names = table.names
    if stem in table or stem[-1:].isdigit():  # s10 is another field than s1, and no part of it
        names = [name for name in names if re.search(r"[\s_\-\[]\d+\]?$", UNIT.sub("", name))]
    matches = (re.fullmatch(pattern, column_key(name)) for name in names)
    indices = sorted({int(match[1]) for match in matches if match})
    if indices and stem in table:
        raise InputError(f"{table.path} has both {stem} and {stem}_{indices[0]}.")
    if indices != list(range(len(indices))):
        raise InputError(
            f"{table.path}: components count from {stem}_0 without gaps, "
            f"and it has {', '.join(f'{stem}_{index}' for index in indices)}."
        )
    return [stem] if stem in table else [f"{stem}_{index}" for index in indices]
