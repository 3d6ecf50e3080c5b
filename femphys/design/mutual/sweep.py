"""KSG estimates for many designs at once.

A design's max-norm distance is the largest of its candidates' distances. So each sample's distances
are computed once a candidate, cut down to the few points that can be near in any design, and shared
by all designs and terms.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numba
import numpy as np
from scipy.special import digamma

from femphys.core.errors import InputError, unknown_name
from femphys.core.estimate import Estimate
from femphys.design.mutual import samples
from femphys.design.mutual.estimators import ksg
from femphys.design.mutual.information import STANDARD_ERRORS
from femphys.design.mutual.neighbours import reach

_compiled = numba.njit(cache=True, fastmath={"nsz", "nnan"})
_CHUNK = 512  # designs or points at a time, to stay in the processor's cache
_TREE_COST = 700  # of one column of a sample in one estimate

Blocks = list[np.ndarray]
#: (p, p) stands for I(p; Z), and (p, q) for I(p; q | Z).
Spaces = list[tuple[int, int]]


@dataclass(frozen=True)
class SampleSweep:
    """Arrays with an entry for each of `designs`, where Z is the design's outputs.

    `about[p]` is I(p; Z), and `between[p, q]` is I(p; q | Z). Errors cover sampling only.
    """

    designs: list[tuple[Any, ...]]
    about: dict[str, Estimate]
    between: dict[tuple[str, str], Estimate]

    def penalised(self, tau: float = 1.0) -> Estimate:
        """The sum of `about`, less tau times the sum of `between`."""
        first, *others = self.about.values()
        penalties = [Estimate(-tau * e.value, abs(tau) * e.error) for e in self.between.values()]
        return sum([*others, *penalties], first)


def mutual_information_sweep(
    parameters: Mapping[str, Any],
    candidates: Mapping[Any, Any],
    designs: Sequence[Sequence[Any]],
    *,
    k: int = 3,
    scale: Literal["columns", "blocks", "none"] = "columns",
    seed: int = 0,
) -> SampleSweep:
    """KSG for each design, which is a set of names of `candidates`.

    `parameters` has a column of samples for each name, and `candidates` the outputs at those
    samples. `scale` and `seed` are as in `mutual_information`.
    """
    scalers: dict[str, Any] = {
        "columns": samples.standardised,
        "blocks": samples.on_one_scale,
        "none": np.asarray,
    }
    if scale not in scalers:
        raise unknown_name("scale", scale, scalers)
    if not (len(parameters) and len(designs) and all(map(len, designs))):
        raise InputError("A sweep needs parameters, and designs of at least one candidate each.")
    named = [*parameters.items(), *candidates.items()]
    raw = [samples.as_columns(block, repr(name)) for name, block in named]
    samples.check_rows({repr(name): b for (name, _), b in zip(named, raw, strict=True)}, k)
    rng, count = np.random.default_rng(seed), len(parameters)
    blocks = [scalers[scale](samples.untied(block, rng)) for block in raw]
    for name, block in zip(parameters, blocks, strict=False):
        if block.shape[1] != 1:
            raise InputError(f"The parameter {name!r} must be one column that is not constant.")
    number = {name: at for at, name in enumerate(candidates)}
    for name in {name for design in designs for name in design} - number.keys():
        raise unknown_name("candidate", name, map(str, candidates))
    numbered = [[number[name] for name in design] for design in designs]
    spaces = [*((p, p) for p in range(count)), *itertools.combinations(range(count), 2)]
    method = _together if _sharing_pays(blocks, count, numbered, len(spaces), k) else _one_by_one
    mean, square = method(blocks[:count], blocks[count:], numbered, spaces, k)
    errors = STANDARD_ERRORS * np.sqrt(np.maximum(square - mean**2, 0) / len(blocks[0]))
    estimates = [Estimate(value, error) for value, error in zip(mean, errors, strict=True)]
    return SampleSweep(
        [tuple(design) for design in designs],
        dict(zip(parameters, estimates, strict=False)),
        dict(zip(itertools.combinations(parameters, 2), estimates[count:], strict=True)),
    )


def _sharing_pays(
    blocks: Blocks, count: int, designs: list[list[int]], spaces: int, k: int
) -> bool:
    """By the cost of a sample, in about nanoseconds, which shared distances make grow."""
    columns, ends = _stacked(blocks)
    size, distances = columns.shape[1], np.empty((len(blocks), columns.shape[1]))
    some = range(0, size, size // 8 + 1)
    near = np.mean([len(_near(columns, ends, count, i, k, distances)[0]) for i in some])
    each_near = 50 * len(blocks) + max(len(designs), _CHUNK) * (len(blocks) + spaces * (k + 3)) / 10
    width = sum(1 + sum(blocks[count + c].shape[1] for c in design) for design in designs)
    return bool(columns.size / 2 + near * each_near < _TREE_COST * spaces * width)


def _stacked(blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
    """All columns as rows, and where each block's start."""
    ends = np.cumsum([0, *(block.shape[1] for block in blocks)])
    return np.ascontiguousarray(np.hstack(blocks).T), ends


