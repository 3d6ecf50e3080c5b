"""Working through many rows a few at a time, which bounds memory and keeps them in the cache."""

from collections.abc import Callable

import numpy as np


def chunks(rows: int, width: int, numbers: int = 2**18, fewest: int = 1) -> list[slice]:
    """Slices over `rows`, each of which takes about `numbers` numbers, at `width` for a row."""
    step = max(numbers // max(width, 1), fewest)
    return [slice(start, start + step) for start in range(0, rows, step)]


def in_chunks(
    function: Callable[[np.ndarray], np.ndarray], points: np.ndarray, width: int
) -> np.ndarray:
    """`function(points)`, which needs `width` numbers for each point."""
    pieces = chunks(max(len(points), 1), width, fewest=64)
    return np.concatenate([function(points[rows]) for rows in pieces])
