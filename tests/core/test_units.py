"""Expected factors are the units' definitions."""

import pytest

from femphys import InputError
from femphys.core.units import conversion


@pytest.mark.parametrize(
    ("unit", "to", "factor"),
    [
        ("mm^3/s", "mm³/s", 1),
        ("um", "µm", 1),
        ("cmH2O", "cmH₂O", 1),
        ("W m^-2", "W·m⁻²", 1),
        ("MM", "mm", 1),
        ("counts", "counts", 1),
        ("N/mm²", "MPa", 1),
        ("MPa", "mPa", 1e9),
        ("L/min", "mm**3/s", 1e6 / 60),
        ("mmHg", "kPa", 0.133322387415),
        ("kΩ", "V/mA", 1),
        ("mW/(m K)", "W/m/K", 1e-3),
        ("%", "1", 0.01),
        ("counts/ms", "counts/s", 1e3),
        (None, "m", 1),
    ],
)
def test_factors(unit, to, factor):
    assert conversion(unit, to) == pytest.approx(factor, rel=1e-12)


@pytest.mark.parametrize(("unit", "to"), [("mm^3", "mm²"), ("m s", "ms"), ("°C", "K"), ("S", "s2")])
def test_other_quantities_and_scales_with_an_offset_are_refused(unit, to):
    with pytest.raises(InputError, match="cannot be converted"):
        conversion(unit, to)


def test_case_and_percent_count_and_brackets_are_not_dropped():
    assert (conversion("MN", "mN"), conversion("KPA", "kPa")) == (1e9, 1)
    assert (conversion("%", "-"), conversion("-", "%")) == (0.01, 100)
    for unit, to in [("(mm/s)^2", "(m/s)^2"), ("mm^1/2", "m^1/2")]:
        with pytest.raises(InputError, match="whole power"):
            conversion(unit, to)
