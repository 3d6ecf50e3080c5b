"""Samples as users bring them, made fit for nearest-neighbour estimates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from femphys.core.errors import InputError


def as_columns(samples: Any, name: str) -> np.ndarray:
    """A matrix with one sample a row, from an array, a table or a dict of arrays."""
    try:
        if isinstance(samples, Mapping):
            samples = np.hstack([as_columns(part, name) for part in samples.values()])
        array = np.asarray(samples, dtype=float)
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, with one sample a row.") from None
    if not array.ndim or not array.size:
        raise InputError(f"{name} holds no samples. Give one sample a row.")
    array = array.reshape(len(array), -1)
    if not np.isfinite(array).all():
        rows = np.flatnonzero(~np.isfinite(array).all(axis=1))
        raise InputError(
            f"{name} has NaN or infinity in {len(rows)} of its rows, first at index {rows[0]}. "
            "Remove those samples from every argument."
        )
    return array


def check_rows(blocks: Mapping[str, np.ndarray], k: int) -> None:
    counts = {name: len(block) for name, block in blocks.items()}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in list(counts.items())[:4])
        raise InputError(f"Each row is one sample, so the numbers of rows must agree: {listed}.")
    if not (isinstance(k, int | np.integer) and k >= 1):
        raise InputError(f"k, the number of neighbours, must be a positive integer, not {k!r}.")
    if min(counts.values()) <= 2 * k:
        raise InputError(f"{min(counts.values())} samples are too few for k = {k} neighbours.")


def untied(block: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Without constant columns, and with equal values spread over the gap around them.

    The spread values keep their order and so their information, and they have a density, which the
    estimators assume.
    """
    columns = []
    for column in block.T:
        values = np.unique(column)
        if len(values) == len(column):
            columns.append(column)
        elif len(values) > 1:
            _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
            gaps = np.diff(values)
            room = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)) * (counts > 1)
            columns.append(column + room[which] * rng.uniform(-0.5, 0.5, len(column)))
    return np.array(columns).reshape(len(columns), len(block)).T


def standardised(block: np.ndarray) -> np.ndarray:
    return (block - block.mean(axis=0)) / block.std(axis=0)


def tamed(block: np.ndarray) -> np.ndarray:
    """Standardised, but a column whose variance is set by a few outliers is made normal."""
    scaled = standardised(block)
    for column in scaled.T:
        low, high = np.quantile(column[:: len(column) // 2000 + 1], [0.25, 0.75])
        if high - low < 0.7:  # a normal's is 1.35
            column[np.argsort(column)] = _normal_sample(len(column))
    return scaled


def _normal_sample(count: int) -> np.ndarray:
    """Sorted and random, since regular normal scores would make many distances equal."""
    steps = np.random.default_rng(count).uniform(0.25, 0.75, count)
    return special.ndtri((np.arange(count) + steps) / count)


def on_one_scale(block: np.ndarray) -> np.ndarray:
    """The widest column at unit variance, and the others in proportion."""
    return (block - block.mean(axis=0)) / block.std(axis=0).max(initial=0)
