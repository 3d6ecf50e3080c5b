"""The solver's choices, apart from the equations."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from femphys.core.errors import InputError


@dataclass(frozen=True)
class Settings:
    """How a coupled problem is solved. None of this changes the discrete equations.

    - `tolerance`: the error left in a step, as a fraction of each field's largest value so far.
    - `output_tolerance`: the most that the last correction may be in the last step, and in those at
      which sensors are read.
    - `sequential`: solve fields that nothing acts back on after the others, not with them.
    - `reuse`: keep a Jacobian or its preconditioner while that pays. False gives plain Newton.
    - `direct_limit`: the most unknowns in a block that is factorised. A larger one calls for
      Newton-Krylov with multigrid. By default 200,000 in 2D and 8,000 in 3D.
    - `petsc`: PETSc options. Those of one block start with `fieldsplit_NAME_`, after its first
      field. The others go to Newton's SNES and KSP.
    """

    tolerance: float = 1e-8
    output_tolerance: float = 1e-8
    sequential: bool = True
    reuse: bool = True
    direct_limit: int | None = None
    petsc: Mapping[str, str | int | float | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for tolerance in (self.tolerance, self.output_tolerance):
            if not 1e-13 <= tolerance < 1:
                raise InputError(f"A solver tolerance must lie in [1e-13, 1), not {tolerance}.")
        object.__setattr__(self, "petsc", {k.lstrip("-"): v for k, v in self.petsc.items()})
        # Other types skip the test of the Newton step, and some call any state converged.
        if self.petsc.get("snes_type", "newtonls") != "newtonls":
            raise InputError("`snes_type` must stay newtonls. Choose a snes_linesearch_type.")
