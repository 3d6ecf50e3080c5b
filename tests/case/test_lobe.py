from pathlib import Path

import numpy as np
import pytest

from femphys import InputError
from femphys.fem.meshes.files import read_mesh
from femphys.models import Case
from femphys.models.anatomy.lung import build
from femphys.models.anatomy.tetrahedra import outer_faces, volumes
from femphys.physics import Tree
from femphys.physics.tree_files import read_tree

STUDY = Path(__file__).parents[2] / "studies" / "lobe.toml"
# Millilitres and outlets of the full CT surfaces
CT = {
    "lul": (2134.4, 19),
    "lll": (1276.7, 12),
    "rul": (1696.2, 20),
    "rml": (747.2, 8),
    "rll": (1713.6, 24),
}
SHORT = {"time.end": 0.8, "time.steps": 4, "sensors": None, "sensors.air_volume.times": [0, 0.8]}
MULTIGRID = {"solver.direct_limit": 0}


def lobe(size=25, **changes):
    return Case(STUDY, {"make.settings.size": size} | SHORT).changed(changes)


def tidal(case):
    return np.diff(case()["air_volume"])[0]


def holds(corners, point):
    edges = (corners[:, 1:] - corners[:, :1]).swapaxes(1, 2)
    local = np.linalg.solve(edges, (point - corners[:, 0])[..., None])[..., 0]
    return ((local.min(axis=1) >= 0) & (local.sum(axis=1) <= 1)).any()


@pytest.mark.parametrize("size", [80, 35])
def test_the_lobes_keep_their_volumes_and_their_outlets(tmp_path, size):
    build(tmp_path, size, vessel_generations=2)
    mesh = read_mesh(tmp_path / "lung.msh")
    airway, artery = (
        Tree(*read_tree(tmp_path / f"{n}.npz"), merge=True) for n in ("airway", "artery")
    )
    assert len(airway.segments) == 165
    for name, (millilitres, outlets) in CT.items():
        cells = mesh.cells[mesh.regions[name]]
        sizes, corners = volumes(mesh.points, cells), mesh.points[cells]
        assert sizes.sum() / 1000 == pytest.approx(millilitres, rel=5e-3)
        assert sizes.min() > 1e-3 * sizes.max()
        # Cells that did not match would leave faces inside, and the surface would not close.
        edges = outer_faces(cells)[:, [(0, 1), (1, 2), (2, 0)]].reshape(-1, 2).tolist()
        assert sorted(edges) == sorted(edge[::-1] for edge in edges)
        for tree, count in ((airway, outlets), (artery, 4)):
            assert sum(holds(corners, tip) for tip in tree.points[tree.tips]) == count


