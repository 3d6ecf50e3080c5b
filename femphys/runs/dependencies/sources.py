"""The code behind a model: the user's modules, what they import, and the strings that they hold."""

import ast
import functools
import hashlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import femphys
from femphys.core.errors import InputError

_OWN = Path(femphys.__file__).parent
_OWN_MODELS = ("models", "physics", "fem")
_INSTALLED = (f"{_OWN}/", *(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "scripts")))
_DEVICES = ("/proc/", "/sys/", "/dev/null", "/dev/std", "/dev/tty", "/dev/urandom")
_SYSTEM = ("/etc/", "/usr/", "/lib", "/run/", f"{sys.prefix}/", f"{sys.base_prefix}/")
_LARGEST_SCRIPT = 2**20  # bytes of a program or an input file that are searched for file names
# A new release of these is no new model: it would be a pity to lose a month of runs to one.
_NEUTRAL = {"femphys", "numpy", "scipy", "pandas", "matplotlib", *sys.stdlib_module_names}
_OF_THE_JOB = re.compile(
    r"^_$|^(SLURM|PBS|LSB|SGE|PMI|SSH|XDG|LC|CONDA|PYTHON|FEMPHYS)|PATH$|HOME$|PWD|MPI|RANK|JOB"
    r"|THREADS|PROCS|CPUS|DEVICES|HOST|NODE|TMP|TEMPDIR|SCRATCH|CACHE|LICEN|DISPLAY|PETSC_OPTIONS"
    r"|^(USER|LOGNAME|LANG|TERM|SHELL|SHLVL)$"
)


def is_local(file: str | None) -> bool:
    """Whether a module's file is the user's own, and not part of an installed package."""
    if not file or file.startswith(_INSTALLED):
        return False
    return "/site-packages/" not in file and "/dist-packages/" not in file


def is_users(file: str, folders: Iterable[Path] = ()) -> bool:
    """Whether a file is the user's data, and not the system's, a cache or a program's settings."""
    path, cache = Path(file), os.environ.get("FEMPHYS_CACHE")
    if not is_local(file) or file.startswith(_DEVICES) or (cache and path.is_relative_to(cache)):
        return False
    below = (path.relative_to(f) for f in (*folders, Path.cwd()) if f in path.parents)
    if any(not re.search(r"/(\.|__).*/", f"/{inner}") for inner in below):
        return True
    return not (file.startswith(_SYSTEM) or re.search(r"/\.|/__|cache.*/", file, re.IGNORECASE))


def as_paths(paths: Any) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(p) for p in paths]


def files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(p for p in path.rglob("*") if p.is_file() and "__pycache__" not in p.parts)


def digest_of(path: Path) -> str:
    """The digest of a file's content, or of the names and contents of a folder's files."""
    total = hashlib.sha256()
    for file in files_under(path):
        try:
            with file.open("rb") as stream:
                content = hashlib.file_digest(stream, "sha256").digest()
        except OSError as error:
            raise InputError(f"The model depends on {file}: {error.strerror}.") from None
        total.update(bytes(file.relative_to(path)) + content)
    return total.hexdigest()[:32]


@functools.cache
def _own_digest() -> str:
    return femphys.__version__ + "".join(
        digest_of(_OWN / part) for part in ("core", *_OWN_MODELS) if (_OWN / part).is_dir()
    )


@functools.cache
def _version(package: str) -> str:
    import importlib.metadata

    try:
        return importlib.metadata.version(package)
    except (importlib.metadata.PackageNotFoundError, ValueError):
        spec = _find(package)  # its distribution has another name
        return digest_of(Path(spec.origin)) if spec and spec.has_location else ""


def _find(name: str, beside: list[str] | None = None) -> Any:
    """A module's spec, without importing anything."""
    parent, finder = name.rpartition(".")[0], importlib.machinery.PathFinder
    if beside and not parent and (spec := finder.find_spec(name, beside)):
        return spec
    if not beside and (spec := getattr(sys.modules.get(name), "__spec__", None)):
        return spec
    try:
        if not parent:
            return importlib.util.find_spec(name)
        folders = getattr(_find(parent, beside), "submodule_search_locations", None)
        return finder.find_spec(name, list(folders)) if folders else None
    except (ImportError, KeyError, ValueError):
        return None


