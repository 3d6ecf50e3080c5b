"""How time and memory grow with ten times the input, through each interface.

    python benchmarks/interfaces.py [studies] [solves] [analyses] [files]

The model is exp(B x / 5), a plain function to which nothing was tuned. Time may grow
half as much again as the work, which is quadratic in the parameters. With 20 fields in place of 2
there are 40 subsets to compute in place of 3.
"""

import sys
import tempfile
from pathlib import Path

import meshio
import numpy as np
import openpyxl
from scipy import spatial, stats
from timing import FEMPHYS, command, row, timed

import femphys as fp
from femphys.core.tables import read_table

MODEL = """
import numpy as np

rates = np.random.default_rng(1).uniform(1, 9, ({fields}, {parameters}, 1))
waves = np.sin(rates * np.linspace(0, 1, {observations}) + rates**2)

def model(**x):
    x = np.array([x[f"p{{k}}"] for k in range({parameters})])
    return {{f"f{{k}}": np.exp(x @ wave / 5) for k, wave in enumerate(waves)}}
"""
USUAL = {"observations": 200, "fields": 2, "parameters": 2}
MOST = {"observations": 15, "fields": 20, "parameters": 150}
NOISE = 0.05
MPIRUN = ("mpirun", "-n", "2")
PATCH = Path(fp.__file__).parent / "models" / "lung_patch.toml"
CELLS = {1: "50, 50", 10: "160, 160"}


def problem(sizes):
    """The model's source, the model, its prior, and data."""
    exec(source := MODEL.format(**sizes), space := {})
    prior = {f"p{k}": stats.norm() for k in range(sizes["parameters"])}
    truth = dict(zip(prior, np.random.default_rng(5).normal(0, 0.7, len(prior)), strict=True))
    noise = dict.fromkeys(space["model"](**truth), NOISE)
    return source, space["model"], prior, fp.synthesise(space["model"], truth, std=noise)


def growth_row(what, usual, tenfold, most=15, more=""):
    measured = f"{tenfold / usual:.1f}x ({usual:.2g} s to {tenfold:.3g} s){more}"
    row(what, f"at most {most}x", measured, tenfold <= most * usual)


def study(sizes, launcher):
    source, _, prior, data = problem(sizes)
    lines = ['model.python = "model.py:model"']
    lines += [f'parameters.{p} = {{ distribution = "normal", mean = 0, std = 1 }}' for p in prior]
    lines += [f'fields.{name} = {{ data = "data.csv", std = {NOISE} }}' for name in data]
    with tempfile.TemporaryDirectory() as folder:
        values = np.transpose([observed.values for observed in data.values()])
        np.savetxt(Path(folder, "data.csv"), values, "%.6g", ",", header=",".join(data))
        Path(folder, "model.py").write_text(source)
        Path(folder, "study.toml").write_text("\n".join(lines))
        return command(*launcher, *FEMPHYS, "study", "study.toml", folder=folder)


def grown():
    for name, size in USUAL.items():
        yield f"{10 * size:,} {name}", USUAL | {name: 10 * size}, MOST[name]


def studies():
    for what, launcher in [
        ("`femphys study`", ()),
        ("The same on two ranks", MPIRUN),
    ]:
        usual, least = study(USUAL, launcher)
        for size, sizes, most in grown():
            seconds, memory = study(sizes, launcher)
            growth_row(f"{what}, {size}", usual, seconds, most, f"; {least:.0f} to {memory:.0f} MB")


def analyses():
    calls = {
        "infer": fp.infer,
        "expected_information": lambda model, prior, data: fp.expected_information(
            model, prior, dict.fromkeys(data, NOISE)
        ),
        "sobol": lambda model, prior, data: fp.sobol(model, prior),
    }
    for name, call in calls.items():

        def seconds(sizes, repeats=1, call=call):
            _, *arguments = problem(sizes)
            return timed(lambda: call(*arguments), repeats)[1]

        usual = seconds(USUAL, repeats=2)
        for size, sizes, most in grown():
            try:
                growth_row(f"`{name}`, {size}", usual, seconds(sizes), most)
            except fp.Untrustworthy:
                row(f"`{name}`, {size}", f"at most {most}x", "refused", False)


