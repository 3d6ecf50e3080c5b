"""The gases with physical defaults: closed forms, bounds, conservation and the CT lungs."""

import pickle
from pathlib import Path

import hypothesis
import meshio
import numpy as np
import pytest
from figures import below
from hypothesis import strategies as st
from mpi4py import MPI
from scipy import optimize, spatial, special

from femphys import InputError, fem
from femphys.models import Case
from femphys.models.case.simulate import simulate
from femphys.physics.gas_laws import Hill

LOBE = Path(__file__).parents[2] / "studies" / "lobe.toml"
PARTS, GASES = ("air", "blood", "airway", "artery", "vein"), ("o2", "co2")
TISSUE = """
[solid]
law = "neo_hookean"
young = 3
poisson = 0.3
[air]
fraction = 0.7
permeability = 1e-4
viscosity = 2e-8
[blood]
fraction = 0.1
permeability = 1e-4
viscosity = 4e-6
pressure = 1.5
k_p = 0
[gas]
"""
RIGID = TISSUE + '[[boundary]]\nwhere = "x > -1"\ndisplacement = 0\n'


def tree(fluid, root, *tips, **keys):
    points = [root, np.mean([root, *tips], axis=0), *tips]
    segments = [[0, 1], *([1, 2 + n] for n in range(len(tips)))]
    return {"fluid": fluid, "points": points, "segments": segments, "diameter": 2} | keys


def totals(times):
    kinds = ("volume", "flow")
    return {f"{p}_{g}_{kind}": {"times": times} for p in PARTS for g in GASES for kind in kinds}


def imbalance(result, times, gas):
    """The largest gap between gain and inflow so far, as a share of the gas held."""
    held, inflow = (sum(result[f"{p}_{gas}_{k}"] for p in PARTS) for k in ("volume", "flow"))
    return abs(held[1:] - held[0] - np.cumsum(np.diff(times) * inflow[1:])).max() / held.max()


@hypothesis.given(st.floats(1.01, 9), st.floats(-6, 3), st.sampled_from([0, 1e-3, 10]))
def test_the_hill_curve_is_inverted(exponent, log_pressure, extra):
    hill, pressure = Hill(2.1e-4, 0.25, 3.6, exponent), 10**log_pressure
    found = hill.pressure(hill.content(pressure) + extra * pressure, extra)
    assert found == pytest.approx(pressure, rel=1e-9)


@pytest.mark.parametrize(("unit", "kpa"), [("kPa", 1), ("mmHg", 7.500615758)])
def test_uniform_tissue_reaches_the_ventilation_perfusion_balance(case, unit, kpa):
    """Fresh air and venous blood pass through 2 mL. The balances are solved here by SciPy."""
    ventilation, perfusion, volume = 40, 40, 2000

    def contents(o2, co2):
        S = o2**3 / (o2**3 + 3.6**3)
        beta = 0.0301 * 2.226 * (1 + 10**1.252) * (1 - 0.02924 * 18.2 / (2.244 - 0.422 * S) / 1.388)
        return np.array([2.1e-4 * o2 + 0.25 * S, beta / 100 * co2 / 0.133322])

    def balances(pressures):
        air, blood = pressures.reshape(2, 2)
        uptake = volume * np.array([5.38 * 2.1e-4, 0.02722]) * (air - blood)
        from_air = ventilation * ([19.9, 0.04] - air) / 101.3 * 273.15 / 310.15
        return [
            *(from_air - uptake),
            *(perfusion * (contents(*blood) - contents(5.3, 6.1)) - uptake),
        ]

    expected = optimize.fsolve(balances, [13, 5, 12, 5], xtol=1e-12)
    ends = [[5, -5], [5, 5]]
    names = [f"{part}_{gas}_pressure" for part in ("outlet", "vein") for gas in GASES]
    changes = {
        "units": {"pressure": unit},
        "mesh": {"box": {"lower": [0, 0], "upper": [10, 10], "cells": [2, 2]}, "thickness": 20},
        "time.times": np.r_[0, 3.0 ** np.arange(12)],
        "trees": {
            "airway": tree("air", *ends, flow=ventilation, tip_conductance=1e7),
            "outlet": tree("air", *ends, pressure=0, tip_conductance=1e7),
            "artery": tree("blood", *ends, flow=perfusion, tip_conductance=100),
            "vein": tree("blood", *ends, pressure=1, tip_conductance=100),
        },
        "sensors": {name: {} for name in [*names, "vein_saturation", "artery_o2_volume"]},
    }
    result = case(RIGID, changes)()
    found = np.array([result[name] for name in names]) / kpa
    below(f"Gases against the ventilation-perfusion balance, in {unit}", found / expected - 1, 1e-6)
    assert result["vein_saturation"] == pytest.approx(1 / (1 + (3.6 / expected[2]) ** 3), 1e-6)
    assert result["artery_o2_volume"] == pytest.approx(10 * np.pi * contents(5.3, 6.1)[0], 1e-6)
    assert found[2:] == pytest.approx(found[:2], rel=0.1)  # blood leaves near alveolar values


