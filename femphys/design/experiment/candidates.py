"""The measurements that could be taken, and their noise."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from femphys.core.errors import InputError, unknown_name
from femphys.core.noise import FlatNoise, Noise
from femphys.core.observed import Observed

Shapes = Mapping[str, tuple[int, ...]]

MAX_CANDIDATES = 5_000


@dataclass(frozen=True, eq=False)
class Candidate:
    """Some entries of one field. `values` holds them if they have been measured already."""

    field: str
    entries: np.ndarray  # places in the flattened field
    noise: FlatNoise
    has_level: bool
    values: np.ndarray | None = None


def check_noise(noise: Any) -> dict[str, Noise]:
    if not isinstance(noise, Mapping) or not noise:
        raise InputError(
            "`noise` must be a dict from each field to be measured to its noise, "
            'such as {"current": 1e-3}.'
        )
    return {
        name: entry.noise if isinstance(entry, Observed) else Noise.of(entry)
        for name, entry in noise.items()
    }


def whole_field(field: str, noise: Noise, shapes: Shapes) -> Candidate:
    if field not in shapes:
        raise unknown_name("model field", field, shapes)
    size = int(np.prod(shapes[field]))
    if not size:
        raise InputError(f"The model's field {field!r} is empty.")
    try:
        flat = noise.on(np.ones(shapes[field], dtype=bool))
    except InputError as error:
        raise InputError(f"For {field!r}: {error}") from None
    return Candidate(field, np.arange(size), flat, noise.level is not None)


def measured(field: str, observed: Observed, shapes: Shapes) -> Candidate:
    if field not in shapes:
        raise unknown_name("model field", field, shapes)
    places = np.arange(np.prod(shapes[field], dtype=int)).reshape(1, *shapes[field])
    has_level = observed.noise.level is not None
    entries = observed.select(field, places)[0]
    return Candidate(field, entries, observed.flat_noise, has_level, observed.flat_values)


def part_of(whole: Candidate, index: Any, shapes: Shapes) -> Candidate:
    """The entries `field[index]` of a whole field."""
    shape = shapes[whole.field]
    try:
        entries = np.ravel(whole.entries.reshape(shape)[index])
    except (IndexError, TypeError, ValueError):
        entries = whole.entries[:0]
    if not entries.size:
        raise InputError(
            f"The index {index!r} picks nothing from {whole.field!r}, of shape {shape}."
        )
    noise, factor = whole.noise, whole.noise.factor
    if factor is not None:
        with_others = factor[entries] @ factor.T
        own = with_others[:, entries]
        with_others[:, entries] = 0
        if np.any(np.abs(with_others) > 1e-9 * np.outer(noise.std[entries], noise.std)):
            raise InputError(
                f"The noise covariance of {whole.field!r} ties one candidate to another. "
                "A search needs independent candidates: make correlated entries one candidate."
            )
        factor = np.linalg.cholesky(own)
    relative = None if noise.relative is None else noise.relative[entries]
    noise = replace(noise, std=noise.std[entries], relative=relative, factor=factor)
    return replace(whole, entries=entries, noise=noise)


def named_candidates(
    given: Any,
    axis: int,
    fields: Mapping[str, Candidate],
    always: Collection[str],
    shapes: Shapes,
    labels: Mapping[str, Sequence[str]],
) -> dict[str, Candidate]:
    """From any of the forms that a search takes. `labels` may name the rows of a field."""
    for field in labels.keys() - shapes.keys():
        raise unknown_name("field in the model's `labels`", field, shapes)
    for field in always:
        _known(field, fields)
    if given is None:
        given = [name for name in fields if name not in always]
    if isinstance(given, str):
        shape = shapes[_known(given, fields).field]
        if not (isinstance(axis, int) and 0 <= axis < len(shape)):
            raise InputError(
                f"{given!r} has shape {shape}, and so no axis {axis!r} to choose along."
            )
        names = [f"{given}[{':, ' * axis}{row}]" for row in range(shape[axis])]
        if axis == 0 and len(labels.get(given, ())):
            names = _checked_labels(given, labels[given], len(names)) or names
        given = {name: (given, (*[slice(None)] * axis, row)) for row, name in enumerate(names)}
    elif not isinstance(given, Mapping):
        given = {str(name): name for name in given}
    if not 1 <= len(given) <= MAX_CANDIDATES:
        raise InputError(f"A search takes 1 to {MAX_CANDIDATES:,} candidates, not {len(given):,}.")
    found = {}
    for name, entry in given.items():
        if isinstance(entry, str):
            found[str(name)] = _known(entry, fields)
        elif isinstance(entry, tuple | list) and len(entry) == 2:
            found[str(name)] = part_of(_known(entry[0], fields), entry[1], shapes)
        else:
            raise InputError(f"The candidate {name!r} must be a field's name, or (field, index).")
    return found


def _checked_labels(field: str, labels: Sequence[str], rows: int) -> list[str] | None:
    """None if some repeat, as when a load is applied twice."""
    if len(labels) != rows:
        raise InputError(f"The model has {len(labels)} `labels` for the {rows} rows of {field!r}.")
    return list(labels) if len(set(labels)) == rows else None


def _known(name: str, fields: Mapping[str, Candidate]) -> Candidate:
    if name not in fields:
        raise InputError(f"{name!r} has no entry in `noise`, which has {', '.join(fields)}.")
    return fields[name]