def _one_by_one(
    parameters: Blocks, outputs: Blocks, designs: list[list[int]], spaces: Spaces, k: int
) -> np.ndarray:
    """The mean term and the mean square, each of shape (spaces, designs)."""
    moments = np.empty((2, len(spaces), len(designs)))
    for d, design in enumerate(designs):
        z = np.hstack([outputs[c] for c in design])
        for s, (p, q) in enumerate(spaces):
            terms = ksg(parameters[p], *((z, z[:, :0]) if p == q else (parameters[q], z)), k)
            moments[:, s, d] = terms.mean(), np.mean(terms**2)
    return moments


def _together(
    parameters: Blocks, outputs: Blocks, designs: list[list[int]], spaces: Spaces, k: int
) -> np.ndarray:
    members = np.zeros((len(outputs), len(designs)), dtype=np.int32)
    for column, design in enumerate(designs):
        members[design, column] = -1  # all bits set
    chunks = np.pad(members, ((0, 0), (0, -len(designs) % _CHUNK)), mode="edge")
    chunks = np.ascontiguousarray(chunks.reshape(len(members), -1, _CHUNK).transpose(1, 0, 2))
    columns, ends = _stacked([*parameters, *outputs])
    ordered, psi = np.sort(columns[: len(parameters)]), digamma(np.arange(columns.shape[1]) + 1)
    sums = _sweep(columns, ends, ordered, chunks, np.array(spaces), k, psi)
    return sums[..., : len(designs)] / columns.shape[1]


@_compiled
def _sweep(
    columns: np.ndarray,
    ends: np.ndarray,
    ordered: np.ndarray,
    chunks: np.ndarray,
    spaces: np.ndarray,
    k: int,
    psi: np.ndarray,
) -> np.ndarray:
    """Sums of each space's terms and of their squares, for each design."""
    count, size = ordered.shape
    moments = np.zeros((2, len(spaces), len(chunks) * _CHUNK))
    distances = np.empty((len(ends) - 1, size))
    for i in range(size):
        ranks, levels = _near(columns, ends, count, i, k, distances)
        # For each parameter alone, psi(n + 1) at each distance that a radius can have.
        alone = np.empty((count, len(levels)))
        for p in range(count):
            at = np.searchsorted(ordered[p], columns[p, i])
            for r in range(len(levels)):
                inside = reach(ordered[p], at, levels[r], 1) + reach(ordered[p], at, levels[r], -1)
                alone[p, r] = psi[inside]
        apart = np.empty((len(ranks), _CHUNK), dtype=np.int32)
        for chunk in range(len(chunks)):
            _combine(ranks[:, count:], chunks[chunk], apart)
            for s in range(len(spaces)):
                p, q = spaces[s]
                radii = _kth(apart, np.maximum(ranks[:, p], ranks[:, q]), k)
                n_z = _within(apart, ranks[:, p] * np.int32(0), radii)
                n_p = n_z if p == q else _within(apart, ranks[:, p].copy(), radii)
                n_q = n_z if p == q else _within(apart, ranks[:, q].copy(), radii)
                for d in range(_CHUNK):
                    if p == q:
                        term = psi[k - 1] + psi[size - 1] - alone[p, radii[d]] - psi[n_z[d]]
                    else:
                        term = psi[k - 1] + psi[n_z[d]] - psi[n_p[d]] - psi[n_q[d]]
                    moments[0, s, chunk * _CHUNK + d] += term
                    moments[1, s, chunk * _CHUNK + d] += term * term
    return moments