def test_a_front_converges_to_the_closed_form_on_a_stretched_strip(case):
    """Advection and diffusion in a half line with a flux at its inlet, by the error function."""
    D, t, X = 17.6, 1.0, np.arange(0, 20, 2.0)
    air_fraction = 1 - 0.2 / 1.25 - 0.1 / 1.25 ** (2 / 3)
    v = 1e-4 / 2e-8 * 0.05 / 50 / air_fraction
    ahead, behind = ((1.25 * X + sign * v * t) / np.sqrt(4 * D * t) for sign in (-1, 1))
    exact = special.erfc(ahead) / 2 + np.sqrt(v**2 * t / (np.pi * D)) * np.exp(-(ahead**2))
    growth = (1 + v * 1.25 * X / D + v**2 * t / D) * np.exp(v * 1.25 * X / D)
    exact -= growth * special.erfc(behind) / 2
    errors = []
    for cells, steps in [(20, 5), (40, 20), (80, 80)]:
        changes = {
            "mesh.box": {"lower": [0, 0], "upper": [40, 40 / cells], "cells": [cells, 1]},
            "time": {"end": t, "steps": steps},
            "boundary": [
                {"where": "x > -1", "displacement": ["x / 4", 0]},
                {"on": "xmin", "air_pressure": 0.05},
                {"on": "xmax", "air_pressure": 0, "blood_pressure": 1.5},
            ],
            "gas.levels": "content",
            "gas.o2": {"inspired": 1, "initial_air": 0, "transfer": 0},
            "sensors.air_o2_content.points": np.c_[X, 0 * X],
        }
        errors.append(abs(case(TISSUE, changes)()["air_o2_content"] - exact).max())
    print(errors)
    assert np.log2(np.divide(errors[:-1], errors[1:])).min() > 1.8  # O(h^2 + dt)
    assert errors[-1] < 5e-3


TIMES = np.array([0, 0.01, 1, 2, 2.5, 3, 4, 50, 1000])


@pytest.fixture(scope="module")
def slivers(tmp_path_factory):
    """Tetrahedra between random points, under gravity, with both kinds of tip and a leak."""
    folder, corners = tmp_path_factory.mktemp("slivers"), np.indices((2, 2, 2)).reshape(3, -1).T
    points = 20 * np.r_[corners, np.random.default_rng(0).uniform(0.1, 0.9, (30, 3))]
    meshio.write_points_cells(
        folder / "m.vtu", points, {"tetra": spatial.Delaunay(points).simplices}
    )
    (folder / "case.toml").write_text(TISSUE + '[units]\nlength = "mm"\npressure = "kPa"\n')
    tips, levels = [[5, 6, 7], [14, 13, 12]], ("inspired", "venous", "initial_air", "initial_blood")
    changes = {
        "parameters": dict(zip(levels, (20, 5, 13, 13), strict=True)) | {"rate": 1, "mixing": 1},
        "gravity": [0, 0, -9810],
        "solid.density": 1e-6,
        "air": {"density": 1e-9, "bulk_modulus": 101},
        "blood.density": 1e-6,
        "mesh.file": "m.vtu",
        "time.times": TIMES,
        "boundary": [
            {"on": "surface", "spring": 0.05},
            {"where": "x + y + z == 0", "air_pressure": 0.1, "blood_pressure": 1.5},
        ],
        "trees": {
            "airway": tree("air", [9, 9, 30], *tips, pressure="sin(t)**2 / 2", tip_conductance=1e5),
            "artery": tree("blood", [9, 30, 9], *tips, pressure=2, tip_conductance=200),
            "vein": tree("blood", [30, 9, 9], *tips, pressure=1, tip_conductance=200, tips="point"),
        },
        "sensors": totals(TIMES) | {"airway_co2_pressure": {"times": "all"}},
    }
    for gas, rate in zip(GASES, (0.0113, 0.272), strict=True):
        changes[f"gas.{gas}"] = {level: level for level in levels}
        changes[f"gas.{gas}"] |= {"transfer": f"rate * {rate}", "air_diffusivity": "17 * mixing"}
    return Case(folder / "case.toml", changes)


LEVEL = st.sampled_from([0, 1e-3, 1, 3.6, 20, 95])


