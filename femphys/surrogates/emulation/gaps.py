"""How far what one run has shown may reach into the gaps around it."""

import numpy as np
from scipy import spatial

_BLOCKERS = 8  # the nearest runs, which may stand between a point and another run
_BLOCKERS_IN_3D = 24  # where eight often leave a side open, and tolerances are fine enough to tell


def chances(z: np.ndarray, runs: np.ndarray, blockers: int | None = None) -> np.ndarray:
    """For each point and each run, the chance that no jump or kink lies between the two.

    A border between two runs may lie anywhere, so the chance falls in a straight line from one to
    the other. A run that stands behind another has none.
    """
    to_runs = spatial.distance.cdist(z, runs, "sqeuclidean")
    between = spatial.distance.cdist(runs, runs, "sqeuclidean") + 1e-300
    blockers = blockers or (_BLOCKERS_IN_3D if runs.shape[1] == 3 else _BLOCKERS)
    count = min(blockers, len(runs) - 1)
    points, chance = np.arange(len(z)), np.ones_like(to_runs)
    for near in np.argpartition(to_runs, count, axis=1)[:, :count].T:
        way = 0.5 + (to_runs[points, near][:, None] - to_runs) / (2 * between[near])
        way[points, near] = 1
        np.minimum(chance, way, out=chance)
    np.maximum(chance, 0, out=chance)
    return chance / chance.sum(axis=1, keepdims=True)
