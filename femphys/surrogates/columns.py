"""Named columns of numbers, from a dict of arrays, a data frame or a table's file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from femphys.core.errors import InputError, unknown_name
from femphys.core.tables import Table, read_table

TableLike = Any


def opened(table: TableLike, expect: Sequence[str]) -> TableLike:
    return read_table(table, expect) if isinstance(table, str | Path) else table


def thinned(table: Table | dict[str, np.ndarray], count: int) -> TableLike:
    """At most `count` of the rows, evenly spaced."""
    length = len(table if isinstance(table, Table) else next(iter(table.values())))
    rows = np.linspace(0, length, min(count, length), endpoint=False, dtype=int)
    if isinstance(table, Table):
        return replace(table, rows=[table.rows[row] for row in rows])
    return {name: values[rows] for name, values in table.items()}


def column(table: TableLike, name: str, what: str) -> np.ndarray:
    """A column as it stands, which may hold labels."""
    if isinstance(table, Table):
        return np.array(table.text(name))
    if not hasattr(table, "keys"):
        raise InputError(f"The {what} must be a dict of columns, a data frame or a table's path.")
    if name not in table:
        raise unknown_name(f"column of the {what}", name, map(str, table.keys()))
    return np.asarray(table[name])


def units_in(table: TableLike, names: Sequence[str]) -> dict[str, str]:
    """Those that a table's header states."""
    return {n: u for n in names if isinstance(table, Table) and (u := table.unit(n))}


def matrix(
    table: TableLike, names: Sequence[str], what: str, units: Mapping[str, str]
) -> np.ndarray:
    """Finite numbers, with a column for each of `names`. A file's are converted to `units`."""
    table = opened(table, names)
    if isinstance(table, Table):
        return table.matrix(names) * [table.factor(name, units.get(name)) for name in names]
    columns = [_numbers(column(table, name, what), name, what) for name in names]
    if len(set(map(len, columns))) > 1:
        lengths = ", ".join(f"{n} has {len(c)}" for n, c in zip(names, columns, strict=True))
        raise InputError(f"The columns of the {what} differ in length: {lengths}.")
    return np.column_stack(columns)


def _numbers(values: np.ndarray, name: str, what: str) -> np.ndarray:
    place = f"Column {name!r} of the {what}"
    if values.ndim == 0 or values.size != len(values) or not values.size:
        raise InputError(f"{place} must hold one number a row, but has shape {values.shape}.")
    try:
        numbers = values.astype(float).ravel()
    except (TypeError, ValueError) as cause:
        raise InputError(f"{place} must hold numbers: {cause}.") from None
    if not np.isfinite(numbers).all():
        row = int(np.argmin(np.isfinite(numbers)))
        raise InputError(f"{place} is {numbers[row]} at index {row}. Fill in or remove that row.")
    return numbers
