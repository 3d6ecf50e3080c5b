"""Coupled problems on DOLFINx: named fields with residuals, solved together. Knows no physics.

Names load on first use, so `FiniteElementModel` and `Settings` need neither DOLFINx nor MPI.
"""

import signal
import sys
import threading
from typing import Any

from femphys.core.errors import FemphysError
from femphys.core.lazy import lazy_names

_FENICSX = {"basix", "dolfinx", "ffcx", "mpi4py", "petsc4py", "ufl"}
_load, __dir__, __all__ = lazy_names(
    __name__,
    {
        "coupling": ["Coupling", "analyse"],
        "meshes.distribution": ["read_domain"],
        "meshes.domain": ["Domain", "box"],
        "model": ["FiniteElementModel"],
        "problem": ["Problem"],
        "output.sensors": ["AtPoints", "Integral", "Picked", "Values"],
        "settings": ["Settings"],
        "simulation": ["Simulation"],
        "output.sums": ["OverRegions", "Reaction"],
        "terms": ["Linear", "Source"],
    },
)


def __getattr__(name: str) -> Any:
    had_petsc = "petsc4py.PETSc" in sys.modules
    try:
        return _load(name)
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] not in _FENICSX:
            raise
        raise FemphysError(
            f"Finite element models need FEniCSx, and {error.name} is not installed. pip cannot "
            "install it: use `conda install -c conda-forge fenics-dolfinx=0.11 mpich`, or start "
            "your command with the `./run` script of the femphys repository."
        ) from None
    finally:
        if not had_petsc and "petsc4py.PETSc" in sys.modules:
            _reclaim_signals()


def _reclaim_signals() -> None:
    """PETSc takes these over as it starts, and would report a request to stop as a crash."""
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE):
        handler = signal.getsignal(number)
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(number, handler)
