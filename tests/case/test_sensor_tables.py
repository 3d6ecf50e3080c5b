"""The tables that `femphys simulate` writes, as the data of a study."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from femphys import InputError
from femphys.app.cli import main
from femphys.app.study import Study

CASE = """
[units]
length = "mm"
pressure = "kPa"
[parameters]
young = 4
[mesh]
box = { lower = [0, 0], upper = [2, 1], cells = [4, 2] }
regions = { left = "x < 1", right = "x > 1" }
[solid]
law = "neo_hookean"
young = "young"
poisson = 0.3
[[boundary]]
on = "xmin"
displacement = 0
[[boundary]]
on = "xmax"
traction = ["0.3 * t", "0.02 * t"]
[time]
end = 1
steps = 3
"""
STUDY = """
[model]
case = "case.toml"
[parameters]
young = { distribution = "uniform", lower = 3, upper = 6 }
[analysis]
workers = 1
"""
QUANTITIES = {"scalar": "volume_ratio", "vector": "displacement", "tensor": "stress"}
PLACES = {
    "point": "points = [[1.9, 0.9]]",
    "points": "points = [[1.9, 0.9], [0.7, 0.2]]",
    "regions": 'mean_over = ["left", "right"]',
}
TIMES = {"end": "", "once": "times = [0.5]", "twice": "times = [0.5, 1]", "all": 'times = "all"'}
SENSORS = {
    f"{kind}_{place}_{time}": f'quantity = "{quantity}"\n{where}\n{when}'
    for kind, quantity in QUANTITIES.items()
    for place, where in PLACES.items()
    for time, when in TIMES.items()
}


def femphys(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    sensors = "".join(f"[sensors.{name}]\n{keys}\n" for name, keys in SENSORS.items())
    (folder / "case.toml").write_text(CASE + sensors)
    femphys("simulate", folder / "case.toml", "--out", folder)
    return folder


def study_of(folder, fields, more=""):
    tables = [f'[fields.{n}]\ndata = "{file}"\n{noise}\n' for n, (file, noise) in fields.items()]
    (folder / "study.toml").write_text(STUDY + "".join(tables) + more)
    return Study(folder / "study.toml", folder / "study-results")


def edited(folder, name, rows=slice(None), columns=slice(None)):
    """Some rows and columns of a sensor's table."""
    table = np.loadtxt(folder / f"sensor_{name}.csv", dtype=str, delimiter=",")[:, columns]
    np.savetxt(folder / "edited.csv", [table[0], *table[1:][rows]], fmt="%s", delimiter=",")
    return {name: ("edited.csv", "std = 1e-3")}


def assert_reproduced(study):
    outputs = study.model(young=4)
    for name, observed in study.data.items():
        predicted = observed.select(name, outputs[name][None])[0]
        np.testing.assert_allclose(predicted, observed.flat_values, rtol=1e-9, atol=1e-12)


def test_every_table_holds_the_models_values_in_their_places(folder):
    assert_reproduced(study_of(folder, {n: (f"sensor_{n}.csv", "std = 1e-3") for n in SENSORS}))


@pytest.mark.parametrize(
    ("name", "rows", "columns"),
    [
        ("vector_points_all", [5, 4, 1, 0], slice(None)),  # fewer times, and both orders reversed
        ("tensor_points_all", [1, 5], slice(None)),  # one of the points
        ("scalar_point_all", [2, 0, 0], slice(None)),  # a reading made twice
        ("vector_points_all", [1, 0, 3, 2, 5, 4], slice(1, None)),  # no times
        ("vector_points_all", [2, 3], [0, 3, 4]),  # no positions
        ("vector_regions_all", [0, 1, 4, 5], slice(None)),
    ],
)
def test_times_and_positions_in_a_table_move_its_sensor(folder, name, rows, columns):
    assert_reproduced(study_of(folder, edited(folder, name, rows, columns)))


def test_a_scalar_may_have_a_column_for_each_point(folder):
    rows = np.loadtxt(folder / "sensor_scalar_points_all.csv", delimiter=",", skiprows=1)
    wide = np.column_stack([rows[::2, 0], rows[:, -1].reshape(3, 2)])[1:]
    np.savetxt(folder / "wide.csv", wide, header="time value_0 value_1", comments="")
    assert_reproduced(study_of(folder, {"scalar_points_all": ("wide.csv", "std = 1e-3")}))


@pytest.mark.parametrize("rows", [[0, 2, 4, 1, 3, 5], [0, 1, 3, 2, 4, 5], [0, 1, 2, 4, 5]])
def test_rows_in_another_order_than_the_models_are_refused(folder, rows):
    with pytest.raises(InputError, match="rows must go time by time"):
        study_of(folder, edited(folder, "vector_points_all", rows))


def test_a_study_of_long_tables_with_a_gap_and_uneven_noise_recovers_the_parameter(folder):
    lines = (folder / "sensor_vector_points_all.csv").read_text().splitlines()
    lines[2] = lines[2].rpartition(",")[0] + ","
    (folder / "gap.csv").write_text("\n".join(lines))
    by_row, by_component = 1e-4 * np.arange(1, 7), [1e-3, 2e-3, 3e-3, 4e-3]
    fields = {
        "vector_points_all": ("gap.csv", f"std = {by_row.tolist()}"),
        "tensor_point_end": ("sensor_tensor_point_end.csv", f"std = {by_component}"),
        "scalar_points_twice": ("sensor_scalar_points_twice.csv", "std = 1e-3"),
    }
    study = study_of(folder, fields, "[expected_information]\ntolerance = 0.05")
    assert_reproduced(study)
    planned = study.noise["vector_points_all"].on(np.ones((3, 2, 2), dtype=bool))
    np.testing.assert_array_equal(planned.std, by_row.repeat(2))
    measured = study.data["vector_points_all"].flat_noise
    np.testing.assert_array_equal(measured.std, np.delete(by_row.repeat(2), 3))

    femphys("study", study.path)
    summary = json.loads((study.out / "summary.json").read_text())
    assert summary["parameters"]["young"]["mean"] == pytest.approx(4, abs=1e-3)
    assert {"report.html", "predictions.png", "posterior.nc"} <= {*summary["files"]}
