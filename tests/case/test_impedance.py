"""The complete electrode model on a disc with a round lung, against its Fourier series."""

import json

import meshio
import numpy as np
import pytest
from figures import below
from scipy import spatial

from femphys import InputError

RADIUS, THICKNESS, STRETCH = 100.0, 40.0, 0.1
CASE = f"""
[parameters]
chest = 3.5e-4
[mesh]
box = {{ lower = [-50, -50], upper = [50, 50], cells = [4, 4] }}
regions = {{ lung = "x > -50" }}
[solid]
law = "st_venant_kirchhoff"
young = 5
poisson = 0.3
[air]
fraction = 0.7
permeability = 1
viscosity = 1e-8
[[boundary]]
on = "surface"
displacement = ["{STRETCH} * t * x", "{STRETCH} * t * y"]
air_pressure = 0
[time]
end = 1
steps = 1
[impedance]
mesh = {{ file = "disc.msh", thickness = {THICKNESS} }}
conductivity = "chest"
[sensors.electrode_voltage]
"""


def write_disc(path, rings):
    """Sixteen electrodes cover half the rim, and the lung reaches half way to it."""
    polar = [(k / rings, np.pi * j / (4 * k)) for k in range(1, rings + 1) for j in range(8 * k)]
    r, angle = np.transpose([(0, 0), *polar])
    points = RADIUS * np.column_stack([r * np.cos(angle), r * np.sin(angle), 0 * r])
    cells = spatial.Delaunay(points[:, :2]).simplices
    rim = np.flatnonzero(r == 1)
    half_pitch = np.arange(len(rim)) * 32 // len(rim)
    edges = np.column_stack([rim, np.roll(rim, -1)])[half_pitch % 2 == 0]
    tags = [11 + half_pitch[half_pitch % 2 == 0] // 2, np.where(r[cells].max(axis=1) > 0.5, 2, 1)]
    groups = {"lung": (1, 2), "chest": (2, 2)} | {
        f"electrode_{n + 1}": (11 + n, 1) for n in range(16)
    }
    data = {"gmsh:physical": tags, "gmsh:geometrical": tags}
    mesh = meshio.Mesh(points, [("line", edges), ("triangle", cells)], {}, data, groups)
    meshio.gmsh.write(path, mesh, "2.2", binary=True)


def series(air_fraction, chest=0.35, tissue=0.6, contact=0.01, current=0.005, reach=0.5):
    """The adjacent voltages, in SI. Each mode e^(i n angle) on the rim draws its own current."""
    modes = 400
    radius, n = RADIUS / 1000, np.arange(-modes, modes + 1)
    lung = tissue * 2 * (1 - air_fraction) / (2 + air_fraction)
    echo = (chest - lung) / (chest + lung) * reach ** (2 * abs(n))
    drawn = 2 * np.pi * chest * abs(n) * (1 - echo) / (1 + echo)
    middles, width = 2 * np.pi * np.arange(16) / 16, np.pi / 16

    def over_electrodes(k):
        phases = np.exp(1j * k[:, None] * middles)
        return radius * width / contact * np.sinc(k * width / (2 * np.pi))[:, None] * phases

    products = over_electrodes(np.arange(-2 * modes, 2 * modes + 1)).sum(axis=1).real
    operator, contacts = np.diag(drawn) + products[n - n[:, None] + 2 * modes], over_electrodes(n)
    admittance = np.eye(16) * radius * width / contact
    admittance -= (contacts.conj().T @ np.linalg.solve(operator, contacts)).real
    currents = np.eye(16)[0] - np.eye(16)[1]
    potentials = np.linalg.lstsq(admittance, currents * current / (THICKNESS / 1000), 1e-10)[0]
    return np.tile(np.diff(potentials)[2:], (16, 1))


INFLATED = 1 - 0.3 / (1 + STRETCH) ** 2


@pytest.fixture
def disc(case, tmp_path):
    def read(rings=8, changes=None):
        write_disc(tmp_path / "disc.msh", rings)
        return case(CASE, changes)

    return read


@pytest.mark.parametrize("degree", [1, 2])
def test_voltages_converge_to_the_series(disc, degree):
    exact = series(INFLATED)
    errors = [
        abs(disc(rings, {"impedance.degree": degree})()["electrode_voltage"] / exact - 1).max()
        for rings in (8, 16, 32)
    ]
    assert np.all(np.log2(np.divide(errors[:-1], errors[1:])) > 1.7)
    what = f"Impedance of a disc against its series, degree {degree}"
    below(what, errors[-1], 3e-3 if degree == 1 else 3e-4)


def test_values_may_be_parameters_and_changes_are_from_the_start(disc):
    changes = {
        "parameters.contact": 1e4,
        "impedance": {"contact_impedance": "contact", "current": 1e-3, "degree": 2},
        "impedance.tissue_conductivity": 1e-3,
        "sensors.tidal": {"quantity": "electrode_voltage", "change": "relative", "times": [0, 1]},
        "sensors.rise": {"quantity": "electrode_voltage", "change": "absolute"},
    }
    model = disc(16, changes)
    fields = model(chest=2e-4, contact=1e5)
    start, end = (series(air, 0.2, 1, 0.1, 1e-3) for air in (0.7, INFLATED))
    np.testing.assert_allclose(fields["electrode_voltage"], end, rtol=2e-3)
    np.testing.assert_allclose(fields["rise"], end - start, atol=5e-3 * (end - start).max())
    np.testing.assert_allclose(fields["tidal"], [0 * end, end / start - 1], atol=2e-4)
    assert (model.units["rise"], model.units.get("tidal")) == ("V", None)
    assert {"chest", "contact"} <= {*model.coupling().sensor_parameters["tidal"]}


def write_image(path, radius, **changes):
    x = np.arange(-60, 60, 0.25)
    arrays = {"labels": np.hypot(x, x[:, None]) < radius, "names": ["lung"], "origin": [-60, -60]}
    arrays |= {"spacing": 0.25, **changes}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})


