"""Meshes of the box [0, 2] x [0, 1] (x [0, 1]) in each format, whose parts have known sizes."""

import contextlib
import itertools

import dolfinx
import gmsh
import meshio
import numpy as np
import pytest
from mpi4py import MPI

from femphys import InputError, fem
from femphys.fem.meshes.distribution import distribute, facet_nodes
from femphys.fem.meshes.files import files_behind, read_mesh
from femphys.fem.support import isolated, require_held

SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0.5, 0.5)])
FAN = np.array([(0, 1, 4), (1, 2, 4), (2, 3, 4), (3, 0, 4)])


@contextlib.contextmanager
def halves(dimension, boxes=False, order=1):
    """Two halves, meshed, with no groups yet. The right one runs clockwise in 2D."""
    gmsh.initialize(interruptible=False)
    gmsh.option.setNumber("General.Terminal", 0)
    occ = gmsh.model.occ
    if dimension == 2:
        parts = [occ.addRectangle(x, 0, 0, 1, 1) for x in (0, 1)]
    else:
        parts = [occ.addBox(x, 0, 0, 1, 1, 1) for x in (0, 1)]
    occ.fragment([(dimension, parts[0])], [(dimension, parts[1])])
    occ.synchronize()
    gmsh.model.mesh.setSize(gmsh.model.getEntities(0), 0.5)
    if boxes:
        gmsh.model.mesh.setTransfiniteAutomatic()
    gmsh.model.mesh.generate(dimension)
    gmsh.model.mesh.setOrder(order)
    if dimension == 2:
        gmsh.model.mesh.reverse([(2, 2)])
    try:
        yield gmsh.model
    finally:
        gmsh.finalize()


def tag(model, dimension):
    end = model.getEntitiesInBoundingBox(1.9, -1, -1, 3, 2, 2, dimension - 1)
    model.addPhysicalGroup(dimension, [1], 1, "left")
    model.addPhysicalGroup(dimension, [2], 2, "right")
    model.addPhysicalGroup(dimension - 1, [entity for _, entity in end], 1, "end")


def check(path, left, end, **options):
    """The left half and the end at x = 2 hold exactly the cells and facets that lie there."""
    mesh, regions, boundaries = distribute(MPI.COMM_SELF, lambda: read_mesh(path, **options))
    domain, x = fem.Domain(mesh, regions, boundaries), mesh.geometry.x
    assert mesh.geometry.dim == domain.dimension
    np.testing.assert_array_equal(domain.cells(left), domain.cells_where(lambda x: x[0] < 1))
    np.testing.assert_array_equal(domain.facets(end), domain.facets_where(lambda x: x[0] > 1.999))
    if not mesh.ufl_cell().is_simplex:  # with its corners in the wrong order, a facet is twisted
        corners = x[facet_nodes(mesh, domain.facets(end))]
        np.testing.assert_allclose(np.ptp(corners[..., 0]), 0, atol=1e-9)
        cells = x[mesh.geometry.dofmaps[0]]
        np.testing.assert_allclose(cells[:, 0] + cells[:, 3], cells[:, 1] + cells[:, 2], atol=1e-9)
    return domain


@pytest.mark.parametrize("boxes", [False, True])
@pytest.mark.parametrize("dimension", [2, 3])
def test_every_format_and_cell_type(tmp_path, dimension, boxes):
    with halves(dimension, boxes) as model:
        tag(model, dimension)
        gmsh.write(str(tmp_path / "mesh.msh"))
        gmsh.option.setNumber("Mesh.SaveGroupsOfNodes", 1)
        gmsh.write(str(tmp_path / "mesh.inp"))
    domain = check(tmp_path / "mesh.msh", "left", "end")
    check(tmp_path / "mesh.msh", "1", "1")
    check(tmp_path / "mesh.inp", "left", "end")

    converted = meshio.gmsh.read(tmp_path / "mesh.msh")
    converted = meshio.Mesh(converted.points, converted.cells, cell_data=converted.cell_data)
    for name in ("mesh.vtu", "mixed.xdmf"):
        converted.write(tmp_path / name)
        check(tmp_path / name, "1", "1")
    for name, wanted in (("cells", dimension), ("facets", dimension - 1)):
        kind = next(block.type for block in converted.cells if block.dim == wanted)
        tags = {"marker": [converted.get_cell_data("gmsh:physical", kind)]}
        cells = {kind: converted.get_cells_type(kind)}
        meshio.Mesh(converted.points, cells, cell_data=tags).write(tmp_path / f"{name}.xdmf")
    check(tmp_path / "cells.xdmf", "1", "1", boundary_file=tmp_path / "facets.xdmf")
    assert files_behind(tmp_path / "cells.xdmf") == [tmp_path / "cells.h5"]

    mesh = domain.mesh
    with dolfinx.io.XDMFFile(MPI.COMM_SELF, tmp_path / "dolfinx.xdmf", "w") as file:
        file.write_mesh(mesh)
        for level, entities in ((0, domain.cells("left")), (1, domain.facets("end"))):
            tags = dolfinx.mesh.meshtags(mesh, dimension - level, entities, 7)
            tags.name = f"tags{level}"
            file.write_meshtags(tags, mesh.geometry)
    check(tmp_path / "dolfinx.xdmf", "7", "7")


