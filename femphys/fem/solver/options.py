"""PETSc options: the defaults by size, and their confinement to one solver."""

import contextlib
import itertools
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from petsc4py import PETSc

from femphys.core.errors import InputError, unknown_name
from femphys.fem.solver.splits import Split
from femphys.fem.solver.system import System

_DIRECT_LIMITS = {1: 10**9, 2: 200_000, 3: 8_000}
# PETSc's codes for what is unsupported, out of range, incompatible, unknown or not installed
_BAD_OPTION = (56, 63, 75, 86, 92)
_PREFIXES = (f"femphys{number}_" for number in itertools.count())

MUMPS = {"pc_type": "lu", "pc_factor_mat_solver_type": "mumps", "mat_mumps_icntl_14": 100}
# Tips make dense rows. Minimum degree puts them last, where nested dissection fills all in.
_SERIAL = {
    "pc_type": "lu",
    "pc_factor_mat_solver_type": "petsc",
    "pc_factor_mat_ordering_type": "amd",
    "pc_factor_zeropivot": 0,
}
# Both smooth forwards only: a sweep backwards through memory takes three times as long.
_SCALAR_MULTIGRID = {
    "pc_type": "hypre",
    "pc_hypre_boomeramg_coarsen_type": "HMIS",
    "pc_hypre_boomeramg_interp_type": "ext+i",
    "pc_hypre_boomeramg_P_max": 4,
    "pc_hypre_boomeramg_agg_nl": 1,
    "pc_hypre_boomeramg_relax_type_all": "SOR/Jacobi",
    "pc_hypre_boomeramg_no_CF": True,
    "pc_hypre_boomeramg_max_iter": 2,
}
_VECTOR_MULTIGRID = {
    "pc_type": "gamg",
    "mg_levels_ksp_type": "richardson",
    "mg_levels_ksp_max_it": 2,
    "mg_levels_pc_type": "sor",
    "mg_levels_pc_sor_local_forward": True,
}


def all_small(system: System) -> bool:
    """Whether factorising every block is faster than multigrid."""
    return all(split.size <= _direct_limit(system) for split in system.splits)


def _direct_limit(system: System) -> int:
    limit = system.problem.settings.direct_limit
    return _DIRECT_LIMITS[system.problem.domain.dimension] if limit is None else limit


def block_options(system: System, split: Split) -> dict[str, Any]:
    """The options of one block's solver, with the user's last."""
    options: dict[str, Any]
    # Beside a multigrid cycle, an exact solve saves no iterations.
    if all_small(system) or split.size <= _direct_limit(system) // 8:
        has_order = PETSc.Sys.hasExternalPackage("amd")
        options = _SERIAL if system.comm.size == 1 and has_order else MUMPS
    elif split.block_size > 1:
        options = _VECTOR_MULTIGRID
    else:
        options = _SCALAR_MULTIGRID
    prefix = f"fieldsplit_{split.name}_"
    chosen = system.problem.settings.petsc.items()
    own = {key.removeprefix(prefix): value for key, value in chosen if key.startswith(prefix)}
    return {"ksp_type": "preonly", **options, **own}


def new_prefix() -> str:
    return next(_PREFIXES)


@contextlib.contextmanager
def applied(
    system: System, prefix: str, options: Mapping[str, Any], split: Split | None = None
) -> Iterator[None]:
    """Hold options in PETSc's global database meanwhile. A lone `split` drops its own prefix."""
    database, own = PETSc.Options(prefix), f"fieldsplit_{split.name}_" if split else ""
    try:
        for key, value in options.items():
            database[key] = value
        yield
    except PETSc.Error as error:
        if error.ierr not in _BAD_OPTION:
            raise
        cause = " ".join(line[4:] for line in str(error).splitlines()[1:] if "() at " not in line)
        raise InputError(f"PETSc cannot use the solver's options: {cause}") from None
    finally:
        for name in system.problem.settings.petsc:
            if (key := name.removeprefix(own)) in options:
                is_read = database.used(prefix + key)  # this call alone wants the whole name
                system.options_read[name] = system.options_read.get(name) or is_read
        for key in options:
            del database[key]


def check_blocks(systems: Sequence[System], chosen: Mapping[str, Any]) -> None:
    blocks = [split.name for system in systems for split in system.splits]
    for key in chosen:
        rest = key.removeprefix("fieldsplit_")
        if rest != key and not rest.startswith(tuple(f"{name}_" for name in blocks)):
            name = re.split(r"_(?:ksp|pc|mat|mg|sub)_", rest)[0]
            raise InputError(f"The PETSc option {key}: {unknown_name('block', name, blocks)}")


def warn_of_unread(systems: Sequence[System]) -> None:
    """It is no error, since an option for multigrid goes unread on a mesh that is factorised."""
    offered = [pair for system in systems for pair in system.options_read.items()]
    unread = {key for key, _ in offered} - {key for key, is_read in offered if is_read}
    if unread and systems[0].comm.rank == 0:
        warnings.warn(
            f"PETSc has ignored {', '.join(sorted(unread))}: misspelt, or not an option of the "
            "solvers in use.",
            stacklevel=1,
        )
