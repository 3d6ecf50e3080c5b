"""The Sobol' indices of a model, as plain data."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from femphys.core.estimate import Estimate
from femphys.plots.blocks import Block, Table, Text, as_text
from femphys.runs import Failure, RunCounts
from femphys.sensitivity.layout import Layout
from femphys.sensitivity.sums import ROUND_OFF, IndexTable

Shapes = Mapping[str, tuple[int, ...]]


class Pairs(dict[tuple[str, str], Any]):
    """A dict whose keys are two names, in either order."""

    def __missing__(self, key: tuple[str, str]) -> Any:
        if key[::-1] not in self:
            raise KeyError(f"No second-order index of {key}. It needs second_order=True.")
        return self[key[::-1]]


@dataclass(frozen=True, repr=False)
class SobolIndices:
    """`first[field][name]`, `total[field][name]` and `second[field][name, other]`.

    Each is an `Estimate` of the field's shape. A name is that of a parameter or a group. Where
    `constant[field]` is true the output does not vary, and its indices are 0.
    """

    first: dict[str, dict[str, Estimate]]
    total: dict[str, dict[str, Estimate]]
    second: dict[str, Pairs]
    mean: dict[str, Any]
    std: dict[str, Any]
    constant: dict[str, Any]
    distribution: dict[str, str]
    method: str
    runs: RunCounts
    failures: list[Failure]

    @property
    def notes(self) -> list[str]:
        """What a reader of the indices must also know."""
        notes = [
            f"{field!r} does not vary beyond round-off"
            + (f" in {np.sum(flags)} of its {np.size(flags)} outputs" if np.ndim(flags) else "")
            + ", so the indices there are 0."
            for field, flags in self.constant.items()
            if np.any(flags)
        ]
        if self.failures:
            failures = describe_failures(self.runs.failed, self.failures)
            notes.append(f"{failures} The errors allow for them, if they hide no extreme outputs.")
        return notes

    def summary(self) -> dict[str, Any]:
        """All of it as strict JSON. A pair's key is its two names, joined by "with"."""

        def plain(indices: Mapping[str, Mapping[Any, Estimate]]) -> dict[str, Any]:
            return {
                field: {label_of(key): index.to_json() for key, index in by_name.items()}
                for field, by_name in indices.items()
            }

        return {
            "first": plain(self.first),
            "total": plain(self.total),
            "second": plain(self.second),
            "constant": {name: np.asarray(flags).tolist() for name, flags in self.constant.items()},
            "distribution": self.distribution,
            "method": self.method,
            "notes": self.notes,
        }

    def overall(self, field: str, index: Estimate) -> Estimate:
        """One index for a whole field: the mean over its outputs, weighted by their variances."""
        weights = np.where(self.constant[field], 0.0, np.square(self.std[field]))
        weights = weights / (weights.sum() or 1.0)
        value = np.sum(weights * index.value)
        # The weights are estimates too, about as uncertain as the indices.
        spread = np.sum(weights * np.abs(index.value - value))
        return Estimate(float(value), float(np.sum(weights * index.error) * (1 + 2 * spread)))

    def blocks(self) -> list[Block]:
        """A table for each field, the inputs' distribution, and the notes."""
        blocks: list[Block] = []
        for field, first in self.first.items():
            size = np.size(self.std[field])
            rows: list[list[object]] = [
                [name, self.overall(field, index), self.overall(field, self.total[field][name])]
                for name, index in first.items()
            ]
            pairs = self.second[field].items()
            rows += [[label_of(pair), self.overall(field, index), ""] for pair, index in pairs]
            title = field if size == 1 else f"{field}, over {size} outputs"
            if not np.all(self.constant[field]):
                blocks.append(Table([title, "first", "total"], rows))
        notes = [Text(note, warning=True) for note in self.notes]
        return [*blocks, Text(describe_inputs(self.distribution)), *notes]

    def __repr__(self) -> str:
        return as_text(self.blocks())


def label_of(key: str | tuple[str, str]) -> str:
    return key if isinstance(key, str) else " with ".join(key)


def describe_inputs(distribution: Mapping[str, str]) -> str:
    return "Inputs: " + "; ".join(f"{name} {words}" for name, words in distribution.items()) + "."


def describe_failures(count: int, failures: list[Failure]) -> str:
    where = ", ".join(f"{name} = {value:.6g}" for name, value in failures[0].parameters.items())
    return (
        f"{count:,} of the runs failed, the first at {where} ({failures[0].reason.rstrip('.')}). "
        "`failures` lists them."
    )


def flatten(fields: Mapping[str, np.ndarray]) -> np.ndarray:
    """Fields of shape (n, ...) side by side, with a column per output."""
    columns = [values.reshape(len(values), -1) for values in fields.values()]
    return columns[0] if len(columns) == 1 else np.hstack(columns)


def columns_of(shapes: Shapes) -> Iterator[tuple[str, slice]]:
    start = 0
    for field, shape in shapes.items():
        yield field, slice(start, start := start + math.prod(shape))


def without_noise(table: IndexTable, layout: Layout, shapes: Shapes) -> IndexTable:
    """Also flag as constant an output that is round-off beside the rest of its field.

    A solver leaves such noise where the answer is 0. An output that is merely small has structure:
    some first-order index stands clear of its error.
    """
    size = np.hypot(table.mean, np.sqrt(np.abs(table.variance)))
    tiny = np.concatenate(
        [size[at] < ROUND_OFF * size[at].max(initial=0) for _, at in columns_of(shapes)]
    )
    first = table.indices[: len(layout.labels)]
    noise = tiny & np.all(first.value < 2 * first.error, axis=0)
    indices = Estimate(*np.where(noise, 0.0, [table.indices.value, table.indices.error]))
    return replace(table, indices=indices, constant=table.constant | noise)


def by_field(
    table: IndexTable,
    layout: Layout,
    shapes: Shapes,
    method: str,
    runs: RunCounts,
    failures: list[Failure],
) -> SobolIndices:
    def split(row: np.ndarray) -> dict[str, Any]:
        shaped = {field: row[at].reshape(shapes[field]) for field, at in columns_of(shapes)}
        return {field: values if values.ndim else values.item() for field, values in shaped.items()}

    rows = list(zip(map(split, table.indices.value), map(split, table.indices.error), strict=True))
    found = {
        f: layout.named([Estimate(value[f], error[f]) for value, error in rows]) for f in shapes
    }
    return SobolIndices(
        first={field: first for field, (first, _, _) in found.items()},
        total={field: total for field, (_, total, _) in found.items()},
        second={field: Pairs(second) for field, (_, _, second) in found.items()},
        mean=split(table.mean),
        std=split(np.sqrt(np.abs(table.variance))),
        constant=split(table.constant),
        distribution=layout.prior.describe(),
        method=method,
        runs=runs,
        failures=list(failures),
    )
