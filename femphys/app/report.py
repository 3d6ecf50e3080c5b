"""report.html: one file that needs no network and no scripts."""

import contextlib
import hashlib
import platform
import re
from datetime import datetime
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

import femphys
from femphys.app.progress import in_words
from femphys.plots.blocks import Block, Listing, Table, Text

if TYPE_CHECKING:  # `femphys simulate` needs none of the analyses
    from femphys.app.analyses.base import Findings
    from femphys.app.study import Study

_LIBRARIES = ("numpy", "scipy", "numba", "fenics-dolfinx", "petsc4py", "mpi4py")


def render(study: "Study", findings: list["Findings"]) -> str:
    sections: dict[str, list[Block]] = {}
    for found in findings:
        for heading, blocks in found.report.items():
            sections.setdefault(heading, []).extend(blocks)
    sections["How to repeat this"] = _provenance(study)
    answer = dict.fromkeys(text for found in findings for text in found.answer)
    return page(study.title, list(answer), sections)


def page(title: str, answer: list[Text], sections: dict[str, list[Block]]) -> str:
    source = resources.files("femphys.app").joinpath("report.html.jinja").read_text("utf-8")
    return jinja2.Template(source, autoescape=True).render(
        title=title,
        date=datetime.now().strftime("%d %B %Y").lstrip("0"),
        version=femphys.__version__,
        answer=sorted(answer, key=lambda text: not text.warning),
        sections=sections,
    )


def versions() -> str:
    found = {"femphys": femphys.__version__, "Python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return ", ".join(f"{name} {version}" for name, version in found.items())


def _provenance(study: "Study") -> list[Block]:
    files = [path for path in (study.path, *study.inputs) if path.is_file()]
    facts: list[list[object]] = [
        ["Command", f"femphys study {study.path.name}"],
        ["Seed", study.settings.seed],
        ["Versions", versions()],
    ]
    if study.has_model:
        facts.insert(2, ["Model runs", in_words(study.run_counts)])
    facts += [[str(path), f"SHA-256 {digest(path)}"] for path in files]
    return [
        Text("These inputs and versions give the same numbers, on any number of processes."),
        *map(Text, dict.fromkeys(study.notes)),
        Table(["What", "As used"], facts, labels=2),
        Listing(f"The study file, {study.path.name}", _without_passwords(study.text)),
    ]


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _without_passwords(text: str) -> str:
    """A report is sent to others, and a server's address may hold a password or a token."""
    return re.sub(r"(://[^\s\"'?]*)\?[^\s\"']*", r"\1", re.sub(r"://[^\s/\"']*@", "://", text))
