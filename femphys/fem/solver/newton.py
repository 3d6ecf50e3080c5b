"""Newton's method through PETSc's SNES: a line search, and flexible GMRES with a field split.

Where blocks are too large to factorise, GMRES applies the Jacobian as a difference of residuals.
The matrices then serve only the preconditioner, which is kept for as long as that pays.
"""

import math

import numpy as np
from petsc4py import PETSc

from femphys.fem.solver import options
from femphys.fem.solver.jacobian import Jacobian
from femphys.fem.solver.preconditioner import Preconditioner, is_singular
from femphys.fem.solver.recycling import Recycling
from femphys.fem.solver.splits import wrap
from femphys.fem.solver.system import System

_REASONS = PETSc.SNES.ConvergedReason
_FAILURES = {
    _REASONS.DIVERGED_LINEAR_SOLVE: "the linear solver failed, as it does if nothing holds a field",
    _REASONS.DIVERGED_LINE_SEARCH: "no step lowered the residual",
    _REASONS.DIVERGED_MAX_IT: "the iterations did not settle",
    _REASONS.DIVERGED_LOCAL_MIN: "the residual stopped falling",
}
_DEFAULTS = {
    "snes_max_it": 15,
    "snes_stol": 0,
    "snes_linesearch_type": "bt",
    "snes_linesearch_order": 2,
    "snes_linesearch_max_it": 8,
    "ksp_type": "fgmres",
    "ksp_rtol": 1e-6,
    "ksp_max_it": 150,
    "ksp_gmres_restart": 50,
}
_ROUND_OFF = 1e-4  # of what other fields could do to a field: a size below this counts as zero
_DIFFERENCE = 1e-6  # of a field's size
_FORCING = (1e-4, 1e-2)  # the bounds of GMRES's tolerance with an old preconditioner

_STALL, _PATIENCE = 0.8, 3  # the residual must fall to this share in so many iterations


class NotConverged(Exception):
    """Raised on all ranks, with the cause as its message."""


