"""The published studies. The reference files say how their values were computed."""

import numpy as np
import pytest
from figures import near
from scipy import stats

import femphys as fp
from femphys.models import Cube, LungPatch

CUBE_PRIOR = {
    "young": stats.truncnorm(-5, np.inf, 1e4, 2e3),
    "poisson": stats.truncnorm(-2, 4 / 3, 0.3, 0.15),
}
LUNG_PRIOR = {
    "young_healthy": stats.truncnorm(-7 / 3, np.inf, 7, 3),
    "young_diseased": stats.truncnorm(-1.5, np.inf, 15, 10),
}


def assert_matches(posterior, expected, tolerance):
    assert posterior.information_gain().value == pytest.approx(
        expected["information_gain"], abs=tolerance
    )
    for name, mean, std in zip(posterior.names, expected["mean"], expected["std"], strict=True):
        assert posterior.mean[name] == pytest.approx(mean, abs=std / 100)
        assert posterior.std[name] == pytest.approx(std, rel=0.01)


@pytest.mark.parametrize("case", range(3))
def test_cube(reference, case):
    expected = reference("cube")["cases"][case]
    cube = Cube(16, expected["current_count"])
    snr = {"displacement": 50, "current": expected["current_snr"]}
    data = fp.synthesise(cube, {"young": 11e3, "poisson": 0.35}, snr=snr, draws="sobol", seed=42)
    assert data["displacement"].values == pytest.approx(
        reference("cube")["displacement_observations"]["values"]
    )

    posterior, converged = fp.infer(cube, CUBE_PRIOR, data), expected["converged"]
    assert_matches(posterior, converged["both"], 1e-3)
    assert_matches(posterior.given("displacement"), converged["displacement"], 1e-3)
    assert posterior.log_evidence.value == pytest.approx(
        converged["both"]["log_evidence"], abs=1e-3
    )
    assert abs(posterior.riig().value - converged["riig"]) <= posterior.riig().error <= 1e-3
    near(f"Cube, case {case + 1}, RIIG", posterior.riig().value, converged["riig"], 1e-3)

    published = fp.infer(cube, CUBE_PRIOR, data, grid=fp.FixedGrid(100, tail=1e-5)).riig()
    what = f"Cube, case {case + 1}, RIIG on the paper's grid"
    near(what, published.value, expected["paper_grid"]["riig"], 2e-6)
    assert abs(published.value - converged["riig"]) <= published.error


def test_a_fixed_grid_says_when_it_is_too_coarse():
    model, data = fp.vectorised(lambda x: {"y": x}), {"y": fp.Observed(0.31, std=1e-3)}
    posterior = fp.infer(model, {"x": stats.norm()}, data, grid=fp.FixedGrid(50))
    assert "too coarse" in posterior.notes[0]


def test_lung(reference):
    expected, lung = reference("lung_patch")["cases"][0], LungPatch()
    snr = {"displacement": 50 / 3.5, "blood_fraction": 5e4}
    truth = {"young_healthy": 6, "young_diseased": 12}
    data = fp.synthesise(lung, truth, snr=snr, draws="sobol", seed=38)
    for name, observed in data.items():
        assert observed.values == pytest.approx(np.array(expected[name]["values"]), rel=1e-6)

    posterior, converged = fp.infer(lung, LUNG_PRIOR, data), expected["converged"]
    assert posterior.runs.new <= 150
    assert_matches(posterior, converged["both"], 2e-3)
    assert_matches(posterior.given("displacement"), converged["displacement"], 2e-3)
    assert posterior.riig().value == pytest.approx(converged["riig"], abs=2e-3)

    published = fp.infer(lung, LUNG_PRIOR, data, grid=fp.FixedGrid(50, tail=0.07))
    what = "Lung patch, RIIG on the paper's grid"
    near(what, published.riig().value, expected["paper_grid"]["riig"], 2e-4)
    assert "cuts off" in published.notes[0]

    two_fields = fp.infer(
        LungPatch(blood=False), LUNG_PRIOR, {"displacement": data["displacement"]}
    )
    assert_matches(two_fields, converged["two_field_displacement"], 2e-3)
