"""The accuracy targets, as the tests measure them with the assertions of tests/figures.py.

    python benchmarks/verification.py [PART ...]

A test that is listed with words has no figure, and gives a row that says whether it passes.
"""

import contextlib
import sys
from pathlib import Path

import pytest
from timing import row

TESTS = Path(__file__).parents[1] / "tests"
PARTS = {
    "references": {
        "case/test_references.py": None,
        "case/test_gas_4c.py": None,
    },
    "orders": {"physics/test_manufactured.py": None},
    "models": {
        "case/test_gas.py::test_uniform_tissue_reaches_the_ventilation_perfusion_balance": None,
        "case/test_gas.py::test_gas_is_conserved_and_never_negative_on_slivers": (
            "Gases on slivers: never negative, and conserved to 1e-7"
        ),
        "case/test_gas.py::test_exhaled_co2_follows_the_stiffness_of_a_ct_lobe": (
            "Exhaled CO2 follows a lobe's stiffness"
        ),
        "case/test_impedance.py::test_voltages_converge_to_the_series": None,
        "case/test_impedance.py::test_an_uneven_lung_gives_reciprocal_voltages_on_any_ranks": None,
        "app/test_tutorial.py": None,
        "models/test_cube_fem.py::test_it_is_one_way_coupled": "The cube is found one-way coupled",
        "models/test_biaxial.py::test_strains_match_the_reference": None,
        "models/test_cube_fem.py::test_any_mesh_gives_the_two_equations": (
            "Finite element cube on hexahedra and tetrahedra, to 1e-8 of its two equations"
        ),
        "models/test_cube_fem.py::test_two_ranks_give_the_two_equations": "The same on two ranks",
        "models/test_lung_patch.py::test_two_ranks_agree_with_one": (
            "Lung patch on two ranks, to 1e-6 of one"
        ),
    },
    "posteriors": {
        "inverse/test_published.py": None,
        "inverse/test_paper_figures.py::test_figure_13_matches_the_reference": (
            "Figure 13, to 2e-4 of the reference"
        ),
        "inverse/test_grid_errors.py::test_errors_hold_on_200_problems": None,
        "inverse/test_grid_errors.py::test_errors_hold_through_the_surrogate[seeds1]": None,
    },
    "rough": {"inverse/test_rough_models.py::test_errors_hold_on_rough_models": None},
    "rough_priors": {
        "inverse/test_rough_models.py::test_errors_of_sobol_indices_hold_on_rough_models": None,
        "inverse/test_rough_models.py::test_errors_of_expected_gains_hold_on_rough_models": None,
    },
    "samplers": {
        "inverse/test_samplers.py::test_two_modes_get_their_weights": (
            "Two modes get their weights to 0.012, by each method"
        ),
        "inverse/test_samplers.py::test_samplers_match_the_grid_on_the_cube": (
            "Samplers match the grid on the cube"
        ),
        "inverse/test_samplers.py::test_samplers_match_the_grid_on_the_lung": (
            "Samplers match the grid on the lung"
        ),
        "inverse/test_samplers.py::test_errors_hold_on_linear_problems": None,
    },
    "calibration": {"inverse/test_samplers.py::test_simulation_based_calibration": None},
    "planning": {
        "design/test_expected.py::test_known_answers": None,
        "design/test_expected.py::test_the_biaxial_reference": None,
        "design/test_expected.py::test_on_the_cube_fields_only_add_and_realised_gains_average_to_it": (  # noqa: E501
            "On the cube, realised gains average to the expected gain"
        ),
        "design/test_mutual.py::test_values_equal_the_reference": None,
        "design/test_search.py::test_fisher_matrices_match_the_reference": (
            "Fisher matrices match the reference"
        ),
        "sensitivity/test_studies.py::test_the_printing_study": None,
        "surrogates/test_experiments.py": None,
    },
    "interruptions": {
        "runs/test_interruptions.py::test_twenty_kills_at_random_moments": (
            "After 20 SIGKILLs, a study has the unbroken answer and lost only runs in flight"
        ),
        "runs/test_interruptions.py::test_a_full_disk": "The same after a full disk",
    },
}


class Rows:
    """A pytest plugin. Of a test that counts trials, it runs only the slow cases."""

    def __init__(self, tests):
        self.words = {name.rpartition("::")[2]: words for name, words in tests.items() if words}
        self.rows, self.outcomes = [], {name: set() for name in self.words}

    def pytest_collection_modifyitems(self, items):
        counted = [item for item in items if "trials" in item.fixturenames]
        quick = [item for item in counted if not item.get_closest_marker("slow")]
        items[:] = [item for item in items if item not in quick and self._has_row(item)]

    def _has_row(self, item):
        used = {*item.function.__code__.co_names}
        return item.originalname in self.words or used & {"below", "figure", "near"}

    def pytest_runtest_logreport(self, report):
        recorded, name = sys.modules["figures"].recorded, report.head_line.partition("[")[0]
        if name in self.words:
            self.outcomes[name].add(report.outcome)
        elif report.failed and all(met for *_, met in recorded):
            recorded.append((f"`{report.head_line}`", "passes", "fails", False))
        self.rows += recorded
        recorded.clear()

    def all(self):
        yield from self.rows
        for name, outcomes in self.outcomes.items():
            met = outcomes == {"passed"}
            yield self.words[name], "passes", "passes" if met else min(outcomes - {"passed"}), met


def main(parts):
    sys.path[0] = str(TESTS)  # some benchmarks are named like folders of tests
    import figures  # noqa: F401

    for part in parts:
        rows, tests = Rows(PARTS[part]), [f"{TESTS}/{test}" for test in PARTS[part]]
        with contextlib.redirect_stdout(sys.stderr):
            status = pytest.main(["-q", "-n0", "-m", "slow or not slow", *tests], [rows])
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            sys.exit(status)
        for each in rows.all():
            row(*each)


if __name__ == "__main__":
    main(sys.argv[1:] or PARTS)