@pytest.mark.parametrize(
    "options", [{"MshFileVersion": 2.2}, {"Binary": 1}, {"SaveAll": 1, "SaveParametric": 1}]
)
def test_gmsh_files_with_cells_in_two_groups_and_of_second_order(tmp_path, options):
    with halves(3, order=2) as model:
        tag(model, 3)
        model.addPhysicalGroup(3, [1, 2], 9)
        for name, value in options.items():
            gmsh.option.setNumber(f"Mesh.{name}", value)
        gmsh.write(str(tmp_path / "mesh.msh"))
        count = len(model.mesh.getElementsByType(11)[0])
        domain = check(tmp_path / "mesh.msh", "left", "end")
        assert len(model.getPhysicalGroups()) == 4  # the user's own model is untouched
    assert len(domain.cells("9")) == len(domain.mesh.geometry.dofmaps[0]) == count


@pytest.mark.parametrize(
    ("dimension", "groups", "message"),
    [
        (2, [(1, 1)], "Surface 1 has no cells"),
        (3, [(2, 1)], "Volume 1 has no cells.*Physical Volume"),
        (3, [(3, 1)], "Volume 2 has no cells"),
    ],
)
def test_cells_that_gmsh_left_out_are_missed(tmp_path, dimension, groups, message):
    with halves(dimension) as model:
        for level, entity in groups:
            model.addPhysicalGroup(level, [entity])
        gmsh.write(str(tmp_path / "mesh.msh"))
    with pytest.raises(InputError, match=message):
        read_mesh(tmp_path / "mesh.msh")


def test_an_abaqus_deck_with_parts_surfaces_and_an_include(tmp_path):
    (tmp_path / "nodes.inp").write_text("11, -1., 0.\n12, 0., 0.\n13, 1., 0.\n")
    deck = """*Heading
** a comment, *Node
*Part, name=Slab
*Node
*Include, input=nodes.inp
*NODE, NSET=Top
21, -1., 1.
22, 0., 1.
23, 1., 1.
*Element, type=CPE4R
5, 11, 12, 22, 21
6, 12, 13,
   23, 22
*Elset, elset="Left half", generate
5, 5, 1
*End Part
*Instance, name=Slab-1, part=Slab
1., 0., 0.
*Elset, elset=_End_S2, internal, instance=Slab-1
6,
*Surface, type=ELEMENT, name=End
_end_s2, S2
*Node Output
U, RF
"""
    (tmp_path / "deck.inp").write_bytes(deck.replace("\n", "\r\n").encode())
    assert len(check(tmp_path / "deck.inp", "Left half", "End").facets("Top")) == 2
    assert files_behind(tmp_path / "deck.inp") == [tmp_path / "nodes.inp"]


