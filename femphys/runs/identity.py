"""What makes a model the same model, so that its stored runs may be used again."""

import contextlib
import hashlib
import sys
import time
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from femphys.core.errors import InputError
from femphys.core.model import Model, is_expensive, is_vectorised, units_of
from femphys.runs.dependencies.fingerprint import Fingerprint
from femphys.runs.dependencies.listener import folders_below
from femphys.runs.dependencies.named_files import named_places
from femphys.runs.dependencies.sources import as_paths, digest_of, files_under, is_local, is_users
from femphys.runs.dependencies.watch import Concerns
from femphys.runs.engines.calls import has_own_folder

UNKNOWN = "changed during the runs"
_READ, _MOST_READ = "read: ", 2_000  # marks the files that runs were seen to read
_CLOSE_LOOKS, _LOOK_SECONDS = 8, 0.05

# A model that fills a cache or counts its calls is the same model afterwards.
_before_its_runs: dict[str, str] = {}


@dataclass
class Watched:
    """Files with the digest that they had at the start."""

    paths: list[Path]
    digest: str = field(init=False)
    _stamps: list = field(init=False)

    def __post_init__(self) -> None:
        self._stamps = self._stamp()
        self.digest = self._digest()

    def _stamp(self) -> list:
        stamps = []
        for file in (file for path in self.paths for file in files_under(path)):
            try:
                stamps.append(((status := file.stat()).st_mtime_ns, status.st_size))
            except OSError:
                continue
        return stamps

    def _digest(self) -> str:
        return "".join(sorted({digest_of(path) for path in self.paths if path.exists()}))

    def has_changed(self) -> bool:
        stamps, self._stamps = self._stamps, self._stamp()
        if stamps == self._stamps:
            return False
        try:
            digest, self.digest = self.digest, self._digest()
        except InputError:  # removed as it was read
            return True
        return digest != self.digest


class Identity:
    """`digest` covers code, settings and declared files. `files` covers those named or read.

    A file that the code names may be the model's own output. It counts as such, and goes into
    `writes`, if it changes both by the end of the first run and again later.
    """

    def __init__(self, model: Model) -> None:
        fingerprint = Fingerprint()
        values = _values(model, fingerprint)
        self._values = _before_its_runs.get(values, values)
        self._declared = [Watched([path]) for path in _declared_files(model, fingerprint)]
        self._named = {k: Watched(v) for k, v in named_places(fingerprint.sources).items()}
        code = sorted(fingerprint.sources.digests.items())
        declared = [watched.digest for watched in self._declared]
        whole = repr([self._values, code, declared, *fingerprint.sources.environment()])
        self.digest = hashlib.sha256(whole.encode()).hexdigest()[:32]
        self.files = {name: file.digest for name, file in self._named.items() if file.digest}
        self.writes: set[str] = set()
        self._changed_at_once: set[str] = set()
        self._looks, self._next_look = 0, 0.0
        self._home, self._folders = Path.cwd(), [*fingerprint.sources.folders]
        self._born = time.time() - 0.01  # a file's clock may lag
        self._read: dict[str, str] = {}  # the present digests of what stored runs have read
        self._opened: dict[str, Watched] = {}
        counted = (w for w in (*self._declared, *self._named.values()) if w.digest)
        self._counted = {str(file) for w in counted for p in w.paths for file in files_under(p)}
        self.concerns = Concerns(
            self.digest,
            folders_below({*self._folders, *(path.parent for path in fingerprint.declared)}),
            in_python=not has_own_folder(model),
        )

    def fits(self, files: dict[str, str]) -> bool:
        """Whether runs that were stored with these `files` are of this model."""
        named = {*files, *(name for name in self.files if not name.startswith(_READ))}
        return all(files.get(n) == self._digest(n) != UNKNOWN for n in named - self.writes)

    def _digest(self, name: str) -> str | None:
        if name in self.files or not name.startswith(_READ):
            return self.files.get(name)
        if name not in self._read:
            self._read[name] = Watched([self._home / name.removeprefix(_READ)]).digest
        return self._read[name]

    def learn(self, read: Iterable[str]) -> bool:
        """Add the user's files among those that a run has read, and say whether any was new."""
        new = list(filter(self._is_input, {*read}))
        for path in new:
            self._counted.add(path)
            self._named[self._name(path)] = watched = Watched([Path(path)])
            self.files[self._name(path)] = watched.digest
        if len(self.files) > _MOST_READ:
            raise InputError(
                f"The model reads more than {_MOST_READ:,} files, such as {min(new)}. Name their "
                "folder in depends_on, so that the store can tell when they change."
            )
        return bool(new)

    def of_one_run(self, opened: Iterable[str]) -> dict[str, str]:
        """`files`, and those that were opened during a run. Someone else may have opened them."""
        files = dict(self.files)
        for path in opened:
            if path not in self._opened and self._is_input(path):
                self._opened[path] = Watched([Path(path)])
            if watched := self._opened.get(path):
                watched.has_changed()
                files.setdefault(self._name(path), watched.digest)
        return files

    def _name(self, file: str) -> str:
        return _READ + file.removeprefix(f"{self._home}/")

    def _is_input(self, file: str) -> bool:
        """Not so for caches, for what the runs themselves have made, or if it counts already."""
        if file in self._counted or not is_users(file, self._folders):
            return False
        with contextlib.suppress(OSError):
            path = Path(file)
            return path.is_file() and not self._born < path.stat().st_mtime <= time.time()
        return False

    def survive_runs(self, model: Model) -> None:
        """Note what its own runs have made of the model's state."""
        with contextlib.suppress(InputError):
            _before_its_runs[_values(model, Fingerprint())] = self._values

    def look_again(self) -> bool:
        """Whether `files` or `writes` have changed. Refuses a change of a declared file."""
        start = time.monotonic()
        if self._looks >= _CLOSE_LOOKS and start < self._next_look:
            return False
        for watched in self._declared:
            if watched.has_changed():
                raise InputError(
                    f"{watched.paths[0]} has changed while the model was running, which would mix "
                    "the runs of two models. Those from before the change are stored. Start again."
                )
        before = dict(self.files), set(self.writes)
        for name, watched in self._named.items():
            if name not in self.writes and watched.has_changed():
                self._note_change(name, watched)
        self._looks += 1
        self._next_look = start + max(_LOOK_SECONDS, 50 * (time.monotonic() - start))
        return before != (self.files, self.writes)

    def _note_change(self, name: str, watched: Watched) -> None:
        if name in self._changed_at_once:
            self.writes.add(name)
        elif self._looks == 0:
            self._changed_at_once.add(name)
            self.files[name] = UNKNOWN if name in self.files else watched.digest
        elif self.files.get(name) != UNKNOWN:
            self.files[name] = UNKNOWN
            message = f"{name} has changed while the model was running. Later runs are not reused."
            warnings.warn(message, stacklevel=2)


