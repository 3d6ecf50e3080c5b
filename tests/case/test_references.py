"""Case files against 4C's regression values, and the series of Terzaghi and Mandel."""

from pathlib import Path

import numpy as np
import pytest
from figures import below
from mpi4py import MPI
from scipy import optimize

from femphys.models import Case, LungPatch
from femphys.models.case.simulate import simulate

FOUR_C = Path(__file__).parents[1] / "reference" / "4c"
# Air with a mobility of 1e-8 that cannot be compressed, in a skeleton with E = 1e4 and nu = 0.2
BIOT = """
[units]
length = "m"
pressure = "Pa"
[solid]
law = "neo_hookean"
young = 1e4
poisson = 0.2
degree = 2
[air]
fraction = 0.5
permeability = 1e-11
viscosity = 1e-3
[time]
start = "given"
[[boundary]]
on = "ymin"
displacement_y = 0
"""
CONSOLIDATION_TIME = 90.0


@pytest.mark.parametrize("name", "ABC")
def test_the_4c_cases_agree_and_conserve_both_fluids(reference, name):
    expected = reference("4c/expected")[name]
    outcome = simulate(Case(FOUR_C / f"{name}.toml"), MPI.COMM_SELF)
    errors = [abs(outcome.fields[key] - values).max() for key, values in expected["values"].items()]
    below(f"4C case {name}, largest difference", errors, expected["tolerance"])
    below(f"4C case {name}, volume balance", outcome.volume_balance, 1e-6)


def steps_through(times):
    """Steps that grow with time, which end at each of `times`."""
    return np.union1d(CONSOLIDATION_TIME * 2 * np.linspace(0, 1, 401) ** 2.5, times[:-1])


@pytest.mark.parametrize("storage", [0, 2e-5])
def test_terzaghi_column(reference, case, storage):
    """With compressible air, the same series holds for p / p0 over the time c t / H^2."""
    problem = reference("poroelasticity")["terzaghi"]
    expected, drained = problem["cases"]["incompressible"], -9e-5
    slower = 1 + storage / 9e-5
    points = [[0, 0.1 * z] for z in problem["z_over_H"]]
    times = slower * np.array(expected["t"][2:])
    changes = {
        "mesh.box": {"lower": [0, 0], "upper": [0.01, 0.1], "cells": [1, 40]},
        "time.times": slower * steps_through(expected["t"]),
        "air.bulk_modulus": 0.5 / storage if storage else None,
        "sensors.air_pressure": {"points": points, "times": times},
        "sensors.displacement": {"points": points[-1:], "times": times, "component": 1},
    }
    sides = '[[boundary]]\non = ["xmin", "xmax"]\ndisplacement_x = 0\n'
    top = '[[boundary]]\non = "ymax"\npressure = 10\nair_pressure = 0\n'
    result = case(BIOT + sides + top, changes)()
    settlement = drained * (1 - (1 - np.array(expected["U"][2:])) / slower)
    errors = (
        abs(result["air_pressure"] * slower - expected["p"][2:]).max() / expected["p0"],
        abs((result["displacement"][:, 0] - settlement) / drained).max(),
    )
    below(f"Terzaghi's column{', compressible air' * bool(storage)}, largest error", errors, 5e-3)


def test_mandel_slab(reference, case, tmp_path):
    """The plate moves as the series says, so its force is a result, and should stay at -1."""
    problem = reference("poroelasticity")["mandel"]
    expected = problem["cases"]["incompressible"]
    steps, ratio = steps_through(expected["t"]), 0.8 / 0.3
    r = np.array(
        [
            optimize.brentq(lambda r: np.tan(r) - ratio * r, start + 1e-3, start + np.pi / 2 - 1e-9)
            for start in np.pi * np.arange(400)
        ]
    )
    sc = np.sin(r) * np.cos(r)
    Q = np.exp(-np.outer(steps / CONSOLIDATION_TIME, r**2)) @ (sc / (r - sc))
    plate = 0.05 / (1e4 / 2.4 * 0.1) * (-0.4 + 0.5 * Q)
    np.testing.assert_allclose(np.interp(expected["t"], steps, plate), expected["u_y_top"], 1e-8)
    np.savetxt(tmp_path / "plate.csv", np.c_[steps, plate], header="time,u", delimiter=",")

    points, times = [[0.1 * x, 0] for x in problem["x_over_a"]], expected["t"][2:]
    changes = {
        "mesh.box": {"lower": [0, 0], "upper": [0.1, 0.05], "cells": [40, 1]},
        "time.times": steps,
        "sensors.air_pressure": {"points": points, "times": times},
        "sensors.displacement": {"points": points, "times": times, "component": 0},
        "sensors.force": {"on": "ymax", "times": times, "component": 1},
    }
    sides = """
[[boundary]]
on = "xmin"
displacement_x = 0
[[boundary]]
on = "xmax"
air_pressure = 0
pressure = 0
[[boundary]]
on = "ymax"
displacement_y = { file = "plate.csv" }
"""
    result = case(BIOT + sides, changes)()
    errors = (
        abs(result["air_pressure"] - expected["p"][2:]).max() / expected["p0"],
        abs(result["displacement"] - expected["u_x"][2:]).max() / expected["u_x_edge_undrained"],
        abs(result["force"] + 1).max(),
    )
    below("Mandel's slab, largest error", errors, 5e-3)
    assert result["air_pressure"][:, 0].max() > 1.09 * expected["p0"]  # the Mandel-Cryer rise


@pytest.mark.parametrize("start", ["given", "equilibrium"])
def test_the_patch_in_si_units_gives_the_same_answer(start):
    patch = LungPatch(cells=20).case.changed({"time.start": start, "sensors.airway_flow": {}})
    changes = {
        "units": {"length": "m", "pressure": "Pa"},
        "parameters": {
            "young_healthy": {"value": 6e3, "unit": "Pa"},
            "young_diseased": {"value": 12e3, "unit": "Pa"},
            "air_permeability": {"value": 1.2e-9, "unit": "m^2"},
            "blood_permeability": {"value": 1.5e-10, "unit": "m^2"},
        },
        "mesh": {"box": {"lower": [-5e-3] * 2, "upper": [5e-3] * 2}, "thickness": 1e-3},
        "mesh.regions.diseased": "x > 2e-3 and -2.2e-3 < y < 0",
        "air": {"viscosity": 1.5e-5, "bulk_modulus": 1e15},
        "blood": {"viscosity": 4e-3, "pressure": 650},
        "boundary": [
            {"on": "ymax", "displacement_y": 0},
            {"where": "x == 0 and y == 5e-3", "displacement_x": 0},
        ],
    }
    for name, tree in patch.tables.trees.items():
        changes[f"trees.{name}"] = {
            "unit": "mm",
            "pressure": f"1e3 * ({tree.pressure.text})",
            "tip_conductance": 1e-12 * float(tree.tip_conductance.text),
        }
    for name in ("displacement", "blood_fraction"):
        changes[f"sensors.{name}.points"] = 1e-3 * np.array(patch.tables.sensors[name].points)
    mm, si = (simulate(each, MPI.COMM_SELF) for each in (patch, patch.changed(changes)))
    factors = {"displacement": 1e3, "blood_fraction": 1, "airway_flow": 1e9}
    errors = [abs(f * si.fields[name] / mm.fields[name] - 1).max() for name, f in factors.items()]
    below(f"Lung patch ({start} start), m and Pa against mm and kPa", errors, 1e-6)
    balances = mm.volume_balance, si.volume_balance
    below(f"Lung patch ({start} start), volume balance", balances, 1e-6)
