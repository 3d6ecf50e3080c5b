"""Keeping ranks in step: global reductions, and errors that reach every rank."""

import contextlib
from collections.abc import Iterator

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike


def total(comm: MPI.Comm, values: ArrayLike) -> np.ndarray:
    """The sum over ranks, entry by entry. Collective."""
    values = np.array(values, dtype=float)
    if comm.size > 1:
        comm.Allreduce(MPI.IN_PLACE, values)
    return values


def largest(comm: MPI.Comm, values: ArrayLike) -> np.ndarray:
    """The maximum over ranks, entry by entry, or NaN if any rank has NaN. Collective."""
    values = np.asarray(values, dtype=float)
    if comm.size == 1:
        return values
    gathered = np.empty((comm.size, *values.shape))
    comm.Allgather(values, gathered)  # MPI's own maximum may drop a NaN
    return gathered.max(axis=0)


@contextlib.contextmanager
def together(comm: MPI.Comm) -> Iterator[None]:
    """Raise on every rank if the block, which makes no collective call, raises on any."""
    try:
        yield
    except Exception as error:
        comm.allgather(error)
        raise
    for other in comm.allgather(None):
        if other is not None:
            raise other
