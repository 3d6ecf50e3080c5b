"""Programs as models. The programs copy their input, so the expected output is that input."""

import sys

import meshio
import numpy as np
import pytest

import femphys as fp
from femphys.runs import run_once
from femphys.runs.external import External
from femphys.runs.programs.meshes import _NODES, _SHAPES, sample


@pytest.fixture
def program(tmp_path):
    """A model from the text of a shell script, whose argument is the parameter `a`."""

    def make(script, outputs=None, **settings):
        (tmp_path / "solver").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "solver").chmod(0o755)
        places = {"root": tmp_path, "folder": tmp_path / "folders"}
        return External(["./solver", "{{a}}"], outputs or {"y": "y.csv"}, **places, **settings)

    return make


def test_each_run_has_a_folder_and_all_digits(run, program, tmp_path):
    (tmp_path / "in.txt").write_bytes(b"# {braces} \xb5m\r\n{{ a }}\r\n{{a:8.2f}}\r\n")
    model = program("cp in.txt y.csv", templates=["in.txt"], keep="all")
    for _ in range(2):
        assert run(model, [1 / 3, 1e-300])[0]["y"].tolist() == [[1 / 3, 0.33], [1e-300, 0]]
    inputs = [path.read_bytes() for path in tmp_path.glob("folders/*/in.txt")]
    assert len(inputs) == 4
    assert all(text.startswith(b"# {braces} \xb5m\r\n") for text in inputs)


def test_every_kind_of_output(tmp_path):
    (tmp_path / "solve me.py").write_text(
        "import json, sys, numpy as np\n"
        "a = json.load(open('parameters.json'))['a']\n"
        "np.save('u.npy', [[a, 1]]); np.savez('all.npz', v=[a])\n"
        "json.dump({'results': [{'w': a}], 'length': len(sys.argv[1])}, open('out.json', 'w'))\n"
        "open('t.csv', 'w').write(f'Run 7\\ntime;P;q\\n0;{a};5\\n1;3;6\\n')"
    )
    outputs = {
        "u": "u.npy",
        "v": "all.npz",
        "w": {"file": "out.json", "key": ["results", 0, "w"]},
        "length": "out.json",
        "p": "t.csv",
        "both": {"file": "t.csv", "key": ["p", "q"]},
    }
    model = External([sys.executable, "solve me.py", "$HOME; *"], outputs, root=tmp_path)
    fields = {name: value.tolist() for name, value in run_once(model, {"a": 2}).items()}
    expected = {"u": [[2, 1]], "v": [2], "w": 2, "length": 8, "p": [2, 3], "both": [[2, 5], [3, 6]]}
    assert fields == expected


def test_a_failure_shows_stderr_keeps_its_folder_and_is_tried_again(run, program, tmp_path):
    model = program(
        '[ $1 = 1.0 ] || { echo "no licence" >&2; exit 4; }; echo $1 > y.csv', retries=1
    )
    for new in (2, 1):
        _, runs = run(model, [1, 2], store=tmp_path / "store")
        assert runs.counts.new == new
    assert all(words in runs.failures[0].reason for words in ("status 4", "no licence", "folders"))
    assert len(list(tmp_path.glob("folders/*"))) == 4


def test_a_retry_mends_bad_luck(program, tmp_path):
    model = program(f"mkdir {tmp_path}/tried && exit 1; echo $1 > y.csv", retries=1)
    assert run_once(model, {"a": 2})["y"] == [2]


def test_a_timeout_ends_children_too(program, tmp_path, until, is_gone):
    script = f"setsid sleep 600 & echo $! > {tmp_path}/pids; sleep 600 & echo $! >> {tmp_path}/pids"
    with pytest.raises(fp.RunFailed, match="timeout of 1 s"):
        run_once(program(f"{script}; wait", timeout=1), {"a": 1})
    pids = [int(word) for word in (tmp_path / "pids").read_text().split()]
    assert len(pids) == 2
    until(lambda: all(map(is_gone, pids)))


