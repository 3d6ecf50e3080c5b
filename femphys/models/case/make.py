"""The [make] table: files that a function writes on first use, and that are then kept."""

import contextlib
import fcntl
import hashlib
import importlib.util
import json
import runpy
import shutil
import sys
import traceback
from pathlib import Path
from typing import Any

from pydantic import Field

from femphys.core.errors import FemphysError, InputError
from femphys.core.schema import Section
from femphys.fem.cache import cache_root
from femphys.models.case.reading import Reading
from femphys.runs.dependencies.sources import Script, Sources, digest_of


class Make(Section):
    """`python` names a function, as in "meshes.py:lobe", which takes a folder and `settings`."""

    python: str
    settings: dict[str, Any] = Field(default={})
    depends_on: list[str] = Field(default=[])

    def folder(self, reading: Reading) -> Path:
        """The folder that the function has filled. Whoever comes first runs it, and others wait."""
        source, _, name = self.python.rpartition(":")
        if not source or not name.isidentifier():
            raise InputError(f'python should be like "meshes.py:function", not {self.python!r}.')
        script, sources = self._script(source, reading), Sources()
        sources.add_script(Script(script, set()))
        sources.digests.pop("femphys", None)  # a new release of the solver is no new mesh
        code = digest_of(script.parent if source.startswith("femphys.") else script)
        inputs = [digest_of(reading.file(file)) for file in self.depends_on]
        recipe = [name, code, sorted(sources.digests.values()), self.settings, inputs]
        digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()
        folder = cache_root() / "made" / f"{name}-{digest[:24]}"
        if folder.is_dir():
            return folder
        partial = folder.with_suffix(".partial")
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with folder.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not folder.is_dir():
                    shutil.rmtree(partial, ignore_errors=True)
                    partial.mkdir()
                    self._run(source, script, name, partial)
                    partial.rename(folder)
        except OSError as error:
            raise FemphysError(
                f"Files cannot be kept in {folder.parent}: {error.strerror}. "
                "Set FEMPHYS_CACHE to a folder that you can write to."
            ) from None
        return folder

    def _script(self, source: str, reading: Reading) -> Path:
        if source.endswith(".py"):
            return reading.file(source)
        with contextlib.suppress(ImportError):
            if (spec := importlib.util.find_spec(source)) and spec.origin:
                return Path(spec.origin)
        raise InputError(f"There is no module {source}.")

    def _run(self, source: str, script: Path, name: str, folder: Path) -> None:
        before = list(sys.path)
        try:
            if source.endswith(".py"):
                sys.path.insert(0, str(script.parent))
                space = runpy.run_path(str(script))
            else:
                space = vars(importlib.import_module(source))
            if not callable(space.get(name)):
                raise InputError(f"{source} has no function {name}.")
            space[name](folder, **self.settings)
        except FemphysError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f" in line {f.lineno}" for f in frames if f.filename == str(script)] or [""]
            raise InputError(
                f"{source} raised {type(error).__name__}{lines[-1]}: {error}"
            ) from None
        finally:
            sys.path[:] = before
