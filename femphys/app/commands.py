"""What the commands that take a study file do. Under mpirun only the first rank prints."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from femphys.app import output
from femphys.app.analyses import ANALYSES
from femphys.app.progress import Progress, in_words
from femphys.app.study import Study
from femphys.core.errors import InputError, RunFailed
from femphys.plots.blocks import Block, Table, Text, as_text
from femphys.runs import ranks


def run_study(file: Path, out: Path | None) -> bool:
    """Write its results, and return whether the model explains the data."""
    with _opened(file, out) as study, Progress(ranks.is_first_rank()) as progress:
        _require_analyses(study)
        ranks.on_first_rank(lambda: output.prepare(study.out))
        with study.running(progress):
            for analysis in study.analyses:
                progress.stage(f"Computing: {analysis.table.replace('_', ' ')}")
                study.results[analysis.table] = analysis.run(study)
        progress.stage("Writing the results")
        printed = ranks.on_first_rank(lambda: _publish(study))
    _say(printed, f"Report: {output.folder_of(file, out) / 'report.html'}")
    return "posterior" not in study.results or study.results["posterior"].checks.passed


def _publish(study: Study) -> str:
    """Write all results, and return what is to be printed."""
    from femphys.app.report import render

    findings = [each.present(study, study.results[each.table]) for each in study.analyses]
    summary: dict[str, Any] = {}
    files: dict[str, Any] = {}
    terminal: list[Block] = []
    for found in findings:
        summary |= found.summary
        files |= found.files
        terminal += found.terminal
        files |= output.pictures(found.report)
    summary["model_runs"] = dataclasses.asdict(study.run_counts)
    files["report.html"] = render(study, findings).encode()
    output.publish(study.out, summary, files)
    warnings = [text for found in findings for text in found.answer if text.warning]
    notes = [*dict.fromkeys(study.notes)]
    if study.has_model:
        notes.append(f"Model runs: {in_words(study.run_counts)}.")
    return as_text([*dict.fromkeys(warnings), *terminal, *map(Text, notes)])


def check_study(file: Path, out: Path | None) -> None:
    """Make one run, and compare its fields with the data."""
    with _opened(file, out) as study:
        _require_analyses(study)
        if study.has_model:
            place = "the truth" if study.truth else "the middle of the prior"
            with study.running(store=False):
                outputs = study.outputs_at(place, study.truth or study.centre)
            _say(_shapes(study, outputs, place).text())
    _say(f"{file} is ready to run.")


def _shapes(study: Study, outputs: dict[str, np.ndarray], place: str) -> Table:
    rows = []
    for name, values in outputs.items():
        field = study.fields.get(name)
        observed = field.observed if field else None
        if observed:
            values = observed.select(name, values[None])
            gaps = observed.values.size - observed.flat_values.size
            data = [f"{observed.values.shape}{f', {gaps} missing' * bool(gaps)}"]
            data.append(_range(observed.flat_values))
        else:
            data = ["from the truth" if field and study.truth else "none", ""]
        if field and not np.isfinite(values).all():
            raise RunFailed(f"The model's {name!r} is not finite at {place}.")
        rows.append([name, outputs[name].shape, _range(values), *data])
    return Table(
        ["field", "model's shape", "model's range", "data", "data's range"], rows, labels=5
    )


def _range(values: np.ndarray) -> str:
    ends = (values.min(), values.max()) if values.size else ()
    return " to ".join(dict.fromkeys(f"{end:.4g}" for end in ends))


def serve_study(file: Path, host: str, port: int, name: str) -> None:
    """Offer the study's model, with the free parameters in the file's order."""
    from femphys.runs.serve import serve

    with _opened(file, None) as study:
        names = ", ".join(study.prior.names)
        serve(
            study.model,
            study.centre,
            fixed=study.prior.fixed,
            name=name,
            host=host,
            port=port,
            ready=lambda url: _say(f"Serving {name!r} at {url}. It takes {names}."),
            options=study.run_options(store=False),
        )


@contextlib.contextmanager
def _opened(file: Path, out: Path | None) -> Iterator[Study]:
    """The study, read and run in its own folder: every path in it or its model starts there."""
    if not file.is_file():
        raise InputError(f"There is no study file {file}.")
    folder = output.folder_of(file, out).resolve()
    with contextlib.chdir(file.parent):
        yield Study(Path(file.name), folder)


def _require_analyses(study: Study) -> None:
    if not study.analyses:
        tables = ", ".join(f"[{kind.table}]" for kind in ANALYSES[1:])
        raise InputError(
            f"{study.path} asks for nothing. Give a [fields.NAME] table data or values, or add "
            f"a [truth] to make them from{f', or one of {tables}' * bool(tables)}."
        )


def _say(*lines: str) -> None:
    if ranks.is_first_rank():
        click.echo("\n".join(lines))
