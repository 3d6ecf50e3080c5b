"""The samplers against closed forms, one-dimensional integrals and the grid."""

import subprocess
import sys

import numpy as np
import pytest
from figures import figure
from inverse import many_parameters as problems
from inverse.many_parameters import Linear
from known_posteriors import expensive
from scipy import signal, stats

import femphys as fp
from femphys.core.truncated_normal import TruncatedNormal
from femphys.inverse.sampling.diagnostics import chain_health, pareto_shape

METHODS = ["smc", "mcmc", "variational", "laplace"]
pytestmark = pytest.mark.filterwarnings("ignore::femphys.ModelCheckWarning")
rng_of = np.random.default_rng


def infer(known, **settings):
    return fp.infer(fp.vectorised(known.model), known.prior, known.data, **settings)


def holds(known, post):
    gain, evidence = post.information_gain(), post.log_evidence
    return np.array(
        [
            abs(gain.value - known.gain) <= gain.error,
            abs(evidence.value - known.log_evidence) <= evidence.error,
        ]
    )


def agree(first, second):
    return abs(first.value - second.value) <= first.error + second.error


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("dimension", "trials", "least"),
    [
        (2, 6, 5),
        (10, 6, 5),
        (30, 1, 1),
        *(pytest.param(size, 200, 184, marks=pytest.mark.slow) for size in (2, 10, 30)),
    ],
)
def test_errors_hold_on_linear_problems(method, dimension, trials, least):
    hits, largest = 0, 0
    for seed in range(trials):
        known = Linear(rng_of(seed), dimension)
        post = infer(known, method=method, seed=seed)
        hits = hits + holds(known, post)
        largest = max(largest, post.information_gain().error, post.log_evidence.error)
    limit = 0.15 if dimension <= 10 else 0.2
    figure(
        f"Errors that hold: {method}, {dimension} parameters",
        f"{least} of {trials}, under {limit} nats",
        f"{hits.min()}, up to {largest:.3f}",
        hits.min() >= least and largest < limit,
    )


@pytest.mark.parametrize("kind", problems.HARD)
def test_hard_posteriors_by_default(kind):
    known = kind(rng_of(0), 6)
    post = infer(known)
    assert post.method == "smc"
    assert holds(known, post).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_hard_posteriors_are_right_or_refused(method):
    hits = []
    for seed in range(45):
        known = problems.HARD[seed % len(problems.HARD)](rng_of(seed), 10)
        try:
            hits.append(holds(known, infer(known, method=method, seed=seed)))
        except fp.Untrustworthy:
            assert method != "smc"
    print(f"{method}: {np.sum(hits, axis=0)} of {len(hits)}")
    assert np.mean(hits, axis=0).min() >= 0.92


@pytest.mark.parametrize("method", METHODS)
def test_two_modes_get_their_weights(method):
    """x0² = 1 has the roots ±1, whose weights are as the prior's density there."""
    model = problems.stacked(lambda x: {"y": x[..., 0] ** 2, "rest": x[..., 1:]}, 5)
    prior = dict.fromkeys(problems.names_of(5), stats.norm(0.5, 1))
    data = {"y": fp.Observed(1, std=0.01), "rest": fp.Observed(np.zeros(4), std=0.3)}
    post = fp.infer(fp.vectorised(model), prior, data, method=method)
    assert np.mean(post.sample(20_000)["x0"] > 0) == pytest.approx(1 / (1 + np.exp(-1)), abs=0.012)


