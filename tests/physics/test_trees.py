import numpy as np
import pytest
from mpi4py import MPI

from femphys import InputError, fem
from femphys.physics import Tree, add_conduction, add_tree, at_points, over_regions


def drain(tree, viscosity=2.0, tip=3.0):
    """The flows in a tree with pressure 1 at its root, into a rod held at 0 throughout."""
    problem = fem.Problem(fem.box(MPI.COMM_SELF, [0], [100], [4]))
    fluid = problem.field("fluid")
    add_conduction(problem, fluid, 1.0)
    problem.fix(fluid, lambda x: x[0] > -1)
    pressure = add_tree(problem, "tree", tree, fluid, viscosity, tip, 1.0).pressure
    problem.observe("flow", fem.Values(pressure, tree.flow / viscosity))
    return fem.Simulation(problem).run()["flow"]


def test_an_uneven_tree_obeys_the_rules_of_series_and_parallel():
    tree = Tree([[7], [1], [0], [3], [9]], [(2, 1), (1, 3), (1, 0), (1, 4)], [2, 1, 3, 4], root=2)
    trunk, *branches = 128 * 2 * np.array([1, 2, 6, 8]) / (np.pi * np.array([2, 1, 3, 4]) ** 4)
    shares = 1 / (np.array(branches) + 1 / 3)
    total = 1 / (trunk + 1 / shares.sum())
    np.testing.assert_allclose(drain(tree), [total, *(total * shares / shares.sum())], rtol=1e-9)


def test_a_tree_of_131071_segments_has_the_resistance_of_its_generations():
    node = np.arange(1, 2**17)
    generation = np.log2(node).astype(int)
    points = np.append(0, generation + 1.0)[:, None]
    tree = Tree(points, np.column_stack([node // 2, node]), 0.8**generation)
    levels = np.arange(17)
    resistance = np.sum(256 / (np.pi * 0.8 ** (4 * levels)) / 2**levels) + 1 / (3 * 2**16)
    assert drain(tree)[0] == pytest.approx(1 / resistance, rel=1e-7)


@pytest.mark.parametrize(
    ("points", "segments", "diameters", "message"),
    [
        ([[0], [1], [2], [3]], [(0, 1), (2, 3)], 1, "Node 2 of the tree is not connected"),
        ([[0], [0]], [(0, 1)], 1, "Segment 0 of the tree has the length 0"),
        ([[0], [1]], [(0, 1)], -1, "diameter -1"),
        ([[0], [1]], [(1, 2)], 1, "numbered from 0 to 1"),
        ([[0], [110]], [(0, 1)], 1, r"tips of the tree 'tree' lie outside the mesh: \(110"),
    ],
)
def test_a_faulty_tree_is_refused(points, segments, diameters, message):
    with pytest.raises(InputError, match=message):
        drain(Tree(points, segments, diameters))


@pytest.mark.parametrize("seed", range(5))
def test_merging_keeps_the_flow_and_the_volume_of_a_random_tree(seed):
    rng, node = np.random.default_rng(seed), np.arange(1, 200)
    parents = np.where(rng.random(199) < 0.8, node - 1, rng.integers(0, node))
    numbers = rng.permutation(200)
    segments = rng.permuted(numbers[np.column_stack([parents, node])], axis=1)
    arrays = rng.uniform(0, 100, (200, 1)), segments, rng.uniform(1, 5, 199), numbers[0]
    whole, merged = Tree(*arrays), Tree(*arrays, merge=True)
    assert np.count_nonzero(np.bincount(merged.segments.ravel()) == 2) <= 1
    assert merged.root not in merged.segments[:, 1]
    flows = [(tree.incidence.T @ drain(tree))[tree.tips] for tree in (whole, merged)]
    np.testing.assert_allclose(*flows, rtol=1e-6)
    np.testing.assert_allclose(*(tree.lengths @ tree.diameters**2 for tree in (whole, merged)))


def test_merging_forgives_a_repeated_point():
    assert Tree([[0], [1], [1], [3]], [(0, 1), (1, 2), (2, 3)], 2, merge=True).lengths == [3]


def fed(domain, tip, links, sink):
    """The pressure at a tip that drives a unit flow through a body to a boundary held at 0."""
    problem = fem.Problem(domain)
    fluid, tree = problem.field("fluid"), Tree([np.add(tip, 1), tip], [(0, 1)], 1.0)
    add_conduction(problem, fluid, 1.0)
    problem.fix(fluid, sink)
    added = add_tree(
        problem, "tree", tree, fluid, 1.0, 4.0, root_flow=1.0, links=links(problem, tree, fluid)
    )
    problem.observe("pressure", fem.Values(added.pressure))
    problem.observe("links", added.link_flows)
    result = fem.Simulation(problem).run()
    assert result["links"].sum() == pytest.approx(1, rel=1e-7)
    return result["pressure"][1]


def test_a_tip_that_supplies_a_rod_converges_at_second_order():
    """-p'' = 4 (P - p) with p(0) = 0 and p'(1) = 0 carries the flow 2 P tanh 2."""
    rods = [fem.box(MPI.COMM_SELF, [0], [1], [cells]) for cells in (10, 20)]
    errors = [fed(rod, [0.3], over_regions, "xmin") - 0.5 / np.tanh(2) for rod in rods]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.02)


def test_in_3d_a_ball_converges_and_a_point_does_not():
    cubes = [fem.box(MPI.COMM_SELF, [0] * 3, [1] * 3, [n] * 3) for n in (4, 8, 16)]
    ball = [fed(c, [0.5] * 3, lambda *a: over_regions(*a, radius=0.3), "xmin") for c in cubes]
    point = [fed(c, [0.5] * 3, lambda _, *a: at_points(*a), "xmin") for c in cubes]
    assert (ball[1] - ball[0]) / (ball[2] - ball[1]) == pytest.approx(4, rel=0.15)  # h^2
    assert (point[2] - point[1]) / (point[1] - point[0]) == pytest.approx(2, rel=0.05)  # 1 / h


@pytest.mark.parametrize("cell_type", ["quadrilateral", "triangle"])
@pytest.mark.parametrize(
    ("limits", "areas"),
    [
        ({}, [0.4, 0.6]),
        ({"within": ["left"]}, [2 / 3, 1 / 3]),
        ({"radius": 0.05}, [np.pi / 400] * 2),
    ],
)
def test_each_tip_supplies_what_is_nearest_to_it(cell_type, limits, areas):
    left = {"left": lambda x: x[0] < 2 / 3}
    problem = fem.Problem(fem.box(MPI.COMM_SELF, [0, 0], [1, 1], [15, 15], cell_type, left))
    tree = Tree([[0.5, 2], [0.1, 0.4], [0.7, 0.4]], [(0, 1), (0, 2)], 1.0)
    links = over_regions(problem, tree, problem.field("fluid"), **limits)
    np.testing.assert_allclose(np.bincount(links.tip, links.volumes), areas, rtol=5e-3)
    np.testing.assert_allclose(np.bincount(links.tip, links.shares), 1)
