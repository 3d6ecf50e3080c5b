"""One solve of the lung patch beside the textbook solver, in CPU time with forms compiled."""

import numpy as np
from timing import ratio_row, row, timed

from femphys.models import LungPatch

SOLVES = 6
CORNERS = [(2, 2), (2, 40), (40, 2), (40, 40)]


def flat(result):
    return np.concatenate([np.ravel(values) for values in result.values()])


def main():
    from baselines.lung_textbook import Lung  # after femphys has limited BLAS to one thread

    model, textbook = LungPatch(), Lung()
    _, first = timed(model)
    rng = np.random.default_rng(0)
    moduli = np.exp(rng.uniform(np.log([3, 3]), np.log([13, 35]), (SOLVES, 2)))
    ours, theirs, error = [], [], 0.0
    for healthy, diseased in [*moduli, *CORNERS]:
        theirs.append(timed(lambda: textbook.solve(healthy, diseased))[1])  # noqa: B023
        result, seconds = timed(lambda: model(healthy, diseased))  # noqa: B023
        ours.append(seconds)
        error = max(error, abs(flat(result) / flat(textbook.observe()) - 1).max())

    ratio_row(
        "Lung patch, one solve", np.mean(ours[:SOLVES]), np.mean(theirs[:SOLVES]), 25, goal=60
    )
    row("Lung patch against the baseline, 2 to 40 kPa", "1e-6", f"{error:.1e}", error < 1e-6)
    _, soft = timed(lambda: model(young_diseased=0.05))
    row("Lung patch with a lesion of 0.05 kPa", "solves", f"{soft:.2f} s", True)
    row("Lung patch, set-up and first solve", "none", f"{first:.2f} s", True)


if __name__ == "__main__":
    main()
