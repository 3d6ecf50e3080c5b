"""Checks of an installation. What may crash or hang is tried in a process of its own."""

import importlib.metadata
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import femphys
from femphys.runs.programs.processes import Child, describe_status, usable_cores

_PATIENCE = 60  # seconds
_INSTALL = "conda install -c conda-forge"
_INSTALL_FENICSX = f"{_INSTALL} fenics-dolfinx=0.11 mpich c-compiler"

_SOLVERS = """
import dolfinx, numpy
from petsc4py import PETSc
from femphys.fem.jit import cache_folder
real = PETSc.ScalarType is numpy.float64
lacking = [name for name in ("mumps", "hypre") if not PETSc.Sys.hasExternalPackage(name)]
print("found", dolfinx.__version__, ".".join(map(str, PETSc.Sys.getVersion())), real, *lacking)
print("found", cache_folder())
"""
_RANKS = """
from mpi4py import MPI
total = MPI.COMM_WORLD.allreduce(1)
if MPI.COMM_WORLD.rank == 0:
    print("found", total, MPI.get_vendor()[0])
"""


class Check(NamedTuple):
    name: str
    state: Literal["ok", "absent", "broken"]  # what is absent is needed only for some work
    finding: str
    remedy: str = ""


class _Trouble(Exception):
    pass


def _findings(*command: str) -> list[str]:
    """The lines that a command prints behind the word "found"."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            child = Child(command, None, output, output)
        except OSError as error:
            raise _Trouble(f"cannot be started: {error.strerror}") from None
        try:
            child.process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            raise _Trouble(f"hangs for {_PATIENCE} s") from None
        finally:
            status = child.release()
        output.seek(0)
        lines = [line.strip() for line in output if line.strip(" =-\n")]
    if status:
        raise _Trouble(f"{describe_status(status)}: {' '.join(lines[-2:])}")
    return [line.removeprefix("found ") for line in lines if line.startswith("found ")]


def checks() -> Iterator[Check]:
    libraries = ", ".join(f"{n} {importlib.metadata.version(n)}" for n in ("numpy", "scipy"))
    python = f"Python {sys.version.split()[0]}, {libraries}, {usable_cores()} cores"
    yield Check("femphys", "ok", f"{femphys.__version__} on {python}")
    yield from _finite_elements()
    yield check_launcher()


def _finite_elements() -> Iterator[Check]:
    if importlib.util.find_spec("dolfinx") is None:
        finding = "FEniCSx is not installed. Only finite element models need it."
        yield Check("solvers", "absent", finding, _INSTALL_FENICSX)
        return
    try:
        versions, cache = _findings(sys.executable, "-c", _SOLVERS)
    except _Trouble as trouble:
        yield Check("solvers", "broken", f"Importing FEniCSx {trouble}", _INSTALL_FENICSX)
        return
    dolfinx, petsc, real, *lacking = versions.split()
    faults = [f"PETSc lacks {name}" for name in lacking]
    faults += ["PETSc's numbers are not real doubles"] * (real != "True")
    faults += ["femphys needs DOLFINx 0.11"] * (not dolfinx.startswith("0.11."))
    finding = f"DOLFINx {dolfinx}, PETSc {petsc}"
    if faults:
        remedy = f'{_INSTALL_FENICSX} "petsc=*=real*"'
        yield Check("solvers", "broken", f"{finding}: {'; '.join(faults)}", remedy)
    else:
        yield Check("solvers", "ok", f"{finding} with MUMPS and hypre")
    yield check_compiler()
    yield check_cache(Path(cache))


def check_compiler() -> Check:
    """Forms are compiled as Python extensions, by the compiler that Python or CC names."""
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "trial.c")
        source.write_text("#include <Python.h>\nint trial(void) { return 0; }\n")
        options = ["-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"]
        try:
            _findings(*compiler, *options, str(source), "-o", f"{folder}/trial.so")
        except _Trouble as trouble:
            remedy = f"{_INSTALL} c-compiler, or set CC to a C compiler that works."
            return Check("compiler", "broken", f"{compiler[0]} {trouble}", remedy)
    return Check("compiler", "ok", shutil.which(compiler[0]) or compiler[0])


def check_cache(folder: Path) -> Check:
    import fcntl

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"\n")
            fcntl.flock(trial, fcntl.LOCK_EX)
    except OSError as error:
        remedy = "Set FEMPHYS_CACHE to a folder that you can write to, on a disk that has locks."
        return Check("cache", "broken", f"{folder}: {error.strerror}", remedy)
    return Check("cache", "ok", str(folder))


def check_launcher() -> Check:
    """A launcher from another MPI starts processes that each take themselves for the only rank."""
    launcher = shutil.which("mpirun") or shutil.which("mpiexec")
    if launcher is None or importlib.util.find_spec("mpi4py") is None:
        finding = f"{'mpi4py' if launcher else 'mpirun'} is not installed. Workers need no MPI."
        return Check("MPI", "absent", finding, f"{_INSTALL} mpi4py mpich")
    own = Path(sys.executable).with_name("mpirun")
    remedy = "Use the launcher of the MPI that mpi4py was built with."
    if own.exists() and not own.samefile(launcher):
        remedy = f"Use {own}, or put its folder first on the PATH."
    try:
        answers = _findings(launcher, "-n", "2", sys.executable, "-c", _RANKS)
    except _Trouble as trouble:
        return Check("MPI", "broken", f"{launcher} -n 2 {trouble}", remedy)
    total, _, vendor = (answers or [""])[0].partition(" ")
    if total != "2":
        finding = f"{launcher} is from another MPI than mpi4py's {vendor}: its ranks do not meet"
        return Check("MPI", "broken", finding, remedy)
    return Check("MPI", "ok", f"{launcher} starts 2 ranks of {vendor}")
