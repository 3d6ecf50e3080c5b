"""The paper's Figures 9, 10 and 14 beside the textbook solvers, in CPU time.

python benchmarks/paper.py [cube] [lung]
"""

import sys
from pathlib import Path

import numpy as np
from timing import ratio_row, row, timed

import femphys as fp
from femphys.models import LungPatch
from femphys.runs import Runs

sys.path.append(str(Path(__file__).parents[1] / "studies" / "paper"))
CHECKED_POINTS = 8  # of each coupling that is checked
CHECK_RUNS = 100  # at most, for each of them


def textbook_posteriors(cases, lattice):
    """On the paper's grid. The displacement's part is computed once for all the cases."""
    from baselines import cube_textbook as book

    axes = [prior.ppf(np.linspace(1e-5, 1 - 1e-5, 100)) for prior in book.PRIORS]
    first = book.log_likelihood(0, axes, *book.observe(0, 16, 50, lattice))
    book.summarise(first, axes)
    for count, snr in cases:
        second = book.log_likelihood(1, axes, *book.observe(1, count, snr, lattice))
        book.summarise(first + second, axes)


def cube_figures():
    import cube

    cases = cube.CASES.values()
    _, theirs = timed(lambda: textbook_posteriors(cases, 258), 5)
    found, ours = timed(lambda: [cube.posterior(*case)[1] for case in cases], 5)
    ratio_row("Figure 9, three default calls of `infer`", ours, theirs, 2)
    error = max(post.riig().error for post in found)
    row("Figure 9, error of RIIG", "1e-3", f"{error:.1e}", error <= 1e-3)

    # The baseline's time does not depend on the SNR, so one of the 50 stands for all.
    _, theirs = timed(lambda: textbook_posteriors([(2**k, 1e3) for k in range(12)], 2050))
    found, ours = timed(cube.riig_map)
    ratio_row("Figure 10, 600 posteriors", ours, 50 * theirs, 2)
    error = found.information_gain().error.max()
    row("Figure 10, error of a gain", "1e-3 nats", f"{error:.1e}", error <= 1e-3)


def lung_figure():
    import lung
    from baselines.lung_textbook import Lung

    LungPatch()()  # compiles the forms
    textbook = Lung()
    _, before = timed(lambda: textbook.solve(6, 12))
    found, ours = timed(lung.riig_map)
    _, after = timed(lambda: textbook.solve(6, 12))
    what = f"Figure 14, 25,000 points from {found.runs.new} solves"
    ratio_row(what, ours, 25_000 * (before + after) / 2, 500, goal=1_500)
    error = max(gain.error.max() for gain in found.gains.values())
    row("Figure 14, stated error of a gain", "0.01 nats", f"{error:.1e}", error <= 0.01)
    at_zero = np.abs(found.at({"k_j": 0}).riig().value).max()
    row("Figure 14, RIIG at kJ = 0", "0", f"{at_zero:.0e}", at_zero < 1e-6)

    misses, errors, own = np.transpose(
        [each for at in (0, 4, 8) for each in checks(lung, found, at)]
    )
    measured = f"{misses.max():.1e}; {np.sum(misses <= errors)} of {len(misses)} within their error"
    measured += f"; `infer` fell short of 1e-3 on {np.sum(own > 1e-3)}" * bool(own.max() > 1e-3)
    row("Figure 14, against `infer` at 1e-3", "0.01 nats", measured, misses.max() <= 0.01)


def checks(lung, found, coupling):
    """The miss and the stated error of gains at the corners of a map, and at random points."""
    k_j, snrs = found.axes["k_j"][coupling], found.axes["displacement_snr"]
    corners = [(0, 0), (0, 49), (49, 0), (49, 49)]
    inside = np.random.default_rng(coupling).integers(50, size=(CHECKED_POINTS - 4, 2))
    with Runs(LungPatch()) as shared:
        for point in [*corners, *inside]:
            snr = dict(zip(found.fields, snrs[list(point)], strict=True))
            data = fp.synthesise(shared, lung.TRUTH | {"k_j": k_j}, snr=snr, **lung.NOISE)
            try:
                post = fp.infer(shared, lung.PRIOR | {"k_j": k_j}, data, max_runs=CHECK_RUNS)
            except fp.Untrustworthy as refusal:  # weak data leave mass where the tissue is too soft
                post = refusal.estimate
            for subset, gains in found.gains.items():
                gain = gains[coupling, *point]
                exact = post.information_gain(subset)
                yield abs(gain.value - exact.value), gain.error, exact.error


if __name__ == "__main__":
    parts = {"cube": cube_figures, "lung": lung_figure}
    for name in sys.argv[1:] or parts:
        parts[name]()
