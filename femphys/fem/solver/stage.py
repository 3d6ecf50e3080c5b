"""Advancing fields that are solved together by one step, by the cheapest means that works."""

import contextlib
from collections.abc import Sequence

import numpy as np

from femphys.fem.output.sensors import Requirement
from femphys.fem.problem import Problem
from femphys.fem.solver import options
from femphys.fem.solver.extrapolation import Extrapolation
from femphys.fem.solver.jacobian import Jacobian
from femphys.fem.solver.newton import Newton, NotConverged
from femphys.fem.solver.reuse import Reuse
from femphys.fem.solver.system import System

_SLOW = 10  # iterations in a step beyond which a new Jacobian is likely to pay
_SMALLEST_INCREMENT = 1 / 64
_NEWTON_BUDGET = 100  # iterations in one step, continuation included


class Stage:
    """Tries an old Jacobian, then a new one, then Newton, then continuation. Collective.

    A stage with a block that is too large to factorise starts at Newton-Krylov.
    """

    def __init__(
        self, problem: Problem, names: Sequence[str], requirements: list[Requirement]
    ) -> None:
        self._problem, self._requirements = problem, requirements
        self.system = system = System(problem, names)
        self._jacobian, self._history = Jacobian(system), Extrapolation(system)
        self.reuse, self.newton = Reuse(system, self._jacobian), Newton(system, self._jacobian)

    def restart(self) -> None:
        """Forget all earlier solves."""
        self.system.restart()
        self.newton.restart()
        self._history.clear()
        self._started, self._stale, self._storage, self._usual = False, True, False, 0

    def advance(self, strict: bool) -> None:
        """Solve at the problem's present time, or raise NotConverged. Outputs ask for `strict`."""
        settings = self._problem.settings
        tolerance = min(settings.tolerance, settings.output_tolerance if strict else 1)
        system, time = self.system, float(self._problem.time)
        system.begin_step()
        start = system.state()
        guess = self._history.at(time) if self._started else start
        x = None
        if settings.reuse and options.all_small(system):
            x = self._iterate(guess, tolerance, strict)
        elif settings.reuse and self._started:
            with contextlib.suppress(NotConverged):
                x = self._newton(guess, tolerance, start, 1.0)
        if x is None:
            self.reuse.sweep.release()
            self._stale = True
            x = self._continue(start, tolerance)
        system.scales = np.maximum(system.scales, system.sizes(x))
        self._history.add(time, x)  # not the initial state, which need be no equilibrium
        self._started = True

    def _iterate(self, guess: np.ndarray, tolerance: float, strict: bool) -> np.ndarray | None:
        work, fresh, storage = self.system.work, self._stale, self._storage
        before, x = work["krylov_iterations"], None
        if not fresh or self.reuse.linearise(guess, storage):
            x = self.reuse.solve(guess, tolerance, strict)
        if x is None or self._adopt(x):
            self._stale = self._storage = True
            return None if fresh and storage else self._iterate(guess, tolerance, strict)
        taken = work["krylov_iterations"] - before
        self._usual = taken if fresh else self._usual
        self._storage |= self._started and taken > _SLOW  # it costs weakly coupled fields more
        self._stale = taken > max(_SLOW, 1.5 * self._usual) or self._storage != storage
        return x

    def _newton(
        self, x: np.ndarray, tolerance: float, start: np.ndarray, load: float
    ) -> np.ndarray:
        x = self.newton.solve(x, tolerance if load == 1 else 1e-4, start, 1 - load)
        if violation := self._adopt(x, final=load == 1):
            raise NotConverged(violation)
        return x

    def _continue(self, x: np.ndarray, tolerance: float) -> np.ndarray:
        """Solve F(x) = (1 - load) F(start), raising the load to 1 in as few increments as work.

        This ramps every cause of change alike, and ends at the very equations of the step.
        """
        start, work = x, self.system.work
        budget = work["newton_iterations"] + _NEWTON_BUDGET
        load, increment = 0.0, 1.0
        while load < 1:
            target = min(load + increment, 1.0)
            try:
                new = self._newton(x, tolerance, start, target)
            except NotConverged as failure:
                increment = (target - load) / 4
                if increment < _SMALLEST_INCREMENT or work["newton_iterations"] > budget:
                    raise NotConverged(f"{failure}, at {load:.0%} of the step's load") from None
            else:
                x, load, increment = new, target, 2 * increment
        return x

    def _adopt(self, x: np.ndarray, final: bool = True) -> str | None:
        """Make x the state, and say what is wrong with it, if anything."""
        if final:
            x[self.system.fixed_rows] = self.system.prescribed
        self.system.set_state(x)
        return next(filter(None, (need.violation() for need in self._requirements)), None)

    def destroy(self) -> None:
        self.reuse.sweep.destroy()
        self.newton.release()
        self._jacobian.destroy()
        self.system.destroy()
