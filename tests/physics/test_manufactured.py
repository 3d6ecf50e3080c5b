"""A manufactured solution of all three fields at strains of 30%, with collapse and gravity.

Its sources come from the balances in their spatial form, written here apart from `LungTissue`.
"""

import numpy as np
import pytest
import ufl
from figures import figure, near
from mpi4py import MPI

from femphys import fem
from femphys.physics import Air, Blood, Exponential, LungTissue

YOUNG, POISSON, STIFFENING, TISSUE_DENSITY = 3.0, 0.3, 2.0, 0.9
AIR = Air(0.6, permeability=0.5, viscosity=2.0, bulk_modulus=4.0, pressure=1.0, density=0.1)
BLOOD = Blood(0.15, 0.3, 3.0, k_j=-0.6, k_p=-0.5, pressure=0.5, density=0.7)
GRAVITY = (0.2, -0.5, 0.3)


def exact(x, t, waves):
    """With waves = 0 it is linear in space, so that all of its error comes from the time steps."""
    rise, ripple = ufl.sin(1.5 * t), waves * ufl.sin(2 * sum(x[i] for i in range(len(x))))
    u = [0.25 * x[i] + 0.1 * x[i - 1 if i else len(x) - 1] for i in range(len(x))]
    u = [u[i] + 0.05 * waves * ufl.cos(3 * x[i] - 2 * x[0] + x[1]) for i in range(len(x))]
    pA, pB = 1 + rise * (0.5 * x[0] + 0.2 * ripple), 0.5 + rise**2 * (0.1 * x[1] - 0.1 * ripple)
    return rise * ufl.as_vector(u), pA, pB


def subtract_sources(problem, lung, u, pA, pB, t):
    F = ufl.variable(ufl.Identity(len(u)) + ufl.grad(u))
    J, inverse, g = ufl.det(F), ufl.inv(F), ufl.as_vector(GRAVITY[: len(u)])
    porosity = 1 - (1 - AIR.fraction - BLOOD.fraction) / J
    eps_b = BLOOD.fraction * J**BLOOD.k_j * (pA / pB) ** BLOOD.k_p
    eps_a = porosity - eps_b

    mu, lam = YOUNG / (2 + 2 * POISSON), YOUNG * POISSON / (1 + POISSON) / (1 - 2 * POISSON)
    W = mu / 2 * (ufl.inner(F, F) - len(u)) - mu * ufl.ln(J) + lam / 2 * ufl.ln(J) ** 2
    P = ufl.diff(YOUNG / STIFFENING * ufl.exp(STIFFENING * W / YOUNG), F)
    P -= (eps_a * pA + eps_b * pB) / porosity * J * inverse.T
    density = (1 - porosity) * TISSUE_DENSITY + eps_a * AIR.density + eps_b * BLOOD.density
    v, dx = lung.displacement.test, problem.dx()
    problem.add(lung.displacement, (J * density * ufl.dot(g, v) - ufl.inner(P, ufl.grad(v))) * dx)

    # The chain rule for eps_b, with dJ/dt = J div v
    div_v = ufl.tr(ufl.grad(ufl.diff(u, t)) * inverse)
    pA_rate, pB_rate = ufl.diff(pA, t), ufl.diff(pB, t)
    B = eps_b * ((1 + BLOOD.k_j) * div_v + BLOOD.k_p * (pA_rate / pA - pB_rate / pB))
    for field, p, fluid, rate in [
        (lung.air_pressure, pA, AIR, div_v - B + eps_a / AIR.bulk_modulus * pA_rate),
        (lung.blood_pressure, pB, BLOOD, B),
    ]:
        flux = -fluid.permeability / fluid.viscosity * (inverse.T * ufl.grad(p) - fluid.density * g)
        q = field.test
        problem.add(field, J * (ufl.dot(flux, inverse.T * ufl.grad(q)) - rate * q) * dx)


def errors(cell_type, degree, cells, steps, waves):
    """The L2 errors of u, Grad u, pA and pB at t = 0.8."""
    dimension = 2 if cell_type in ("triangle", "quadrilateral") else 3
    box = fem.box(MPI.COMM_SELF, [0] * dimension, [1] * dimension, [cells] * dimension, cell_type)
    problem = fem.Problem(box)
    law = Exponential(YOUNG, POISSON, STIFFENING)
    lung = LungTissue(problem, law, AIR, BLOOD, degree, GRAVITY[:dimension], TISSUE_DENSITY)
    x, t = ufl.SpatialCoordinate(box.mesh), ufl.variable(problem.time)
    solution = exact(x, t, problem.parameter("waves"))
    subtract_sources(problem, lung, *solution, t)
    fields = lung.displacement, lung.air_pressure, lung.blood_pressure
    surface = box.join(list(box.boundaries))
    for field, value in zip(fields, solution, strict=True):
        problem.fix(field, surface, value)
    problem.step_through(np.linspace(0, 0.8, steps + 1))

    u, pA, pB = (field - value for field, value in zip(fields, solution, strict=True))
    for name, e in {"u": u, "Grad u": ufl.grad(u), "pA": pA, "pB": pB}.items():
        problem.observe(name, fem.Integral(ufl.inner(e, e) * problem.dx()(degree=4)))
    simulation = fem.Simulation(problem)
    result = simulation.run({"waves": waves})
    simulation.close()
    return np.sqrt(list(result.values()))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("cell_type", "degree", "cells"),
    [
        ("quadrilateral", 1, 8),
        ("tetrahedron", 1, 6),
        slow("quadrilateral", 1, 16),
        slow("triangle", 1, 16),
        slow("triangle", 2, 16),
        slow("tetrahedron", 1, 8),
        slow("tetrahedron", 2, 6),
        slow("hexahedron", 1, 8),
    ],
)
def test_the_order_in_space(cell_type, degree, cells):
    """With dt ~ h^2, all converge with order 2, but for the gradient of a linear displacement."""
    coarse, fine = (errors(cell_type, degree, n, n * n // 4, 1) for n in (cells, 2 * cells))
    orders = np.log2(coarse / fine)
    what = f"Orders of u, Grad u, pA, pB: {cell_type}, degree {degree}, {2 * cells} cells a side"
    met = orders[0] > 1.8 and np.abs(orders[1:] - [degree, 2, 2]).max() <= 0.2
    figure(what, f"2, {degree}, 2, 2 ± 0.2", ", ".join(f"{order:.2f}" for order in orders), met)


@pytest.mark.parametrize("cell_type", ["quadrilateral", "tetrahedron"])
def test_the_order_in_time_is_one(cell_type):
    orders = np.log2(errors(cell_type, 1, 3, 32, 0) / errors(cell_type, 1, 3, 64, 0))
    near(f"Their orders in time: {cell_type}, 64 steps", orders, 1, 0.05)
