"""femphys beside emcee and dynesty: effective samples a second, and true solves of the lung.

The peers are not dependencies. Install them in an environment that also sees femphys:

    ./run python -m venv --system-site-packages /tmp/peers
    /tmp/peers/bin/pip install --no-deps emcee dynesty
    ./run /tmp/peers/bin/python benchmarks/samplers.py [cheap] [lung]

Each peer runs with several settings, and its best counts. Both get a bare NumPy likelihood, and
emcee starts from draws of the posterior, so that it pays for no burn-in.
"""

import sys
import warnings

import dynesty
import emcee
import numpy as np
from scipy import special, stats
from timing import row, timed

import femphys as fp
from femphys.inverse.goal import Goal
from femphys.inverse.likelihood import Likelihood
from femphys.inverse.methods import recipe_for
from femphys.inverse.solve import solve
from femphys.runs import Runs

MOVES = {"stretch": emcee.moves.StretchMove, "differential": emcee.moves.DEMove}


def with_emcee(log_likelihood, start, move, steps):
    """The finished sampler, for standard normal priors."""
    sampler = emcee.EnsembleSampler(
        *start.shape,
        lambda z: log_likelihood(z) - np.sum(z**2, axis=1) / 2,
        moves=MOVES[move](),
        vectorize=True,
    )
    sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(0).get_state()), steps)
    return sampler


def effective_of(sampler):
    with warnings.catch_warnings(action="ignore"):
        return sampler.iteration * sampler.nwalkers / sampler.get_autocorr_time(tol=0).max()


def with_dynesty(log_likelihood, dimension, live, sample):
    sampler = dynesty.NestedSampler(
        lambda z: float(log_likelihood(z[None])[0]),
        special.ndtri,
        dimension,
        nlive=live,
        bound="single" if sample == "unif" else "multi",
        sample=sample,
        rstate=np.random.default_rng(0),
    )
    with warnings.catch_warnings(action="ignore"):
        sampler.run_nested(print_progress=False, dlogz=0.1)
    return sampler.results


def normal_draws(post, count):
    return post.fit.draw(count, np.random.default_rng(0))


def cheap():
    """Ten parameters, and twenty outputs that are mildly nonlinear in them."""
    rng = np.random.default_rng(0)
    matrix, names = rng.standard_normal((10, 20)) / np.sqrt(10), [f"x{k}" for k in range(10)]

    def outputs(z):
        return np.exp(0.3 * z @ matrix) / 0.3

    observed = outputs(rng.standard_normal(10)) + 0.1 * rng.standard_normal(20)

    def misfit(predicted):
        return -np.sum((predicted - observed) ** 2, axis=1) / (2 * 0.1**2)

    def log_likelihood(z):
        return misfit(outputs(z))

    def model(**x):
        return {"y": outputs(np.stack([x[name] for name in names], axis=-1))}

    prior, data = dict.fromkeys(names, stats.norm()), {"y": fp.Observed(observed, std=0.1)}
    post = fp.infer(fp.vectorised(model), prior, data)

    def ours(callable_, method):
        result, seconds = timed(lambda: fp.infer(callable_, prior, data, method=method), 2)
        return result.diagnostics["effective_size"] / seconds

    def of_emcee(function, move, walkers, steps):
        start = normal_draws(post, walkers)
        sampler, seconds = timed(lambda: with_emcee(function, start, move, steps))
        return effective_of(sampler) / seconds

    def of_dynesty(sample):
        results, seconds = timed(lambda: with_dynesty(log_likelihood, 10, 250, sample))
        return 1 / np.sum(results.importance_weights() ** 2) / seconds

    def point_by_point(z):
        return misfit(np.array([outputs(point) for point in z]))

    nested = max(map(of_dynesty, ("unif", "rwalk")))
    sizes = (256, 3000), (2048, 1000)
    together = max(of_emcee(log_likelihood, move, *size) for move in MOVES for size in sizes)
    singly = max(of_emcee(point_by_point, move, 256, 1000) for move in MOVES)
    for label, rate, ensemble in [
        ("smc", ours(fp.vectorised(model), "smc"), together),
        ("mcmc", ours(fp.vectorised(model), "mcmc"), together),
        ("smc, model not vectorised", ours(model, "smc"), singly),
    ]:
        for peer, theirs in (("emcee", ensemble), ("dynesty", nested)):
            measured = f"{rate / theirs:,.1f}x ({rate:,.0f} against {theirs:,.0f})"
            what = f"Effective samples a second, 10 parameters, {label}"
            row(what, f"2x {peer}", measured, rate >= 2 * theirs)


def lung():
    """The peers' solves are counted on our surrogate, and scaled to the accuracy that we reach."""
    from femphys.core.prior import Prior
    from femphys.models import LungPatch

    prior = {
        "young_healthy": stats.loguniform(3, 13),
        "young_diseased": stats.loguniform(3, 35),
        "poisson": stats.uniform(0.2, 0.2),
        "k_j": stats.uniform(-1.2, 1),
        "air_permeability": stats.loguniform(4e-4, 3.6e-3),
        "blood_permeability": stats.loguniform(5e-5, 4.5e-4),
    }
    snr = {"displacement": 50 / 3.5, "blood_fraction": 5e4}
    truth = {"young_healthy": 6, "young_diseased": 12}
    with Runs(LungPatch()) as shared:
        data = fp.synthesise(shared, truth, snr=snr, draws="sobol", seed=38)
        post = fp.infer(shared, prior, data)
        likelihood = Likelihood.of_subsets(Prior(prior), data, [tuple(data)], False)
        with Runs(shared, Prior(prior)) as runs:
            surrogate = solve(likelihood, runs, recipe_for("smc", 6), Goal(0.1), 0).problems[0]
        # An independent check of that accuracy: true solves at fresh draws of the posterior.
        z = normal_draws(post, 64)
        with Runs(shared, Prior(prior)) as runs:
            true = likelihood(0, z, runs(runs.prior.from_normal(z)))

    def log_likelihood(z):
        return surrogate.log_likelihood(0, z)

    solves, error = post.runs.new + post.runs.reused, post.log_evidence.error
    missed = np.std(true - log_likelihood(z))
    row(
        "Six-parameter lung: scatter of log L on 64 fresh solves",
        f"< {post.tolerance}",
        f"{missed:.3f}",
        missed < post.tolerance,
    )

    # Errors fall with the root of the work. emcee has no evidence, and need only match E[log L].
    spread = np.std(log_likelihood(normal_draws(post, 4000)))
    needed = (2 * spread / post.information_gain().error) ** 2
    costs = {"emcee": [], "dynesty": []}
    for move in MOVES:
        sampler = with_emcee(log_likelihood, normal_draws(post, 64), move, 2000)
        costs["emcee"].append(needed * 64 * 2000 / effective_of(sampler))
    for sample in ("unif", "rwalk"):
        results = with_dynesty(log_likelihood, 6, 100, sample)
        costs["dynesty"].append(np.sum(results.ncall) * (2 * results.logzerr[-1] / error) ** 2)
    for peer, theirs in costs.items():
        measured = f"{min(theirs) / solves:,.0f}x ({solves} against {min(theirs):,.0f})"
        what = f"True solves, six-parameter lung, gain {post.information_gain()}"
        row(what, f"20x fewer than {peer}", measured, min(theirs) >= 20 * solves)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["cheap", "lung"]:
        {"cheap": cheap, "lung": lung}[name]()