class Newton:
    """SNES sees each split's unknowns and residual without their units. Collective."""

    def __init__(self, system: System, jacobian: Jacobian) -> None:
        self._system, self._settings = system, system.problem.settings
        self._small = options.all_small(system)
        self._lags = self._settings.reuse and not self._small
        self._preconditioner = Preconditioner(system, jacobian)
        self._x_scale = self._r_scale = np.ones(0)

    def restart(self) -> None:
        self._monolithic, self._first_change, self._norm = False, 1.0, 1.0
        self.release()

    def release(self) -> None:
        self._preconditioner.release()
        self._recycling: Recycling | None = None

    def solve(self, x: np.ndarray, tolerance: float, start: np.ndarray, left: float) -> np.ndarray:
        """Solve F(x) = left * F(start) from the guess x, or raise NotConverged."""
        system, preconditioner = self._system, self._preconditioner
        self._from_afar = x is start and not left  # such a solve may begin slowly, and yet succeed
        was_old = self._lags and not preconditioner.is_due
        if not was_old:
            self._rebuild(x, keep_stiffness=False)
        self._tolerance, self._offset = tolerance, left * system.residual(start) if left else 0.0
        self._at_guess: np.ndarray | None = system.residual(x) - self._offset
        self._choose_scales(x, self._at_guess)
        solution = x / self._x_scale
        reason = self._run(solution) if preconditioner.is_held else _REASONS.DIVERGED_LINEAR_SOLVE
        solution *= self._x_scale
        if reason < 0 or not self._lags:
            self.release()
        if reason > 0:
            return solution
        can_do_better = was_old or (self._small and not self._monolithic)
        if reason == _REASONS.DIVERGED_LINEAR_SOLVE and can_do_better:
            self._monolithic = self._small  # a split fails on strong coupling, or with no pivoting
            return self.solve(x, tolerance, start, left)
        if reason == _REASONS.DIVERGED_LINEAR_SOLVE and (loose := preconditioner.loose_fields()):
            raise NotConverged(f"{_FAILURES[reason]}; {loose[0]!r} lacks a term or a fixed value")
        residual = system.sizes(self._r_scale * (system.residual(solution) - self._offset))
        worst = system.fields[residual.argmax()].name
        cause = _FAILURES.get(reason, "the residual is not finite, or grows")
        raise NotConverged(f"{cause}; the field {worst!r} is furthest from balance")

    def _rebuild(self, x: np.ndarray, keep_stiffness: bool) -> None:
        self.release()
        self._system.set_state(x)
        self._preconditioner.linearise(self._monolithic, keep_stiffness)

    def _choose_scales(self, x: np.ndarray, residual: np.ndarray) -> None:
        """Measure unknowns by their size, and residuals by the change that would remove them."""
        system, influence = self._system, self._preconditioner.influence
        stiffness = self._preconditioner.stiffness
        changes = np.nan_to_num(system.sizes(residual / stiffness), posinf=0.0)
        split_of = np.array([i for i, split in enumerate(system.splits) for _ in split.fields])
        sizes = np.zeros(len(system.splits))
        np.maximum.at(sizes, split_of, np.max([system.scales, system.sizes(x), changes], axis=0))
        self._floors = _ROUND_OFF * (influence @ sizes)[split_of]
        counts = [split.owned for split in system.splits]
        x_scale = np.repeat(np.maximum(sizes, influence @ sizes), counts)
        r_scale = 1 / (stiffness * x_scale)
        if self._recycling:
            self._recycling.rescale(self._x_scale / x_scale, r_scale / self._r_scale)
        self._x_scale, self._r_scale = x_scale, r_scale

    def _run(self, solution: np.ndarray) -> int:
        system = self._system
        x, f = wrap(solution, system.comm), wrap(np.zeros(system.owned), system.comm)
        operator = PETSc.Mat().createPython([x.getSizes()] * 2, self, system.comm)
        self._snes, prefix = PETSc.SNES().create(system.comm), options.new_prefix()
        snes, ksp = self._snes, self._snes.getKSP()
        chosen = {k: v for k, v in self._settings.petsc.items() if k.startswith(("snes_", "ksp_"))}
        self._final: np.ndarray | None = None
        self._change: float | None = None
        self._norms: list[float] = []
        try:
            snes.setOptionsPrefix(prefix)
            snes.setFunction(self._function, f)
            snes.setJacobian(self._linearise, operator)
            snes.setConvergenceTest(self._test)
            snes.setLineSearchPreCheck(self._inspect)
            ksp.getPC().setType("python")
            ksp.getPC().setPythonContext(self)
            with options.applied(system, prefix, _DEFAULTS | chosen):
                snes.setFromOptions()
                snes.solve(None, x)
            system.work["krylov_iterations"] += snes.getLinearSolveIterations()
            reason = snes.getConvergedReason()
            if self._final is not None:
                solution[:], reason = self._final, _REASONS.CONVERGED_SNORM_RELATIVE
            elif reason > 0 and snes.getFunctionNorm():  # by a test that an option put in place
                reason = _REASONS.DIVERGED_MAX_IT
            if snes.getLinearSolveIterations() > 0 and self._small and is_singular(ksp, 1.0):
                return _REASONS.DIVERGED_LINEAR_SOLVE
            return reason
        finally:
            for item in (ksp, snes, operator, x, f):
                item.destroy()

    def _residual(self, x: np.ndarray) -> np.ndarray:
        return self._r_scale * (self._system.residual(x * self._x_scale) - self._offset)

    def _function(self, snes: PETSc.SNES, x: PETSc.Vec, f: PETSc.Vec) -> None:
        if self._at_guess is not None:
            f.array_w[:], self._at_guess = self._r_scale * self._at_guess, None
        else:
            f.array_w[:] = self._residual(x.array_r) if self._final is None else 0.0

    def _linearise(self, snes: PETSc.SNES, x: PETSc.Vec, *_: PETSc.Mat) -> None:
        self._system.work["newton_iterations"] += 1
        self._x, self._f = x.array_r.copy(), snes.getFunction()[0].array_r.copy()
        norm, expected = snes.getFunctionNorm(), self._first_change
        if self._change is not None:
            expected = self._change * norm / self._norm
            if not self._lags or self._preconditioner.is_due:
                self._rebuild(self._x * self._x_scale, keep_stiffness=True)
        self._norm, self._in_krylov = norm, True
        if self._lags:
            self._recycling = self._recycling or Recycling(self._system.comm, len(self._x))
            self._recycling.begin_solve()
        if self._lags and "ksp_rtol" not in self._settings.petsc:
            # No more digits than are still wanted, or than the linearisation is good for
            wanted = max(self._tolerance / (30 * expected + 1e-300), expected / 10)
            snes.getKSP().setTolerances(rtol=float(np.clip(wanted, *_FORCING)))

    def mult(self, _: PETSc.Mat, vector: PETSc.Vec, product: PETSc.Vec) -> None:
        """PETSc's call for the Jacobian times a vector."""
        v = vector.array_r
        if not self._lags:
            product.array_w[:] = self._r_scale * self._preconditioner.jacobian(v * self._x_scale)
        elif self._in_krylov and (size := vector.norm(PETSc.NormType.INFINITY)):
            step = _DIFFERENCE / size
            product.array_w[:] = (self._residual(self._x + step * v) - self._f) / step
            if self._recycling:
                self._recycling.learn(v, product.array_r, product.norm())
        else:  # the line search asks for the image of the Newton step, which is known
            product.array_w[:] = self._f

    def apply(self, _: PETSc.PC, residual: PETSc.Vec, step: PETSc.Vec) -> None:
        """PETSc's call for the preconditioner."""
        r, recycling = residual.array_r, self._recycling
        step.array_w[:] = recycling.step(r, self._propose) if recycling else self._propose(r)

    def _propose(self, residual: np.ndarray) -> np.ndarray:
        return self._preconditioner(residual / self._r_scale) / self._x_scale

    def _inspect(self, x: PETSc.Vec, y: PETSc.Vec) -> bool:
        """Judge by the full Newton step, before a line search stumbles over round-off."""
        system, new, ksp = self._system, x.array_r - y.array_r, self._snes.getKSP()
        scales = np.max([system.scales, self._floors, system.sizes(new * self._x_scale)], axis=0)
        change, left = (system.sizes(y.array_r * self._x_scale) / scales).max(), 0.1
        self._in_krylov = False
        if self._lags:
            reduction = max(ksp.getResidualNorm() / self._norm, 1e-16)
            self._preconditioner.record(ksp.getIterationNumber(), -math.log10(reduction))
            if self._change is None:
                self._first_change = change
            else:
                left = min(max(10 * reduction, change / self._change), left)
        self._change = change
        if left * change <= self._tolerance:
            self._final = new
            system.scales = np.maximum(system.scales, self._floors)
        return False

    def _test(self, snes: PETSc.SNES, iteration: int, norms: tuple[float, float, float]) -> int:
        if self._final is not None or norms[2] == 0:
            return _REASONS.CONVERGED_SNORM_RELATIVE
        self._norms = [*self._norms[:iteration], norms[2]]
        earlier = self._norms[-1 - _PATIENCE] if iteration >= _PATIENCE else math.inf
        if norms[2] > _STALL * earlier and not self._from_afar:
            return _REASONS.DIVERGED_LOCAL_MIN
        return _REASONS.DIVERGED_MAX_IT if iteration >= snes.max_it else _REASONS.ITERATING