@pytest.mark.parametrize(
    ("points", "cells", "message"),
    [
        (
            [*SQUARE[:4], (1.5, 0.5)],
            {"triangle": FAN},
            r"cell at \(1.167, 0.5\), number 2 .* inverted",
        ),
        ([*SQUARE[:4], (1, 0.5)], {"triangle": FAN}, "number 2 of the body, is inverted or flat"),
        (SQUARE, {"quad": [(0, 1, 3, 2)]}, "inverted"),
        (
            SQUARE,
            {"quad": [(0, 1, 2, 4)], "triangle": FAN[2:]},
            "mixes .*quadrilateral and triangle",
        ),
        (np.eye(6, 3), {"wedge": [range(6)]}, "cells of the type wedge"),
        (np.eye(3), {"triangle": [range(3)]}, "surface that does not lie in a plane"),
        (SQUARE, {"line": [(0, 1)]}, "no triangles"),
        (SQUARE, {"triangle": FAN, "line": [(0, 2)]}, "boundary '1' has facets that are no side"),
    ],
)
def test_bad_meshes_are_refused_by_name(tmp_path, points, cells, message):
    cells = {kind: np.array(rows) for kind, rows in cells.items()}
    tags = {"tags": [np.ones(len(rows), dtype=int) for rows in cells.values()]}
    meshio.Mesh(np.array(points, dtype=float), cells, cell_data=tags).write(tmp_path / "bad.vtu")
    with pytest.raises(InputError, match=f"bad.vtu: .*{message}"):
        read_mesh(tmp_path / "bad.vtu")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ends", [["\r"], ["\n", "\r\n"], ["\n\n"]])
def test_a_gmsh_file_that_an_editor_saved_gives_the_same_mesh(tmp_path, ends, encoding):
    with halves(2) as model:
        tag(model, 2)
        gmsh.write(str(path := tmp_path / "mesh.msh"))
    clean, lines = read_mesh(path), zip(path.read_text().splitlines(), itertools.cycle(ends))
    path.write_bytes("".join(map("".join, lines)).encode(encoding))
    np.testing.assert_equal(vars(read_mesh(path)), vars(clean))


@pytest.mark.parametrize("suffix", ["msh", "vtu", "xdmf", "inp", "stl"])
@pytest.mark.parametrize("text", ["", "Point(1) = {0, 0, 0};", "$MeshFormat\n4.1 0 8\n$End"])
def test_a_damaged_file_is_named(tmp_path, suffix, text):
    (tmp_path / f"bad.{suffix}").write_text(text)
    with pytest.raises(InputError, match=f"bad.{suffix}"):
        read_mesh(tmp_path / f"bad.{suffix}")


def test_each_piece_of_a_mesh_must_be_held(tmp_path):
    points, cells = np.vstack([SQUARE, SQUARE + 2]), np.vstack([FAN, FAN + 5])
    meshio.Mesh(points, {"triangle": cells}).write(tmp_path / "two.vtu")
    mesh, *_ = distribute(MPI.COMM_SELF, lambda: read_mesh(tmp_path / "two.vtu"))
    problem = fem.Problem(fem.Domain(mesh, boundaries={"far": lambda x: x[0] > 1.5}))
    u = problem.displacement()
    problem.fix(u, lambda x: x[0] < 0.1)
    require_held(problem, u, normal_springs=["far"])
    with pytest.raises(InputError, match=r"piece of the mesh around \(2.5, 2.5\) is not held"):
        require_held(problem, u)
    problem.fix(p := problem.field("pressure"), "far")
    near = problem.domain.cells_where(lambda x: x[0] < 1.5)
    np.testing.assert_array_equal(np.flatnonzero(isolated(problem, p)), near)


def test_a_domain_is_read_with_its_parts_by_name_number_or_list(tmp_path):
    with halves(2) as model:
        model.addPhysicalGroup(2, [1], 7, name="left")
        model.addPhysicalGroup(2, [2], 8, name="right")
        gmsh.write(str(tmp_path / "box.msh"))
    ends = {"start": lambda x: x[0] < 1e-9, "end": lambda x: x[0] > 6 - 1e-9}
    domain = fem.read_domain(MPI.COMM_SELF, str(tmp_path / "box.msh"), 3, boundaries=ends)
    problem = fem.Problem(domain)
    sizes = [
        1 * domain.dx(7),
        1 * domain.dx(["left", 8]),
        1 * domain.ds(["start", "end"]),
        domain.by_region({"left": 1, "right": 2}) * domain.dx(),
    ]
    assert [fem.Integral(size).read(problem) for size in sizes] == pytest.approx([9, 18, 6, 27])
    with pytest.raises(InputError, match="Some cells lie in none of left"):
        domain.by_region({"left": 1})
    with pytest.raises(InputError, match="It spans x from 0 to 6, y from 0 to 3"):
        fem.AtPoints(problem.field("f"), [(7, 1)])
    with pytest.raises(InputError, match="There is no file"):
        fem.read_domain(MPI.COMM_SELF, tmp_path / "none.msh")
