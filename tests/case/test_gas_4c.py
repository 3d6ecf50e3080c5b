"""The gases against 4C's regression values."""

import tomllib
from pathlib import Path

import pytest
from figures import below

from femphys.models import Case

FOUR_C = Path(__file__).parents[1] / "reference" / "4c"


def with_gases(name):
    return Case(FOUR_C / f"{name}.toml", tomllib.loads((FOUR_C / f"{name}_gas.toml").read_text()))


@pytest.mark.parametrize(("name", "tolerance"), [("A", 5e-6), ("B", 1e-9), ("C", 5e-5)])
def test_the_4c_gases_agree(reference, name, tolerance):
    """They differ because the flow does: 4C linearises the rates of volume, and has inertia."""
    expected, result = reference("4c/expected_gas"), with_gases(name)()
    density, errors = expected["densities"], []
    for sensor, values in expected[name]["values"].items():
        mass_fractions = result[sensor] * density[values["gas"]] / density[values["fluid"]]
        errors += list(abs(mass_fractions / values["mass_fractions"] - 1))
    below(f"4C case {name} with gases, relative difference", errors, tolerance)
