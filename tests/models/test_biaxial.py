"""The biaxial sheet, against the independent solver behind tests/reference/biaxial.json."""

import subprocess
import sys

import numpy as np
import pytest
from figures import below
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from femphys import InputError
from femphys.models import Biaxial


@pytest.fixture(scope="module")
def known(reference):
    return reference("biaxial")


def test_stresses_match_the_closed_form(known):
    for row in known["stress_from_stretch"]["rows"]:
        sheet = Biaxial(tension_only=row["tension_only"])
        stress = sheet.stress_at(row["l1"], row["l2"], row["k1"], row["k2"])
        assert stress == pytest.approx(row["sigma11_sigma22"], rel=1e-8)


def test_strains_match_the_reference(known):
    errors = []
    for row in known["strains"]["rows"]:
        sheet = Biaxial([row["angle"]], tension_only=row["tension_only"])
        strain = sheet(k1=row["k1"], k2=row["k2"])["strain"][0, known["strains"]["load_indices"]]
        errors.append(strain.T - [row["e1"], row["e2"]])
        assert sheet.stresses[0, -1] == pytest.approx(row["end_stress"])
    below("Biaxial strains against an independent solver", errors, 1e-8)


def test_the_fibre_strain_changes_sign_at_the_reference_angle(known):
    def end_strain(angle, row):
        return Biaxial([angle])(row["k1"], row["k2"])["strain"][0, -1, 0]

    for row in known["e1_sign_change"]["rows"]:
        assert optimize.brentq(end_strain, 0, 90, row) == pytest.approx(row["angle"], abs=0.01)


@given(st.floats(0.1, 1e3), st.floats(0.1, 300), st.floats(0, 1 / 3), st.floats(0, 90))
def test_strains_bear_the_load_even_in_a_few_steps(k1, k2, kappa, angle):
    sheet = Biaxial([angle], loads=4)
    stretches = 1 + sheet(k1, k2, kappa)["strain"][0, -1]
    assert sheet.stress_at(*stretches, k1, k2, kappa) == pytest.approx(
        sheet.stresses[0, -1], abs=1e-6
    )


def test_a_batch_equals_single_calls_and_bad_parameters_give_nan():
    sheet = Biaxial(angles=[12, 60])
    batch = sheet(k1=np.array([50, -1, 8]), k2=np.array([40, 40, 70]))["strain"]
    assert batch.shape == (3, 2, 100, 2)
    assert np.array_equal(batch[2], sheet(k1=8, k2=70)["strain"])
    assert np.isnan(batch[1]).all()


@pytest.mark.parametrize(
    "settings",
    [{"angles": [120]}, {"angles": []}, {"angles": "x"}, {"loads": 1}, {"max_stress": 0}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Biaxial(**settings)


def test_it_needs_no_finite_elements():
    script = (
        "import sys; sys.modules['ufl'] = sys.modules['dolfinx'] = None\n"
        "from femphys.models import Biaxial; Biaxial([0])(50, 40)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_one_finite_element_agrees():
    """Dead loads that equal the sheet's Cauchy stresses must give the sheet's strains."""
    pytest.importorskip("dolfinx")
    from mpi4py import MPI

    from femphys import fem, physics

    sheet = Biaxial([30], max_stress=20)
    strain = sheet(k1=20, k2=10)["strain"][0, -1]
    loads = sheet.stresses[0, -1] / (1 + strain)
    problem = fem.Problem(fem.box(MPI.COMM_SELF, (0, 0, 0), (1, 1, 1), [1, 1, 1]))
    bulk_modulus = problem.parameter("bulk_modulus")
    u = problem.displacement()
    physics.add_solid(problem, u, physics.GasserOgdenHolzapfel(20.0, 10.0, 0.1, 1.0, bulk_modulus))
    for axis, name in enumerate("xyz"):
        problem.fix(u, f"{name}min", component=axis)
    physics.add_traction(problem, u, "xmax", (loads[0] * problem.time, 0, 0))
    physics.add_traction(problem, u, "ymax", (0, loads[1] * problem.time, 0))
    problem.step_through(np.linspace(0, 1, 41))
    problem.observe("corner", fem.AtPoints(u, [(1, 1, 1)]))
    simulation = fem.Simulation(problem)
    soft, stiff = (simulation.run({"bulk_modulus": b})["corner"][0, :2] for b in (2e3, 4e3))
    simulation.close()
    assert 2 * stiff - soft == pytest.approx(strain, abs=1e-5)  # at an infinite bulk modulus
