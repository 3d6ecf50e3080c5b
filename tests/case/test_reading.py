"""Formulas, tables of time, identity, and the faults that are refused before any solve."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from femphys import InputError, RunFailed
from femphys.models import Case, LungPatch
from femphys.models.case.formula import Formula
from femphys.models.lung_patch import FILE
from femphys.runs.identity import Identity

PATCH = FILE.read_text().replace("[50, 50]", "[10, 10]")
HELD = {"on": "ymax", "displacement": 0}


@given(st.floats(-5, 5), st.floats(0.1, 5))
def test_formulas_equal_their_arithmetic(t, a):
    for text, expected in {
        "-t^2 + 2*a**-1": -(t**2) + 2 / a,
        "min(t, a, 1) \u2212 cos(\u03c0 \u00d7 t)": min(t, a, 1) - np.cos(np.pi * t),
        "a if t % 2 < 0.5 or t > 4 else log(a)": a if t % 2 < 0.5 or t > 4 else np.log(a),
    }.items():
        assert Formula(text, ["t", "a"])({"t": t, "a": a}) == pytest.approx(expected)


@pytest.mark.parametrize(
    "text", ["__import__('os').getcwd()", "t.real", "[t][0]", "lambda: 1", "'1'", "2 t", "0,5", ""]
)
def test_a_formula_is_only_arithmetic(text):
    with pytest.raises(InputError):
        Formula(text, ["t"])


@pytest.mark.parametrize(
    "text",
    [
        "time,pressure,flow\n0,0,7\n1,0.980665,7\n2,0,7\n",
        "Ventilator 3\nTime (ms);Paw [cmH2O]\n0;0\n1000;10,0\n2000;0\n",
        "0 0\n1 0.980665\n2 0\n",
    ],
)
def test_a_table_of_time_is_converted_interpolated_and_repeated(case, tmp_path, text):
    (tmp_path / "curve.csv").write_text(text)
    load = {"file": "curve.csv", "repeat": True, "scale": "2 * poisson"}
    curve = case(PATCH, {"trees.airway.pressure": load}).tables.trees["airway"].pressure
    values = [curve({"t": t, "poisson": 0.5}) for t in (0.5, 2, 3, 5.75)]
    np.testing.assert_allclose(values, 0.980665 * np.array([0.5, 0, 1, 0.25]), atol=1e-12)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"solid.yong": 3}, "solid: Unknown key 'yong'. Did you mean 'young'"),
        ({"units": None}, r"\[units\] is missing"),
        ({"parameters.yung": 3}, "Unknown parameter 'yung'"),
        ({"solid.poisson": 0.5}, "solid.poisson: 0.5 is not between -1 and 0.5"),
        ({"solid.stiffening": 1}, "exactly these keys: young, poisson"),
        ({"air.permeability": "perm"}, "air.permeability: Unknown name in a formula, 'perm'"),
        ({"air.fraction": 0.95}, "no room for tissue"),
        ({"gravity": [0, -9810]}, "solid: With gravity, it needs a density"),
        ({"time": {"steps": None, "step": 0.3}}, "do not end at 2.5"),
        ({"time.steps": 10**9}, "100,000 steps at most"),
        ({"solver.tolerence": 1e-3}, "Did you mean 'tolerance'"),
        ({"trees.vein.pressure": "1 / (t - 1)"}, "at t = 1: .* is not finite"),
        ({"trees.vein.pressure": {"times": [0, 2], "values": [1, 1]}}, "needed at 2.1"),
        ({"trees.vein.pressure": {"times": [0, 3], "values": [1, 1], "unit": "L/s"}}, "of flow"),
        ({"mesh": {"box": None, "file": "lobe.msh"}}, "mesh.file: There is no file"),
        ({"boundary": [HELD, {"on": "xmin", "potential": 1}]}, r"boundary 2: .*\[conduction\]"),
        ({"sensors.flow": {}}, "sensors.flow: Unknown quantity 'flow'"),
        # These need the mesh.
        ({"boundary": [{**HELD, "on": "top"}]}, "boundary 1: Unknown boundary 'top'.*ymax"),
        ({"boundary": [{"where": "y == 6", "displacement": 0}]}, "place that has no nodes"),
        ({"boundary": [{"on": "ymax", "displacement_y": 0}]}, "not held: .* move along x"),
        ({"boundary": [{"where": "x == 0 and y == 5", "displacement": 0}]}, "free to rotate"),
        ({"boundary": [{"on": ["xmin", "xmax"], "normal_spring": 1}]}, "move along y"),
        ({"mesh.regions.diseased": "x > 7"}, "region 'diseased' holds no part"),
        ({"solid.young.elsewhere": None}, "in none of the regions diseased"),
        ({"mesh.regions.all": "x < 9", "solid.young.all": 1}, "'diseased' and 'all' share cells"),
        ({"sensors.displacement.points": [[0, 5.1]]}, r"sensors.displacement: .*\(0.0, 5.1\)"),
        ({"sensors.displacement.times": [3]}, "t = 3, outside the steps"),
        ({"sensors.vein_flow.points": [[0, 0]]}, "not placed by `points`"),
        (
            {"trees.vein.points": [[0, 0], [0, 1], [1, 1], [9, 1]]},
            "tips of the tree 'vein' lie out",
        ),
        ({"trees.vein.segments": [[0, 1], [2, 3]]}, "Node 2 of the tree is not connected"),
    ],
)
def test_faults_are_refused_by_name(case, changes, message):
    with pytest.raises(InputError, match=message):
        case(PATCH, changes).simulation()


def test_a_parameter_without_use_or_meaning_is_refused(case):
    with pytest.raises(InputError, match="nothing uses the parameter 'k_j'"):
        case(PATCH.replace('k_j = "k_j"', ""))
    model = case(PATCH, {"parameters.wide": 0.5, "trees.vein.diameter": "wide"})
    for values in ({"poisson": 0.6}, {"wide": -1}):
        with pytest.raises(RunFailed):
            model(**values)
    expected = case(PATCH, {"trees.vein.diameter": 0.1})()["blood_fraction"]
    np.testing.assert_array_equal(model(wide=0.1)["blood_fraction"], expected)


@pytest.mark.parametrize(
    ("key", "formula", "unit", "mend"),
    [
        ("solid.young", "q", "Pa", 'value = 0.004, unit = "kPa"'),
        ("solid.young.diseased", "max(q, 1)", "N/mm²", 'value = 4000, unit = "kPa"'),
        ("trees.vein.pressure", "0.1 * t - q", "cmh2o", 'value = 0.392266, unit = "kPa"'),
        ("air.viscosity", "q if t < 1 else 1", "mPa s", 'value = 4e-06, unit = "kPa s"'),
        ("air.density", "q", "kg/m3", 'value = 4e-09, unit = "kPa s^2/mm^2"'),
        ("trees.vein.diameter", "q", "um", 'value = 0.004, unit = "mm"'),
    ],
)
def test_a_parameter_that_would_be_taken_in_another_unit_is_refused(case, key, formula, unit, mend):
    with pytest.raises(InputError, match=f"parameters.q: its unit is {unit}, .*{re.escape(mend)}"):
        case(PATCH, {"parameters.q": {"value": 4, "unit": unit}, key: formula})


@pytest.mark.parametrize(
    ("unit", "changes"),
    [
        ("Pa", {"solid.young": "q / 1000"}),
        ("mN/mm2", {"solid.young": "q"}),
        ("arbitrary", {"solid.young": "q"}),
        ("Pa", {"trees.vein.pressure": {"times": [0, 3], "values": [0, 1e-3], "scale": "q"}}),
        ("cm", {"trees.vein": {"diameter": "q", "unit": "cm"}}),
        ("g/dL", {"gas.co2.haemoglobin": "q"}),
    ],
)
def test_a_parameter_that_is_converted_or_needs_no_conversion_keeps_its_unit(case, unit, changes):
    assert case(PATCH, {"parameters.q": {"value": 4, "unit": unit}} | changes).units["q"] == unit


def test_identity_follows_content_and_not_place(case, tmp_path):
    def identity(text=PATCH, end=1):
        (tmp_path / "curve.csv").write_text(f"time,pressure\n0,0\n3,{end}\n")
        model = case(text, {"trees.airway.pressure": {"file": "curve.csv"}})
        assert Identity(pickle.loads(pickle.dumps(model))).digest == Identity(model).digest
        return Identity(model).digest, model()["displacement"][0, 0]

    first = identity()
    assert identity(PATCH.replace("The lung patch", "Renamed") + "# a note") == first
    for other in (identity(end=2), identity(PATCH.replace("0.65", "0.66"))):
        assert other[0] != first[0] and other[1] != first[1]
    identity()
    moved = tmp_path.rename(tmp_path.with_name("moved")) / "case.toml"
    changes = {"trees.airway.pressure": {"file": "curve.csv"}}
    assert Identity(Case(moved, changes)).digest == first[0]


def test_make_runs_once_for_each_recipe(case, tmp_path, monkeypatch):
    monkeypatch.setenv("FEMPHYS_CACHE", str(tmp_path / "cache"))
    script = """
