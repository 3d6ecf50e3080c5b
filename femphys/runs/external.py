"""A program as a model: each run fills in its input files in a folder of its own."""

import contextlib
import inspect
import json
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from femphys.core.errors import FemphysError, InputError, unknown_name
from femphys.core.model import of_instances
from femphys.runs.dependencies.sources import Script, as_paths
from femphys.runs.engines.calls import signature_of
from femphys.runs.options import check_count, check_timeout
from femphys.runs.outcomes import Fields, Mishap
from femphys.runs.programs import templates as placeholders
from femphys.runs.programs.outputs import Output, check_inside, read_outputs
from femphys.runs.programs.processes import Child, describe_status

_LAUNCHERS = ("mpirun", "mpiexec", "srun")
_SHOWN_BYTES, _SHOWN_LINES = 2000, 12  # of the program's last words


@dataclass(frozen=True, eq=False)
class External:
    """Runs `command`, with no shell, and reads `outputs` from the files that it writes.

    `{{name}}` or `{{name:10.4e}}` in a template or an argument becomes that parameter's value. All
    values are also in `parameters.json`. Paths start at `root`, and run folders go under `folder`.
    """

    command: Sequence[str | Path]
    outputs: Mapping[str, Any]
    templates: Sequence[str | Path] | Mapping[str, str | Path] = ()
    files: Sequence[str | Path] = ()
    parameters: Sequence[str] = ()
    timeout: float | None = None
    retries: int = 0
    cores: int | None = None
    keep: str = "failed"
    depends_on: Sequence[str | Path] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    root: str | Path = "."
    folder: str | Path | None = None

    expensive: ClassVar[bool] = True
    has_own_folder: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if isinstance(self.command, str | Path) or not self.command:
            raise InputError('No shell runs the command, so give a list: ["solver", "input.txt"].')
        if not isinstance(self.outputs, Mapping) or not self.outputs:
            raise InputError('outputs gives a file for each field, as in {"current": "out.csv"}.')
        if self.keep not in ("failed", "all", "none"):
            raise unknown_name("value of keep", self.keep, ("failed", "all", "none"))
        check_timeout(self.timeout)
        check_count("retries", self.retries, least=0)
        root, command = Path(self.root).absolute(), [str(word) for word in self.command]
        named = self.templates
        if not isinstance(named, Mapping):
            named = {path.name: path for path in as_paths(named)}
        # Settled once, so that neither a change of folder nor another process changes the meaning.
        vars(self).update(
            root=root,
            command=command,
            folder=self.folder and Path(self.folder).absolute(),
            outputs={name: Output.of(name, given) for name, given in self.outputs.items()},
            templates={check_inside(name): _existing(root / path) for name, path in named.items()},
            files=[_existing(root / path) for path in as_paths(self.files)],
            cores=check_count("cores", _ranks(command) if self.cores is None else self.cores),
        )
        self._settle_command(root, command)

    def _settle_command(self, root: Path, command: list[str]) -> None:
        """Find the program and the files that its arguments name. All decide what it computes."""
        outputs = {os.path.normpath(output.file) for output in self.outputs.values()}
        inside = {*self.templates, *(Path(path).name for path in self.files), "parameters.json"}
        if clash := outputs & inside:
            raise InputError(f"{min(clash)} is both an input and an output. Give it two names.")
        words, programs = [], []
        for at, word in enumerate(command):
            option = re.match(r"-[\w-]+=|", word)[0]  # type: ignore[index]
            name = word.removeprefix(option)
            if os.path.normpath(name) in inside | outputs:
                word = f"./{word}" if at == 0 else word
            elif os.path.isfile(root / name):  # noqa: PTH113
                word = option + str(root / name)
                programs.append(root / name)
            elif command[at - 1] == "-m" and (module := _module(root, word)):
                programs.append(module)
            elif found := shutil.which(word):
                programs.append(Path(found).absolute())
            elif at == 0:
                raise InputError(f"The program {word!r} is neither in {root} nor on the PATH.")
            words.append(word)
        sources = [Path(path) for path in dict(self.templates).values()]  # type: ignore[arg-type]
        declared = [_existing(root / path) for path in as_paths(self.depends_on)]
        texts = [word.encode() for word in command] + [placeholders.read(p) for p in sources]
        names = [*self.parameters, *(name for text in texts for name in placeholders.names(text))]
        vars(self).update(
            _words=words,
            _names=list(dict.fromkeys(names)),
            _scripts=[*programs, *sources, *self.files],
            _own_files=inside | outputs,
            depends_on=list(dict.fromkeys([*declared, *programs, *sources, *self.files])),
        )

    @of_instances
    def __signature__(self) -> inspect.Signature:
        return signature_of(vars(self)["_names"])

    @property
    def sensor_columns(self) -> dict[str, tuple[str, ...]]:
        return {name: out.columns for name, out in self.outputs.items() if out.columns}

    def with_sensors(self, field: str, columns: Mapping[str, np.ndarray]) -> "External":
        return replace(self, outputs={**self.outputs, field: self.outputs[field].at(columns)})

    def store_identity(self) -> Any:
        """Time-outs, retries and folders decide no result, and files count by their content."""
        own, inputs = vars(self), [*self.templates, *(Path(path).name for path in self.files)]
        settings = repr([self.command, inputs, [(k, vars(v)) for k, v in self.outputs.items()]])
        checked = [self.units.get(name) for name, out in self.outputs.items() if out.is_table]
        settings += repr(checked) if any(checked) else ""
        return settings.encode(), [Script(path, own["_own_files"]) for path in own["_scripts"]]

    def __call__(self, /, **values: Any) -> Fields:
        for _ in range(self.retries):
            with contextlib.suppress(Mishap):
                return self._attempt(values)
        return self._attempt(values)

    def _attempt(self, values: dict[str, Any]) -> Fields:
        folder, kept = None, self.keep == "all"
        try:
            if self.folder:
                Path(self.folder).mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix="run-", dir=self.folder))
            self._prepare(folder, values)
            self._execute(folder, values)
            return read_outputs(self.outputs, self.units, folder)
        except OSError as error:  # of this machine, such as a full disk, and not of this run
            raise FemphysError(f"{self.command[0]} cannot be run: {error}") from None
        except Mishap as mishap:
            kept = self.keep != "none"
            raise _explained(f"{self.command[0]} {mishap}", folder or Path(), kept) from None
        finally:
            if folder and not kept:
                shutil.rmtree(folder, ignore_errors=True)

    def _prepare(self, folder: Path, values: dict[str, Any]) -> None:
        for path in map(Path, self.files):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
        for name, source in vars(self)["templates"].items():
            if "/" in name:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(placeholders.fill(placeholders.read(source), values))
            shutil.copymode(source, folder / name)
        plain = {name: np.asarray(value).tolist() for name, value in values.items()}
        (folder / "parameters.json").write_text(json.dumps(plain, allow_nan=False))

    def _execute(self, folder: Path, values: dict[str, Any]) -> None:
        words = [placeholders.fill(w.encode(), values).decode() for w in vars(self)["_words"]]
        with (folder / "stdout.txt").open("wb") as out, (folder / "stderr.txt").open("wb") as err:
            child = Child(words, folder, out, err)
        late = threading.Event()

        def end() -> None:
            late.set()
            child.kill()

        # Waiting with a time limit would poll, and add milliseconds to every run.
        timer = threading.Timer(min(self.timeout or 0, threading.TIMEOUT_MAX), end)
        try:
            if self.timeout:
                timer.start()
            child.process.wait()
        finally:
            timer.cancel()
            if late.is_set():
                timer.join()
            status = child.release()
        if late.is_set():
            raise Mishap(f"gave no answer within the timeout of {self.timeout:g} s.")
        if status:
            raise Mishap(f"{describe_status(status)}.")


