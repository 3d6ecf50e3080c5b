"""The whole command `femphys study studies/lung.toml` beside the paper's 2,500 textbook solves.

It runs into a fresh folder with the forms compiled. Time and memory include its worker processes.
"""

import contextlib
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import FEMPHYS, ratio_row, row, timed

STUDY = Path(__file__).parents[1] / "studies" / "lung.toml"
COMMAND = [*FEMPHYS, "study"]
MODULI = [(4, 6), (7, 15), (11, 28)]  # across the paper's grid


def megabytes(pid):
    """Of a process and all below it, on Linux. Pages that they share count once."""
    total = 0.0
    with contextlib.suppress(OSError, IndexError):  # it has just ended
        process = Path("/proc", str(pid))
        total += int((process / "smaps_rollup").read_text().split("\nPss:")[1].split()[0]) / 1024
        for children in process.glob("task/*/children"):
            total += sum(map(megabytes, children.read_text().split()))
    return total


def study(path=STUDY, watch_memory=False):
    """The summary, and the most memory that was in use at once."""
    with tempfile.TemporaryDirectory() as folder:
        quiet, peak = subprocess.DEVNULL, 0.0
        job = subprocess.Popen([*COMMAND, path, "--out", folder], stdout=quiet, stderr=quiet)
        while watch_memory and job.poll() is None:
            peak = max(peak, megabytes(job.pid))
            time.sleep(0.05)
        if job.wait():
            raise SystemExit(f"`femphys study {path}` failed.")
        return json.loads(Path(folder, "summary.json").read_text()), peak


def main():
    subprocess.run(
        [*COMMAND, STUDY, "--check"], check=True, capture_output=True
    )  # compiles the forms
    _, peak = study(watch_memory=True)
    (summary, _), ours = timed(study, repeats=2)

    from baselines.lung_textbook import Lung  # late, so that the study shares no pages with it

    textbook = Lung()
    solve = np.mean([timed(lambda at=at: textbook.solve(*at))[1] for at in MODULI])
    ratio_row("Lung study, the whole command", ours, 2_500 * solve, 400, goal=1_000)
    runs, riig = summary["model_runs"]["new"], summary["riig"]["blood_fraction"]["value"]
    row("Lung study, solves", "150", runs, runs <= 150)
    row("Lung study, memory", "500 MB", f"{peak:.0f} MB", 0 < peak < 500)
    for fields, expected in [("displacement", 1.712), ("displacement+blood_fraction", 2.998)]:
        gain = summary["information_gain"][fields]["value"]
        met = abs(gain - expected) <= 2e-3
        row(f"Lung study, gain from {fields}", f"{expected} ± 0.002", f"{gain:.4f}", met)
    row("Lung study, RIIG", "0.751 ± 0.002", f"{riig:.4f}", abs(riig - 0.751) <= 2e-3)


if __name__ == "__main__":
    main()
