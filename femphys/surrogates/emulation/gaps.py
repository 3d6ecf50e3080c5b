"""How far what one run has shown may reach into the gaps around it."""

import numpy as np
from scipy import spatial

_BLOCKERS = 8  # the nearest runs, which may stand between a point and another run
# In three dimensions eight often leave a side open. Among few runs that doubt is needed, and among
# many it would never go away.
_BLOCKERS_IN_3D, _MANY_RUNS = 24, 128


def chances(z: np.ndarray, runs: np.ndarray, blockers: int | None = None) -> np.ndarray:
    """For each point and each run, the chance that no jump or kink lies between the two.

    A border between two runs may lie anywhere, so the chance falls in a straight line from one to
    the other. A run that stands behind another has none.
    """
    to_runs = spatial.distance.cdist(z, runs, "sqeuclidean")
    between = spatial.distance.cdist(runs, runs, "sqeuclidean") + 1e-300
    is_crowded = runs.shape[1] == 3 and len(runs) > _MANY_RUNS
    blockers = blockers or (_BLOCKERS_IN_3D if is_crowded else _BLOCKERS)
    count = min(blockers, len(runs) - 1)
    points, chance = np.arange(len(z)), np.ones_like(to_runs)
    for near in np.argpartition(to_runs, count, axis=1)[:, :count].T:
        way = 0.5 + (to_runs[points, near][:, None] - to_runs) / (2 * between[near])
        way[points, near] = 1
        np.minimum(chance, way, out=chance)
    np.maximum(chance, 0, out=chance)
    return chance / chance.sum(axis=1, keepdims=True)
