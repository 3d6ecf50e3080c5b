"""What the benchmarks share: a CPU clock, and rows of target against measured."""

import os
import resource
import subprocess
import sys
import tempfile
import time

import femphys  # noqa: F401  (limits BLAS to one thread, for the peers too)

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
FEMPHYS = (sys.executable, "-m", "femphys")


def cpu_seconds():
    """CPU time of this process and of the children that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(work, repeats=1, clock=cpu_seconds):
    """The result of `work()` and the least time that it took."""
    times = []
    for _ in range(repeats):
        start = clock()
        result = work()
        times.append(clock() - start)
    return result, min(times)


def row(what, target, measured, met):
    """Print one row of the table in docs/performance.md."""
    verdict = "" if target == "none" else "met" if met else "**not met**"
    print(f"| {what} | {target} | {measured} | {verdict} |", flush=True)


def ratio_row(what, ours, theirs, at_least, peer="baseline", goal=None):
    """A `goal` beyond the target gets a row of its own."""
    measured = f"{theirs / ours:,.1f}x ({ours:.3g} s against {theirs:.3g} s)"
    row(what, f"{at_least:,}x {peer}", measured, theirs / ours >= at_least)
    if goal:
        row(what, f"goal: {goal:,}x {peer}", f"{theirs / ours:,.1f}x", theirs / ours >= goal)


def command(*words, folder=None, **variables):
    """The CPU seconds of a command, and the megabytes of its largest process."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    with tempfile.TemporaryFile() as said:
        job = subprocess.Popen(words, cwd=folder, env=environment, stdout=said, stderr=said)
        _, job.returncode, usage = os.wait4(job.pid, 0)
        if job.returncode:
            said.seek(0)
            sys.exit(f"{' '.join(map(str, words))} failed:\n{said.read()[-2000:].decode()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
