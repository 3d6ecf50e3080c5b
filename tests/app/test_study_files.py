"""Study files are checked on reading, and mean what the same Python would."""

import inspect

import numpy as np
import pytest
from scipy import stats

from femphys import InputError
from femphys.app.study import Study

NORMAL = '{ distribution = "normal", mean = 0, std = 2 }'


def read(path):
    return Study(path, path.parent / "out")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[parameters]", "[paramters]", "Did you mean 'parameters'"),
        ("std = 0.5", "sdt = 0.5", "fields.y: Unknown key 'sdt'. Did you mean 'std'"),
        ("std = 0.5", "std = -0.5", "fields.y: The noise's std must be positive"),
        ("std = 0.5", "std = 0,5", "Write decimals with a point"),
        ("std = 0.5", 'std = "0.5"', "std should be a number"),
        ("std = 0.5", 'std = "2%"', "as in relative = 0.02"),
        ("std = 0.5", "std = true", "std should be a number"),
        ("std = 0.5", "", "The noise is missing"),
        ("std = 0.5", "snr = 50", "data and snr exclude each other"),
        ("std = 0.5", "std = [1, 2]", "does not fit data of shape (3,)"),
        (
            "std = 0.5",
            "std = 1\n[analysis]\ntolerance = -1",
            "analysis.tolerance should be greater",
        ),
        ("std = 0.5", 'std = 1\n[analysis]\nmethod = "gird"', "analysis.method should be 'auto'"),
        ("std = 0.5", 'std = 1\n[analysis]\nsubsets = [["z"]]', "Unknown field 'z'"),
        ("std = 0.5", "std = 1\n[truth]\nslop = 1", "truth: Unknown parameter 'slop'"),
        ("std = 2", "std = -2", "parameters.slope: std must be positive"),
        ("mean = 0", "maen = 0", "Did you mean 'mean'"),
        ("mean = 0, ", "", "'mean' is missing"),
        ("distribution", "distrbution", "Did you mean 'distribution'"),
        ('"normal"', '"normol"', "Did you mean 'normal'"),
        ("slope =", "slop =", "Did you mean 'slope'"),
        ("y.csv", "yy.csv", "yy.csv. Did you mean 'y.csv'"),
        ('data = "y.csv"', "values = [1, 2]", "shape (2,), but the model returns shape (3,)"),
        ('data = "y.csv"', "values = [[1, 2], [3]]", "equal length"),
        ('data = "y.csv"\nstd = 0.5', "snr = 5", "need a [truth]"),
        ('data = "y.csv"', "", "asks for nothing"),
        ("std = 0.5", "std = 1\n[fields.twice]\nstd = 1", "fields.twice has no observations"),
        ("fields.y", "fields.twise", "Did you mean 'twice'"),
        ("python", "pyhton", "Did you mean 'python'"),
        ("model.py:model", "model.py:modle", "Did you mean 'model'"),
        ("model.py:model", "gone.py:model", "There is no file"),
        ('python = "model.py:model"', 'builtin = "cub"', "Did you mean 'cube'"),
        ('python = "model.py:model"', 'command = "solver in.txt"', "give a list"),
        ("[parameters]", "settings.ofset = 1\n[parameters]", "Did you mean 'offset'"),
        ('[model]\npython = "model.py:model"', "", "[model] is missing"),
    ],
)
def test_a_fault_gets_one_message(femphys, line, old, new, message):
    result = femphys("study", line(old, new))
    assert result.exit_code == 1
    assert message in result.stderr
    assert result.stderr.count("Error:") == 1


def test_an_error_in_the_models_file_names_its_line(femphys, line):
    result = femphys("study", line(model="import numpy\n1 / 0\n"))
    assert "model.py raised ZeroDivisionError in line 2" in result.stderr


