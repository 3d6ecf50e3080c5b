"""Nearest neighbours and range counts in the max norm, among the rows of one sample."""

import numba
import numpy as np

_compiled = numba.njit(cache=True, fastmath={"nsz", "nnan"})


class Tree:
    """A balanced k-d tree. Node i has the children 2i and 2i + 1, and all leaves have one depth.

    Coordinates are stored column by column, so that a leaf is scanned with vector instructions.
    """

    def __init__(self, points: np.ndarray) -> None:
        count, dimension = points.shape
        leaf = 32 if dimension < 4 else 64 if dimension < 7 else 256
        depth = max(int(np.ceil(np.log2(count / leaf))), 0)
        columns = np.array(points.T, dtype=float, order="C")
        self.order, *nodes = _build(columns, depth)
        self._arrays = (columns, *nodes)

    def nearest(self, k: int, rows: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, ...]:
        """For each of `rows`, the distances and rows of its k nearest others, nearest first."""
        back, wanted = np.empty_like(self.order), np.zeros(len(self.order), dtype=bool)
        back[self.order] = np.arange(len(back))
        back = back[rows]
        wanted[back] = True
        distances, places = _nearest(*self._arrays, k, wanted)
        return distances[back], self.order[places[back]]

    def count(self, radii: np.ndarray) -> np.ndarray:
        """How many other rows are strictly closer to each row than its radius."""
        counts = np.empty(len(radii), dtype=np.int64)
        counts[self.order] = _count(*self._arrays, radii[self.order])
        return counts


