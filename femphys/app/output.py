"""A study's output folder. Its results are replaced only once all new ones are written."""

import contextlib
import csv
import io
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import femphys
from femphys.core.errors import FemphysError
from femphys.core.estimate import Estimate
from femphys.plots.blocks import Block, Picture

SUMMARY = "summary.json"
SUMMARY_FORMAT = 1

Files = Mapping[str, bytes | Callable[[Path], object]]  # the content, or what writes it


def folder_of(file: Path, out: Path | None) -> Path:
    return out or file.with_name(f"{file.stem}-results")


def pictures(sections: Mapping[str, list[Block]]) -> dict[str, bytes]:
    blocks = (block for section in sections.values() for block in section)
    return {block.file_name: block.png for block in blocks if isinstance(block, Picture)}


def as_csv(header: list[str], rows: Iterable) -> bytes:
    def cell(value: Any) -> str:
        if not isinstance(value, str):
            return "" if np.isnan(value) else f"{value:.15g}"
        return f"'{value}" if value.startswith(tuple("=+-@")) else value  # text, in a spreadsheet

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in [header, *rows])
    return text.getvalue().encode()


def prepare(folder: Path) -> None:
    """Make the folder, so that one that cannot be written is refused before any run."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


def publish(folder: Path, summary: dict[str, Any], files: Files) -> None:
    """Write the files and the summary, and remove those that only an earlier run wrote."""
    names = [*files, SUMMARY]
    about = {"format": SUMMARY_FORMAT, "femphys": femphys.__version__, "files": names}
    text = json.dumps(_plain(summary | about), indent=2, allow_nan=False)
    with writing(folder), tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as staging:
        for name, content in files.items():
            if callable(content):
                content(Path(staging, name))
            else:
                Path(staging, name).write_bytes(content)
        Path(staging, SUMMARY).write_text(text + "\n")
        for name in names:
            with Path(staging, name).open("rb") as file:
                os.fsync(file.fileno())  # a full network disk may say so only now
        stale = _earlier_files(folder) - set(names)
        for name in names:  # the summary goes last, so whoever waits for it finds the rest
            Path(staging, name).replace(folder / name)
        for name in stale:
            (folder / name).unlink(missing_ok=True)


def _earlier_files(folder: Path) -> set[str]:
    try:
        earlier = json.loads((folder / SUMMARY).read_bytes())
        listed = earlier["files"] if "femphys" in earlier else []
        return {entry.name for entry in folder.iterdir() if entry.name in listed}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _plain(item: Any) -> Any:
    """As strict JSON holds it: what is not finite becomes null."""
    if isinstance(item, Estimate):
        return item.to_json()
    if isinstance(item, np.ndarray | np.generic):
        return _plain(item.tolist())
    if isinstance(item, Mapping):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    return None if isinstance(item, float) and not np.isfinite(item) else item


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FemphysError(
            f"The results cannot be written to {folder}: {error.strerror or error}. "
            "Mend that and run again, or choose another folder with --out."
        ) from None