def test_the_same_settings_give_the_same_files(tmp_path):
    for folder in "ab":
        build(tmp_path / folder, 20, "rml")
    assert len({(tmp_path / folder / "lung.msh").read_bytes() for folder in "ab"}) == 1
    np.testing.assert_array_equal(*(read_tree(tmp_path / f / "vein.npz")[0] for f in "ab"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"size": 0.007}, "from 1.5 to 80 mm"), ({"lobes": ["rlll"]}, "Did you mean 'rll'")],
)
def test_bad_settings_are_named(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        build(tmp_path, **settings)


def test_multigrid_and_the_whole_centre_line_give_what_factors_and_branches_give():
    expected = tidal(lobe())
    for changes in (MULTIGRID, {"trees.airway.merge": False}, {"solver.reuse": False}):
        assert tidal(lobe(**changes)) == pytest.approx(expected, rel=1e-6)


def test_the_tidal_volume_converges_and_krylov_iterations_stay_few():
    tidals, ratios = [], []
    for size in (40, 20, 10):
        case = lobe(size, **MULTIGRID)
        tidals.append(tidal(case))
        totals = case.simulation().totals
        ratios.append(totals["krylov_iterations"] / totals["newton_iterations"])
        assert totals["linearisations"] <= 4
    assert abs(tidals[2] - tidals[1]) < min(abs(tidals[1] - tidals[0]) / 2, 0.02 * tidals[2])
    assert 2 < ratios[2] < min(1.5 * ratios[1], 25)


@pytest.mark.parametrize("solver", [{}, MULTIGRID])
def test_a_prescribed_flow_is_what_the_air_gains(solver):
    case = lobe(**solver, **{"trees.airway": {"pressure": None, "flow": 2e5}})
    assert tidal(case) == pytest.approx(2e5 * 0.8, rel=1e-6)
    totals = case.simulation().totals
    assert totals["krylov_iterations"] < 15 * totals["newton_iterations"]


def test_a_lobe_whose_tips_are_closed_does_not_breathe():
    closed = {"rml": 1e-9, "elsewhere": 1}
    changes = {"make.settings.lobes": ["rml", "rll"], "trees.airway.conductance_per_volume": closed}
    case = lobe(60, **changes, **{"sensors.air_volume.integral_over": ["rml", "rll"]})
    middle, lower = np.diff(case()["air_volume"], axis=0)[0]
    assert lower > 1e4 and abs(middle) < 1e-4 * lower


def test_under_gravity_blood_between_equal_heads_is_at_rest(tmp_path):
    build(tmp_path, 80, "rll")
    artery, vein = (read_tree(tmp_path / f"{name}.npz")[0][0, 2] for name in ("artery", "vein"))
    weight, point = 1.05e-6 * 9810, [-81, -121, -176]
    changes = {"gravity": [0, 0, -9810], "solid.density": 1e-6, "air.density": 0}
    changes |= {"blood.density": 1.05e-6, "trees.vein.pressure": 2 + weight * (artery - vein)}
    at_start = {"points": [point], "times": [0]}
    sensors = {"artery_flow": {"times": [0]}, "blood_pressure": at_start, "displacement": at_start}
    result = lobe(**changes, sensors=sensors)()
    height = point[2] + result["displacement"][0, 0, 2]
    assert height < point[2] - 1 and abs(result["artery_flow"][0]) < 0.1  # 23,000 when it flows
    assert result["blood_pressure"][0, 0] == pytest.approx(2 + weight * (artery - height), rel=1e-6)


@pytest.mark.parametrize(
    ("airway", "message"),
    [
        ({"flow": 1}, "exactly one of pressure, flow"),
        ({"tips": "point"}, "`conductance_per_volume` does not go with"),
        ({"conductance_per_volume": "1 + x"}, "not with x, y or z"),
        ({"unit": "cm"}, "tips of the tree 'airway' lie outside the mesh"),
    ],
)
def test_a_faulty_tree_is_refused_by_name(airway, message):
    with pytest.raises(InputError, match=rf"trees\.airway.*{message}"):
        lobe(**{"trees.airway": airway})()


def test_petsc_takes_whole_numbers_and_names_a_bad_option():
    steps = {"solver.petsc.fieldsplit_displacement_mg_levels_ksp_max_it": 3}
    assert tidal(lobe(**MULTIGRID, **steps)) == pytest.approx(tidal(lobe()), rel=1e-6)
    with pytest.raises(InputError, match=r"PETSc cannot use.*gamgg"):
        lobe(**{"solver.petsc.fieldsplit_displacement_pc_type": "gamgg"})()


def test_two_ranks_agree_with_one(mpirun):
    changes = {"make.settings.size": 25} | SHORT | MULTIGRID
    expected = tidal(lobe())
    job = mpirun(
        "from mpi4py import MPI\nfrom femphys.models import Case\n"
        f"start, end = Case({str(STUDY)!r}, {changes}).on(MPI.COMM_WORLD)()['air_volume']\n"
        "if MPI.COMM_WORLD.rank == 0: print('tidal', end - start)"
    )
    assert float(job.stdout.split("tidal")[1].split()[0]) == pytest.approx(expected, rel=1e-6)
