"""Compiling forms for this CPU, in a cache that survives killed jobs and concurrent ones."""

import contextlib
import fcntl
import functools
import hashlib
import platform
from pathlib import Path
from typing import Any

import dolfinx
import ffcx.naming
import numpy as np
import ufl
from mpi4py import MPI

from femphys.core.errors import FemphysError
from femphys.fem.assembly import Assembler
from femphys.fem.cache import cache_root
from femphys.fem.parallel import together

_CPU_FIELDS = ("model name", "flags", "Features", "CPU part")


@functools.cache
def _cpu() -> str:
    """What decides which instructions this CPU has; empty where that cannot be read."""
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        first_core = iter(lines.readline, "\n")
        return "".join(line for line in first_core if line.startswith(_CPU_FIELDS))
    return ""


def _flags() -> list[str]:
    # Not -ffast-math, since NaN must survive: it is how a law says that a state is impossible. The
    # macro alone shows the compiler glibc's vector pow and exp, to do quadrature points at once.
    algebra = ["-fno-math-errno", "-fno-trapping-math", "-fno-signed-zeros", "-fassociative-math"]
    native = ["-march=native", "-D__FAST_MATH__"] if _cpu() else []
    unrolled = "--param=max-completely-peeled-insns=1000"  # or 3D kernels are not vectorised
    return ["-O3", "-g0", "-freciprocal-math", unrolled, *algebra, *native]


def cache_folder() -> Path:
    """Where this CPU's compiled forms go: under FEMPHYS_CACHE, else the user's cache folder."""
    cpu = hashlib.sha256(_cpu().encode()).hexdigest()[:12]
    return cache_root() / f"forms-{platform.machine()}-{cpu}"


def compile_form(form: ufl.Form, degree: int, comm: MPI.Comm, entity_maps: list) -> Assembler:
    """Integrals that name no quadrature rule get `degree`. Collective."""
    form = ufl.Form(
        [
            part.reconstruct(metadata={"quadrature_degree": degree, **part.metadata()})
            for part in form.integrals()
        ]
    )
    options = _compile(form, comm)
    compiled = dolfinx.fem.form(
        form, jit_options=options, jit_comm=MPI.COMM_SELF, entity_maps=entity_maps
    )
    return Assembler(compiled, entity_maps)


def compile_expression(expression: Any, points: np.ndarray, comm: MPI.Comm) -> Any:
    """The DOLFINx expression at points of the reference cell. Collective."""
    options = _compile((expression, points), comm)
    return dolfinx.fem.Expression(expression, points, MPI.COMM_SELF, jit_options=options)


def _compile(source: Any, comm: MPI.Comm) -> dict[str, Any]:
    """Put the compiled source in the cache, and return the options that find it there.

    Every rank does so for itself, since nodes may share neither a disk nor a CPU type. Whoever
    compiles holds a lock, so others wait for as long as that takes, and no longer.
    """
    with together(comm):
        folder = cache_folder() / ffcx.naming.compute_signature([source], "")[:32]
        options = {"cache_dir": folder, "cffi_extra_compile_args": _flags()}
        with _locked(folder):
            for code in folder.glob("*.c"):
                if not code.with_suffix(".c.cached").exists():  # its compiler was killed
                    code.unlink()
            dolfinx.jit.ffcx_jit(MPI.COMM_SELF, source, {"scalar_type": np.float64}, options)
    return options


def _locked(folder: Path) -> Any:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
        fcntl.flock(lock, fcntl.LOCK_EX)
    except OSError as error:
        raise FemphysError(
            f"Compiled forms cannot be kept in {folder.parent}: {error.strerror}. "
            "Set FEMPHYS_CACHE to a folder that you can write to."
        ) from None
    return lock
