import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI

from femphys import InputError, fem

CELLS = {"triangle": 2, "quadrilateral": 2, "tetrahedron": 3, "hexahedron": 3}


@pytest.mark.parametrize("cell_type", CELLS)
@settings(max_examples=5)
@given(seed=st.integers(0, 99), size=st.sampled_from([1e-7, 1.0, 1e5]))
def test_points_in_distorted_cells_return_a_linear_field_in_any_unit(cell_type, seed, size):
    dimension, rng = CELLS[cell_type], np.random.default_rng(seed)
    domain = fem.box(MPI.COMM_SELF, [0] * dimension, [size] * dimension, [3] * dimension, cell_type)
    x = domain.mesh.geometry.x[:, :dimension]
    x += 0.07 * size * rng.uniform(-1, 1, x.shape) * (abs(x / size - 0.5) < 0.4)
    problem = fem.Problem(domain)
    field, slope = problem.field("f"), rng.normal(size=dimension) / size
    field.values[:] = field.coordinates()[:, :dimension] @ slope
    points = np.vstack([size * rng.random((20, dimension)), x])
    np.testing.assert_allclose(fem.AtPoints(field, points).read(problem), points @ slope, atol=1e-9)
    np.testing.assert_allclose(field.weights_at(points) @ field.values, points @ slope, atol=1e-9)

    # Around the box, the nearest point is found by clipping each coordinate.
    around = np.clip(rng.uniform(-1, 2, (40, dimension)), -0.008, 1.008) * size
    expected = around.clip(0, size) @ slope
    np.testing.assert_allclose(fem.AtPoints(field, around).read(problem), expected, atol=1e-5)
    with pytest.raises(InputError, match=re.escape(f"by {0.1 * size:.3g}.")):
        fem.AtPoints(field, [[1.1 * size] + [0.4 * size] * (dimension - 1)])


def test_a_point_may_lie_outside_by_a_twentieth_of_its_own_nearest_cell():
    domain = fem.box(MPI.COMM_SELF, [0], [1], [10])
    domain.mesh.geometry.x[:] **= 2  # the first cell is 0.01 long, and the last 0.19
    field = fem.Problem(domain).field("f")
    weights = field.weights_at([[-0.00049], [1.0094]])
    np.testing.assert_allclose(weights @ field.coordinates()[:, 0], [0, 1], atol=1e-12)
    with pytest.raises(InputError, match=r"\(-0.00051,\) by 0.00051, \(1.0096,\) by 0.0096\."):
        field.weights_at([[-0.00051], [1.0096]])


def test_points_outside_the_mesh_are_named():
    field = fem.Problem(fem.box(MPI.COMM_SELF, (0, 0), (1, 1), (2, 2))).field("f")
    with pytest.raises(InputError, match=r"sensors lie outside the mesh: \(1.5, 0.5\) by 0.5\."):
        fem.AtPoints(field, [(0.5, 0.5), (1.5, 0.5)])
    with pytest.raises(InputError, match="2 finite coordinates"):
        fem.AtPoints(field, [(0.5, 0.5, 0.5)])


def test_missing_and_empty_parts_are_refused_with_those_present():
    regions = {"near": lambda x: x[0] < 0.5, "beyond": lambda x: x[0] > 2}
    domain = fem.box(MPI.COMM_SELF, [0], [1], [4], regions=regions)
    with pytest.raises(InputError, match=r"'beyond' holds no part of the mesh.*: near\."):
        domain.dx("beyond")
    with pytest.raises(InputError, match=r"Unknown boundary 7.*xmin, xmax"):
        domain.ds(7)


def test_a_boundary_inside_the_body_has_no_surface_integral():
    mesh = fem.box(MPI.COMM_SELF, [0], [1], [2]).mesh
    inner = np.flatnonzero(np.diff(mesh.topology.connectivity(0, 1).offsets) == 2)
    with pytest.raises(InputError, match="'middle' has no facet on the surface"):
        fem.Domain(mesh, boundaries={"middle": inner}).ds("middle")
