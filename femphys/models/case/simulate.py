"""One solve of a case, with its history, files for ParaView, and checkpoints."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import femphys
from femphys import fem
from femphys.fem.meshes.distribution import on_root
from femphys.fem.output import paraview
from femphys.fem.output.checkpoints import Checkpoint
from femphys.fem.output.sums import CellIntegrals
from femphys.fem.parallel import total
from femphys.models.case.build import Build
from femphys.models.case.model import Case
from femphys.models.case.sensors import SensorTable

BODY = "body"
_HISTORY = "\0history"  # no sensor of a case has this name
_CHECKPOINT = "checkpoint.npz"
_CHECKPOINT_SHARE = 0.05  # of the time, at most


@dataclass(frozen=True)
class Outcome:
    """`history` has a value for each of `times`. `written` are the steps that ParaView gets."""

    fields: dict[str, np.ndarray]
    times: np.ndarray
    history: dict[str, np.ndarray]
    volume_balance: float
    unknowns: int
    totals: dict[str, int]
    resumed_after: int | None
    written: list[int]


def simulate(
    case: Case,
    comm: Any,
    folder: Path | None = None,
    progress: Callable[[int, int], object] = lambda step, steps: None,
) -> Outcome:
    """Solve at the case's own parameters. Collective.

    `folder` gets the series for ParaView, and a checkpoint. If it holds one of this very case,
    the solve goes on from there. Otherwise the series of an earlier solve are replaced.
    """
    problem = fem.Problem(case.domain(comm))
    build = case.define(problem)
    history = _History(build)
    if build.fluids:
        problem.observe(_HISTORY, history, problem.times)
    simulation, steps = fem.Simulation(problem), len(problem.times) - 1
    try:
        writer = folder and _Writer(case, build, simulation, folder)

        def on_step(step: int, _: float) -> None:
            if writer:
                writer.write(step)
            progress(step, steps)

        resumed = writer.checkpoint.step() if writer else None
        if writer and resumed is None:
            on_root(comm, writer.clear)
        restore = writer.checkpoint.restore if writer and resumed is not None else None
        fields = simulation.run(case.complete(), on_step, restore)
        columns = dict(zip(history.names, np.transpose(fields.pop(_HISTORY, [])), strict=True))
        balance = _balance(problem.times, columns, list(build.fluids))
        shown = {name: c for name, c in columns.items() if not name.startswith("\0")}
        for name in () if problem.from_equilibrium else history.roots:
            shown[name][0] = np.nan  # a given start says nothing of the trees
        about = simulation.unknowns, simulation.totals, resumed
        return Outcome(
            fields, problem.times, shown, balance, *about, writer.steps if writer else []
        )
    finally:
        simulation.close()


def move_series(source: Path, target: Path) -> None:
    """Let a finished solve's series replace those in another folder, and drop its checkpoint."""
    (source / _CHECKPOINT).unlink()
    paraview.move(target, None)
    paraview.move(source, target)
    with contextlib.suppress(OSError):  # it holds something else
        source.rmdir()


class _History:
    """A sensor of each fluid's volume, gain and inflow, and of each tree's root."""

    def __init__(self, build: Build) -> None:
        self.symbols: list = []
        self._build, fluids = build, build.fluids
        self.roots = roots = [
            f"{tree}_{what}" for tree in build.trees for what in ("pressure", "flow")
        ]
        self._at_roots = [build.readings[name](SensorTable()) for name in roots]
        self.names = [label for n in fluids for label in (f"{n}_volume", f"\0{n} gain")]
        self.names += [*(f"\0{name} inflow" for name in fluids), *roots]
        if fluids:
            densities = [d for fluid in fluids.values() for d in (fluid.volume, fluid.gain)]
            self._integrals = CellIntegrals(build.problem, densities)

    def read(self, problem: Any) -> np.ndarray:
        build = self._build
        amounts = build.thickness * total(problem.comm, self._integrals.table().sum(axis=0))[1:]
        inflows = [sum(s.read(problem) for s in fluid.inflows) for fluid in build.fluids.values()]
        return np.hstack([amounts, *inflows, *(sensor.read(problem) for sensor in self._at_roots)])


def _balance(times: np.ndarray, history: dict[str, np.ndarray], fluids: list[str]) -> float:
    """The largest |inflow - gain| over the tidal volume, or the air's if it does not breathe."""
    if not fluids:
        return 0.0
    gaps = [
        np.diff(times) * history[f"\0{name} inflow"][1:] - history[f"\0{name} gain"][1:]
        for name in fluids
    ]
    air = history["air_volume"]
    return float(np.abs(gaps).max() / (np.ptp(air) if np.ptp(air) > 1e-7 * air[0] else air[0]))


class _Writer:
    def __init__(self, case: Case, build: Build, simulation: Any, folder: Path) -> None:
        self._problem, self._lines, self._folder = build.problem, build.lines, folder
        self._body = paraview.Body(build.problem, build.quantities)
        self._every = case.tables.output.every if case.tables.output else 1
        last = len(build.problem.times) - 1
        self.steps = [*range(0, last, self._every), last]
        identity = f"{case.store_identity()} {self._every} {femphys.__version__}"
        self.checkpoint = Checkpoint(simulation, folder / _CHECKPOINT, identity)
        self._due = 0.0

    def clear(self) -> None:
        (self._folder / _CHECKPOINT).unlink(missing_ok=True)
        paraview.move(self._folder, None)
        for series in (BODY, *self._lines):
            (self._folder / series).mkdir(parents=True, exist_ok=True)

    def write(self, step: int) -> None:
        problem, is_last = self._problem, step == self.steps[-1]
        if step % self._every == 0 or is_last:
            snapshots: dict[str, Any] = {
                n: line.snapshot(problem) for n, line in self._lines.items()
            }
            snapshots[BODY] = self._body.snapshot()
            on_root(problem.comm, lambda: self._write_snapshots(snapshots, step))
        start = time.monotonic()
        if is_last or problem.comm.bcast(start >= self._due):
            on_root(problem.comm, lambda: self._write_lists(step))
            self.checkpoint.save(step)
            self._due = start + (time.monotonic() - start) / _CHECKPOINT_SHARE

    def _write_snapshots(self, snapshots: dict[str, Any], step: int) -> None:
        for series, snapshot in snapshots.items():
            snapshot.write(self._folder / paraview.file_of(series, step))

    def _write_lists(self, last: int) -> None:
        times = {step: self._problem.times[step] for step in self.steps if step <= last}
        for series in (BODY, *self._lines):
            paraview.write_list(self._folder, series, times)
