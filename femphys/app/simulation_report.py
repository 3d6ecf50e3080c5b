"""What `femphys simulate` has to show: a short report, and tables of the sensors."""

import itertools
import shlex
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from femphys.app import report
from femphys.app.output import as_csv
from femphys.core.tables import read_text
from femphys.fem.meshes.data import SHAPES, first_equal_rows
from femphys.fem.output.paraview import Snapshot, file_of
from femphys.models import Case
from femphys.models.case.simulate import BODY, Outcome
from femphys.plots.blocks import Block, Listing, Picture, Table, Text
from femphys.plots.solutions import body_figure, history_figure
from femphys.plots.style import label

_PICTURED = ("volume_ratio", "air_pressure", "blood_fraction", "potential")


def answer(case: Case, outcome: Outcome) -> list[Text]:
    steps, work = len(outcome.times) - 1, outcome.totals
    words = (
        f"Solved {steps:,} step{'s' * (steps > 1)} with {outcome.unknowns:,} unknowns, in "
        f"{work['newton_iterations']:,} Newton and {work['krylov_iterations']:,} Krylov iterations."
    )
    if outcome.resumed_after is not None:
        words += f" It went on from a checkpoint after step {outcome.resumed_after:,}."
    if "air_volume" not in outcome.history:
        return [Text(words)]
    tidal = float(f"{np.ptp(outcome.history['air_volume']):.4g}")
    breath = (
        f"The tidal volume is {tidal:,.12g} {_units(case)['air_volume']}. "
        f"Fluid is conserved to a relative error of {outcome.volume_balance:.1e}."
    )
    return [Text(breath), Text(words)]


def sections(
    case: Case, outcome: Outcome, folder: Path, settings: Sequence[str]
) -> dict[str, list[Block]]:
    units = _units(case)
    found: dict[str, list[Block]] = {"The body": [_body(case, outcome, folder)]}
    if outcome.history:
        curves = {label(name, units): values for name, values in outcome.history.items()}
        figure = history_figure(outcome.times, label("time", units), curves)
        caption = "The fluids' volumes, and the pressure and inflow at each tree's root."
        found["Over time"] = [Picture("history", figure, caption)]
    if outcome.fields:
        rows = [
            [label(name, case.units), np.shape(v), f"{np.min(v):.6g}", f"{np.max(v):.6g}"]
            for name, v in outcome.fields.items()
        ]
        caption = "Each sensor's values are in its own CSV file, and in summary.json."
        found["Sensors"] = [Table(["sensor", "shape", "least", "most"], rows, caption, labels=2)]
    command = ["femphys", "simulate", case.file.name, *(f"--set={each}" for each in settings)]
    facts = [["Command", shlex.join(command)], ["Versions", report.versions()]]
    for path in filter(lambda path: path.is_file(), (case.file, *case.depends_on)):
        facts.append([path.name, f"SHA-256 {report.digest(path)}"])
    listing = Listing(f"The case file, {case.file.name}", read_text(case.file))
    return found | {"How to repeat this": [Table(["What", "As used"], facts, labels=2), listing]}


def html(case: Case, answer: list[Text], sections: dict[str, list[Block]]) -> str:
    return report.page(case.tables.title or case.file.stem, answer, sections)


def tables(case: Case, outcome: Outcome) -> dict[str, bytes]:
    """CSV files by name. A sensor's table can serve a study as data."""
    units, files = _units(case), {}
    if outcome.history:
        header = [label(name, units) for name in ("time", *outcome.history)]
        files["history.csv"] = as_csv(
            header, np.transpose([outcome.times, *outcome.history.values()])
        )
    for name, values in outcome.fields.items():
        sensor, axes = case.tables.sensors[name], []
        if sensor.times:
            times = outcome.times[1:] if sensor.times == "all" else sensor.times
            axes.append((["time"], [[time] for time in times]))
        if sensor.points:
            axes.append(([*"xyz"][: len(sensor.points[0])], sensor.points))
        elif places := sensor.mean_over or sensor.integral_over or sensor.nodes:
            axes.append((["node" if sensor.nodes else "region"], [[place] for place in places]))
        places = [[*itertools.chain(*each)] for each in itertools.product(*(a for _, a in axes))]
        numbers = np.reshape(values, (len(places), -1))
        columns = (
            [f"value_{n}" for n in range(numbers.shape[1])] if numbers[0, 1:].size else ["value"]
        )
        header = [label(column, units) for names, _ in axes for column in names]
        header += [label(column, {column: case.units.get(name, "")}) for column in columns]
        rows = ([*place, *row] for place, row in zip(places, numbers.tolist(), strict=True))
        files[f"sensor_{quote(name, safe='')}.csv"] = as_csv(header, rows)
    return files


def _units(case: Case) -> dict[str, str]:
    units = case.tables.units
    offered = {name: units.spell(unit) for name, unit in case.tables.offered.items()}
    return offered | {"time": units.time, **dict.fromkeys("xyz", units.length)}


def _body(case: Case, outcome: Outcome, folder: Path) -> Picture:
    units, air = _units(case), outcome.history.get("air_volume", outcome.times)
    step = max(outcome.written[1:], key=lambda step: air[step])
    body = Snapshot.read(folder / file_of(BODY, step))
    shape, moved = SHAPES[body.kind], body.at_points.get("displacement")
    points = (body.points if moved is None else body.points + moved)[:, : shape.dimension]
    faces, owners, normals = body.cells, np.arange(len(body.cells)), None
    if shape.dimension == 3:
        faces = np.concatenate([shape.pick(body.cells, facet) for facet in shape.facets])
        first = first_equal_rows(np.sort(faces, axis=1))
        outer = np.flatnonzero(np.bincount(first) == 1)
        faces, owners = faces[outer], outer % len(body.cells)
        corners = points[faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        outward = corners.mean(axis=1) - points[body.cells[owners]].mean(axis=1)
        signs = np.sign(np.sum(normals * outward, axis=1))
        normals *= (signs / np.linalg.norm(normals, axis=1))[:, None]

    values = {} if moved is None else {"displacement": np.linalg.norm(moved, axis=1)[faces].mean(1)}
    for name in _PICTURED:
        if name in body.at_points:
            values[name] = body.at_points[name][faces].mean(axis=1)
        elif name in body.in_cells:
            values[name] = body.in_cells[name][owners]
    trees = {}
    for name in case.tables.trees:
        lines = Snapshot.read(folder / file_of(name, step))
        trees[name] = lines.points[lines.cells, : shape.dimension], lines.in_cells["diameter"]
    titled = {label(name, units): numbers for name, numbers in values.items()}
    when = "when it holds the most air" if outcome.history else "the end"
    caption = f"The deformed body at t = {outcome.times[step]:g} {units['time']}, {when}."
    caption += " It is seen from the side of -y, with z upwards." * (shape.dimension == 3)
    caption += " The trees are rigid, and drawn in front." * bool(trees)
    return Picture("body", body_figure(points[faces], normals, titled, trees), caption)
