"""What is paid only once, and each bundled study from an empty store and from a full one.

    python benchmarks/cold.py [start] [caches] [studies] [install]

`install` builds a second environment, which needs the network and 3 GB.
"""

import sys
import tempfile
import time
from pathlib import Path

from timing import FEMPHYS, command, row, timed

PROJECT = Path(__file__).parents[1]
STUDIES = "cube cube_plan cube_split lung lung_comparison lung_six lung_sobol printing"
KSG = "import femphys, numpy; femphys.mutual_information(*numpy.random.rand(2, 1000))"


def study(name, *more):
    return *FEMPHYS, "study", PROJECT / "studies" / f"{name}.toml", *more


def start():
    for what, words in {
        "`import femphys`": (sys.executable, "-c", "import femphys"),
        "`femphys --help`": (*FEMPHYS, "--help"),
        "`./run femphys --help`": (PROJECT / "run", "femphys", "--help"),
    }.items():
        seconds = min(command(*words)[0] for _ in range(3))
        row(what, "under 0.5 s", f"{seconds:.2f} s", seconds < 0.5)


def caches():
    with tempfile.TemporaryDirectory() as folder:
        for what, variable, words in [
            ("`study lung.toml --check`: forms", "FEMPHYS_CACHE", study("lung", "--check")),
            ("`mutual_information`: Numba", "NUMBA_CACHE_DIR", (sys.executable, "-c", KSG)),
            (
                "`study cube.toml`: Matplotlib's fonts",
                "MPLCONFIGDIR",
                study("cube", "--out", folder),
            ),
        ]:
            cold, warm = (command(*words, **{variable: Path(folder, variable)})[0] for _ in "12")
            row(what, "none", f"{cold:.1f} s the first time, then {warm:.1f} s", True)


def studies():
    for name in STUDIES.split():
        with tempfile.TemporaryDirectory() as folder:
            (first, memory), (again, _) = (command(*study(name, "--out", folder)) for _ in "12")
        measured = f"{first:.1f} s and {memory:.0f} MB; again {again:.1f} s"
        row(f"`study {name}.toml`", "none", measured, True)


def install():
    with tempfile.TemporaryDirectory() as folder:
        places = {"FEMPHYS_ENVIRONMENT": folder, "RATTLER_CACHE_DIR": Path(folder, "cache")}
        (seconds, _), wall = timed(
            lambda: command(PROJECT / "run", "true", **places), clock=time.monotonic
        )
    row("The first `./run`", "none", f"{seconds:.0f} s; {wall:.0f} s on the clock", True)


if __name__ == "__main__":
    parts = {"start": start, "caches": caches, "studies": studies, "install": install}
    for name in sys.argv[1:] or parts:
        parts[name]()
