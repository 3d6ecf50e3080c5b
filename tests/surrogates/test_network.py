"""Expected values are from tests/reference/sensitivity.json, or from finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize
from surrogates.published import PRIOR, columns

from femphys.sensitivity import sobol_distribution
from femphys.surrogates import Experiments, Network
from femphys.surrogates.network.backpropagation import Pass


def test_backpropagation_gives_the_gradient():
    rng = np.random.default_rng(0)
    points, pull = rng.normal(size=(8, 3)), rng.normal(size=8)
    (network,) = Network((4, 3), dropout=0, members=1, steps=5).fit(points, pull, rng)
    through = Pass(network, 8, rng)
    through.inputs[:] = points.T
    through.forward()
    differences = optimize.approx_fprime(
        network.weights[0],
        lambda weights: replace(network, weights=weights[None]).mean(points) @ pull,
    )
    gradient = network.scale * through.backward(pull[None, None])[0]
    assert gradient == pytest.approx(differences, abs=1e-5)


def test_printing(reference):
    expected = reference("sensitivity")["fff_network"]
    experiments = Experiments(columns("experiments"), "porosity", PRIOR)
    first = sobol_distribution(experiments.fit(Network())).first
    assert [index.mean for index in first.values()] == pytest.approx(
        expected["first_mean"], abs=0.05
    )
    # A mask for each row, and not each draw, would average this down to 0.02.
    assert np.ptp(np.quantile(first["temperature"].draws, [0.025, 0.975])) > 0.06
    surrogate = Experiments(columns("experiments", slice(30)), "porosity", PRIOR).fit(Network())
    errors = surrogate.mean(experiments.x[30:]) - experiments.y[30:]
    assert np.sqrt(np.mean(errors**2)) < expected["tolerance"]["accept_median_rmse_below"]


def test_draws_with_dead_units_are_counted_and_left_out():
    experiments = Experiments(columns("experiments"), "porosity", PRIOR)
    indices = sobol_distribution(experiments.fit(Network((1,), dropout=0.2, steps=100)))
    assert 60 < len(indices.first["speed"].draws) < 95
    assert "draws are constant" in indices.notes[-1]
    assert np.isfinite(indices.first["speed"].draws).all()
