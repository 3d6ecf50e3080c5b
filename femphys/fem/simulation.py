"""Stepping a coupled problem through time, at any values of its parameters."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from femphys.core.errors import InputError, RunFailed, unknown_name
from femphys.fem.coupling import stages
from femphys.fem.problem import Problem
from femphys.fem.solver import options
from femphys.fem.solver.newton import NotConverged
from femphys.fem.solver.stage import Stage
from femphys.fem.terms import Computed, symbols_of

_FOREVER = 1e30  # the length of the step that reaches equilibrium


class Simulation:
    """The solver of a finished problem. Build it once, run it often, then `close` it.

    Every method is collective. A run's result depends on its parameters alone.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        if not problem.fields:
            raise InputError("The problem has no fields.")
        self._places = {name: _places(problem, name) for name in problem.sensors}
        self.readings: dict[str, dict[int, np.ndarray]] = {}  # by sensor and step, so far
        self.earlier_work: Counter[str] = Counter()
        self._varying = list(filter(problem.varies, problem.derived_numbers))
        groups = _with_residuals(problem)
        if not problem.settings.sequential:
            groups = [[name for group in groups for name in group]]
        # A requirement is checked as soon as all the fields that it reads are solved.
        stage_of = {id(problem.fields[name]): i for i, group in enumerate(groups) for name in group}
        due = [max(stage_of.get(id(s), 0) for s in need.symbols) for need in problem.requirements]
        self._stages = [
            Stage(
                problem,
                group,
                [n for n, d in zip(problem.requirements, due, strict=True) if d == i],
            )
            for i, group in enumerate(groups)
        ]
        self._systems = [stage.system for stage in self._stages]
        options.check_blocks(self._systems, problem.settings.petsc)
        self._settles = [problem.kept.isdisjoint(group) for group in groups]
        self.unknowns = sum(problem.fields[name].size for group in groups for name in group)

    def run(
        self,
        parameters: Mapping[str, float] | None = None,
        on_step: Callable[[int, float], object] | None = None,
        resume: Callable[[], int] | None = None,
    ) -> dict[str, np.ndarray]:
        """Solve from the initial state, and return what the sensors read.

        `on_step(number, time)` is called at the start, with number 0, and after each step, while
        the fields' `old` values are still those from before it. If a step has no solution, every
        rank raises RunFailed and the fields hold the last state that had one.
        `resume()` restores a saved state, and returns the number of its step.
        """
        problem = self.problem
        self._restart(parameters or {})
        steps_of = {name: {*np.floor(at), *np.ceil(at)} for name, at in self._places.items()}
        steps_of |= {name: {0, *steps_of[name]} for name in problem.changes}
        for number in range(resume() + 1 if resume else 0, len(problem.times)):
            due = [name for name, steps in steps_of.items() if number in steps]
            if number > 0:
                self._step(number, strict=bool(due) or number == len(problem.times) - 1)
            else:
                self._start()
            for name in due:
                self.readings[name][number] = problem.sensors[name][0].read(problem)
            if on_step is not None:
                on_step(number, float(problem.times[number]))
        series = {
            name: [_interpolated(self.readings[name], place) for place in places.tolist()]
            for name, places in self._places.items()
        }
        for name, relative in problem.changes.items():
            start = self.readings[name][0]
            if relative and not np.all(start):
                raise RunFailed(f"The sensor {name!r} starts at 0, so it has no relative change.")
            series[name] = [(now - start) / (start if relative else 1) for now in series[name]]
        return {
            name: series[name][0] if at is None else np.array(series[name])
            for name, (_, at) in problem.sensors.items()
        }

    @property
    def totals(self) -> dict[str, int]:
        """The work of the last run: Newton steps, their inner iterations, and Jacobians built."""
        work = [system.work for system in self._systems]
        return {key: self.earlier_work[key] + sum(w[key] for w in work) for key in work[0]}

    def close(self) -> None:
        """Free PETSc's objects on all ranks at once, which the garbage collector cannot."""
        while self._stages:
            self._stages.pop().destroy()

    def _restart(self, parameters: Mapping[str, float]) -> None:
        problem = self.problem
        if not self._stages:
            raise InputError("This simulation has been closed.")
        for name in parameters:
            if name not in problem.parameters:
                raise unknown_name("parameter", name, problem.parameters)
        for name, parameter in problem.parameters.items():
            if name not in parameters:
                raise InputError(f"The parameter {name!r} needs a value.")
            parameter.value = float(parameters[name])
        self._set_clock(problem.times[0], problem.times[1] - problem.times[0], afresh=True)
        self.readings = {name: {} for name in problem.sensors}
        self.earlier_work.clear()
        for name, field in problem.fields.items():
            field.values[:] = field.old.values[:] = problem.initial[name].at(problem.times[0])
            field.update_ghosts()
            field.old.update_ghosts()
        for stage in self._stages:
            stage.restart()

    def _set_clock(self, time: float, dt: float, afresh: bool = False) -> None:
        problem = self.problem
        problem.time.value, problem.dt.value, problem.starting.value = time, dt, dt == _FOREVER
        for derived in problem.derived_numbers if afresh else self._varying:
            derived.update()

    def _start(self) -> None:
        if self.problem.from_equilibrium:
            self._settle()
        self._advance([], True, "at the start", [each.start for each in self.problem.computed])

    def _settle(self) -> None:
        self._set_clock(self.problem.times[0], _FOREVER)
        settling = list(itertools.compress(self._stages, self._settles))
        self._advance(settling, True, "for the equilibrium at the start")
        for stage in settling:  # its Jacobian is of no use for a finite step
            self.earlier_work.update(stage.system.work)
            stage.restart()
        self._keep_as_old()

    def _step(self, number: int, strict: bool) -> None:
        times = self.problem.times
        before, time = times[number - 1 : number + 1]
        self._set_clock(time, time - before)
        self._keep_as_old()
        try:
            when = f"in step {number} of {len(times) - 1} (t = {time:g})"
            self._advance(self._stages, strict, when, [c.advance for c in self.problem.computed])
        except RunFailed:
            self._set_clock(before, time - before)
            raise
        options.warn_of_unread(self._systems)

    def _keep_as_old(self) -> None:
        for field in self.problem.fields.values():
            field.old.values[:] = field.values
            field.old.update_ghosts()

    def _advance(self, stages: list[Stage], strict: bool, when: str, then: Sequence = ()) -> None:
        try:
            with np.errstate(all="ignore"):  # trial states may overflow, and are then rejected
                for stage in stages:
                    stage.advance(strict)
                for compute in then:
                    compute()
        except NotConverged as failure:
            for field in self.problem.fields.values():
                field.values[:] = field.old.values
                field.update_ghosts()
            raise RunFailed(f"No solution was found {when}: {failure}.") from None


