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
from femphys.app.analyses.base import Findings
from femphys.app.progress import Progress, in_words
from femphys.app.study import Study
from femphys.core.errors import InputError, RunFailed, Untrustworthy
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
                try:
                    study.results[analysis.table] = analysis.run(study)
                except Untrustworthy:
                    if study.results and ranks.is_first_rank():
                        _say(_in_words(study, _findings(study)), "Only that much could be found.")
                    raise
        progress.stage("Writing the results")
        printed = ranks.on_first_rank(lambda: _publish(study))
    _say(printed, f"Report: {output.folder_of(file, out) / 'report.html'}")
    return "posterior" not in study.results or study.results["posterior"].checks.passed


def _findings(study: Study) -> list[Findings]:
    finished = [each for each in study.analyses if each.table in study.results]
    return [each.present(study, study.results[each.table]) for each in finished]


def _publish(study: Study) -> str:
    """Write all results, and return what is to be printed."""
    from femphys.app.report import render

    findings = _findings(study)
    summary: dict[str, Any] = {}
    files: dict[str, Any] = {}
    for found in findings:
        summary |= found.summary
        files |= found.files
        files |= output.pictures(found.report)
    summary["model_runs"] = dataclasses.asdict(study.run_counts)
    files["report.html"] = render(study, findings).encode()
    output.publish(study.out, summary, files)
    return _in_words(study, findings)


def _in_words(study: Study, findings: list[Findings]) -> str:
    terminal = [block for found in findings for block in found.terminal]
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
            _say(as_text(_comparison(study, outputs, place)))
    _say(f"{file} is ready to run.")


def _comparison(study: Study, outputs: dict[str, np.ndarray], place: str) -> list[Block]:
    rows, doubts = [], []
    for name, values in outputs.items():
        field = study.fields.get(name)
        observed = field.observed if field else None
        if observed:
            values = observed.select(name, values[None])
            gaps = observed.values.size - observed.flat_values.size
            data = [f"{observed.values.shape}{f', {gaps} missing' * bool(gaps)}"]
            noise = observed.std[observed.present] if observed.noise.level is None else None
            data += [_range(observed.flat_values), "unknown" if noise is None else _range(noise)]
            if doubt := _doubt(values, observed.flat_values, noise):
                doubts.append(Text(f"{name}: {doubt} Are they in the same unit?", warning=True))
        else:
            data = ["from the truth" if field and study.truth else "none", "", ""]
        if field and not np.isfinite(values).all():
            raise RunFailed(f"The model's {name!r} is not finite at {place}.")
        rows.append([name, outputs[name].shape, _range(values), *data, study.units.get(name, "")])
    header = ["field", "model's shape", "model's range", "data", "data's range", "noise", "unit"]
    return [Table(header, rows, labels=7), *doubts]


def _doubt(model: np.ndarray, data: np.ndarray, noise: np.ndarray | None) -> str:
    least, most = sorted(np.abs(values).max() for values in (model, data))
    if 0 < 100 * least < most:
        return f"the model and the data differ in size by a factor of {most / least:.2g}."
    if noise is not None and 0 < 5 * np.abs(data).max() < noise.min():
        return "the noise is far larger than any of the data."
    return ""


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
