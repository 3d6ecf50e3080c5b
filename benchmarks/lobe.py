"""The lobe study from 20,000 to a million unknowns: python benchmarks/lobe.py [growth mumps ranks]

Each solve has a process of its own. Times are of the steps alone, with forms compiled. `ranks`
compares wall-clock times, so it needs two idle cores.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

from timing import ratio_row, row

STUDY = Path(__file__).parent.parent / "studies" / "lobe.toml"
SMALL, MEDIUM, LARGE = 10.6, 5.1, 2.6  # mm: 20,000, 150,000 and a million unknowns
BREATH, STEP = 20, 0.2
MUMPS = {"pc_type": "lu", "pc_factor_mat_solver_type": "mumps", "ksp_type": "preonly"}


def solve(size, steps, changes):
    from mpi4py import MPI

    from femphys.models import Case

    changes |= {"make.settings.size": size, "time": {"end": STEP * steps, "steps": steps}}
    changes |= {"sensors": None, "sensors.air_volume.times": "all"}
    case, marks = Case(STUDY, changes).on(MPI.COMM_WORLD), []
    simulation = case.simulation()

    def mark(step, _):
        marks.append({"cpu": time.process_time(), "wall": time.time(), **simulation.totals})

    volume = simulation.run(case.complete(), mark)["air_volume"]
    result = {key: marks[-1][key] - marks[0][key] for key in marks[0]}
    result |= {"unknowns": simulation.unknowns, "volume": volume.tolist()}
    result["gigabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(result))


def measured(size, steps, changes=None, ranks=1):
    command = [sys.executable, __file__, "--solve", json.dumps([size, steps, changes or {}])]
    launcher = ["mpirun", "-n", str(ranks)] * (ranks > 1)
    output = subprocess.run(
        launcher + command, check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    return json.loads(next(line for line in output.splitlines() if line.startswith("{")))


def growth(steps=3):
    """The time is the median of three pairs, since the large solve feels the host's other work."""
    pairs = [(measured(SMALL, steps), measured(LARGE, steps)) for _ in range(3)]
    pairs.sort(key=lambda pair: pair[1]["cpu"] / pair[0]["cpu"])
    small, large = pairs[1]
    few, many = (run["krylov_iterations"] / run["newton_iterations"] for run in (small, large))
    sizes = f"{small['unknowns']:,} to {large['unknowns']:,} unknowns"
    row("Lobe, Krylov iterations per Newton step", "25", f"{few:.1f} to {many:.1f}", many <= 25)
    row(f"Their growth from {sizes}", "under 1.5x", f"{many / few:.2f}x", many < 1.5 * few)
    memory = large["gigabytes"]
    row(f"Memory at {large['unknowns']:,} unknowns", "5 GB", f"{memory:.2f} GB", memory < 5)
    least, excess, most = (b["cpu"] / a["cpu"] * a["unknowns"] / b["unknowns"] for a, b in pairs)
    times = f"{excess:.2f}x linear ({small['cpu'] / steps:.2f} s to {large['cpu'] / steps:.1f} s)"
    row("Time per step", "1.5x linear", f"{times}; from {least:.2f}x to {most:.2f}x", excess <= 1.5)


def mumps(steps=2):
    """The first steps, which load the lobe least, stand for the whole breath with MUMPS."""
    ours = measured(MEDIUM, BREATH)
    direct = {"solver": {"reuse": False, "petsc": MUMPS}}
    theirs = measured(MEDIUM, steps, direct)
    what = f"Lobe, a breath at {ours['unknowns']:,} unknowns"
    ratio_row(what, ours["cpu"], theirs["cpu"] * BREATH / steps, 15, "full Newton with MUMPS")


def ranks(steps=8):
    one, two = (measured(MEDIUM, steps, ranks=count) for count in (1, 2))
    ratio_row("Lobe on two ranks", two["wall"], one["wall"], 1.6, "one rank")
    gap = abs(two["volume"][-1] / one["volume"][-1] - 1)
    row("Air volume on two ranks against one", "1e-7", f"{gap:.0e}", gap < 1e-7)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--solve"]:
        solve(*json.loads(sys.argv[2]))
    else:
        parts = {"growth": growth, "mumps": mumps, "ranks": ranks}
        for name in sys.argv[1:] or parts:
            parts[name]()