@_compiled
def _near(
    columns: np.ndarray, ends: np.ndarray, count: int, i: int, k: int, distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The distances, as ranks among `levels`, from sample i to those that can be near it.

    No design's radius exceeds that of all columns together.
    """
    blocks, size = distances.shape
    farthest, nearest = np.zeros(size), np.full(size, np.inf)
    for block in range(blocks):
        row = distances[block]
        row[:] = 0.0
        for c in range(ends[block], ends[block + 1]):
            column, centre = columns[c], columns[c, i]
            for j in range(size):
                row[j] = max(row[j], abs(column[j] - centre))
        for j in range(size):
            farthest[j] = max(farthest[j], row[j])
        if block >= count:
            for j in range(size):
                nearest[j] = min(nearest[j], row[j])
    farthest[i] = nearest[i] = np.inf
    least = np.full(k, np.inf)
    for j in range(size):
        if farthest[j] < least[k - 1]:
            least[k - 1] = farthest[j]
            least.sort()
    radius = least[k - 1]
    kept = np.flatnonzero(nearest <= radius)
    values = np.minimum(distances[:, kept].T.copy().ravel(), radius)
    ranks = np.empty(len(values), dtype=np.int32)
    below = np.flatnonzero(values < radius)
    levels = np.full(len(below) + 2, radius)
    levels[0], rank = 0.0, 0
    for at in below[np.argsort(values[below])]:
        rank += values[at] > levels[rank]
        ranks[at], levels[rank] = rank, values[at]
    ranks[values >= radius] = rank + 1
    return ranks.reshape(len(kept), blocks), levels[: rank + 2]


@_compiled
def _combine(ranks: np.ndarray, members: np.ndarray, apart: np.ndarray) -> None:
    """Each point's distance in each design."""
    apart[:] = 0
    for j in range(len(ranks)):
        for c in range(len(members)):
            rank = ranks[j, c]
            for d in range(_CHUNK):
                apart[j, d] = max(apart[j, d], np.int32(members[c, d] & rank))


@_compiled
def _kth(apart: np.ndarray, floor: np.ndarray, k: int) -> np.ndarray:
    """For each design, the k-th smallest of max(apart, floor)."""
    least = np.full((k, _CHUNK), np.iinfo(np.int32).max, dtype=np.int32)
    carried = np.empty(_CHUNK, dtype=np.int32)
    for j in range(len(apart)):
        lowest = floor[j]
        for d in range(_CHUNK):
            carried[d] = max(apart[j, d], lowest)
        for place in range(k):
            for d in range(_CHUNK):
                old, new = least[place, d], carried[d]
                least[place, d], carried[d] = min(old, new), max(old, new)
    return least[k - 1]


@_compiled
def _within(apart: np.ndarray, floor: np.ndarray, radii: np.ndarray) -> np.ndarray:
    counts = np.zeros(_CHUNK, dtype=np.int32)
    for j in range(len(apart)):
        lowest = floor[j]
        for d in range(_CHUNK):
            counts[d] += np.int32(max(apart[j, d], lowest) < radii[d])
    return counts
