import dolfinx
import numpy as np
import pytest
import ufl
from fem.examples import Manufactured, rod, rod_exact
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from petsc4py import PETSc
from scipy import sparse

from femphys import InputError, RunFailed, fem
from femphys.fem import assembly


@pytest.fixture(scope="module")
def heated():
    return fem.Simulation(rod())


@pytest.mark.parametrize("degree", [1, 2])
def test_the_error_falls_at_the_order_of_the_elements(degree):
    errors = [np.sqrt(Manufactured(cells, degree)()["squared_error"]) for cells in (8, 16)]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(degree + 1, abs=0.1)


@pytest.mark.parametrize(
    "settings",
    [
        fem.Settings(reuse=False),
        fem.Settings(direct_limit=0),
        fem.Settings(reuse=False, direct_limit=0),
        fem.Settings(reuse=False, petsc={"pc_type": "lu", "pc_factor_mat_solver_type": "mumps"}),
        fem.Settings(petsc={"fieldsplit_a_pc_type": "ilu", "fieldsplit_a_ksp_type": "gmres"}),
    ],
)
def test_every_solver_finds_the_same_solution_and_leaves_no_options(settings):
    before = PETSc.Options().getAll()
    model = Manufactured(settings=settings)
    first = model()["a"]
    np.testing.assert_allclose(first, Manufactured()()["a"], rtol=1e-8)
    model(strength=5)
    np.testing.assert_array_equal(model()["a"], first)
    assert PETSc.Options().getAll() == before


@pytest.mark.parametrize("direct_limit", [0, None])
def test_newton_solves_a_single_field_by_factors_and_by_multigrid(direct_limit):
    problem = rod(cells=40)
    problem.settings = fem.Settings(reuse=False, direct_limit=direct_limit)
    result = fem.Simulation(problem).run({"rate": 1, "growth": 0.5})
    np.testing.assert_allclose(result["end"][:, 0], rod_exact(1, 0.5), rtol=1e-8)


@pytest.mark.parametrize("components", [2, 4, 9])
@pytest.mark.parametrize("direct_limit", [0, None])
def test_newton_takes_a_field_with_any_number_of_components(components, direct_limit):
    """-v'' = 1 with v(0) = 0 and v'(1) = 0, so v(1) = 1/2."""
    problem = fem.Problem(fem.box(MPI.COMM_SELF, [0], [1], [200]))
    problem.settings = fem.Settings(reuse=False, direct_limit=direct_limit)
    v = problem.field("v", (components,))
    problem.add(v, (ufl.inner(v.dx(0), v.test.dx(0)) - sum(v.test)) * problem.dx())
    problem.fix(v, "xmin")
    problem.observe("end", fem.AtPoints(v, [[1.0]]))
    np.testing.assert_allclose(fem.Simulation(problem).run()["end"], 0.5, rtol=1e-8)