def simulate(launcher, *settings):
    changes = [f"--set={setting}" for setting in ("time.steps=5", *settings)]
    with tempfile.TemporaryDirectory() as out:
        return command(*launcher, *FEMPHYS, "simulate", PATCH, "--out", out, *changes)


def airway(folder, segments):
    """The setting for a tree of nested Hs, with its tips all over the patch."""
    nodes = np.arange(1, segments + 1)
    points = np.zeros((segments + 1, 2))
    points[0, 1] = 4
    for node in range(2, segments + 1):
        level, axis = divmod(node.bit_length() - 2, 2)
        points[node] = points[node // 2]
        points[node, axis] += (-1) ** node * 2.4 / 2**level
    np.savez(path := Path(folder, "tree.npz"), points=points, segments=np.c_[nodes // 2, nodes])
    keys = "diameter = 0.2, pressure = 0, tip_conductance = 1"
    return f'trees.wide = {{ fluid = "air", file = "{path}", {keys} }}'


def solves():
    with tempfile.TemporaryDirectory() as folder:
        for what, launcher, setting in [
            ("`femphys simulate`, 25,600 cells", (), lambda k: f"mesh.box.cells=[{CELLS[k]}]"),
            (
                "The same on two ranks, 25,600 cells",
                MPIRUN,
                lambda k: f"mesh.box.cells=[{CELLS[k]}]",
            ),
            (
                "`femphys simulate`, a tree of 100,000 segments",
                (),
                lambda k: airway(folder, k * 10**4),
            ),
        ]:
            simulate(launcher, setting(1))  # compiles the forms
            (usual, least), (seconds, memory) = (simulate(launcher, setting(k)) for k in CELLS)
            growth_row(what, usual, seconds, more=f"; {least:.0f} to {memory:.0f} MB")


def table(path, rows, delimiter=","):
    cells = [["time", "x", "y", "value"], *np.random.default_rng(0).normal(size=(rows, 4)).tolist()]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for line in cells:
            book.active.append(line)
        book.save(path)
    else:
        text = "\n".join(delimiter.join(map(str, line)) for line in cells)
        path.write_text(text.replace(".", ",") if delimiter == ";" else text)
    return lambda: read_table(path).matrix()


def copying(path, outputs):
    """A run of a program whose output is this file."""
    return fp.External(["cp", path, f"out{path.suffix}"], outputs)


def columns(path, count):
    names = [f"c{k}" for k in range(count)]
    values = np.random.default_rng(0).normal(size=(2000, count))
    np.savetxt(path, values, delimiter=",", header=",".join(names))
    return copying(path, dict.fromkeys(names, "out.csv"))


def sensors(path, count):
    rng = np.random.default_rng(0)
    points, places = rng.random((30 * count, 3)), rng.uniform(0.2, 0.8, (count, 3))
    meshio.Mesh(points, [("tetra", spatial.Delaunay(points).simplices)], {"u": points}).write(path)
    return copying(path, {"u": {"file": "out.vtu", "sensors": places}})


def stored(folder, jobs):
    """Each job has left a file of runs."""
    prior, model = {"a": stats.norm()}, eval("lambda a: {'y': a}", {})

    def job(seed=0):
        with fp.Runs(model, prior, store=folder) as runs:
            runs(np.random.default_rng(seed).random((100, 1)))

    for seed in range(jobs):
        job(seed)
    return job


def files():
    for what, name, usual, make in [
        ("A CSV table of {:,} rows", "a.csv", 30_000, table),
        ("The same with decimal commas", "b.csv", 30_000, lambda path, n: table(path, n, ";")),
        ("A workbook of {:,} rows", "c.xlsx", 2_000, table),
        ("A program's table of {} fields", "d.csv", 5, columns),
        ("A program's mesh: {:,} sensors, and 200 cells for each", "e.vtu", 100, sensors),
        ("Opening the store of {} jobs", "store", 30, stored),
    ]:
        seconds = []
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                repeats = 1 if name.endswith("xlsx") else 3  # a workbook is kept once read
                seconds.append(timed(make(Path(folder, name), size), repeats)[1])
        growth_row(what.format(10 * usual), *seconds)


if __name__ == "__main__":
    # Commands go first: a child's peak memory starts at its parent's.
    parts = {"studies": studies, "solves": solves, "analyses": analyses, "files": files}
    for name in sys.argv[1:] or parts:
        parts[name]()
