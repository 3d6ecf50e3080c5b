"""Slips in a model of one's own that would otherwise give a wrong answer without a word."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import meshio
import pytest
import ufl
from mpi4py import MPI

from femphys import InputError, RunFailed, fem


@dataclass(frozen=True)
class Mean(fem.FiniteElementModel):
    """Solves f = load, and reads its integral."""

    file: str
    load: Callable = lambda problem, f, a: a * f.test * problem.dx()

    def domain(self, comm):
        return fem.read_domain(comm, self.file)

    def define(self, problem, a):
        f = problem.field("f")
        problem.add(f, f * f.test * problem.dx(), -self.load(problem, f, a))
        problem.observe("total", fem.Integral(f * problem.dx()))


def square(path, side=1.0):
    corners = [(0, 0, 0), (side, 0, 0), (side, side, 0), (0, side, 0)]
    meshio.Mesh(corners, [("triangle", [(0, 1, 2), (0, 2, 3)])]).write(path)
    return str(path)


def test_a_mesh_file_that_is_written_again_is_read_again(tmp_path):
    model = Mean(square(tmp_path / "mesh.vtu"))
    assert model(a=2)["total"] == pytest.approx(2)
    assert model.simulation() is model.simulation()
    square(tmp_path / "mesh.vtu", side=3.0)
    assert model(a=2)["total"] == pytest.approx(18)


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (lambda p, f, a: a * f.test * ufl.ds(4), "know no part 4"),
        (lambda p, f, a: math.exp(a) * f.test * p.dx(), "a is a symbol"),
        (lambda p, f, a: math.cos(p.time) * f.test * p.dx(), "the time is a symbol"),
        (lambda p, f, a: p.observe("f", f), "needs a sensor"),
    ],
)
def test_slips_are_refused(tmp_path, load, message):
    with pytest.raises(InputError, match=message):
        Mean(square(tmp_path / "mesh.vtu"), load)(a=2)


def test_a_measure_needs_no_brackets(tmp_path):
    model = Mean(square(tmp_path / "mesh.vtu"), lambda p, f, a: a * f.test * p.dx)
    assert model(a=2)["total"] == pytest.approx(2)


def test_a_misspelt_limit_is_refused():
    class Limited(Mean):
        limits: ClassVar = {"aa": (0, 1)}

    with pytest.raises(InputError, match="Did you mean 'a'"):
        Limited("unread.vtu")(a=2)


def test_a_region_is_no_boundary_and_the_field_without_a_term_is_named():
    problem = fem.Problem(fem.box(MPI.COMM_SELF, [0], [1], [8], regions={"left": [0, 1]}))
    V, T = problem.field("voltage"), problem.field("temperature")
    with pytest.raises(InputError, match="'left' is a region"):
        problem.fix(T, "left")
    problem.add(V, ((1 + T) * V.dx(0) * V.test.dx(0) - V.test) * problem.dx)
    problem.add(T, V.dx(0) ** 2 * T.test * problem.dx)
    problem.fix(V, "xmin")
    problem.fix(T, "xmin")
    with pytest.raises(RunFailed, match="'temperature' lacks a term"):
        fem.Simulation(problem).run()


@pytest.mark.filterwarnings("ignore:Couldn't map")
def test_an_expression_of_the_time_is_no_number_either(tmp_path):
    with pytest.raises(TypeError):  # UFL's own
        Mean(square(tmp_path / "mesh.vtu"), lambda p, f, a: math.cos(2 * p.time))(a=2)