def _values(model: Model, fingerprint: Fingerprint) -> str:
    try:
        return fingerprint(model)
    except RecursionError:
        raise InputError(
            "The model's objects nest too deeply to tell whether it has changed. Give its class a "
            "method store_identity() that returns its settings."
        ) from None


def _declared_files(model: Model, fingerprint: Fingerprint) -> list[Path]:
    """The files of `depends_on`. What counts of the main script goes among the sources."""
    sources, script = fingerprint.sources, getattr(sys.modules["__main__"], "__file__", None)
    if script and is_local(script) and Path(script).is_file():
        sources.folders.add(Path(script).absolute().parent)
        sources.add_set_up(Path(script), fingerprint.script_modules)
        if fingerprint.opaque:  # only the script can tell how that was made
            sources.add_file("__main__", Path(script))
    elif fingerprint.opaque and not script and getattr(model, "version", None) is None:
        raise InputError(
            f"The model holds a {fingerprint.opaque[0]}, whose state cannot be read, so a store "
            "could not tell when it changes. Set model.version, and change that with the model."
        )
    for path in fingerprint.declared:
        if not path.exists():
            raise InputError(f"The model depends on {path}, which does not exist.")
    return fingerprint.declared


class _Depending:
    """A model with more to its identity. In all else it is the model itself."""

    def __init__(self, model: Model, paths: list[Path], settings: Any) -> None:
        self.__wrapped__, self.depends_on, self._settings = model, paths, settings
        self.vectorised, self.expensive = is_vectorised(model), is_expensive(model)
        self.units = units_of(model)

    def __call__(self, /, **parameters: Any) -> Any:
        return self.__wrapped__(**parameters)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.__wrapped__, name)
        if name in ("on", "with_sensors"):
            return lambda *given: _Depending(found(*given), self.depends_on, self._settings)
        return found

    def store_identity(self) -> Any:
        return self.__wrapped__, self._settings


def depending_on(model: Model, paths: Iterable[str | Path], settings: Any = None) -> Model:
    """The same model, which counts as changed when these files, folders or settings change."""
    return _Depending(model, [path.absolute() for path in as_paths(paths)], settings)
