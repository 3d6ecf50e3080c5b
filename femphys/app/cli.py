"""The `femphys` command. Each subcommand imports what it needs, so that --help is instant."""

import atexit
import contextlib
import gc
import sys
import textwrap
from pathlib import Path
from typing import Any

import click

import femphys
from femphys.core.errors import FemphysError
from femphys.runs.ranks import is_first_rank, world
from femphys.runs.stop import STOPPED_STATUS, Stopped, stop_on_signals

MISFIT_STATUS = 3

_PATH = click.Path(path_type=Path)
_OUT = click.option(
    "--out",
    type=_PATH,
    metavar="DIR",
    help="Folder for results and stored runs.  [default: NAME-results beside NAME.toml]",
)


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        """An error raised on purpose is one message, with no traceback."""
        try:
            return super().invoke(context)
        except FemphysError as error:
            _leave(f"Error: {error}", 1)


def _leave(message: str, status: int) -> None:
    if is_first_rank():
        click.echo(message, err=True)
    sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(femphys.__version__, prog_name="femphys")
def main() -> None:
    """Which measurement is worth taking?

    Start with `femphys example cube DIR`, then `femphys study DIR/cube.toml`.
    """
    atexit.register(gc.freeze)  # spares searching all libraries for garbage on the way out


@main.command()
@click.argument("file", type=_PATH)
@_OUT
@click.option("--check", is_flag=True, help="Only make one run, and compare it with the data.")
def study(file: Path, out: Path | None, check: bool) -> None:
    """Run the analyses of a study file, and write its report.

    Finished runs are stored at once, so the same command resumes a study that was stopped.
    `mpirun -n N` in front shares the runs among N ranks.
    """
    world()
    try:
        with stop_on_signals():
            from femphys.app import commands

            if check:
                commands.check_study(file, out)
            elif not commands.run_study(file, out):
                _leave("A model check failed: do not rely on these results.", MISFIT_STATUS)
    except Stopped as stop:
        _leave(str(stop), STOPPED_STATUS)


@main.command()
@click.argument("file", type=_PATH)
@_OUT
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    help="Change a parameter, or a key such as time.steps. May be repeated.",
)
def simulate(file: Path, out: Path | None, settings: tuple[str, ...]) -> None:
    """Solve a case file once, with output for ParaView.

    The same command resumes a solve that was stopped, on any number of ranks.
    `mpirun -n N` in front splits the mesh over N ranks.
    """
    world()
    try:
        from femphys.app.simulate import run_case

        with stop_on_signals():
            run_case(file, out, settings)
    except Stopped:
        _leave("Stopped. Run again to go on from the last checkpoint.", STOPPED_STATUS)


@main.command()
@click.argument("name", required=False)
@click.argument("folder", metavar="[DIR]", type=_PATH, required=False)
def example(name: str | None, folder: Path | None) -> None:
    """List the bundled studies, or copy one into DIR to start from."""
    from femphys.app import examples

    click.echo(examples.listing() if name is None else examples.copy(name, folder or Path(name)))


@main.command()
@click.argument("file", type=_PATH)
@click.option("--host", default="127.0.0.1", show_default=True, help="Address to listen on.")
@click.option("--port", default=4242, show_default=True, type=click.IntRange(0, 65535))
@click.option("--name", default="forward", show_default=True, help="What clients call the model.")
def serve(file: Path, host: str, port: int, name: str) -> None:
    """Offer the model of a study file as an UM-Bridge server."""
    from femphys.app.commands import serve_study

    with contextlib.suppress(Stopped), stop_on_signals():
        serve_study(file, host, port, name)


@main.command()
def doctor() -> None:
    """Check the compiler, cache, MPI launcher and solvers."""
    from femphys.app.doctor import checks

    colours, broken = {"ok": "green", "absent": "yellow", "broken": "red"}, False
    for check in checks():
        state = click.style(f"{check.state:7}", fg=colours[check.state])
        click.echo(f"{state} {check.name}: {check.finding}")
        if check.remedy:
            click.echo(textwrap.indent(check.remedy, " " * 8))
        broken |= check.state == "broken"
    sys.exit(int(broken))
