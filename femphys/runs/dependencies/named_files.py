"""The files that a model's strings name."""

import os
import re
from pathlib import Path

from femphys.core.model import Model
from femphys.runs.dependencies.fingerprint import Fingerprint
from femphys.runs.dependencies.sources import Script, Sources

_FILE_NAME = re.compile(r"[^\n\0]*\w\.[A-Za-z]\w{0,7}")
_SCRIPTS = (".py", ".sh")


def named_places(sources: Sources) -> dict[str, list[Path]]:
    """The files that the model's strings name, in its folders and in the folders that they name."""
    places, searched = _places(sources), set[Path]()
    while scripts := {p for ps in places.values() for p in ps if p.suffix in _SCRIPTS} - searched:
        searched |= scripts
        for path in sorted(scripts):  # a script that the model starts names more
            sources.add_script(Script(path, set()), digest=False)
        places = _places(sources)
    return places


def _places(sources: Sources) -> dict[str, list[Path]]:
    sources.strings |= {f"{s[:-5]}.h5" for s in sources.strings if s.endswith(".xdmf")}
    names = sorted(s for s in sources.strings if 0 < len(s) < 1024 and not {*"\n\0"} & {*s})
    folders = {*sources.folders, *(f.parent for f in sources.folders if ".." in names)}
    for _ in range(2):
        inner = {folder / name for folder in folders for name in names if name.strip("./")}
        folders |= {path for path in inner if os.path.isdir(path)}  # noqa: PTH112
    named = {}
    for name in names:
        # A name may be glued to a folder's, as in folder + "/mesh.msh".
        places = {folder / own for folder in folders for own in (name, name.lstrip("/"))}
        paths = [p for p in places if os.path.isfile(p) and os.access(p, os.R_OK)]  # noqa: PTH113
        if not paths and _FILE_NAME.fullmatch(name):  # it may yet be made
            paths = [p for p in places if _can_be_made(p)]
        if paths and not name.endswith(".log") and not name.startswith(("/proc/", "/sys/")):
            named[name] = sorted(paths)
    return named


def named_paths(model: Model) -> tuple[str, ...]:
    """Where the files are, or would be, that a model's code names."""
    places = named_places(Fingerprint.of(model).sources).values()
    return tuple({os.path.normpath(path) for paths in places for path in paths})


def _can_be_made(path: Path) -> bool:
    return len(bytes(path)) < 4096 and len(path.name) < 128 and not os.path.exists(path)  # noqa: PTH110