def test_a_narrow_high_mode_beside_a_broad_low_one_is_found():
    """Tempering alone favours the broad one until too late."""
    narrow = {"mean": np.full(6, 1.0), "cov": 0.01**2}

    def model(x):
        inside = np.sum((x - 1) ** 2, axis=-1, keepdims=True) < np.sum((x + 1) ** 2, -1)[..., None]
        misfit = np.where(inside, (x - 1) / 0.01, (x + 1) / 0.5)
        return {"y": np.concatenate([misfit, np.where(inside, 0.0, 7.0)], axis=-1)}

    prior = dict.fromkeys(problems.names_of(6), stats.norm())
    post = fp.infer(
        fp.vectorised(problems.stacked(model, 6)), prior, {"y": fp.Observed(np.zeros(7), std=1)}
    )
    masses = [
        0.01**6 * stats.norm.pdf(narrow["mean"], 0, np.sqrt(1 + narrow["cov"])).prod(),
        0.5**6 * stats.norm.pdf(-1, 0, np.sqrt(1.25)) ** 6 * np.exp(-49 / 2),
    ]
    share = np.mean(post.sample(20_000)["x0"] > 0.9)
    assert share == pytest.approx(masses[0] / sum(masses), abs=0.03)


@pytest.mark.parametrize("method", ["variational", "laplace"])
def test_an_approximation_that_cannot_be_corrected_is_refused(method):
    with pytest.raises(fp.Untrustworthy, match="approximation is too far") as refusal:
        infer(problems.ridges(rng_of(0), 2), method=method)
    assert refusal.value.estimate.diagnostics["efficiency"] < 0.05


def test_unconverged_chains_are_an_error():
    with pytest.raises(fp.Untrustworthy, match="R-hat") as refusal:
        infer(problems.ring(rng_of(0), 10), method="mcmc", max_runs=40_000)
    assert refusal.value.estimate.diagnostics["r_hat"] > 1.01


def test_diagnostics_match_theory():
    """An AR(1) chain is worth (1 - r) / (1 + r) of its length, and u^-k has a tail of shape k."""
    rng = rng_of(0)
    chains = signal.lfilter([1], [1, -0.8], rng.standard_normal((4000, 8, 1)), axis=0)
    r_hat, size = chain_health(chains)
    assert r_hat < 1.01
    assert size == pytest.approx(32_000 / 9, rel=0.15)
    chains[:, 0] += 2
    assert chain_health(chains)[0] > 1.05
    assert pareto_shape(rng.random(200_000) ** -0.8) == pytest.approx(0.8, abs=0.12)


@pytest.mark.parametrize(
    ("method", "trials"),
    [("smc", 20), *(pytest.param(name, 600, marks=pytest.mark.slow) for name in ("smc", "mcmc"))],
)
def test_simulation_based_calibration(method, trials):
    """A truth from the prior has a uniform rank in the posterior given its own data."""
    t = np.linspace(0, 2, 6)

    @fp.vectorised
    def model(a, rate, b, c):
        return {"y": a[:, None] * np.exp(-np.outer(rate, t)) + np.outer(b, t) + c[:, None]}

    prior = {
        "a": stats.uniform(1, 2),
        "rate": stats.lognorm(0.5),
        "b": stats.norm(),
        "c": stats.expon(),
    }
    ranks = []
    for seed in range(trials):
        rng = rng_of(seed)
        truth = {name: marginal.rvs(random_state=rng) for name, marginal in prior.items()}
        data = fp.synthesise(model, truth, std={"y": 0.4}, seed=seed)
        draws = fp.infer(model, prior, data, method=method, seed=seed).sample(1000)
        ranks.append([np.mean(draws[name] < truth[name]) for name in prior])
    p, least = stats.kstest(ranks, "uniform").pvalue.min(), 0.01 / len(prior)
    what = f"Uniform ranks in {trials} calibration trials: {method}"
    figure(what, f"p over {least}", f"{p:.2g}", p > least)


