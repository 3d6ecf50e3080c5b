"""Do the errors hold? Expected values come from dense one-dimensional quadrature."""

import numpy as np
import pytest
from figures import below, figure
from known_posteriors import KINDS, kinked, known_problem
from scipy import special, stats

import femphys as fp

# Some of the problems put the data against a bound or far in a tail, on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::femphys.ModelCheckWarning")


def misses(known, posterior):
    """The larger miss, of the gain and of the evidence, in units of the stated error."""
    gain, evidence = posterior.information_gain(), posterior.log_evidence
    assert gain.error <= 1e-3
    return max(
        abs(gain.value - known.gain) / gain.error,
        abs(evidence.value - known.log_evidence) / evidence.error,
    )


def test_errors_hold_on_200_problems():
    problems = [known_problem(seed) for seed in range(200)]
    ratios = np.array(
        [misses(k, fp.infer(fp.vectorised(k.model), k.prior, k.data)) for k in problems]
    )
    held = (ratios <= 1).sum()
    figure("Grid, errors that hold", "184 of 200", held, held >= 184)
    below("Grid, largest miss over its error", ratios, 3)


@pytest.mark.parametrize("seeds", [range(14), pytest.param(range(200), marks=pytest.mark.slow)])
def test_errors_hold_through_the_surrogate(seeds):
    ratios, runs = [], []
    for seed in seeds:
        known = known_problem(seed)
        posterior = fp.infer(known.model, known.prior, known.data)
        ratios.append(misses(known, posterior))
        if KINDS[seed % len(KINDS)] is not kinked:
            runs.append(posterior.runs.new)
    held, least = np.sum(np.array(ratios) <= 1), np.ceil(0.92 * len(seeds))
    what = "Grid through the surrogate"
    figure(f"{what}, errors that hold", f"{least:.0f} of {len(seeds)}", held, held >= least)
    below(f"{what}, largest miss over its error", ratios, 3)
    figure(f"{what}, most runs of a smooth model", 300, max(runs), max(runs) <= 300)


@pytest.mark.parametrize("seed", [13, 41])
def test_a_kink_in_an_expensive_model_is_resolved_within_its_runs(seed):
    known = known_problem(seed)
    posterior = fp.infer(known.model, known.prior, known.data, max_runs=2000)
    assert "patchwork" in posterior.route
    assert misses(known, posterior) <= 1


def test_a_mirror_mode_just_beyond_a_kink_is_found():
    """A polynomial fits one side of the kink exactly, and could take the other for far away."""
    known = known_problem(55)
    assert misses(known, fp.infer(known.model, known.prior, known.data)) <= 1


def test_a_ridge_that_folds_against_a_bound():
    """1 / (1 + 4a² + b²) = y, with b uniform from 0: the density of a spikes where b reaches 0."""
    a, b = np.linspace(-1, 1, 4001)[:, None], (np.arange(2000) + 0.5) / 1000
    log_likelihood = stats.norm.logpdf(0.46, 1 / (1 + 4 * a**2 + b**2), 3.3e-3)
    log_mass = log_likelihood + stats.norm.logpdf(a) + np.log(5e-4 / 2000)
    log_evidence = special.logsumexp(log_mass)
    gain = np.sum(np.exp(log_mass - log_evidence) * log_likelihood) - log_evidence

    def model(a, b):
        return {"y": 1 / (1 + 4 * a**2 + b**2)}

    for version in (model, fp.vectorised(model)):
        prior, data = (
            {"a": stats.norm(), "b": stats.uniform(0, 2)},
            {"y": fp.Observed(0.46, 3.3e-3)},
        )
        found = fp.infer(version, prior, data).information_gain()
        assert abs(found.value - gain) <= found.error


@pytest.mark.parametrize(
    "output",
    [
        pytest.param(lambda x: x + 300 * (x > 0.31), id="jump"),
        pytest.param(lambda x: 1 / (x + 2.5) - 0.1, id="pole"),
        pytest.param(lambda x: np.tanh(400 * (x - 0.7)), id="steep step"),
    ],
)
def test_rough_models_against_a_dense_grid(output):
    x = (np.arange(-700_000, 700_000) + 0.5) * 1e-5
    log_mass = stats.norm.logpdf(0.3, output(x), 0.02) + stats.norm.logpdf(x) + np.log(1e-5)
    model = fp.vectorised(lambda a, b: {"y": output(b)})
    prior = {"a": stats.norm(), "b": stats.norm()}
    found = fp.infer(model, prior, {"y": fp.Observed(0.3, 0.02)}).log_evidence
    assert abs(found.value - special.logsumexp(log_mass)) <= found.error + 1e-6
