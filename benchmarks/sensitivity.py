"""Sobol' indices and Gaussian processes beside BoTorch, PyApprox, scikit-learn and SALib.

    python -m venv /tmp/peers
    /tmp/peers/bin/pip install torch botorch pyapprox scikit-learn SALib .
    /tmp/peers/bin/python benchmarks/sensitivity.py [mendota.mat]

The lake's rows need your own copy of its data: see docs/sensitivity-studies.md.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import timing
import torch
from botorch.models import SingleTaskGP
from botorch.sampling.pathwise import draw_matheron_paths
from gpytorch.kernels import RBFKernel, ScaleKernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.means import ZeroMean
from pyapprox.probability.univariate import UniformMarginal
from pyapprox.surrogates import gaussianprocess as pyapprox_gp
from pyapprox.surrogates.gaussianprocess import statistics
from pyapprox.surrogates.gaussianprocess.fitters import GPFixedHyperparameterFitter
from pyapprox.surrogates.kernels.matern import SquaredExponentialKernel
from pyapprox.surrogates.sparsegrids.basis_factory import create_basis_factories
from pyapprox.util.backends.numpy import NumpyBkd
from SALib.analyze import sobol as salib
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import femphys as fp
from femphys.models import LAKE_INPUTS, read_lake
from femphys.sensitivity import SobolDesign, sobol_distribution
from femphys.surrogates import Experiments, GaussianProcess, Network, bounded, increasing

STUDY = Path(__file__).parents[1] / "studies" / "printing"
DRAWS, SAMPLES = 100, 5000


def by_random_samples(functions, dimension, seed=0):
    """Saltelli's and Jansen's estimators on 5,000 random rows, and their standard errors."""
    a, b = np.random.default_rng(seed).random((2, SAMPLES, dimension)) - 0.5
    at_a, at_b = functions(a), functions(b)
    both = np.vstack([at_a, at_b])
    steps = np.array([functions(np.where(own, b, a)) - at_a for own in np.eye(dimension)])
    terms = np.concatenate([(at_b - both.mean(axis=0)) * steps, steps**2 / 2]) / both.var(axis=0)
    return terms.mean(axis=1), terms.std(axis=1) / np.sqrt(SAMPLES)


def with_botorch(process):
    *lengths, signal, noise = np.exp(process.hyper[0])
    model = SingleTaskGP(
        torch.tensor(process.points),
        torch.tensor(process.y[:, None]),
        likelihood=GaussianLikelihood(),
        covar_module=ScaleKernel(RBFKernel(ard_num_dims=len(lengths))),
        mean_module=ZeroMean(),
        outcome_transform=None,
    ).eval()
    model.covar_module.base_kernel.lengthscale = torch.tensor(lengths)
    model.covar_module.outputscale, model.likelihood.noise = signal, noise
    with torch.no_grad():
        paths = draw_matheron_paths(model, torch.Size([DRAWS]))
        return by_random_samples(lambda x: paths(torch.tensor(x)).numpy().T, len(lengths))


def with_pyapprox(process, refit_points):
    """First-order indices only. Its kernel has variance 1, so the outputs are scaled to suit."""
    *lengths, signal, noise = np.exp(process.hyper[0])
    backend, dimension = NumpyBkd(), len(lengths)
    kernel = SquaredExponentialKernel(np.array(lengths), (0.01, 1000.0), dimension, backend)
    gp = pyapprox_gp.ExactGaussianProcess(kernel, dimension, backend, nugget=noise / signal)
    gp.hyp_list().set_all_inactive()
    y = process.y[None] / np.sqrt(signal)
    gp = GPFixedHyperparameterFitter(backend).fit(gp, process.points.T, y).surrogate()
    marginals = [UniformMarginal(-0.5, 0.5, backend) for _ in lengths]
    bases = [f.create_basis() for f in create_basis_factories(marginals, backend, "gauss")]
    for basis in bases:
        basis.set_nterms(30)
    integrals = statistics.SeparableKernelIntegralCalculator(gp, bases, marginals, bkd=backend)
    indices = statistics.GaussianProcessSensitivity(
        statistics.GaussianProcessStatistics(gp, integrals)
    )
    ensemble = statistics.GaussianProcessEnsemble(gp, indices)
    return ensemble.sobol_distribution_refit(DRAWS, refit_points, seed=0)


def draws(name, surrogate, likeliest, refit_points, repeats):
    """The default settings, against the peers on the process with the likeliest hyperparameters."""
    process = likeliest.parts[0]
    prior = surrogate.box.uniform()
    ours, seconds = timing.timed(lambda: sobol_distribution(surrogate, prior), 5)
    (indices, errors), botorch = timing.timed(lambda: with_botorch(process), repeats)
    firsts, pyapprox = timing.timed(lambda: with_pyapprox(process, refit_points), repeats)
    timing.ratio_row(f"{name}: indices of 100 draws", seconds, botorch, 5, "BoTorch", goal=15)
    timing.ratio_row(f"{name}: indices of 100 draws", seconds, pyapprox, 10, "PyApprox")
    error = max(index.sampling_error for index in [*ours.first.values(), *ours.total.values()])
    theirs = 1.96 * np.sqrt(np.mean(errors**2, axis=1)).max()
    target = f"{theirs:.2g}, as 5,000 samples"
    timing.row(f"{name}: their sampling error", target, f"{error:.2g}", error <= theirs)
    means = [next(iter(ours.first.values())).mean, indices[0].mean(), firsts[0].mean()]
    shown = ", ".join(f"{mean:.2f}" for mean in means)
    timing.row(f"{name}: first index, all three", "within 0.05", shown, np.ptp(means) < 0.05)


def printing():
    prior = {"temperature": stats.uniform(210, 50), "speed": stats.uniform(15, 31)}
    data, runs = STUDY / "experiments.csv", STUDY / "runs.csv"
    plain = Experiments(data, "porosity", prior)
    draws("Printing", plain.fit(), plain.fit(GaussianProcess(hyperparameters="likeliest")), 100, 3)

    def both():
        constraints = [bounded(0, 0.187777, at=runs)]
        return Experiments(data, "porosity", prior, constraints=constraints, simulator=runs)

    for what, experiments in [("plain", lambda: plain), ("with penalty and simulator", both)]:
        seconds = timing.timed(lambda experiments=experiments: experiments().fit(Network()), 3)[1]
        timing.row(f"Printing: train a network, {what}", "0.2 s", f"{seconds:.3f} s", seconds < 0.2)


def lake(path):
    table = read_lake(path)
    rows = np.arange(1000) * len(table["date"]) // 1000
    experiments = Experiments({n: table[n][rows] for n in table}, "temperature", LAKE_INPUTS)
    surrogate, seconds = timing.timed(experiments.fit)
    process = surrogate.parts[0]
    kernel = kernels.ConstantKernel() * kernels.RBF(np.ones(11), (0.05, 100))
    regressor = GaussianProcessRegressor(kernel + kernels.WhiteKernel(0.1))
    peer, theirs = timing.timed(lambda: regressor.fit(process.points, process.y))
    timing.ratio_row("Lake: fit 1,000 rows, 11 inputs", seconds, theirs, 3, "scikit-learn")
    optimum, wanted = process.log_marginal_likelihood, peer.log_marginal_likelihood_value_
    timing.row("Lake: log likelihood", f"{wanted:.3f}", f"{optimum:.3f}", optimum > wanted - 0.01)
    draws("Lake", surrogate, surrogate, 1000, 1)


def given_runs(dimension, rows, second_order):
    names = [f"x{at}" for at in range(dimension)]
    design = SobolDesign(dict.fromkeys(names, stats.uniform()), rows, second_order=second_order)
    y = np.prod([(abs(4 * x - 2) + a) / (1 + a) for a, x in enumerate(design.points.values())], 0)
    problem = {"num_vars": dimension, "names": names, "bounds": [[0, 1]] * dimension}
    seconds = timing.timed(lambda: design.analyse({"y": y}), 5)[1]
    theirs = timing.timed(lambda: salib.analyze(problem, y, second_order), 2)[1]
    what = f"Given runs: {dimension} inputs, {rows:,} rows" + ", pairs" * second_order
    timing.ratio_row(what, seconds, theirs, 10, "SALib")


def growth():
    """The limits are 1.5 times the job's own growth: linear, or quadratic in the inputs."""

    def of_model(inputs, outputs):
        weights = np.cos(np.outer(np.arange(inputs), np.linspace(0.1, 3, outputs))) / inputs**0.5
        model = fp.vectorised(lambda **x: {"y": np.exp(np.stack([*x.values()], -1) @ weights)})
        return fp.sobol(model, {f"x{at}": stats.uniform() for at in range(inputs)})

    def of_table(inputs, rows, learner=None):
        *x, noise = np.random.default_rng(0).random((inputs + 1, rows))
        table = {f"x{at}": column for at, column in enumerate(x)}
        data = table | {"y": np.exp(x[0]) + x[1] * x[2] + 0.15 * noise}
        experiments = Experiments(data, "y", list(table), constraints=[increasing("x1")])
        return sobol_distribution(experiments.fit(learner))

    for what, work, size, limit in [
        ("Indices of a model, outputs", lambda n: of_model(3, n), 100, 15),
        ("Indices of a model, inputs", lambda n: of_model(n, 10), 3, 150),
        ("Fit and indices under a constraint, rows", lambda n: of_table(3, n), 40, 15),
        ("The same by networks, rows", lambda n: of_table(3, n, Network()), 40, 15),
        ("Fit and indices under a constraint, inputs", lambda n: of_table(n, 40), 3, 150),
    ]:
        small, large = (timing.timed(lambda: work(n))[1] for n in (size, 10 * size))  # noqa: B023
        measured = f"{large / small:.1f}x ({small:.2g} s to {large:.2g} s)"
        timing.row(
            f"{what} from {size:,} to {10 * size:,}",
            f"under {limit}x",
            measured,
            large < limit * small,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the peers'
    torch.set_num_threads(1)
    for case in [(3, 1024, False), (8, 4096, True), (30, 16384, False)]:
        given_runs(*case)
    printing()
    growth()
    if sys.argv[1:]:
        lake(sys.argv[1])