@pytest.mark.parametrize(
    "noise",
    [
        fp.Noise([0.2, 0.3, 0.2, 0.4, 0.3, 0.2, 0.3, 0.2]),
        fp.Noise(0.2, relative=0.1),
        fp.Noise(0.3, dof=4),
        fp.Noise(covariance=0.05 * np.eye(8) + 0.04),
        fp.Noise(level=stats.loguniform(0.01, 10)),
    ],
)
def test_every_kind_of_noise_matches_the_grid(noise):
    known = Linear(rng_of(1), 2, rows=8)
    known.data = {"y": fp.Observed(known.data["y"].values, noise)}
    grid = infer(known)
    for method in METHODS if noise.level is None else METHODS[:2]:
        post = infer(known, method=method)
        assert agree(post.information_gain(), grid.information_gain())
        assert agree(post.log_evidence, grid.log_evidence)


def test_a_funnel_of_ten_parameters_and_their_noise_level():
    """Given the level the problem is linear, which leaves one integral."""
    known, level = Linear(rng_of(0), 10), stats.loguniform(0.01, 10)
    evidences = []
    for known.std in level.ppf((np.arange(400) + 0.5) / 400):
        evidences.append(np.exp(known.log_evidence))
    known.data = {"y": fp.Observed(known.data["y"].values, level)}
    evidence = infer(known).log_evidence
    assert abs(evidence.value - np.log(np.mean(evidences))) <= evidence.error


@pytest.mark.parametrize(
    "joint",
    [
        stats.multivariate_normal([0, 1], [[1, 0.7], [0.7, 2]]),
        stats.multivariate_t([0, 1], [[1, 0.7], [0.7, 2]], df=6),
        TruncatedNormal([0, 1], [[1, 0.7], [0.7, 2]], lower=[0, 0.5]),
    ],
)
def test_joint_priors_match_the_grid(joint):
    known = Linear(rng_of(3), 2, std=1.0)
    known.prior = {("x0", "x1"): joint}
    grid = infer(known)
    for method in METHODS:
        assert agree(infer(known, method=method).information_gain(), grid.information_gain())


def test_samplers_match_the_grid_on_the_cube():
    from femphys.models import Cube

    prior = {"young": stats.truncnorm(-5, np.inf, 1e4, 2e3), "poisson": stats.uniform(0, 0.5)}
    snr = {"displacement": 50, "current": 1e4}
    data = fp.synthesise(Cube(), {"young": 1.1e4, "poisson": 0.35}, snr=snr, draws="sobol")
    grid = fp.infer(Cube(), prior, data)
    for method in METHODS[:2]:
        post = fp.infer(Cube(), prior, data, method=method)
        assert all(agree(post.information_gain(s), grid.information_gain(s)) for s in grid.subsets)
        assert post.mean["young"] == pytest.approx(grid.mean["young"], abs=0.03 * grid.std["young"])


@pytest.mark.slow
def test_samplers_match_the_grid_on_the_lung(tmp_path):
    from femphys.models import LungPatch

    prior = {
        "young_healthy": stats.truncnorm(-7 / 3, np.inf, 7, 3),
        "young_diseased": stats.truncnorm(-1.5, np.inf, 15, 10),
    }
    snr = {"displacement": 50 / 3.5, "blood_fraction": 5e4}
    truth = {"young_healthy": 6, "young_diseased": 12}
    data = fp.synthesise(LungPatch(), truth, snr=snr, draws="sobol", seed=38)
    grid = fp.infer(LungPatch(), prior, data, store=tmp_path)
    for method in METHODS[:2]:
        post = fp.infer(LungPatch(), prior, data, method=method, store=tmp_path)
        print(method, post.runs, post.riig(), "against", grid.riig())
        assert all(agree(post.information_gain(s), grid.information_gain(s)) for s in grid.subsets)


def test_draws_are_distinct_and_have_the_posteriors_moments():
    known = Linear(rng_of(0), 10)
    draws = np.column_stack(list(infer(known, method="mcmc").sample(100_000).values()))
    mean, covariance = known.posterior()
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert len(np.unique(draws[:, 0])) == len(draws)
    assert np.abs(white.mean(axis=1)).max() < 0.03
    assert np.abs(np.cov(white) - np.eye(10)).max() < 0.04


