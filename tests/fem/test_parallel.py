from pathlib import Path

HEADER = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import femphys, numpy as np, pytest
from femphys import fem
from fem.examples import Manufactured, rod, rod_exact
from mpi4py import MPI
comm = MPI.COMM_WORLD
"""


def test_two_ranks_agree_fail_together_and_run_long(mpirun):
    mpirun(
        HEADER
        + """
import dolfinx

for settings in (fem.Settings(), fem.Settings(reuse=False), fem.Settings(direct_limit=0)):
    model = Manufactured(settings=settings)
    alone, split = model(), model.on(comm)()
    for name in alone:
        np.testing.assert_allclose(split[name], alone[name], rtol=1e-6)
        np.testing.assert_array_equal(*comm.allgather(split[name]))

simulation = fem.Simulation(rod(comm))
with pytest.raises(femphys.RunFailed, match="step 2"):
    simulation.run({"rate": 1, "growth": 2.5})
with pytest.raises(femphys.InputError, match=r"outside the mesh: \\(1.5,\\) by 0.5"):
    fem.AtPoints(simulation.problem.fields["temperature"], [[1.5]])
with pytest.raises(femphys.InputError, match="1 cells cannot be split over 2 ranks"):
    rod(comm, cells=1)

# More steps than MPI has communicators for, were each to keep a function
result = fem.Simulation(rod(comm, steps=1100)).run({"rate": 1, "growth": 0.5})
np.testing.assert_allclose(result["end"][:, 0], rod_exact(1, 0.5, 1100), rtol=1e-5)

# Ranks whose cells make different numbers of chunks
from femphys.fem.assembly import CHUNK
result = fem.Simulation(rod(comm, cells=2 * CHUNK + 1)).run({"rate": 1, "growth": 0.5})
np.testing.assert_allclose(result["end"][:, 0], rod_exact(1, 0.5), rtol=1e-6)

# A rank with no cells
def on_first_rank(comm, ranks, cell_types, cells):
    return dolfinx.graph.adjacencylist(np.zeros((len(cells[0]) // 2, 1), np.int32))._cpp_object

lone = fem.Domain(dolfinx.mesh.create_unit_interval(comm, 1, partitioner=on_first_rank))
for reuse in (True, False):
    problem = rod(domain=lone)
    problem.settings = fem.Settings(reuse=reuse)
    result = fem.Simulation(problem).run({"rate": 1, "growth": 0.5})
    np.testing.assert_allclose(result["end"][:, 0], rod_exact(1, 0.5), rtol=1e-8)
assert problem.fields["temperature"].weights_at([[1.01]]).sum() == pytest.approx(1)
with pytest.raises(femphys.InputError, match="by 0.5"):
    problem.fields["temperature"].weights_at([[1.5]])
""",
        timeout=120,
    )


def test_points_off_a_curved_surface_read_the_same_on_one_and_two_ranks(mpirun):
    source = """
step = np.pi / 8
for ranks in (MPI.COMM_SELF, comm):
    domain = fem.box(ranks, [1, 0], [2, np.pi], [2, 8], "triangle")
    x = domain.mesh.geometry.x
    x[:, :2] = x[:, :1] * np.column_stack([np.cos(x[:, 1]), np.sin(x[:, 1])])
    problem = fem.Problem(domain)
    field = problem.field("f")
    field.values[:] = field.coordinates()[:, 1]
    field.update_ghosts()
    for angles, radius, nearest in (
        (step * np.arange(0.5, 8), 2, 2 * np.cos(step / 2)),  # the middles of the outer chords
        (step * np.arange(9), 2.01, 2),  # the outer corners
        (step * np.arange(1, 8), 0.99, 1 - 0.01 * np.sin(step / 2) ** 2),  # two chords tie
    ):
        points = radius * np.column_stack([np.cos(angles), np.sin(angles)])
        found = fem.AtPoints(field, points).read(problem)
        np.testing.assert_allclose(found, nearest * np.sin(angles), atol=1e-12)
"""
    mpirun(HEADER + source, timeout=60)


def test_an_error_on_one_rank_ends_the_job(mpirun):
    source = """
def on_step(number, time):
    if comm.rank == 1 and number == 2:
        raise OSError("the disk is full")

fem.Simulation(rod(comm)).run({"rate": 1, "growth": 0}, on_step)
"""
    job = mpirun(HEADER + source, check=False, timeout=60)
    assert job.returncode != 0 and "the disk is full" in job.stderr
