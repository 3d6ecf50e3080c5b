"""`femphys simulate`: one solve of a case file. Under mpirun the ranks share the mesh."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from femphys import fem
from femphys.app import output
from femphys.app.progress import Progress
from femphys.core.errors import InputError, RunFailed
from femphys.models import Case
from femphys.plots.blocks import as_text
from femphys.runs import ranks

SERIES, UNFINISHED = "paraview", "unfinished"


def run_case(file: Path, out: Path | None, settings: Sequence[str]) -> None:
    if not file.is_file():
        raise InputError(f"There is no case file {file}.")
    folder = output.folder_of(file, out)
    case = Case(file, dict(map(_change, settings)))
    fem.Simulation  # noqa: B018  (says what to install, if FEniCSx is missing)
    from mpi4py import MPI

    from femphys.models.case.simulate import simulate

    ranks.on_first_rank(lambda: output.prepare(folder))
    with Progress(ranks.is_first_rank()) as progress, output.writing(folder):
        progress.stage("Setting up")

        def report(step: int, steps: int) -> None:
            progress.step(f"Solved step {step:,} of {steps:,}")

        try:
            outcome = simulate(case, MPI.COMM_WORLD, folder / UNFINISHED, report)
        except RunFailed as failure:
            raise RunFailed(f"{failure} Earlier steps are in {folder / UNFINISHED}.") from None
        progress.stage("Writing the results")
        printed = ranks.on_first_rank(lambda: _publish(case, outcome, folder, settings))
    if ranks.is_first_rank():
        click.echo(f"{printed}\nReport: {folder / 'report.html'}")
        click.echo(f"For ParaView: {folder / SERIES / 'body.pvd'}")


def _change(setting: str) -> tuple[str, Any]:
    """From "young=5" or "mesh.box.cells=[8, 8]"."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not (key and equals):
        raise InputError(f"--set takes NAME=VALUE, not {setting!r}.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:  # the shell has taken the quotes
        value = text
    return key if "." in key or key in ("gravity", "title") else f"parameters.{key}", value


def _publish(case: Case, outcome: Any, folder: Path, settings: Sequence[str]) -> str:
    from femphys.app import simulation_report as report
    from femphys.models.case.simulate import move_series

    sections = report.sections(case, outcome, folder / UNFINISHED, settings)
    answer = report.answer(case, outcome)
    contents = report.tables(case, outcome)
    contents["report.html"] = report.html(case, answer, sections).encode()
    contents |= output.pictures(sections)
    summary = {"fields": outcome.fields, "unknowns": outcome.unknowns, **outcome.totals}
    summary |= {"volume_balance": outcome.volume_balance, "steps": len(outcome.times) - 1}
    summary |= {"parameters": case.parameters(), "units": case.units}
    move_series(folder / UNFINISHED, folder / SERIES)
    output.publish(folder, summary, contents)
    return as_text([*sections.get("Sensors", [])[:1], *answer])
