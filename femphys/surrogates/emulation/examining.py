"""Committees for a whole distribution, each examined on runs that it has not seen."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from femphys.core.chunks import chunks
from femphys.surrogates.emulation.committee import Committee
from femphys.surrogates.emulation.emulator import MAX_FITTED_RUNS, Emulator

_EXAM = 200  # runs
_PROBES = 4096
_SHARED = 3  # a member's squared error, over the members' variance: they have flaws in common


@dataclass(frozen=True)
class Exam:
    """Squared errors, in units of the scales, by two measures.

    Fresh runs show what all members miss. Their disagreement at many more points shows what is too
    rare for those runs to meet.
    """

    committee: Committee
    squares_by_point: tuple[np.ndarray, np.ndarray]  # summed over the outputs
    squares_by_output: np.ndarray  # the larger of the two means


def can_examine(emulator: Emulator) -> bool:
    return not emulator.is_enclosed and emulator.runs.remaining >= _EXAM


def examined(
    emulator: Emulator, scales: Mapping[str, np.ndarray], draw: Callable[[int], np.ndarray]
) -> Iterator[Exam]:
    """Of ever better committees at points from `draw`, until the runs are spent.

    `scales` are the sizes of the misses that matter. New runs go where the members disagree.
    """
    committee = None
    while emulator.runs.remaining >= _EXAM // 2:  # failed runs are tried twice, at a cost
        committee = _fitted(emulator, scales, draw(512), committee)
        committee = _fitted(emulator, scales, draw(512), committee)  # which builds on the first
        first = len(emulator.z)
        emulator.run(draw(min(_EXAM, emulator.runs.remaining)))
        true = committee.scaled({name: emulator.outputs[name][first:] for name in scales})
        missed = np.nan_to_num(committee.scaled(committee(emulator.z[first:])) - true) ** 2
        probes, by_point, by_output = draw(_PROBES), np.empty(_PROBES), np.zeros(missed.shape[1])
        for rows in chunks(_PROBES, 4 * missed.shape[1]):
            squares = _SHARED * committee.variance(probes[rows])
            by_point[rows] = squares.sum(axis=1)
            by_output += squares.sum(axis=0) / _PROBES
        yield Exam(
            committee, (missed.sum(axis=1), by_point), np.maximum(missed.mean(axis=0), by_output)
        )

        left = min(emulator.runs.remaining, MAX_FITTED_RUNS - len(emulator.z)) - _EXAM
        if left <= 0:
            return
        count = left if left < len(emulator.z) / 2 else len(emulator.z) // 4
        emulator.run(probes[np.argsort(-by_point)[:count]])


def _fitted(
    emulator: Emulator,
    scales: Mapping[str, np.ndarray],
    focus: np.ndarray,
    earlier: Committee | None,
) -> Committee:
    worked = ~emulator.failed
    z, outputs = emulator.z[worked], {name: emulator.outputs[name][worked] for name in scales}
    return Committee(z, outputs, scales, np.ones(len(z)), focus, emulator.rng, earlier)