def test_options_reach_petsc():
    direct = {"pc_type": "lu", "pc_factor_mat_solver_type": "mumps"}
    ratios = []
    for options in ({}, direct):
        model = Manufactured(settings=fem.Settings(reuse=False, petsc=options))
        model()
        totals = model.simulation().totals
        ratios.append(totals["krylov_iterations"] / totals["newton_iterations"])
    assert ratios[0] > 2 and ratios[1] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"snes_type": "ksponly"}, "must stay newtonls"),
        ({"pc_type": "lu", "pc_factor_mat_solver_type": "absent"}, "absent"),
        ({"-ksp_rtol": "tight"}, "tight"),
        ({"fieldsplit_aa_pc_type": "ilu"}, "Unknown block 'aa'. Did you mean 'a'"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Manufactured(settings=fem.Settings(reuse=False, petsc=options))()


@pytest.mark.parametrize("several_fields", [False, True])
@pytest.mark.parametrize("how", [{}, {"reuse": False}, {"direct_limit": 0}])
def test_a_misspelt_option_is_named_and_no_other(how, several_fields):
    problem, parameters = rod(cells=40), {"rate": 1, "growth": 0.5}
    block = "a" if several_fields else next(iter(problem.fields))
    options = {f"fieldsplit_{block}_{key}": "lu" for key in ("pc_type", "pc_tpye")}
    problem.settings = fem.Settings(petsc=options | {"ksp_max_it": 99, "snes_max_it": 20}, **how)
    with pytest.warns(UserWarning, match=f"ignored fieldsplit_{block}_pc_tpye: misspelt"):
        if several_fields:
            Manufactured(settings=problem.settings)()
        else:
            fem.Simulation(problem).run(parameters)


def test_more_entries_than_petsc_can_count_are_refused(monkeypatch):
    monkeypatch.setattr("femphys.fem.solver.jacobian.MOST_ENTRIES", 50)
    with pytest.raises(InputError, match=r"more than 50 matrix entries.*more ranks"):
        fem.Simulation(rod(cells=40)).run({"rate": 1, "growth": 0.5})


def test_no_option_passes_an_unsolved_step():
    problem = rod()
    lax = {"snes_convergence_test": "default", "snes_rtol": 0.9}
    problem.settings = fem.Settings(reuse=False, petsc=lax)
    with pytest.raises(RunFailed, match="did not settle"):
        fem.Simulation(problem).run({"rate": 1, "growth": 0.5})


def test_chunks_add_up_to_the_whole_form(monkeypatch):
    """Against DOLFINx's own assembly, with cells, outer and inner facets, and a submesh."""
    monkeypatch.setattr(assembly, "CHUNK", 5)
    far = {"far": lambda x: x[0] > 0.5}
    problem = fem.Problem(fem.box(MPI.COMM_SELF, [0, 0], [1, 1], [6, 6], "triangle", far))
    a, b = problem.field("a", degree=3), problem.field("b", region="far")
    for field in (a, b):
        field.values[:] = np.random.default_rng(0).random(field.size)
    form = a * b * a.test * problem.dx("far") + a * a.test * (problem.dx() + problem.ds("ymin"))
    compiled = problem.compile(form + ufl.jump(a.dx(0)) * ufl.avg(a.test) * ufl.dS)
    compiled.add_to_vector(summed := np.zeros(a.size))
    whole = dolfinx.fem.assemble_vector(compiled.form).array
    np.testing.assert_allclose(summed, whole, atol=1e-14)


def test_derived_numbers_follow_the_step_and_each_other():
    """A tank that drains by backward Euler at the rate t, over uneven steps."""
    problem = fem.Problem(fem.box(MPI.COMM_SELF, [0], [1], [1]))
    problem.step_through(times := np.array([0, 0.1, 0.5, 2]))
    tank, one = problem.unknowns("tank", 1, initial=1.0), sparse.eye_array(1)
    per_step = problem.derived(lambda dt: 1 / dt, [problem.dt])
    rate = problem.derived(np.sqrt, [problem.derived(np.square, [problem.time])])
    problem.add(tank, fem.Linear(one, tank, per_step + rate), fem.Linear(-one, tank.old, per_step))
    problem.observe("tank", fem.Values(tank))
    exact = np.prod(1 / (1 + times[1:] * np.diff(times)))
    assert fem.Simulation(problem).run()["tank"] == pytest.approx([exact], rel=1e-7)


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_newton_krylov_does_not_depend_on_the_unit(unit):
    problem = rod(cells=40)
    problem.settings = fem.Settings(direct_limit=0)
    result = fem.Simulation(problem).run({"rate": unit, "growth": 0.5 / unit})
    np.testing.assert_allclose(result["end"][:, 0] / unit, rod_exact(1, 0.5), rtol=1e-8)


@given(rate=st.floats(-3, 1), growth=st.floats(0, 0.8))
def test_steps_equal_the_roots_of_backward_euler(heated, rate, growth):
    result = heated.run({"rate": rate, "growth": growth})
    exact = rod_exact(rate, growth)
    np.testing.assert_allclose(result["end"][:, 0], exact, rtol=1e-7, atol=1e-50)
    np.testing.assert_allclose(result["heat"], exact[-1], rtol=1e-7, atol=1e-50)


@pytest.mark.parametrize("unit", [1e-30, 1e-12, 1e12])
def test_the_answer_does_not_depend_on_the_unit(heated, unit):
    result = heated.run({"rate": unit, "growth": 0.5 / unit})
    np.testing.assert_allclose(result["end"][:, 0] / unit, rod_exact(1, 0.5), rtol=1e-8)


def test_a_failure_names_step_and_field_and_leaves_the_last_good_state(heated):
    good = {"rate": 1, "growth": 0.5}
    before = heated.run(good)
    with pytest.raises(RunFailed, match=r"step 2 of 4 \(t = 0.5\).*'temperature'"):
        heated.run({"rate": 1, "growth": 2.5})
    with np.errstate(invalid="ignore"):
        exact = rod_exact(1, 2.5)
    assert np.isnan(exact[2])
    np.testing.assert_allclose(heated.problem.fields["temperature"].values, exact[1], rtol=1e-7)
    with pytest.raises(RunFailed):
        heated.run({"rate": np.nan, "growth": 0})
    np.testing.assert_array_equal(heated.run(good)["end"], before["end"])


def test_a_callback_sees_each_step_with_the_values_before_it(heated):
    T, seen = heated.problem.fields["temperature"], []
    heated.run({"rate": 2, "growth": 0}, lambda n, t: seen.append((n, t, T.old.values[0])))
    np.testing.assert_allclose(seen, [(n, n / 4, max(n - 1, 0) / 2) for n in range(5)])


def test_a_prescribed_value_follows_time():
    problem = rod(cells=1)
    problem.fix(problem.fields["temperature"], "xmax", lambda time: time**2)
    result = fem.Simulation(problem).run({"rate": 0, "growth": 0})
    np.testing.assert_allclose(result["end"][:, 0], problem.times**2)


def test_a_requirement_names_the_place():
    problem = rod()
    problem.fix(problem.fields["temperature"], "xmax", -0.01)
    problem.require_positive(problem.fields["temperature"], "it is too cold")
    with pytest.raises(RunFailed, match=r"too cold at \(1\)"):
        fem.Simulation(problem).run({"rate": 5, "growth": 0})


def test_algebraic_fields_have_old_values_and_sources():
    """A tank of the rod's end temperature: dw/dt = T(1) + 2t, with T = t."""
    problem = rod()
    T, tank, one = problem.fields["temperature"], problem.unknowns("tank", 1), sparse.eye_array(1)
    problem.add(
        tank,
        fem.Linear(one, tank, 1 / problem.dt),
        fem.Linear(one, tank.old, -1 / problem.dt),
        fem.Linear(-T.weights_at([[1.0]]), T),
        fem.Source(np.ones(1), lambda time: 2 * time),
    )
    problem.observe("tank", fem.Values(tank))
    result = fem.Simulation(problem).run({"rate": 1, "growth": 0})
    assert result["tank"][0] == pytest.approx(3 * problem.times.sum() / 4, rel=1e-8)


def test_a_field_lives_on_a_region():
    """On x > 1/2, -c'' = T = 1 with c(1) = 0 and no flux at 1/2, so c(1/2) = 1/8."""
    problem = rod(
        domain=fem.box(MPI.COMM_SELF, [0], [1], [8], regions={"far": lambda x: x[0] > 0.5})
    )
    T, c = problem.fields["temperature"], problem.field("c", region="far")
    problem.add(c, (c.dx(0) * c.test.dx(0) - T * c.test) * problem.dx("far"))
    problem.fix(c, "xmax")
    problem.observe("c", fem.AtPoints(c, [[0.5]]))
    assert c.size == 5
    for sequential in (True, False):
        problem.settings = fem.Settings(sequential=sequential)
        assert fem.Simulation(problem).run({"rate": 1, "growth": 0})["c"] == pytest.approx(1 / 8)


@pytest.mark.parametrize("cells", [4, 7, 100])
@pytest.mark.parametrize("balance", [0, 1])
@pytest.mark.parametrize("limit", [None, 0])
def test_a_field_that_nothing_holds_fails_even_if_its_loads_balance(cells, balance, limit):
    problem = fem.Problem(fem.box(MPI.COMM_SELF, [0], [1], [cells]))
    problem.settings = fem.Settings(direct_limit=limit)
    T = problem.field("loose")
    problem.add(T, (T.dx(0) * T.test.dx(0) - T.test) * problem.dx())
    problem.add(T, fem.Source(T.weights_at([[1.0]]).toarray()[0], -balance))
    with pytest.raises(RunFailed, match="'loose'"):
        fem.Simulation(problem).run()


def test_mistakes_in_a_problem_are_named(heated):
    problem = rod()
    T = problem.fields["temperature"]
    with pytest.raises(InputError, match="does not fit the residual of 'temperature'"):
        problem.add(T, T * ufl.dx)
    with pytest.raises(InputError, match="two fields"):
        problem.field("temperature")
    with pytest.raises(InputError, match="no nodes"):
        problem.fix(T, lambda x: x[0] > 2)
    with pytest.raises(InputError, match="must rise"):
        problem.step_through([0, 1, 1])
    problem.field("idle")
    with pytest.raises(InputError, match="'idle' has no residual"):
        fem.Simulation(problem)
    problem.observe("early", fem.AtPoints(T, [[0.0]]), at=[0.3])
    with pytest.raises(InputError, match=r"t = 0\.3, where no step ends"):
        fem.Simulation(problem)
    with pytest.raises(InputError, match="Did you mean 'rate'"):
        heated.run({"rat": 1, "growth": 0})