def _with_residuals(problem: Problem) -> list[list[str]]:
    """The stages, without the fields that Python computes after them."""
    terms = problem.terms
    computed = {id(problem.fields[n]) for n in terms for t in terms[n] if isinstance(t, Computed)}
    groups = [group for group in stages(problem) if id(problem.fields[group[0]]) not in computed]
    for name in itertools.chain(*groups):
        if any(id(symbol) in computed for term in terms[name] for symbol in symbols_of(term)):
            raise InputError(f"The residual of {name!r} reads a field that is computed after it.")
    return groups


def _places(problem: Problem, sensor: str) -> np.ndarray:
    """The numbers of the steps after which a sensor is read, with a fraction between two."""
    times, at = problem.times, problem.sensors[sensor][1]
    if at is None:
        return np.array([len(times) - 1.0])
    places = np.interp(np.nan_to_num(at), times, np.arange(len(times)))
    at_a_step = abs(times[np.rint(places).astype(int)] - at) <= 1e-6 * np.diff(times).min()
    between = (sensor in problem.interpolated) & (times[0] < at) & (at < times[-1])
    for time in at[~(at_a_step | between)]:
        where = "where no step ends" if times[0] < time < times[-1] else "outside the steps"
        raise InputError(f"The sensor {sensor!r} is read at t = {time:g}, {where}.")
    return np.where(at_a_step, np.rint(places), places)


def _interpolated(readings: dict[int, np.ndarray], place: float) -> np.ndarray:
    step, share = int(place), place % 1
    return (1 - share) * readings[step] + share * readings[step + 1] if share else readings[step]
