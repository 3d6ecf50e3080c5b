"""Assertions whose figures benchmarks/verification.py also writes into docs/verification.md."""

import numpy as np

recorded = []  # what, target, measured, met


def figure(what, target, measured, met):
    recorded.append((what, target, measured, bool(met)))
    assert met, f"{what}: {measured}, and the target is {target}"


def below(what, errors, limit):
    """The largest of `errors`, in size, is below the limit."""
    largest = np.abs(errors).max()
    figure(what, f"under {_short(limit)}", _short(float(f"{largest:.2g}")), largest < limit)


def near(what, values, expected, within):
    """Each of `values` is within so much of the expected one."""
    found = ", ".join(f"{value:.4g}" for value in np.ravel(values))
    target = f"{', '.join(f'{value:.4g}' for value in np.ravel(expected))} ± {_short(within)}"
    figure(what, target, found, np.abs(np.subtract(values, expected)).max() <= within)


def _short(number):
    if number == 0 or number >= 0.01:
        return f"{number:g}"
    return np.format_float_scientific(number, trim="-", exp_digits=1)
