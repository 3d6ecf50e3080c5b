"""How often the errors of Sobol' indices, and the surrogates' 95% intervals, hold the truth."""

import sys
from pathlib import Path

import numpy as np
import timing

import femphys as fp
from femphys.surrogates import GaussianProcess, Network, bounded, increasing

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "sensitivity"))
import closed_forms as truths

MODELS = {
    "Ishigami": (truths.ishigami(), None, 40),
    "g-function": (truths.g_function(), None, 40),
    "g-function, 30 inputs": (truths.g_function(np.arange(30.0)), None, 5),
    "discontinuous": (truths.corner(), None, 40),
    "1 in 500 runs is not 0": (truths.corner((0.01, 0.2)), None, 40),
    "log-normal": (truths.log_normal(), None, 20),
    "Ishigami, by surrogate": (truths.ishigami(), 2000, 10),
    "log-normal, by surrogate": (truths.log_normal(), 2000, 10),
}
TRUTHS = [
    (truths.exponential(), (5, 10, 30)),
    (truths.exponential((3, 1, 0.3)), (10, 30)),
    (truths.waves(), (5, 10, 30)),
    (truths.g_function((0, 1)), (10, 40, 200)),
    (truths.ishigami(), (20, 60, 200)),
]
RISING = [(truths.exponential(), (5, 10, 30)), (truths.exponential((3, 1, 0.3)), (10,))]
LAWS = {"constraints": [increasing("x0"), increasing("x1"), bounded(lower=1)]}
SURROGATES = {
    "the default process": (TRUTHS, GaussianProcess(), {}),
    "the likeliest process": (TRUTHS, GaussianProcess(hyperparameters="likeliest"), {}),
    "8 networks": (TRUTHS, Network(), {}),
    "1 network": (TRUTHS, Network(members=1), {}),
    "the default process, under constraints": (RISING, GaussianProcess(), LAWS),
}


def errors():
    for name, ((model, prior, first, total), max_runs, seeds) in MODELS.items():
        held, runs, refused = [], [], 0
        for seed in range(1000, 1000 + seeds):
            try:
                indices = fp.sobol(model, prior, max_runs=max_runs, seed=seed)
            except fp.Untrustworthy as error:
                indices, refused = error.estimate, refused + 1
            held.append(np.less_equal(*truths.misses(indices, first, total)))
            runs.append(indices.runs.new)
        found = f"{np.mean(held):.1%}; {np.median(runs):,.0f} runs; {refused} of {seeds} above 0.01"
        timing.row(f"Errors that hold: {name}", "95%", found, np.mean(held) >= 0.95)


def intervals():
    for name, (cases, learner, physics) in SURROGATES.items():
        seeds = range(1000, 1012)
        shares = [truths.coverage(c, n, seeds, learner, **physics) for c, ns in cases for n in ns]
        for what, held in zip(["Intervals", "Predictions"], np.transpose(shares), strict=True):
            found = f"{held.mean():.1%}; {held.min():.0%} in the worst of {len(held)} cases"
            timing.row(f"{what} that hold: {name}", "95%", found, held.mean() >= 0.95)


for part in sys.argv[1:] or ["errors", "intervals"]:
    globals()[part]()