def test_a_plain_smooth_model_takes_few_runs():
    known = problems.smooth(rng_of(0), 8)
    post = fp.infer(known.model, known.prior, known.data)
    assert holds(known, post).all()
    assert post.runs.new < 300


def test_true_runs_correct_a_surrogate_of_a_kinked_model():
    part = stats.norm(), lambda x: x + 0.3 * np.abs(x), 0.1, 0.3, [(-9, 9)]
    known = problems.apart([part] * 5, problems.turned_by(rng_of(0), 5))
    post = fp.infer(expensive(known.model), known.prior, known.data)
    assert "corrected" in post.route
    assert holds(known, post).all()


def test_auto_goes_on_to_a_sampler_where_the_grid_runs_out():
    """Steps across all three axes. With w = floor(a + b + c), the evidence is a sum over w."""
    model = fp.vectorised(lambda a, b, c: {"y": np.floor(a + b + c)})
    post = fp.infer(
        model, dict.fromkeys("abc", stats.norm()), {"y": fp.Observed(1, 1)}, max_runs=400_000
    )
    steps = np.arange(-12, 13)
    evidence = np.diff(stats.norm(0, np.sqrt(3)).cdf(steps)) @ stats.norm.pdf(1, steps[:-1])
    assert post.method == "smc"
    assert abs(post.log_evidence.value - np.log(evidence)) <= post.log_evidence.error


@pytest.mark.parametrize("method", METHODS[:2])
def test_failed_runs_are_never_accepted_and_follow_the_policy(method):
    known = Linear(rng_of(0), 4)
    model, edge = known.model, known.posterior()[0][0]
    known.model = lambda **x: {"y": np.where(x["x0"][:, None] > edge, np.nan, model(**x)["y"])}
    with pytest.raises(fp.Untrustworthy, match="The model fails where"):
        infer(known, method=method)
    post = infer(known, method=method, failures="impossible")
    half_of_it = known.log_evidence + np.log(0.5 / stats.norm.cdf(edge))
    assert abs(post.log_evidence.value - half_of_it) <= post.log_evidence.error
    assert post.prior.from_normal(post.fit.z)[:, 0].max() <= edge
    assert post.runs.failed > 0


def test_the_model_is_never_run_outside_the_prior():
    def model(x):
        assert np.all((x >= 0) & (x <= 1))
        return {"y": x}

    known = problems.bounded(rng_of(0), 4)
    known.model = problems.stacked(model, 4)
    assert infer(known, method="mcmc").runs.failed == 0


SCRIPT = """
import itertools, os, sys, time
import numpy as np, femphys as fp
from scipy import stats

calls = itertools.count()

def model(a, b, c, d):
    time.sleep(0.025)  # quicker runs are stored in groups
    if next(calls) == 25 and "KILL" in os.environ:
        os.kill(os.getpid(), 9)
    return {"y": np.array([a + b, np.exp(c / 3), c - d, a * b / 4])}

model.expensive = True
prior = dict.fromkeys("abcd", stats.norm())
post = fp.infer(model, prior, {"y": fp.Observed([1, 1, 0, 0], 0.3)}, store=os.environ.get("STORE"))
answer = post.information_gain(), post.sample(3)["a"].tolist()
sys.stdout.write(f"{answer} | {post.runs.reused}\\n")
"""


def test_a_killed_analysis_resumes_and_two_ranks_agree(tmp_path, mpirun, monkeypatch):
    ranks = [line.split("|")[0] for line in mpirun(SCRIPT).stdout.splitlines()]
    monkeypatch.setenv("STORE", "store")
    monkeypatch.setenv("KILL", "")
    command = [sys.executable, "script.py"]
    assert subprocess.run(command, cwd=tmp_path).returncode == -9
    monkeypatch.delenv("KILL")
    answer, reused = subprocess.check_output(command, cwd=tmp_path, text=True).split("|")
    assert int(reused) == 25
    assert ranks == [answer, answer]
