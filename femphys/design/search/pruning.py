"""Which points can matter to a trial under any design, and each candidate's likelihood there.

A point matters if some design's log likelihood there is less than `cut` below that at the truth.
"""

from collections.abc import Sequence

import numba
import numpy as np

from femphys.design.experiment import Design
from femphys.design.gain.cloud import LEAF, Cloud
from femphys.design.gain.nested import FLOOR, Points

_FEWEST_FOR_LEAVES = 1 << 13
_AT_ONCE = 32
_CUT = 9.0  # and one more for each free parameter, which leaves out about 1e-5 of a posterior


class NearPoints:
    """For some designs, with `free` parameters unknown."""

    def __init__(self, cloud: Cloud, designs: Sequence[Design], free: int) -> None:
        common = set(designs[0]).intersection(*designs)
        self.candidates = used = [*common, *sorted(set().union(*designs) - common)]
        self._cloud, self._parts = cloud, [cloud.experiment.parts[c] for c in used]
        self._is_plain = all(part.is_plain for part in self._parts)
        ends = [(part.columns.start, part.columns.stop) for part in self._parts]
        self._spans, self._width = np.c_[used, ends], np.diff(ends).sum()
        others = [len(design) - len(common) for design in designs]
        self._limits = len(common), min(others), max(others), _CUT + free

    def __call__(
        self, points: Points, own: int, y: np.ndarray, truth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Rows of `points`; each candidate's log likelihoods there less the truth's; the cost."""
        features, log_weight = points.features[own], points.log_weight[own]
        if not self._is_plain:
            rows = np.flatnonzero(log_weight > -np.inf)
            near = features[rows]
            each = [p.log_likelihood(y, near) - p.log_likelihood(y, truth) for p in self._parts]
            cost = (20 * len(rows) + 50_000) * self._width
            return rows, np.fmax(each, FLOOR).astype(np.float32), cost
        if points.start is None or len(features) < _FEWEST_FOR_LEAVES:
            rows = np.arange(len(features))
        else:
            members, centres, radii = self._cloud.leaves(points.start, len(features))
            rows = np.sort(members[self.balls(centres, radii, y, truth)], axis=None)
        kept, logs = self._matter(features, features[:0], rows, y, truth)
        cost = (len(rows) + len(features) / LEAF) * (30 + 0.6 * self._width + 2 * len(self._parts))
        return kept, np.ascontiguousarray(logs), cost

    def balls(
        self, centres: np.ndarray, radii: np.ndarray, y: np.ndarray, truth: np.ndarray
    ) -> np.ndarray:
        """Those that may hold a point that matters. Each has a radius for each candidate."""
        return self._matter(centres, radii, np.arange(len(radii)), y, truth)[0]

    def _matter(
        self,
        features: np.ndarray,
        radii: np.ndarray,
        rows: np.ndarray,
        y: np.ndarray,
        truth: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        squares = np.append((y - truth[: len(y)]) ** 2, 0)
        misfits = np.add.reduceat(squares, self._spans[:, 1:].ravel())[::2].copy()
        y = y.astype(features.dtype)
        return _matter(y, features, radii, rows, self._spans, misfits, *self._limits)


@numba.njit(cache=True, fastmath={"reassoc", "contract", "nsz"})
def _matter(
    y: np.ndarray,
    features: np.ndarray,
    radii: np.ndarray,
    rows: np.ndarray,
    spans: np.ndarray,
    misfits: np.ndarray,
    common: int,
    fewest: int,
    most: int,
    cut: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Those of `rows` that matter, and their log ratios. With `radii`, each is a ball of points.

    `spans` has each candidate's number, first column and end. A design has the first `common`
    of them, and `fewest` to `most` others. `misfits` are their squared ones at the truth.
    """
    kept, count = np.empty(len(rows), dtype=np.int64), 0
    logs = np.empty((len(spans), len(rows)), dtype=np.float32)
    # A few rows at a time, with the rows last in each array, so that all loops vectorise.
    best, scratch = np.empty((most, _AT_ONCE), np.float32), np.empty((2, _AT_ONCE), np.float32)
    total, value = scratch[0], scratch[1]
    for start in range(0, len(rows), _AT_ONCE):
        some, first = rows[start : start + _AT_ONCE], np.uint64(count)
        size = np.uint64(len(some))
        best[:], total[:] = -1e30, 0
        for c in range(len(spans)):
            value[:] = 0
            for column in range(np.uint64(spans[c, 1]), np.uint64(spans[c, 2])):
                for p in range(size):
                    value[p] += (y[column] - features[np.uint64(some[p]), column]) ** 2
            for p in range(size if len(radii) else np.uint64(0)):
                value[p] = max(np.sqrt(value[p]) - radii[some[p], spans[c, 0]], 0) ** 2
            for p in range(size):
                value[p] = (misfits[c] - value[p]) / 2 if value[p] < 1e30 else -1e30  # or it failed
                logs[c, first + p] = max(value[p], np.float32(FLOOR))
                total[p] += value[p] * np.float32(c < common)
            for at in range(most * (c >= common)):
                for p in range(size):
                    best[at, p], value[p] = max(best[at, p], value[p]), min(best[at, p], value[p])
        for p in range(len(some)):
            for at in range(most):
                total[p] += best[at, p] if at < fewest else max(best[at, p], 0)
            if total[p] > -cut:
                for c in range(len(spans) * (count != np.int64(first) + p)):
                    logs[c, count] = logs[c, np.int64(first) + p]
                kept[count], count = some[p], count + 1
    return kept[:count], logs[:, :count]