@dataclass(frozen=True)
class Script:
    """A file of an external program, and the names that mean files in the run's folder."""

    path: Path
    own_files: set[str]


class Sources:
    """Collects modules, and with each of the user's all that it imports."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}  # by module or package
        self.strings: set[str] = set()  # any of which may name a data file
        self.variables: set[str] = set()  # that shell scripts read
        self.folders = {Path.cwd()}  # where such a file may be
        self._seen: set[str] = set()
        self._beside: list[str] = []  # the folders of programs in Python

    def add(self, name: str, file: str | None = None) -> None:
        if name in self._seen or name == "__main__":
            return
        self._seen.add(name)
        package, *inner = name.split(".")
        if package == "femphys" and inner and inner[0] in _OWN_MODELS:
            self.digests["femphys"] = _own_digest()
        if package == "femphys" or (package in _NEUTRAL and not is_local(file)):
            return
        spec = None if file else _find(name, self._beside)
        origin = file or (spec.origin if spec and spec.has_location else None)
        if origin and is_local(origin):
            self.add_file(name, Path(origin))
        elif origin:
            self.digests[package] = _version(package)
            if file and inner and Path(file).is_file():  # it holds code that the model is made of
                self.digests[name] = digest_of(Path(file))

    def add_file(self, name: str, path: Path) -> None:
        if not path.is_file():
            return
        self.digests[name] = digest_of(path)
        self.folders.add(path.absolute().parent)
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        for node in ast.walk(_parse(path)):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self.strings.add(node.value)
            for imported in _imported(node, package):
                self.add_with_parents(imported)

    def add_script(self, script: Script, digest: bool = True) -> None:
        """What it imports and names. With no `digest`, its own content is watched elsewhere."""
        path, before = script.path, set(self.strings)
        if path.suffix == ".py":
            self._beside.append(str(path.parent))
            self.add_file(name := path.name.replace(".", " "), path)
            if not digest:
                self.digests.pop(name, None)
        elif is_local(str(path)) and path.is_file() and path.stat().st_size < _LARGEST_SCRIPT:
            text = path.read_text(errors="replace")
            if "\0" not in text:
                self.folders.add(path.parent)
                self.strings.update(re.findall(r"[\w./-]*[./][A-Za-z][\w./-]*", text))
                self.variables.update(re.findall(r"\$\{?(\w+)", text))
        self.strings -= script.own_files - before

    def environment(self) -> list[tuple[str, str]]:
        """The variables that the code names, but for those that say only where and how it runs."""
        named = sorted((self.strings | self.variables) & {k for k, v in os.environ.items() if v})
        return [(name, os.environ[name]) for name in named if not _OF_THE_JOB.search(name)]

    def add_with_parents(self, name: str) -> None:
        parts = name.split(".")
        for count in range(len(parts)):
            self.add(".".join(parts[: count + 1]))

    def add_set_up(self, script: Path, aliases: Iterable[str]) -> None:
        """A script's statements that act on these modules, such as `solver.set_tolerance(0.1)`."""
        for node in ast.walk(_parse(script)):
            if isinstance(node, ast.Expr | ast.Assign):
                root: Any = node.value if isinstance(node, ast.Expr) else node.targets[0]
                while isinstance(root, ast.Call | ast.Attribute | ast.Subscript):
                    root = root.func if isinstance(root, ast.Call) else root.value
                if isinstance(root, ast.Name) and root.id in aliases:
                    self.digests["set-up"] = self.digests.get("set-up", "") + ast.unparse(node)


def is_neutral(module_name: str) -> bool:
    return module_name.partition(".")[0] in _NEUTRAL


def _parse(path: Path) -> ast.AST:
    try:
        return ast.parse(path.read_bytes() if path.suffix == ".py" else b"")
    except (OSError, SyntaxError, ValueError):
        return ast.parse("")


def _imported(node: ast.AST, package: str) -> Iterator[str]:
    """The modules that a statement may import."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        parents = package.split(".")
        base = parents[: len(parents) + 1 - node.level] if node.level else []
        module = ".".join(filter(None, [*base, node.module]))
        yield from (f"{module}.{alias.name}".lstrip(".") for alias in node.names)
    elif isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
        name = node.args[0].value
        if ast.unparse(node.func).endswith(("import_module", "__import__")) and name:
            yield str(name).lstrip(".")