@pytest.mark.parametrize(
    ("table", "same"),
    [
        ('distribution = "normal", mean = 1, std = 2, lower = 0', stats.truncnorm(-0.5, 99, 1, 2)),
        ('distribution = "uniform", lower = 2, upper = 3', stats.uniform(2, 1)),
        ('distribution = "uniform", loc = 2, scale = 3', stats.uniform(2, 3)),
        ('distribution = "Log-Uniform", lower = 1, upper = 9', stats.loguniform(1, 9)),
        ('distribution = "log_normal", median = 3, factor = 2', stats.lognorm(np.log(2), 0, 3)),
        ('distribution = "gamma", a = 2, scale = 3', stats.gamma(2, scale=3)),
        ('distribution = "expon", upper = 2', stats.truncexpon(2)),
    ],
)
def test_distributions(line, table, same):
    z = np.array([[-2.0], [0.3], [1.5]])
    prior = read(line(NORMAL, f"{{ {table} }}")).prior
    assert prior.from_normal(z) == pytest.approx(same.ppf(stats.norm.cdf(z)))


def test_tables_with_components_gaps_and_their_own_std(line):
    data = "Test 4\n\nName;Value_0;VALUE_1;Std\na;1,5;2;0,1\n;;;\nb;;;\nc;3;;0,3\n"
    observed = read(line("std = 0.5", "", data=data)).data["y"]
    np.testing.assert_equal(observed.values, [[1.5, 2], [np.nan, np.nan], [3, np.nan]])
    assert observed.flat_noise.std.tolist() == [0.1, 0.1, 0.3]


@pytest.mark.parametrize(
    ("keys", "std"),
    [
        ("std = [1, 2, 3]", [1, 2, 3]),
        ("std = 0.3\nrelative = 0.1\ndof = 4", np.hypot(0.3, [0.11, 0.19, 0.32])),
        ("covariance = [[4, 1, 0], [1, 4, 1], [0, 1, 9]]", [2, 2, 3]),
        ('covariance = "c.csv"', [2, 2, 3]),
        ('std = { distribution = "log_uniform", lower = 0.1, upper = 9 }', [1, 1, 1]),
    ],
)
def test_kinds_of_noise(line, tmp_path, keys, std):
    (tmp_path / "c.csv").write_text("4,1,0\n1,4,1\n0,1,9\n")
    observed = read(line("std = 0.5", keys)).data["y"]
    assert observed.std == pytest.approx(std)
    assert (observed.noise.dof, bool(observed.noise.level)) == (
        4 if "dof" in keys else None,
        "distribution" in keys,
    )


CUBE = (
    *('python = "model.py:model"', 'builtin = "cube"'),
    *(f"slope = {NORMAL}", f"poisson = 0.35\nyoung = {NORMAL}"),
    *("fields.y", "fields.displacement"),
)


def test_a_column_places_the_sensors(line, reference):
    known = reference("cube")["forward"][:2]
    data = "Force,value\n" + "".join(f"{point['force']},0\n" for point in known)
    output = read(line(*CUBE, data=data)).model(young=11e3, poisson=0.35)["displacement"]
    assert output == pytest.approx([point["displacement"] for point in known])


IN_METRES = "def model(slope):\n    return {'y': [slope]}\nmodel.units = {'y': 'm'}"


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        ("value (mm),std\n2000,500", ""),
        ("value (mm),std (cm)\n2000,50", ""),
        ("value (mm)\n2000", 'std = 50\nunit = "cm"'),
        ("value\n2000", 'std = 500\nunit = "mm"'),
        ("value (mm)\n2000", "relative = 0.25"),
        ("value (mm)\n2000", 'covariance = [[2500]]\nunit = "cm"'),
        ("value (m)\n2", "std = 0.5"),
    ],
)
def test_data_are_converted_to_the_models_unit(line, data, keys):
    study = read(line("std = 0.5", keys, data=data, model=IN_METRES))
    observed = study.data["y"]
    assert (observed.values, observed.std) == (pytest.approx([2]), pytest.approx([0.5]))
    assert study.units["y"] == "m"


@pytest.mark.parametrize(
    ("unit", "message"),
    [("mm", "noise could be in either"), ("kPa", "column 'value': 'kPa' cannot be converted")],
)
def test_a_unit_that_leaves_doubt_is_refused(femphys, line, unit, message):
    assert message in femphys("study", line(data=f"value ({unit})\n2", model=IN_METRES)).stderr