@hypothesis.given(
    st.tuples(LEVEL, LEVEL, LEVEL, LEVEL),
    st.sampled_from([0, 1, 30, 1000]),
    st.sampled_from([0, 1, 100]),
)
def test_gas_is_conserved_and_never_negative_on_slivers(slivers, levels, rate, mixing):
    hypothesis.assume(any(levels))
    simulation, lowest = slivers.simulation(), []
    fields = [f for n, f in simulation.problem.fields.items() if n.endswith("2_content")]
    with pytest.MonkeyPatch.context() as patch:  # no clipping of round-off may hide a fault
        patch.setattr("femphys.physics.gases._without_round_off", lambda c: c)
        result = simulation.run(
            slivers.complete(*levels, rate, mixing),
            lambda *_: lowest.extend(field.values.min() for field in fields),
        )
    assert min(lowest) > -1e-12 * max(levels)
    assert max(imbalance(result, TIMES, gas) for gas in GASES) < 1e-7


def test_the_gases_follow_the_flow_and_do_not_act_on_it(slivers):
    coupling = slivers.coupling()
    assert coupling.verdict == "one-way"
    assert "rate" in coupling.sensor_parameters["airway_co2_pressure"]
    assert coupling.parameters["air_pressure"] == []
    assert "blood_saturation" in coupling.graph["blood_co2_content"]
    assert "blood_co2_content" not in coupling.graph["blood_o2_content"]


def test_no_residual_may_read_a_computed_field():
    problem = fem.Problem(fem.box(MPI.COMM_SELF, [0], [1], [1]))
    early, late = problem.unknowns("early", 1), problem.unknowns("late", 1)
    problem.add(early, fem.Linear(np.eye(1), early), fem.Linear(np.eye(1), late))
    problem.compute([late], [], print, print)
    with pytest.raises(InputError, match="'early' reads a field that is computed after it"):
        fem.Simulation(problem)


def test_a_solve_resumes_on_other_ranks_and_reaches_paraview(slivers, mpirun, tmp_path):
    mpirun(f"""
import pathlib, pickle, pytest
from mpi4py import MPI
from femphys.models.case import simulate

def stop(step, steps):
    if step == 4:
        raise KeyboardInterrupt

simulate._CHECKPOINT_SHARE = float("inf")
case = pickle.loads({pickle.dumps(slivers)!r})
with pytest.raises(KeyboardInterrupt):
    simulate.simulate(case, MPI.COMM_WORLD, pathlib.Path("series"), stop)
""")
    resumed = simulate(slivers, MPI.COMM_SELF, tmp_path / "series")
    assert resumed.resumed_after == 4
    for name, expected in slivers().items():
        np.testing.assert_allclose(resumed.fields[name], expected, 1e-5, 1e-5 * abs(expected).max())
    body, artery = (meshio.read(tmp_path / "series" / n / "000008.vtu") for n in ("body", "artery"))
    assert body.point_data["blood_saturation"].min() > 0.7
    assert artery.point_data["o2_pressure"][0] == pytest.approx(5)


def test_exhaled_co2_follows_the_stiffness_of_a_ct_lobe():
    times = np.linspace(0, 4, 11)
    changes = {
        "make.settings": {"lobes": ["rml", "rll"], "size": 60},
        "solid.young": {"rll": "young", "elsewhere": 3},
        "time.steps": 10,
        "gas": {},
        "sensors": totals(times) | {"airway_co2_pressure": {"times": [1.6, 4]}},
    }
    lungs = Case(LOBE, changes)
    results = [lungs(young=young) for young in (2, 3, 4.5, 6.75)]
    inhaled, exhaled = np.transpose([result["airway_co2_pressure"] for result in results])
    print(exhaled, [imbalance(results[0], times, gas) for gas in GASES])
    assert inhaled == pytest.approx(0.04, abs=0.01)
    assert exhaled.min() > 4.5 and np.diff(exhaled).min() > 0.01  # less fresh air dilutes it less
    assert max(imbalance(result, times, gas) for result in results for gas in GASES) < 1e-8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"blood": None}, r"needs the tables \[air\] and \[blood\]"),
        ({"gas.o2.inspired": -1}, "inspired.*below 0"),
        ({"gas.o2.inspird": 20}, "inspired"),
        ({"gas.temperature": 37}, "temperature.*between 250 and 330"),
        ({"gas.arteries": "aorta"}, "aorta"),
        ({"gas.galerkin.inlet_roots": "airway"}, "airway"),
        ({"sensors.air_saturation": {}}, "blood_saturation"),
    ],
)
def test_bad_tables_are_refused(case, changes, message):
    box = {"lower": [0, 0], "upper": [1, 1], "cells": [1, 1]}
    with pytest.raises(InputError, match=message):
        case(RIGID, {"mesh.box": box, "time": {"end": 1, "steps": 1}} | changes)
