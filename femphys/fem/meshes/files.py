"""Reading meshes: .msh through Gmsh, VTU and XDMF through meshio, and Abaqus .inp."""

import contextlib
import re
import tempfile
import xml.etree.ElementTree as ET
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from femphys.core.errors import FemphysError, InputError, unknown_name
from femphys.core.tables import read_text
from femphys.fem.meshes import abaqus
from femphys.fem.meshes.data import SHAPES, Block, MeshData, assemble, kind_of

_USUAL_TAGS = ("gmsh:physical", "CellEntityIds", "name_to_read", "region", "tags")


def read_mesh(path: Path, tags: str | None = None, boundary_file: Path | None = None) -> MeshData:
    """The checked mesh of a file.

    In VTU and XDMF, `tags` names the array that numbers the regions and boundaries, and
    `boundary_file` may hold the facets, on the same nodes.
    """
    suffix = path.suffix.lower()
    with reading(path):
        if suffix in (".vtu", ".vtk", ".xdmf", ".xmf"):
            points, blocks = _tagged(path, tags)
            if boundary_file:
                same_points, facets = _tagged(boundary_file, None, tags)
                if not np.array_equal(same_points[:, :2], points[:, :2]):
                    raise InputError(f"{boundary_file.name} must have the same nodes.")
                blocks += facets
            return assemble(points, blocks)
        if suffix not in (".msh", ".inp"):
            raise InputError("A mesh must be a .msh, .xdmf, .vtu or .inp file.")
        if tags or boundary_file:
            raise InputError("It has its own groups: leave out `tags` and `boundary_file`.")
        return assemble(*(_gmsh(path) if suffix == ".msh" else abaqus.read(path)))


def files_behind(path: Path) -> list[Path]:
    """The other files that hold a mesh's content."""
    with reading(path):
        if path.suffix.lower() == ".inp":
            return abaqus.included(path)
        if path.suffix.lower() not in (".xdmf", ".xmf"):
            return []
        items = [i for i in ET.parse(path).iter("DataItem") if i.get("Format", "XML") != "XML"]
        return sorted({path.parent / (item.text or "").strip().split(":/")[0] for item in items})


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in an error. Gmsh and meshio raise all kinds on a damaged one."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (FemphysError, MemoryError):
        raise
    except Exception as error:
        cause = str(error) or "it is damaged, or of another format"
        raise InputError(f"{path} cannot be read: {cause}") from None


def _tagged(path: Path, array: str | None, usual: str | None = None) -> tuple[np.ndarray, list]:
    blocks, grids = [], _grids(path)
    arrays = {name for grid in grids for name in grid.cell_data}
    if array and array not in arrays:
        raise unknown_name("array of cell data", array, sorted(arrays))
    for grid in grids:
        chosen = array if array in grid.cell_data else _tag_array(grid, usual)
        for number, cells in enumerate(grid.cells):
            kind, tags = kind_of(cells.type), {}
            if chosen:
                values = np.ravel(grid.cell_data[chosen][number])
                tags = {f"{tag:.0f}": np.flatnonzero(values == tag) for tag in np.unique(values)}
                for name, group in grid.field_data.items():  # the names of Gmsh's groups
                    if np.size(group) == 2 and group[1] == SHAPES[kind].dimension:
                        tags[name] = np.flatnonzero(values == group[0])
            blocks.append(Block(kind, cells.data.astype(np.int64), tags))
    if len(grids) > 1:  # a later grid repeats cells of the first, which `assemble` merges
        blocks.sort(key=lambda block: bool(block.tags))
    return grids[0].points, blocks


def _tag_array(grid: Any, usual: str | None) -> str | None:
    whole = [
        name
        for name, parts in grid.cell_data.items()
        if all(part.size == len(part) and (part == np.rint(part)).all() for part in parts)
    ]
    known = [name for name in (usual, *_USUAL_TAGS) if name in whole]
    if len(whole) > 1 and not known:
        raise InputError(f'Its tags may be in {" or ".join(whole)}. Say: tags = "{whole[0]}".')
    return next(iter(known + whole), None)


