"""What the analyses of one model share: its solvers, its options and the total of its runs."""

from typing import Any

import numpy as np

from femphys.core.errors import InputError, RunFailed
from femphys.core.model import Model, check_units, is_expensive, is_vectorised
from femphys.runs import ranks
from femphys.runs.combine import Combined, Part
from femphys.runs.engines.arrays import ArraySolver
from femphys.runs.options import RunOptions, check_options
from femphys.runs.outcomes import Fields, RunCounts, describe_point
from femphys.runs.solver import Solver, Tally


class Session:
    def __init__(self, model: Model, options: RunOptions, earlier: "Session | None" = None) -> None:
        check_options(options)
        self.model, self.options = model, options
        self.total: list[int] = earlier.total if earlier else [0, 0, 0]  # as in RunCounts
        self.users = 0  # the `with` blocks that are open
        self._parts = model.parts if isinstance(model, Combined) else [Part("", model)]
        self._solvers: list[ArraySolver | Solver] = []
        for at, part in enumerate(self._parts):
            before: Any = earlier and earlier._solvers[at]
            cheap = is_vectorised(part.model) and not is_expensive(part.model)
            self._solvers.append(
                ArraySolver(part.model) if cheap else Solver(part.model, options, before)
            )
        self._unchecked = {id(s): p.model for s, p in zip(self._solvers, self._parts, strict=True)}
        self._all_cheap = all(isinstance(solver, ArraySolver) for solver in self._solvers)
        self._sources: dict[tuple, dict[str, str]] = {}
        self._progress = options.get("progress") if ranks.is_first_rank() else None
        self._check_groups(options.get("ranks_per_model", 1))

    def _check_groups(self, size: int) -> None:
        if size > 1 and not any(hasattr(part.model, "on") for part in self._parts):
            raise InputError(
                f"ranks_per_model = {size} needs a model that ranks can solve together: "
                "one with a method on(comm). An external program names mpirun in its command."
            )
        if ranks.launched()[1] % size:
            raise InputError(
                f"ranks_per_model = {size} needs a multiple of {size} ranks, and there are "
                f"{ranks.launched()[1]}. Start the job with `mpirun -n {size}`."
            )

    def count(self, own: list[int], new: int, reused: int, failed: int = 0) -> None:
        for counts in (own, self.total):
            counts[0] += new
            counts[1] += reused
            counts[2] += failed
        if self._progress:
            self._progress(RunCounts(*self.total))

    def solve(
        self, free: Fields, fixed: dict[str, Any], n: int, tally: Tally
    ) -> tuple[Fields, dict[int, str]]:
        """The fields at `n` points, and the reason for each that a part gave no answer at."""
        if isinstance(self.model, Combined):
            fields, reasons = self._solve_parts(free, fixed, n, tally)
        else:
            fields, reasons = self._solve_one(self._solvers[0], free, fixed, n, tally)
        if self._all_cheap:
            tally(n, 0)
        return fields, reasons

    def _solve_parts(
        self, free: Fields, fixed: dict[str, Any], n: int, tally: Tally
    ) -> tuple[Fields, dict[int, str]]:
        fields: Fields = {}
        reasons: dict[int, str] = {}
        parameters = (*free, *fixed)
        for at, (part, solver) in enumerate(zip(self._parts, self._solvers, strict=True)):
            key = (at, parameters, *fields)
            if key not in self._sources:
                self._sources[key] = part.sources(parameters, fields)
            sources, varying = self._sources[key].items(), {**free, **fields}
            inputs = {own: varying[name] for own, name in sources if name in varying}
            settings = {own: fixed[name] for own, name in sources if name in fixed}
            sound = np.ones(n, dtype=bool)
            for _, name in sources:
                if name in fields:
                    sound &= np.isfinite(fields[name]).reshape(n, -1).all(axis=1)
            rows = np.flatnonzero(sound)
            if len(rows) < n:  # a failed run's fields go to no later model
                inputs = {name: value[rows] for name, value in inputs.items()}
            own, why = self._solve_one(solver, inputs, settings, len(rows), tally)
            if len(rows) < n:
                found, own = own, {k: np.full((n, *v.shape[1:]), np.nan) for k, v in own.items()}
                for name, value in found.items():
                    own[name][rows] = value
            if not own:
                cause = next(iter(reasons.values()), "It returned NaN.")
                raise RunFailed(
                    f"Every run of an earlier combined model failed. The first: {cause}"
                )
            reasons = {int(rows[row]): reason for row, reason in why.items()} | reasons
            part.add_fields(fields, own, parameters)
        return fields, reasons

    def _solve_one(
        self, solver: ArraySolver | Solver, free: Fields, fixed: dict, n: int, tally: Tally
    ) -> tuple[Fields, dict[int, str]]:
        if isinstance(solver, ArraySolver):
            fields, reasons = solver(free, fixed, n)
        else:
            fields, reasons = solver(free, fixed, n, tally)
        if n and not fields:
            point = {name: value[0] for name, value in free.items() if value.ndim == 1} | fixed
            which = "The run failed" if n == 1 else f"All {n:,} runs failed. The first failed"
            raise RunFailed(f"{which} at {describe_point(point)}: {reasons[0]}")
        if fields and id(solver) in self._unchecked:
            check_units(self._unchecked[id(solver)], [*free, *fixed, *fields])
            del self._unchecked[id(solver)]
        return fields, reasons

    def close(self) -> None:
        """End the workers and close the store. Both open again when they are next needed."""
        for solver in self._solvers:
            solver.close()
