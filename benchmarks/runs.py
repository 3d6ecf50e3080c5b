"""What a run costs beyond its model, and how runs scale.

    python benchmarks/runs.py [overhead] [store] [ranks] [memory]

`ranks` needs two idle cores.
"""

import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
from scipy import stats
from timing import row, timed

import femphys as fp
from femphys import External, Runs

PRIOR = {"a": stats.norm(), "b": stats.norm()}
LUNG_PRIOR = {"young_healthy": stats.uniform(4, 4), "young_diseased": stats.uniform(8, 8)}


def formula(a, b):
    return {"sum": a + b, "product": a * b}


def points(count, seed=0):
    return np.random.default_rng(seed).random((count, 2))


def each_run(model, count, batch, workers=None):
    """Seconds a run on the wall clock, which sees the disk and the workers, with a new store."""
    with (
        tempfile.TemporaryDirectory() as store,
        Runs(model, PRIOR, 10**9, store=store, workers=workers) as runs,
    ):
        runs(points(1))
        seeds = iter(range(1, 4))

        def work():
            for x in np.split(points(count, next(seeds)), count // batch):
                runs(x)

        return timed(work, 3, time.perf_counter)[1] / count


def overhead():
    for what, batch, workers in [
        ("in batches of 1,000", 1000, None),
        ("one at a time", 1, None),
        ("in a worker, in batches of 100", 100, "auto"),
    ]:
        ms = 1e3 * each_run(formula, 2000, batch, workers)
        row(f"A stored Python run, {what}", "under 0.2 ms", f"{ms:.3f} ms", ms < 0.2)
    bare = timed(lambda: formula(np.ones(100), np.ones(100)), 100, time.perf_counter)[1]
    us = 1e6 * (100 * each_run(fp.vectorised(formula), 100_000, 100) - bare)
    row("A vectorised batch of 100", "under 20 µs", f"{us:.0f} µs", us < 20)

    script = ["sh", "-c", 'echo "$0" > y.csv']
    with tempfile.TemporaryDirectory() as folder:

        def launch():
            for _ in range(100):
                subprocess.run([*script, "1.5"], cwd=folder, check=True)

        bare = timed(launch, 3, time.perf_counter)[1] / 100
    program = External([*script, "{{a}}", "{{b}}"], {"y": "y.csv"}, timeout=60)
    ms = 1e3 * (each_run(program, 100, 100) - bare)
    row("A stored external run, above a bare subprocess", "under 5 ms", f"{ms:.2f} ms", ms < 5)


def store():
    x = points(10**6)
    with tempfile.TemporaryDirectory() as folder:

        def run(rows):
            with Runs(formula, PRIOR, store=folder) as runs:
                runs(rows)
            return runs.counts

        run(x)
        counts, seconds = timed(lambda: run(x[::100_000]))
        met = seconds < 1 and not counts.new
        row("Opening a store of a million runs", "under 1 s", f"{seconds:.2f} s", met)
        counts, seconds = timed(lambda: run(x))
        met = seconds < 200 and not counts.new
        row("Reading all of them back", "under 0.2 ms each", f"{seconds / 1e3:.4f} ms", met)


def lung_runs(folder, cells=50):
    from femphys.models import LungPatch

    return Runs(LungPatch(cells=cells), LUNG_PRIOR, 10_000, store=folder)


def lung_points(count, seed):
    return [4, 8] + [4, 8] * points(count, seed)


def sweep(folder):
    with lung_runs(folder) as runs:
        runs(lung_points(4, 1))  # each rank builds its solver
        start = time.perf_counter()
        cpu = timed(lambda: runs(lung_points(200, 0)))[1]
        sys.stdout.write(f"{time.perf_counter() - start} {cpu}\n")


def two_ranks():
    def seconds(count):
        with tempfile.TemporaryDirectory() as folder:
            command = ["mpirun", "-n", str(count), sys.executable, __file__, "sweep", folder]
            return np.array(subprocess.check_output(command).split(), float).reshape(-1, 2).max(0)

    clocks = ("wall clock", "CPU time of the busier rank")
    for clock, one, two in zip(clocks, seconds(1), seconds(2), strict=True):
        measured = f"{one / two:.2f}x ({two:.1f} s against {one:.1f} s)"
        row(f"200 lung solves on two ranks, {clock}", "1.8x one rank", measured, one / two >= 1.8)


def memory():
    """A leak is per solve on any mesh, so a coarse one will do."""
    peaks = []
    with tempfile.TemporaryDirectory() as folder, lung_runs(folder, cells=10) as runs:
        for seed in range(10):
            runs(lung_points(500, seed))
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    measured = f"{peaks[0]:.0f} MB after 500, {peaks[-1]:.0f} MB after 5,000"
    row(
        "Memory over 5,000 lung solves on 10 x 10 cells",
        "flat, within 5%",
        measured,
        peaks[-1] < 1.05 * peaks[0],
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["sweep"]:
        sweep(sys.argv[2])
    else:
        parts = {"overhead": overhead, "store": store, "ranks": two_ranks, "memory": memory}
        for name in sys.argv[1:] or parts:
            parts[name]()