def _grids(path: Path) -> list[Any]:
    import meshio

    if path.suffix.lower() in (".vtu", ".vtk"):
        return [getattr(meshio, path.suffix.lower()[1:]).read(str(path))]
    grids = ET.parse(path).findall("Domain/Grid[Topology]")
    if len(grids) < 2:
        return [meshio.xdmf.read(str(path))]

    # DOLFINx writes a grid for the mesh and one for each set of tags, and meshio reads only one.
    def values(parent: Any, tag: str) -> np.ndarray:
        import h5py

        item = parent.find(f"{tag}DataItem")
        if item.get("Format") != "HDF":
            shape = list(map(int, item.get("Dimensions").split()))
            return np.array(item.text.split(), dtype=float).reshape(shape)
        name, _, inner = item.text.strip().partition(":/")
        with h5py.File(path.parent / name) as file:
            return file[inner][()]

    def kind(grid: Any) -> str:
        return kind_of(grid.find("Topology").get("TopologyType").lower().removeprefix("poly"))

    points = values(grids[0], "Geometry/")
    return [
        meshio.Mesh(
            points,
            [(kind(grid), values(grid, "Topology/"))],
            cell_data={a.get("Name"): [values(a, "")] for a in grid.findall("Attribute")},
        )
        for grid in grids
    ]


def _gmsh(path: Path) -> tuple[np.ndarray, list[Block]]:
    with _as_gmsh_writes(path) as clean, _gmsh_model(clean) as model:
        labels, coordinates, _ = model.mesh.getNodes()
        order, blocks, top = np.argsort(labels), [], model.getDimension()
        for dimension, entity in model.getEntities():
            groups = model.getPhysicalGroupsForEntity(dimension, entity)
            names = [model.getPhysicalName(dimension, group) for group in groups]
            types, _, nodes = model.mesh.getElements(dimension, entity)
            if dimension == top > 1 and not len(types):
                word = "Volume" if top == 3 else "Surface"
                raise InputError(
                    f"{word} {entity} has no cells. Gmsh saves only those in physical groups: "
                    f"put it in a Physical {word}, or delete it."
                )
            for element, flat in zip(types, nodes, strict=True):
                name, _, _, count, *_ = model.mesh.getElementProperties(element)
                rows = order[np.searchsorted(labels, flat, sorter=order)].reshape(-1, count)
                tags = dict.fromkeys(
                    filter(None, [*names, *map(str, groups)]), np.arange(len(rows))
                )
                blocks.append(Block(kind_of(name.replace("Point", "vertex")), rows, tags))
    return coordinates.reshape(-1, 3), blocks


@contextlib.contextmanager
def _as_gmsh_writes(path: Path) -> Iterator[Path]:
    """A binary file itself, and otherwise a copy without an editor's line ends and encoding."""
    with path.open("rb") as file:
        is_binary = re.match(rb"\$MeshFormat\s+[\d.]+ 1 ", file.read(30))
    if is_binary:
        yield path
        return
    text = re.sub(r"\n\n+", "\n", read_text(path).replace("\r", "\n")).lstrip()
    if not text.startswith(("$MeshFormat", "$Comments")):  # Gmsh would run it as a script
        raise InputError("It does not start with $MeshFormat, as a mesh of Gmsh does.")
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, path.name)).write_bytes(text.encode())
        del text
        yield copy


@contextlib.contextmanager
def _gmsh_model(path: Path) -> Iterator[Any]:
    """The file as a model of its own, beside any that the user has open."""
    try:
        import gmsh
    except (ImportError, OSError) as error:
        raise FemphysError(
            f"Reading {path.name} needs Gmsh ({error}): `conda install -c conda-forge python-gmsh`."
        ) from None
    with contextlib.ExitStack() as stack:
        if gmsh.isInitialized():
            stack.callback(gmsh.model.setCurrent, gmsh.model.getCurrent())
        else:
            gmsh.initialize(readConfigFiles=False, interruptible=False)
            stack.callback(gmsh.finalize)
            gmsh.option.setNumber("General.Terminal", 0)
        gmsh.model.add("femphys")
        stack.callback(gmsh.model.remove)
        try:
            gmsh.merge(str(path))
        except Exception as error:  # which would name the copy
            raise ValueError(str(error).replace(str(path), path.name)) from None
        yield gmsh.model