def test_what_a_program_is_made_of_counts(run, program, tmp_path):
    def new_runs(script="cat in.txt k.txt > y.csv", **settings):
        model = program(script, templates=["in.txt"], files=["k.txt"], **settings)
        return run(model, [1], store=tmp_path / "store")[1].counts.new

    (tmp_path / "in.txt").write_text("{{a}}\n")
    (tmp_path / "k.txt").write_text("1\n")
    assert new_runs() == 1
    (tmp_path / "y.csv").write_text("left by a run by hand")
    assert new_runs(timeout=9) == 0
    assert new_runs("cat k.txt in.txt > y.csv") == 1
    for name, text in (("in.txt", "-{{a}}\n"), ("k.txt", "2\n")):
        (tmp_path / name).write_text(text)
        assert (new_runs(), new_runs()) == (1, 0)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"command": "true --fast"}, "give a list"),
        ({"command": ["no-such-solver"]}, "PATH"),
        ({"command": ["true", "{{a:bad}}"]}, "no format"),
        ({"outputs": {"y": "../y.csv"}}, "inside the run's folder"),
        ({"outputs": {"y": {"file": "y.csv", "kye": 1}}}, "Did you mean 'key'"),
        ({"templates": ["absent.in"]}, "does not exist"),
    ],
)
def test_bad_settings(settings, words):
    with pytest.raises(fp.InputError, match=words):
        External(**{"command": ["true"], "outputs": {"y": "y.csv"}} | settings)


def test_a_missing_output_is_named(program):
    with pytest.raises(fp.RunFailed, match=r"did not write y\.csv.*other\.csv"):
        run_once(program("touch other.csv"), {"a": 1})


@pytest.mark.parametrize(("shape", "count"), [(s, n) for s in _NODES for n in _NODES[s]])
def test_cells_reproduce_polynomials_of_their_degree(tmp_path, shape, count):
    corners, between, _ = _SHAPES[shape]
    rng, corners = np.random.default_rng(1), np.array(corners, dtype=float)
    further = [corners[list(map(int, amid))].mean(axis=0) for amid in between.split()]
    skew = np.eye(3)[: corners.shape[1]] + 0.2 * rng.random((corners.shape[1], 3))
    points = np.array([*corners, *further][:count]) @ skew
    sensors = rng.dirichlet(np.ones(len(corners)), 5) @ corners @ skew
    degree = 1 if count == len(corners) else 2
    kind = shape + (str(count) if degree == 2 else "")
    values = {"u": (1 + points @ [1, 2, 3]) ** degree}
    meshio.Mesh(points, [(kind, [np.arange(count)])], values).write(tmp_path / "u.vtu")
    expected = (1 + sensors @ [1, 2, 3]) ** degree
    np.testing.assert_allclose(sample(tmp_path / "u.vtu", "u", sensors), expected, rtol=1e-10)
    with pytest.raises(fp.InputError, match="outside the mesh"):
        sample(tmp_path / "u.vtu", "u", points[:1] - 0.01)


def test_files_from_dolfinx_are_sampled_at_sensors(python, tmp_path):
    python("""
from dolfinx import fem, io, mesh
from mpi4py import MPI
square = mesh.create_unit_square(MPI.COMM_SELF, 3, 3, mesh.CellType.quadrilateral)
spaces = {name: fem.functionspace(square, ("P", 1 + (name == "w"))) for name in "upw"}
u, p, w = (fem.Function(space, name=name) for name, space in spaces.items())
w.interpolate(lambda x: x[0] ** 2 * x[1])
with io.XDMFFile(square.comm, "series.xdmf", "w") as file:
    file.write_mesh(square)
    for t in (1, 2):
        u.interpolate(lambda x: t * x[0] * x[1])
        file.write_function(u, t), file.write_function(p, t)
with io.VTKFile(square.comm, "w.pvd", "w") as file:
    file.write_function(w)
""")
    outputs = {
        "u": "series.xdmf",
        "first": {"file": "series.xdmf", "key": "u", "step": 0, "sensors": [[0.3, 0.5]]},
        "w": {"file": "w_p0_000000.vtu", "sensors": [[0.3, 0.5], [1, 1]]},
    }
    model = External(["cp", "-r", f"{tmp_path}/.", "."], outputs)
    fields = run_once(model.with_sensors("u", {"x": [0.3], "y": [0.5]}), {})
    np.testing.assert_allclose(np.concatenate([*fields.values()]), [0.3, 0.15, 0.045, 1])
