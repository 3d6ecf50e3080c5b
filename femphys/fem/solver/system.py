"""Some fields as one vector of unknowns, and their residuals as one function of it."""

import itertools
from collections.abc import Sequence

import numpy as np
import ufl

from femphys.core.errors import InputError
from femphys.fem.fields import Field
from femphys.fem.parallel import largest
from femphys.fem.problem import Problem
from femphys.fem.solver.residuals import Integrals, Products
from femphys.fem.solver.splits import Split, linked
from femphys.fem.terms import Linear, Source, value_of

_SAMPLE = 400  # entries of each field on each rank


class System:
    """The equations of some fields. Vectors hold this rank's own entries. Collective.

    The row of a fixed entry reads `stiffness * (x - prescribed)`, so that a step spreads a change
    on the boundary through the body at once. The Jacobian sets that stiffness like its diagonal.
    """

    def __init__(self, problem: Problem, names: Sequence[str]) -> None:
        self.problem, self.comm = problem, problem.comm
        self.splits: list[Split] = []
        for group in linked(problem, names):
            start = sum(split.owned for split in self.splits)
            self.splits.append(Split([problem.fields[name] for name in group], start))
        self.fields = [field for split in self.splits for field in split.fields]
        ends = np.cumsum([0, *(len(field.values) for field in self.fields)]).tolist()
        self.slices = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.slice_of = {f.name: part for f, part in zip(self.fields, self.slices, strict=True)}
        self.owned, self._present = ends[-1], np.flatnonzero(np.diff(ends))
        self._starts = np.take(ends, self._present)
        # Entries enough to fit a guess to. Convergence is always judged on all of them.
        picks = [np.arange(p.start, p.stop, (p.stop - p.start) // _SAMPLE | 1) for p in self.slices]
        self.sample = np.concatenate(picks)
        self.sample_field = np.repeat(np.arange(len(picks)), [len(pick) for pick in picks])

        self._fixed = [fixed for fixed in problem.fixed if fixed.field.name in names]
        rows = [fixed.indices + self.slice_of[fixed.field.name].start for fixed in self._fixed]
        self.fixed_rows = np.unique(np.concatenate([np.zeros(0, dtype=int), *rows]))
        self._places = [np.searchsorted(self.fixed_rows, part) for part in rows]
        self.prescribed, self.stiffness = np.zeros((2, len(self.fixed_rows)))

        by_mesh: dict[int, list[Field]] = {}
        linear, self._sources = [], []
        for field in self.fields:
            terms = problem.terms[field.name]
            if not terms:
                raise InputError(f"The field {field.name!r} has no residual: add one.")
            if isinstance(field, Field) and any(isinstance(term, ufl.Form) for term in terms):
                by_mesh.setdefault(id(field.function_space.mesh), []).append(field)
            linear += [(field, t) for t in terms if isinstance(t, Linear)]
            self._sources += [(field, t) for t in terms if isinstance(t, Source)]
        self._integrals = [Integrals(problem, fields) for fields in by_mesh.values()]
        self._products = Products(problem, linear, self.slice_of) if linear else None
        self.options_read: dict[str, bool] = {}  # of the user's that PETSc has been offered
        self.restart()

    def restart(self) -> None:
        """Forget the sizes that the fields have had, and the work done on them."""
        self.work = dict.fromkeys(("newton_iterations", "krylov_iterations", "linearisations"), 0)
        self.scales = np.array([max(field.scale, 1e-100) for field in self.fields])
        self._is_first = True

    def begin_step(self) -> None:
        """Evaluate what depends on time and parameters alone."""
        time = float(self.problem.time)
        for fixed, places in zip(self._fixed, self._places, strict=True):
            self.prescribed[places] = fixed.at(time)
        if self._products:
            self._products.begin_step(time, self._is_first)
        self._load, self._is_first = np.zeros(self.owned), False
        for field, source in self._sources:
            inflow = value_of(source.factor, time) * source.vector[field.owned]
            self._load[self.slice_of[field.name]] -= inflow

    def state(self) -> np.ndarray:
        return np.concatenate([field.values for field in self.fields])

    def set_state(self, x: np.ndarray) -> None:
        for field, part in zip(self.fields, self.slices, strict=True):
            field.values[:] = x[part]
            field.update_ghosts()

    def residual(self, x: np.ndarray) -> np.ndarray:
        """The residual at x, which becomes the state of the fields."""
        self.set_state(x)
        residual = self._load.copy()
        for integrals in self._integrals:
            integrals.add_to(residual, self.slice_of)
        if self._products:
            self._products.add_to(residual)
        residual[self.fixed_rows] = self.stiffness * (x[self.fixed_rows] - self.prescribed)
        return residual

    def sizes(self, x: np.ndarray) -> np.ndarray:
        """The largest magnitude in each field."""
        sizes = np.zeros(len(self.fields))
        sizes[self._present] = np.maximum.reduceat(abs(x), self._starts)
        return largest(self.comm, sizes)

    def destroy(self) -> None:
        if self._products:
            self._products.destroy()
