import runpy
from pathlib import Path

import numpy as np
import pytest

from femphys import InputError, RunFailed
from femphys.models import LungPatch

BASELINE = Path(__file__).parents[2] / "benchmarks" / "baselines" / "lung_textbook.py"


def flat(result):
    return np.concatenate([np.ravel(values) for values in result.values()])


@pytest.mark.parametrize(("blood", "case"), [(True, "three_field"), (False, "two_field")])
def test_the_defaults_give_the_reference_values(reference, blood, case):
    expected, result = reference("lung_patch")["truth"][case], LungPatch(blood=blood)()
    assert list(result) == list(expected)
    for name in expected:
        np.testing.assert_allclose(result[name], expected[name], rtol=1e-7)


@pytest.mark.parametrize("cells", [14, pytest.param(50, marks=pytest.mark.slow)])
def test_it_equals_the_textbook_solver(cells):
    textbook = runpy.run_path(str(BASELINE))["Lung"](cells)
    for parameters in [(2, 2), (2, 40), (40, 2), (40, 40), (5, 9, -1.5), (5, 9, 0)]:
        textbook.solve(*parameters)
        np.testing.assert_allclose(
            flat(LungPatch(cells)(*parameters)), flat(textbook.observe()), rtol=1e-6
        )


def test_a_very_soft_lesion_solves_and_swells():
    soft = LungPatch()(young_diseased=0.05)
    assert soft["blood_fraction"][0] < 0.06 < soft["blood_fraction"][1]


def test_a_hopeless_modulus_fails_soon_and_leaves_no_trace():
    model = LungPatch(cells=20)
    before = flat(model(5, 20))
    with pytest.raises(RunFailed, match="step"):
        model(young_healthy=0.001)
    assert model.simulation().totals["newton_iterations"] < 60
    with pytest.raises(RunFailed, match="young_diseased = -1"):
        model(young_diseased=-1)
    np.testing.assert_array_equal(flat(model(5, 20)), before)
    model(3, 0.1, k_j=-1, poisson=0.2, air_permeability=1e-4)
    np.testing.assert_array_equal(flat(model(5, 20)), before)


def test_outputs_are_smooth_and_take_few_sweeps():
    model, x = LungPatch(cells=20), np.linspace(-1, 1, 16)
    values = np.array([flat(model(6 * 1.2**t, 12 / 1.3**t)) for t in x])
    fitted = np.polynomial.chebyshev.chebval(x, np.polynomial.chebyshev.chebfit(x, values, 7))
    np.testing.assert_allclose(fitted.T, values, rtol=2e-8)
    totals = model.simulation().totals
    assert totals["krylov_iterations"] < 75 and totals["linearisations"] == 1


def test_it_is_fully_coupled_and_blood_fraction_needs_k_j_to_see_stretch():
    coupling = LungPatch(cells=20).coupling()
    tissue = {"air_pressure", "blood_pressure", "displacement"}
    assert coupling.verdict == "fully coupled"
    assert not any(set(block) <= tissue for block in coupling.vanishing_blocks)
    assert ("airway", "displacement") in coupling.vanishing_blocks
    np.testing.assert_allclose(LungPatch(cells=20)(k_j=0)["blood_fraction"], 0.1, rtol=1e-13)


def test_sensors_move_and_whole_fields_agree_with_them():
    model = LungPatch(cells=20).with_sensors("displacement", {"x": [5, -1], "y": [-5, 2]})
    result, whole = model(4, 9), model.whole_fields(young_healthy=4, young_diseased=9)
    np.testing.assert_allclose(whole["points"][[0, 14], [20, 8]], [(5, -5), (-1, 2)])
    np.testing.assert_allclose(whole["displacement"][[0, 14], [20, 8]], result["displacement"])
    assert whole["blood_fraction"][8, 16] == pytest.approx(result["blood_fraction"][0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cells": 15}, "even"),
        ({"cells": 2.5}, "integer"),
        ({"blood": "no"}, "true or false"),
        ({"blood_points": [(0, 6)]}, r"\(0, 6\) lies outside"),
        ({"displacement_points": [1, 2]}, "pairs"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(InputError, match=message):
        LungPatch(**settings)


def test_two_ranks_agree_with_one(mpirun):
    mpirun("""
import femphys, numpy as np
from femphys.models import LungPatch
from mpi4py import MPI

for model, parameters in [(LungPatch(), (4, 20)), (LungPatch(cells=20), (6, 0.05))]:
    alone, split = model(*parameters), model.on(MPI.COMM_WORLD)(*parameters)
    for name in alone:
        np.testing.assert_allclose(split[name], alone[name], rtol=1e-6)
""")