def count_within(points: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """How many other rows are strictly closer to each row than its radius, which is positive."""
    if points.shape[1] > 1:
        return Tree(points).count(radii)
    order = np.argsort(points[:, 0])
    counts = np.empty(len(radii), dtype=np.int64)
    counts[order] = _count_sorted(points[order, 0], radii[order])
    return counts


@_compiled
def _count_sorted(values: np.ndarray, radii: np.ndarray) -> np.ndarray:
    counts = np.empty(len(values), dtype=np.int64)
    for i in range(len(values)):
        counts[i] = reach(values, i, radii[i], 1) + reach(values, i, radii[i], -1)
    return counts


@_compiled
def reach(values: np.ndarray, i: int, radius: float, side: int) -> int:
    """How many sorted values on one side of the i-th are strictly closer to it than `radius`."""
    room = len(values) - 1 - i if side > 0 else i
    step = 1
    while step <= room and abs(values[i + side * step] - values[i]) < radius:
        step *= 4
    inside = 0
    while step > 1:
        step //= 2
        trial = min(inside + step, room)
        inside = trial if abs(values[i + side * trial] - values[i]) < radius else inside
    return inside


@_compiled
def _build(columns: np.ndarray, depth: int) -> tuple[np.ndarray, ...]:
    """Reorder `columns` in place. Returns the order, and each node's rows and bounding box."""
    dimension, count = columns.shape
    nodes = 2 << depth
    order = np.arange(count)
    rows = np.zeros((nodes, 2), dtype=np.int64)
    boxes = np.zeros((nodes, dimension, 2))
    rows[1, 1] = count
    for node in range(1, nodes):
        start, stop = rows[node, 0], rows[node, 1]
        widest, width = 0, -1.0
        for axis in range(dimension):
            values = columns[axis, start:stop]
            low = high = values[0]
            for j in range(len(values)):
                low, high = min(low, values[j]), max(high, values[j])
            boxes[node, axis, 0], boxes[node, axis, 1] = low, high
            if high - low > width:
                widest, width = axis, high - low
        if 2 * node < nodes:
            middle = (start + stop) // 2
            _select(columns, order, widest, start, stop - 1, middle)
            rows[2 * node, 0], rows[2 * node, 1] = start, middle
            rows[2 * node + 1, 0], rows[2 * node + 1, 1] = middle, stop
    return order, rows, boxes


@_compiled
def _select(
    columns: np.ndarray, order: np.ndarray, axis: int, left: int, right: int, middle: int
) -> None:
    """Hoare's selection: no value before `middle` exceeds one after it."""
    keys = columns[axis]
    while left < right:
        pivot, i, j = keys[middle], left, right
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while pivot < keys[j]:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for c in range(len(columns)):
                    columns[c, i], columns[c, j] = columns[c, j], columns[c, i]
                i, j = i + 1, j - 1
        if j < middle:
            left = i
        if middle < i:
            right = j


@numba.njit(inline="always")
def _scan(columns: np.ndarray, i: int, start: int, stop: int, distances: np.ndarray) -> None:
    first, size = np.uint64(start), np.uint64(stop - start)  # unsigned indices vectorise
    for j in range(size):
        distances[j] = 0.0
    for axis in range(len(columns)):
        centre = columns[axis, i]
        for j in range(size):
            distances[j] = max(distances[j], abs(columns[axis, first + j] - centre))


@numba.njit(inline="always")
def _span(columns: np.ndarray, i: int, boxes: np.ndarray, node: int) -> tuple[float, float]:
    """The least and the greatest distance from point i to a node's box."""
    least = greatest = 0.0
    for axis in range(len(columns)):
        below = boxes[node, axis, 0] - columns[axis, i]
        above = columns[axis, i] - boxes[node, axis, 1]
        least, greatest = max(least, below, above), max(greatest, -below, -above)
    return least, greatest


@_compiled
def _nearest(
    columns: np.ndarray, rows: np.ndarray, boxes: np.ndarray, k: int, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    count, first_leaf = columns.shape[1], len(rows) // 2
    best, places = np.full((count, k), np.inf), np.zeros((count, k), dtype=np.int64)
    distances, stack = np.empty(count // first_leaf + 1), np.empty(128, dtype=np.int64)
    for home in range(first_leaf, len(rows)):
        for i in range(rows[home, 0], rows[home, 1]):
            if not wanted[i]:
                continue
            # Its own leaf first, then the siblings of that leaf's ancestors, from the bottom up.
            radius, top, stack[0], ancestor = np.inf, 1, home, home
            while top or ancestor > 1:
                if not top:
                    top, stack[0], ancestor = 1, ancestor ^ 1, ancestor // 2
                top -= 1
                node = stack[top]
                if _span(columns, i, boxes, node)[0] >= radius:
                    continue
                if node < first_leaf:
                    stack[top], stack[top + 1], top = 2 * node, 2 * node + 1, top + 2
                    continue
                start, stop = rows[node, 0], rows[node, 1]
                _scan(columns, i, start, stop, distances)
                if not _closer(distances, stop - start, radius):
                    continue
                for j in range(stop - start):
                    if distances[j] < radius and start + j != i:
                        at = k - 1
                        while at and best[i, at - 1] > distances[j]:
                            best[i, at], places[i, at] = best[i, at - 1], places[i, at - 1]
                            at -= 1
                        best[i, at], places[i, at] = distances[j], start + j
                        radius = best[i, k - 1]
    return best, places


@numba.njit(inline="always")
def _closer(distances: np.ndarray, size: int, radius: float) -> int:
    total = 0
    for j in range(np.uint64(size)):
        total += distances[j] < radius
    return total


@_compiled
def _count(
    columns: np.ndarray, rows: np.ndarray, boxes: np.ndarray, radii: np.ndarray
) -> np.ndarray:
    count, first_leaf = columns.shape[1], len(rows) // 2
    counts = np.empty(count, dtype=np.int64)
    distances, stack = np.empty(count // first_leaf + 1), np.empty(128, dtype=np.int64)
    for i in range(count):
        total, top, stack[0] = -1, 1, 1
        while top:
            top -= 1
            node = stack[top]
            least, greatest = _span(columns, i, boxes, node)
            if least >= radii[i]:
                continue
            start, stop = rows[node, 0], rows[node, 1]
            if greatest < radii[i]:
                total += stop - start
            elif node < first_leaf:
                stack[top], stack[top + 1], top = 2 * node, 2 * node + 1, top + 2
            else:
                _scan(columns, i, start, stop, distances)
                total += _closer(distances, stop - start, radii[i])
        counts[i] = total
    return counts