from pathlib import Path
def curve(folder, peak):
    with Path(__file__).with_name("calls").open("a") as calls:
        calls.write("x")
    (folder / "curve.csv").write_text(f"time,pressure\\n0,0\\n3,{1 / peak}")
"""

    def end(peak, note=""):
        (tmp_path / "maker.py").write_text(script + note)
        changes = {"make": {"python": "maker.py:curve", "settings": {"peak": peak}}}
        changes["trees.airway.pressure"] = {"file": "made:curve.csv"}
        return case(PATCH, changes).tables.trees["airway"].pressure({"t": 3})

    assert [end(2), end(2), end(4), end(2, "# edited")] == [0.5, 0.5, 0.25, 0.5]
    assert (tmp_path / "calls").read_text() == "xxx"
    for _ in range(2):
        with pytest.raises(InputError, match=r"maker\.py raised ZeroDivisionError in line 6"):
            end(0)


def test_sensors_between_steps_are_interpolated():
    model = LungPatch(cells=20).case.changed({"sensors.air_volume.times": "all"})
    volumes = model.with_sensors("air_volume", {"time": [0.1, 0.125, 0.2]})()["air_volume"]
    assert volumes[1] == pytest.approx(0.75 * volumes[0] + 0.25 * volumes[2], rel=1e-14)
    assert model.units["air_volume"] == "mm^3"


def test_reading_a_case_starts_neither_dolfinx_nor_mpi():
    source = "import sys; from femphys.models import LungPatch; LungPatch().parameters()\n"
    source += "assert not {'dolfinx', 'mpi4py', 'ufl', 'meshio'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", source], check=True)


def test_sensors_are_labelled_by_their_places_and_times():
    sensors = {"a": {"quantity": "displacement", "points": [[1, 2.5], [0, 0]]}}
    sensors |= {"airway_flow": {"times": "all"}}
    labels = Case(FILE, {"sensors": sensors}).labels
    assert labels["a"] == ["a at (1, 2.5)", "a at (0, 0)"]
    assert labels["airway_flow"][::24] == ["airway_flow at t = 0.1", "airway_flow at t = 2.5"]
