"""A simulation's state in one file, from which any number of ranks can go on."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from femphys.core.errors import InputError
from femphys.fem.meshes.distribution import Collector, on_root
from femphys.fem.simulation import Simulation

FORMAT = 1


class Checkpoint:
    """The file at `path`, which counts only for a run of the same `identity`. Collective."""

    def __init__(self, simulation: Simulation, path: Path, identity: str) -> None:
        self._simulation, self._path, self._identity = simulation, path, identity
        self._problem, self._collector = simulation.problem, Collector(simulation.problem.domain)

    def save(self, step: int) -> None:
        """Replace the file, in such a way that a killed job leaves the old one or the new."""
        simulation = self._simulation
        arrays = {f"field {n}": self._collector.values(f) for n, f in self._problem.fields.items()}
        for number, readings in enumerate(simulation.readings.values()):
            arrays[f"steps {number}"] = np.array(list(readings), dtype=int)
            arrays[f"readings {number}"] = np.array(list(readings.values()))
        about = {"format": FORMAT, "identity": self._identity, "step": step}

        def write() -> None:
            partial = self._path.with_suffix(".partial")
            with partial.open("wb") as file:
                np.savez(file, about=json.dumps(about | {"totals": simulation.totals}), **arrays)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._path)

        on_root(self._problem.comm, write)

    def step(self) -> int | None:
        """The number of the saved step, or None if this run has saved none."""
        comm = self._problem.comm
        about = comm.bcast(on_root(comm, lambda: json.loads(str(self._load().get("about", "{}")))))
        if about.get("format", FORMAT) > FORMAT:
            raise InputError(f"{self._path} is from a later femphys. Upgrade, or delete it.")
        return about["step"] if about.get("identity") == self._identity else None

    def restore(self) -> int:
        """Put the saved state into the simulation, and return the number of its step."""
        comm, simulation = self._problem.comm, self._simulation
        saved = on_root(comm, self._load) or {}
        for name, field in self._problem.fields.items():
            self._collector.restore(field, saved.pop(f"field {name}", None))
        saved = comm.bcast(saved)
        for number, readings in enumerate(simulation.readings.values()):
            steps = saved[f"steps {number}"].tolist()
            readings.update(zip(steps, saved[f"readings {number}"], strict=True))
        about = json.loads(str(saved["about"]))
        simulation.earlier_work.update(about["totals"])
        return about["step"]

    def _load(self) -> dict[str, Any]:
        try:
            with np.load(self._path) as file:
                return dict(file)
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{self._path} is damaged. Delete it to start again.") from None