def _existing(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"The program needs {path}, which does not exist.")
    return path


def _module(root: Path, name: str) -> Path | None:
    """The file that `python -m name` runs, if it is the user's own."""
    places = (root / f"{name.replace('.', '/')}{end}" for end in (".py", "/__main__.py"))
    return next(filter(os.path.isfile, places), None)


def _ranks(command: list[str]) -> int:
    found = re.search(r" (?:-n|-np|--np|--ntasks)[ =]?(\d+)", " ".join(command))
    return max(1, int(found[1])) if found and Path(command[0]).stem in _LAUNCHERS else 1


def _explained(what: str, folder: Path, kept: bool) -> FemphysError:
    """A failure with the program's last words. A full disk is no fault of this run's parameters."""
    if shutil.disk_usage(folder).free < 2**16:
        shutil.rmtree(folder, ignore_errors=True)
        return FemphysError(f"The disk of {folder.parent} is full. Free some and run again.")
    what += f" Its folder: {folder}" if kept else ""
    for stream in ("stderr", "stdout"):
        with contextlib.suppress(OSError), (folder / f"{stream}.txt").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _SHOWN_BYTES))
            if lines := file.read().decode(errors="replace").strip().splitlines():
                return Mishap("\n  ".join([f"{what}\nIts {stream} ends:", *lines[-_SHOWN_LINES:]]))
    return Mishap(what)