def test_a_segmentation_puts_a_border_within_cells(disc, tmp_path):
    write_image(tmp_path / "image.npz", 47)  # between the rings at 43.75 and 50
    found = disc(16, {"impedance": {"segmentation": "image.npz", "degree": 2}})()
    exact, at_a_ring = (series(INFLATED, reach=reach) for reach in (0.47, 0.5))
    assert abs(found["electrode_voltage"] / exact - 1).max() < abs(at_a_ring / exact - 1).max() / 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"spacing": None}, "lacks the array `spacing`"),
        ({"labels": [[0, 2]]}, "from 0 to 1"),
        ({"origin": [0, 0, 0]}, "2 entries"),
        ({"origin": [500, 500]}, "same origin and unit"),
        ({"labels": [[[1]]], "origin": [0, 0, 0]}, "must be in 2D"),
    ],
)
def test_a_faulty_segmentation_is_refused(disc, tmp_path, changes, message):
    write_image(tmp_path / "image.npz", 50, **changes)
    with pytest.raises(InputError, match=message):
        disc(4, {"impedance.segmentation": "image.npz"})()


def test_an_organ_has_its_own_conductivity(disc):
    with_organ = disc(8, {"impedance.organs.chest": 1e-4})()
    np.testing.assert_allclose(*(f["electrode_voltage"] for f in (with_organ, disc()(chest=1e-4))))


def test_an_uneven_lung_gives_reciprocal_voltages_on_any_ranks(disc, mpirun):
    changes = {"air.fraction": "0.6 + 0.003 * x + 0.001 * y"}
    alone = disc(8, changes)()["electrode_voltage"]
    assert not np.allclose(alone[:8], alone[8:], rtol=1e-3, atol=0)  # the mesh alone is symmetric
    drive, column = np.indices(alone.shape)
    swapped = alone[(drive + 2 + column) % 16, 12 - column]
    below("Impedance, departure from reciprocity", swapped / alone - 1, 1e-10)
    job = mpirun(f"""
from mpi4py import MPI
from femphys.models import Case
found = Case("case.toml", {changes}).on(MPI.COMM_WORLD)()["electrode_voltage"]
if MPI.COMM_WORLD.rank == 1:
    print(found.tolist())
""")
    np.testing.assert_allclose(json.loads(job.stdout), alone, rtol=1e-7)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"mesh.regions": {"lung": None, "left": "x > 0"}},
            "No region of the thorax is lung.*left",
        ),
        ({"impedance.electrodes": ["electrode_1", "electrode_2"]}, "4 to 256 electrodes"),
        ({"impedance.electrodes": ["electrode_1", "electrod_2"]}, "electrode_2"),
        ({"impedance.electrodes": [f"electrode_{n}" for n in (1, 2, 3, 1)]}, "touch"),
        ({"mesh.regions": {"lung": "x > 0", "right": "x < 0"}}, "Part of the lung.*right"),
        ({"impedance.organs.heart": 1e-3}, "heart"),
        ({"impedance.current": -1}, "not above 0"),
        ({"impedance.mesh.unit": "m"}, "same origin and unit"),
        ({"sensors.electrode_voltage.points": [[0, 0]]}, "not placed by `points`"),
    ],
)
def test_faults_are_named(disc, changes, message):
    with pytest.raises(InputError, match=message):
        disc(4, changes)()