def test_sensors_are_placed_in_the_models_unit(line):
    model = IN_METRES + "\nmodel.units['x'], model.sensor_columns = 'm', {'y': ('x',)}"
    model += "\nmodel.with_sensors = lambda field, at: lambda slope: {'y': slope * at['x']}"
    study = read(line(data="x (mm),value\n100,0.7\n", model=model))
    assert study.model(slope=2)["y"] == pytest.approx([0.2])


@pytest.mark.parametrize(
    "source",
    [
        "def model(slope, gain): return {'y': gain * slope}",
        "def model(gain): return lambda slope: {'y': gain * slope}",
        "class model:\n def __init__(s, gain): s.g = gain\n"
        " def __call__(s, slope): return {'y': s.g * slope}",
    ],
)
def test_settings_reach_a_function_a_maker_or_a_class(line, source):
    study = read(line("[parameters]", "settings.gain = 3\n[parameters]", model=source))
    assert study.model(slope=2) == {"y": 6}
    assert study.variant({"gain": 4})(slope=2) == {"y": 8}


@pytest.mark.parametrize(
    "data",
    [
        "Test 3\n\nTime (s),y (mm),z\n10,1.1,7\n20,1.9,7\n40,3.2,7\n",
        "y\ntime,value\n(s),(mm)\n10,1.1\n20,1.9\n40,3.2\n",
        "Time (s),y,value\n10,7,1.1\n20,7,1.9\n40,7,3.2\n",
    ],
)
def test_values_stand_under_value_or_else_the_fields_name_and_are_drawn_against_time(line, data):
    field = read(line(data=data)).fields["y"]
    np.testing.assert_array_equal(field.observed.values, [1.1, 1.9, 3.2])
    label, times = field.axis({})
    assert (label, times.tolist()) == ("time (s)", [10, 20, 40])


def test_a_field_named_by_one_letter_does_not_take_the_column_of_its_other_case(line):
    with pytest.raises(InputError, match=r"no column 'value' or 'T'.*the key `column`"):
        read(line("fields.y", "fields.T", data="t,heat\n1,20\n2,21\n3,22\n"))


def test_times_of_day_are_no_axis(line):
    assert read(line(data="time,value\n9:00,1\n9:10,2\n9:20,3\n")).fields["y"].axis({}) is None


def test_a_wrong_length_points_to_the_empty_cells(line, femphys):
    result = femphys("study", line(data="t,y\n1,1\n2,\n3,2\n4,\n5,3\n"), "--check")
    assert "The 2 missing keep their places" in result.output


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("{{slope}} 3", 'templates = ["in.txt"]', "holds {{offset}}, only slope"),
        ("{{slope}} {{offset}}", 'files = ["in.txt"]', "in.txt holds placeholders"),
        ("{{slope}} {{offset}}", "", "in.txt holds placeholders"),
        ("{{slope}} 3", 'templates = ["in.txt"]\nparameters = ["offset"]', None),
        ("{{slope}} {{offset}}", 'templates = ["in.txt"]', None),
        ("all is in parameters.json", "", None),
    ],
)
def test_a_parameter_must_reach_the_program(line, text, keys, message):
    command = f'command = ["cp", "in.txt", "out.txt"]\noutputs = {{ y = "out.txt" }}\n{keys}'
    path = line('python = "model.py:model"', command, "[fields.y]", "offset = 1\n[fields.y]")
    (path.parent / "in.txt").write_text(text)
    if message:
        with pytest.raises(InputError, match=message):
            read(path)
    else:
        assert set(inspect.signature(read(path).model).parameters) == {"slope", "offset"}


def test_numbered_fields_share_a_sheet(line):
    study = read(line("fields.y", "fields.s1", data="s1,s10,s11\n1,2,3\n"))
    assert study.data["s1"].values.tolist() == [1]
    with pytest.raises(InputError, match="no column 'value' or 's1'"):
        read(line("fields.y", "fields.s1", data="s10,s11\n2,3\n"))
