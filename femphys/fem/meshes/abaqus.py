"""The mesh of an Abaqus input file: nodes, elements, their sets, and surfaces.

meshio's reader knows no surfaces and no plane strain elements, and keeps only the last *NODE block.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from femphys.core.errors import InputError
from femphys.core.tables import read_text
from femphys.fem.meshes.data import SHAPES, Block

_INPUT = re.compile(r'^[ \t]*\*(?!\*)(\w+)[^\n]*?\binput\s*=\s*"?([^",\r\n]+)[^\n]*', re.I | re.M)
# For each family of elements, the shape that goes with the number of nodes in its name
_FAMILIES = {
    r"(?:D?C3D)(\d+)": {4: "tetra", 10: "tetra", 8: "hexahedron", 20: "hexahedron"},
    r"(?:CP[ES]|DC2D|S|M3D|R3D|SFM3D)(\d+)": {3: "triangle", 6: "triangle", 4: "quad", 8: "quad"},
    r"[TR][23]D(\d)": {2: "line"},
}
Sets = dict[str, tuple[str, list[np.ndarray]]]  # by a name in lower case: as spelt, and the labels


def included(path: Path) -> list[Path]:
    """The files that this one includes, however deep."""
    files: list[Path] = []
    _text(path, files)
    return files


def read(path: Path) -> tuple[np.ndarray, list[Block], dict[str, np.ndarray]]:
    """The points, blocks of cells and facets, and sets of nodes."""
    nodes, elements, faces, shift, parts = [], [], [], np.zeros(3), 0
    sets: dict[str, Sets] = {"nset": {}, "elset": {}}
    for keyword, options, data in _cards(_text(path, [])):
        if keyword == "node":
            width = len(_words(data.lstrip().partition("\n")[0]))
            table = np.array(_words(data), dtype=float).reshape(-1, width)[:, :4]
            nodes.append(np.pad(table, [(0, 0), (0, 4 - table.shape[1])]))
            _extend(sets["nset"], options.get("nset"), table[:, 0].astype(np.int64))
        elif keyword == "element":
            kind, count = _element(options.get("type", ""))
            table = np.array(_words(data), dtype=np.int64).reshape(-1, 1 + count)
            elements.append((kind, table))
            _extend(sets["elset"], options.get("elset"), table[:, 0])
        elif keyword in sets:
            labels = _labels(data, sets[keyword], "generate" in options)
            _extend(sets[keyword], options[keyword], labels)
        elif keyword == "surface" and options.get("type", "element").lower() == "element":
            faces += [
                (options["name"], *_words(line)) for line in data.splitlines() if line.strip()
            ]
        elif keyword == "instance":
            parts, moves = parts + 1, np.array(_words(data), dtype=float)
            if parts > 1 or len(moves) > 3:
                raise InputError(
                    "It has several instances, or a rotated one. Write it without parts and "
                    "assemblies, which is an option among the model's attributes."
                )
            shift[: len(moves)] = moves
    if not nodes:
        raise InputError("It has no *NODE block.")

    table = np.concatenate(nodes)
    known, first = np.unique(table[:, 0].astype(np.int64), return_index=True)
    if len(known) < len(table):
        raise InputError("Two nodes have the same number. Write it without parts and assemblies.")

    def rows_of(labels: np.ndarray) -> np.ndarray:
        if not (present := np.isin(labels, known)).all():
            raise InputError(f"An element has the node {labels[~present][0]}, which is missing.")
        return first[np.searchsorted(known, labels)]

    blocks = []
    for kind, cells in elements:
        corners, shape = rows_of(cells[:, 1:]), SHAPES[kind]
        tags = {
            name: np.flatnonzero(np.isin(cells[:, 0], np.concatenate(labels)))
            for name, labels in sets["elset"].values()
        }
        blocks.append(Block(kind, corners, {tag: rows for tag, rows in tags.items() if len(rows)}))
        for name, members, *side in faces:
            if side and re.fullmatch(rf"S[1-{len(shape.facets) or 1}]", side[0], re.I):
                chosen = corners[np.isin(cells[:, 0], _labels(members, sets["elset"]))]
                facets = shape.pick(chosen, shape.facets[int(side[0][1]) - 1])
                facet_kind = ("line", "triangle", "quad")[facets.shape[1] - 2]
                blocks.append(Block(facet_kind, facets, {name: np.arange(len(facets))}))
    node_sets = {
        name: rows_of(np.intersect1d(np.concatenate(labels), known))
        for name, labels in sets["nset"].values()
    }
    return table[:, 1:] + shift, blocks, node_sets


def _text(path: Path, files: list[Path]) -> str:
    def content(match: re.Match) -> str:
        file = path.parent / match[2].strip().replace("\\", "/")
        if file in files:
            raise InputError(f"{file.name} is included twice.")
        files.append(file)
        return ("" if match[1].lower() == "include" else f"{match[0]}\n") + _text(file, files)

    return _INPUT.sub(content, read_text(path).replace("\r", "\n"))


def _cards(text: str) -> Iterator[tuple[str, dict[str, str], str]]:
    """Each keyword in lower case, with its options and its lines of data."""
    text = re.sub(r"^[ \t]*\*\*.*\n?", "", text, flags=re.M)
    for card in re.split(r"^[ \t]*\*", text, flags=re.M)[1:]:
        head, _, data = card.partition("\n")
        keyword, *options = head.split(",")
        pairs = (option.partition("=") for option in options)
        yield (
            keyword.strip().lower(),
            {k.strip().lower(): v.strip('" \t\r') for k, _, v in pairs},
            data,
        )


def _words(data: str) -> list[str]:
    if '"' in data:
        return [word.strip('"') for word in re.findall(r'"[^"]*"|[^,\s]+', data)]
    return data.replace(",", " ").split()


def _element(name: str) -> tuple[str, int]:
    for pattern, shapes in _FAMILIES.items():
        if (match := re.match(pattern, name.upper())) and int(match[1]) in shapes:
            return shapes[int(match[1])], int(match[1])
    raise InputError(
        f"It has elements of the type {name}. Only solid triangles, quadrilaterals, tetrahedra "
        "and hexahedra can be used."
    )


def _labels(data: str, sets: Sets, generate: bool = False) -> np.ndarray:
    """Numbers and the members of named sets, or ranges of numbers."""
    if generate:
        ranges = [[*map(int, _words(line)), 1][:3] for line in data.splitlines() if line.strip()]
        return np.concatenate([np.arange(first, last + 1, step) for first, last, step in ranges])
    words = [data] if data.lower() in sets else _words(data)
    words = [word if word.lower() in sets else word.rpartition(".")[2] for word in words]
    parts = [np.array([word for word in words if word.isdigit()], dtype=np.int64)]
    for name in (word for word in words if not word.isdigit()):
        if name.lower() not in sets:
            raise InputError(f"The set {name} is used before it is defined.")
        parts += sets[name.lower()][1]
    return np.concatenate(parts)


def _extend(sets: Sets, name: str | None, labels: np.ndarray) -> None:
    if name:
        sets.setdefault(name.lower(), (name, []))[1].append(labels)
