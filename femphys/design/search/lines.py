"""Points along one axis through each truth, with the model run only where they can matter."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from femphys.core.chunks import chunks
from femphys.design.experiment import Experiment
from femphys.design.gain.nested import QUARTERS, Points
from femphys.design.gain.trials import Batch
from femphys.design.search.pruning import NearPoints

_CELLS = 64
FEWEST_POINTS = 8 * _CELLS


def near_lines(
    experiment: Experiment, near: NearPoints, batch: Batch, axis: np.ndarray, sizes: np.ndarray
) -> Iterator[Points]:
    """For a standard prior on which no run fails, and the trials with at least FEWEST_POINTS.

    Each line is cut into cells of equal probability. The features in a cell are taken to be no
    further from those at its middle than its neighbours' are, unless some points show otherwise.
    """
    starts, own = [part.indices[0] for part in experiment.parts], batch.u @ axis
    base, truths = batch.u - np.outer(own, axis), np.minimum(special.ndtr(own), 1 - 1e-16)

    def features_at(trials: np.ndarray, probability: np.ndarray) -> np.ndarray:
        along = special.ndtri(np.clip(probability, 1e-16, 1 - 1e-16))
        return experiment(base[trials] + along[..., None] * axis)

    def distances(differences: np.ndarray) -> np.ndarray:
        return np.sqrt(np.add.reduceat(differences**2, starts, axis=-1))

    def points_in(trials: np.ndarray, live: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each point's trial, cell and features: trial by trial, and then quarter by quarter."""
        trial, cell, probability = [], [], []
        for at, (row, cells) in enumerate(zip(trials, live, strict=True)):
            steps = np.arange(sizes[row] // _CELLS).reshape(-1, QUARTERS).T[:, None]
            places = (np.flatnonzero(cells)[:, None] * steps.size + steps).ravel()
            trial.append(np.full(len(places), at))
            cell.append(places // steps.size)
            probability.append((places + truths[row] * sizes[row] % 1) / sizes[row])
        whose = np.concatenate(trial)
        return whose, np.concatenate(cell), features_at(trials[whose], np.concatenate(probability))

    wanted = np.flatnonzero(sizes >= FEWEST_POINTS)
    for trials in (wanted[at] for at in chunks(len(wanted), 4 * _CELLS * experiment.width)):
        middles = features_at(trials[:, None], (np.arange(_CELLS) + 0.5) / _CELLS)
        gaps = np.pad(distances(np.diff(middles, axis=1)), [(0, 0), (1, 1), (0, 0)], "edge")
        radii = np.maximum(gaps[:, 1:], gaps[:, :-1]) + 1e-3
        radii[:, [0, -1]] = 1e9  # the outermost cells have no end
        live = np.zeros((len(trials), _CELLS), dtype=bool)
        for at, row in enumerate(trials):
            live[at, near.balls(middles[at], radii[at], batch.y[row], batch.features[row])] = True
        live[np.arange(len(trials)), (truths[trials] * _CELLS).astype(int)] = True
        whose, cell, features = points_in(trials, live)
        some = slice(None, None, 7)
        strays = distances(features[some] - middles[whose[some], cell[some]])
        if np.any(strays > radii[whose[some], cell[some]] + 1):
            whose, _, features = points_in(trials, np.ones_like(live))
        each = np.split(features, np.cumsum(np.bincount(whose))[:-1])
        for row, line in zip(trials, each, strict=True):
            skipped = sizes[row] - len(line)
            yield Points(np.array([row]), line[None], np.zeros((1, len(line))), None, skipped)
