"""Carrying what GMRES has learnt of the Jacobian over to its later solves."""

from collections.abc import Callable

import numpy as np
from mpi4py import MPI

from femphys.fem.parallel import total

_MEMORY = 32  # pairs
_CUTOFF = 1e-5  # of the Gram matrix's spectrum: what lies below is round-off


class Recycling:
    """Improves a preconditioner P by the latest directions Z and their images W = J Z. Collective.

        step = Z c + P (r - W c),   where c minimises |r - W c|

    So the few modes that multigrid or the field split miss are not sought anew in every solve.
    Single precision is enough for a preconditioner, and halves the memory.
    """

    def __init__(self, comm: MPI.Comm, size: int) -> None:
        self._comm, self._count = comm, 0
        self._z, self._w = np.zeros((2, _MEMORY, size), dtype=np.float32)
        self._new: list[np.ndarray] = []

    def learn(self, z: np.ndarray, w: np.ndarray, length: float) -> None:
        """Note a pair, where w has this length."""
        if 0 < length < np.inf and len(self._new) < _MEMORY:
            self._new.append(np.array([z / length, w / length], dtype=np.float32))

    def rescale(self, of_steps: np.ndarray, of_residuals: np.ndarray) -> None:
        """Multiply the entries of all pairs, as their units change."""
        self._absorb()
        self._z[: self._count] *= of_steps.astype(np.float32)
        self._w[: self._count] *= of_residuals.astype(np.float32)

    def begin_solve(self) -> None:
        """Put the pairs noted so far to use."""
        self._absorb()
        images = self._w[: self._count]
        gram = np.nan_to_num(total(self._comm, images @ images.T))
        self._fit = np.linalg.pinv(gram, _CUTOFF, hermitian=True)

    def step(self, r: np.ndarray, precondition: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        z, w = self._z[: self._count], self._w[: self._count]
        c = (self._fit @ total(self._comm, w @ r.astype(np.float32))).astype(np.float32)
        return c @ z + precondition(r - c @ w)

    def _absorb(self) -> None:
        while self._new:
            self._z[self._count % _MEMORY], self._w[self._count % _MEMORY] = self._new.pop(0)
            self._count += 1
