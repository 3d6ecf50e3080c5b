"""Information estimates beside infomeasure and PyApprox, and the two sweeps of 6,884 protocols.

python -m venv /tmp/peers
/tmp/peers/bin/pip install infomeasure pyapprox .
/tmp/peers/bin/python benchmarks/design.py [ksg ksg_sweep expected noisy_sweep searches growth cold]
"""

import itertools
import json
import resource
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from timing import command, ratio_row, row, timed  # isort: skip

import numpy as np
from scipy import stats

import femphys as fp
from femphys.design import mutual_information_sweep, total_correlation
from femphys.models import Biaxial, Cube
from femphys.surrogates import POD

TISSUE = {"k1": stats.uniform(5, 95), "k2": stats.uniform(5, 75)}
LOG_NORMAL = stats.lognorm(0.3)
PEER = {"approach": "ksg", "k": 3, "noise_level": 0}


def ksg():
    import infomeasure

    rng = np.random.default_rng(0)
    for count, columns in [(1000, 1), (1000, 4), (10_000, 4), (100_000, 2), (1_000_000, 1)]:
        x = rng.standard_normal((count, columns))
        y = x + rng.standard_normal(x.shape)
        repeats = 3 if count < 10_000 else 1
        _, ours = timed(lambda: fp.mutual_information(x, y), repeats)  # noqa: B023
        _, theirs = timed(lambda: infomeasure.mutual_information(x, y, **PEER), repeats)  # noqa: B023
        ratio_row(
            f"KSG, {count:,} samples, {columns} + {columns} columns", ours, theirs, 2, "infomeasure"
        )
    x = rng.standard_normal((10_000, 5))
    points = np.hstack([x, x + rng.standard_normal(x.shape)])
    for name, work in {
        "total correlation": lambda: total_correlation(points),
        "information, 5 + 5 columns": lambda: fp.mutual_information(x, points[:, 5:], method="lnc"),
    }.items():
        seconds = timed(work, 2)[1]
        row(
            f"LNC {name}, 10,000 samples in 10 dimensions",
            "under 0.5 s",
            f"{seconds:.2f} s",
            seconds < 0.5,
        )


def ksg_sweep():
    import infomeasure

    k = {name: p.rvs(10_000, random_state=seed) for seed, (name, p) in enumerate(TISSUE.items())}
    outputs = {}
    for angle in range(0, 91, 6):
        strain = Biaxial([angle])(**k)["strain"][:, 0].transpose(2, 0, 1)
        outputs[angle] = stats.zscore(np.hstack([POD(e[:400], rank=4).project(e) for e in strain]))
    k = {name: stats.zscore(values) for name, values in k.items()}
    designs = [d for size in range(1, 6) for d in itertools.combinations(outputs, size)]
    mutual_information_sweep({"k1": k["k1"][:20]}, {0: outputs[0][:20]}, [(0,)])  # compiles
    swept, ours = timed(lambda: mutual_information_sweep(k, outputs, designs, scale="none"))

    def peer(design):
        z = np.hstack([outputs[angle] for angle in design])
        about = [infomeasure.mutual_information(values, z, **PEER) for values in k.values()]
        return [*about, infomeasure.conditional_mutual_information(*k.values(), cond=z, **PEER)]

    sample = np.random.default_rng(0).choice(len(designs), 6, replace=False)
    values, theirs = timed(lambda: [peer(designs[at]) for at in sample])
    own = [term.value[sample] for term in (*swept.about.values(), *swept.between.values())]
    gap = np.abs(np.transpose(own) - values).max()
    ratio_row("KSG sweep of 6,884 protocols", ours, theirs * len(designs) / 6, 300, "infomeasure")
    row("The same, largest difference", "equal values", f"{gap:.0e} nats", gap < 1e-6)


def problems():
    """Model, prior and noise of each."""
    matrix, times = np.random.default_rng(0).standard_normal((8, 4)), np.linspace(0.2, 3, 10)
    linear = fp.vectorised(lambda a, b, c, d: {"y": np.stack([a, b, c, d], -1) @ matrix.T})
    decay = fp.vectorised(lambda size, rate: {"y": size[:, None] * np.exp(-rate[:, None] * times)})
    return {
        "linear, 4 parameters": (linear, dict.fromkeys("abcd", stats.norm()), {"y": 0.7}),
        "exponential decay": (
            decay,
            dict.fromkeys(["size", "rate"], stats.lognorm(0.4)),
            {"y": 0.03},
        ),
        "the cube": (
            Cube(),
            {"young": stats.lognorm(0.15, scale=1e4), "poisson": stats.uniform(0.1, 0.3)},
            {"displacement": 1e-4, "current": 3e-4},
        ),
    }


def pyapprox_estimate(model, prior, noise, outer, inner, seed):
    """Its nested estimate on Sobol' points, some outer points at a time to spare memory."""
    from pyapprox.expdesign.objective.factory import create_kl_oed_objective_from_data as objective
    from pyapprox.util.backends.numpy import NumpyBkd

    def outputs(uniform):
        fields = model(
            **{name: p.ppf(u) for (name, p), u in zip(prior.items(), uniform.T, strict=False)}
        )
        return np.ascontiguousarray(
            np.hstack([fields[name] / std for name, std in noise.items()]).T
        )

    rng = np.random.default_rng(seed)
    inside = outputs(stats.qmc.Sobol(len(prior), rng=rng).random(inner))
    uniform = stats.qmc.Sobol(len(prior) + len(inside), rng=rng).random(outer)
    outside, normal = outputs(uniform), stats.norm.ppf(uniform[:, len(prior) :].T)
    ones, pieces = np.ones(len(inside)), max(outer * inner // 2**23, 1)
    return np.mean(
        [
            objective(ones, some.copy(), inside, e.copy(), NumpyBkd()).expected_information_gain(
                ones[:, None]
            )
            for some, e in zip(np.hsplit(outside, pieces), np.hsplit(normal, pieces), strict=True)
        ]
    )


def expected(seeds=range(4)):
    """PyApprox gets the least samples whose RMS error is half our default tolerance, or ours."""
    for name, problem in problems().items():
        exact = fp.expected_information(*problem, tolerance=0.002, seed=99, max_runs=10**8).value

        def measured(estimate):
            values, seconds = timed(lambda: [float(estimate(seed)) for seed in seeds])
            return np.sqrt(np.mean((np.array(values) - exact) ** 2)), seconds / len(seeds)  # noqa: B023

        error, ours = measured(lambda seed: fp.expected_information(*problem, seed=seed))  # noqa: B023
        goal = max(error, (0.01 if len(problem[1]) <= 2 else 0.03) / 2)
        pyapprox_estimate(*problem, 64, 64, 0)
        sizes = itertools.product([256, 1024, 4096], [1024, 4096, 16384, 65536])
        for outer, inner in sorted(sizes, key=np.prod)[:-1]:
            their_error, theirs = measured(lambda s: pyapprox_estimate(*problem, outer, inner, s))  # noqa: B023
            if their_error <= goal:
                break
        what = f"Expected information, {name}: RMS error {error:.4f} against {their_error:.4f}"
        ratio_row(what, ours, theirs, 10, "PyApprox")


def noisy_sweep():
    """In a process of its own, for its memory."""
    subprocess.run([sys.executable, __file__, "noisy_sweep_here"], check=True)


def noisy_sweep_here():
    arguments = Biaxial(), TISSUE, {"strain": 0.01}, "strain"
    ranking, seconds = timed(
        lambda: fp.search_designs(*arguments, size=(1, 5), criterion="penalised")
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    columns = {"joint": "I_joint", "about k1": "I_k1", "about k2": "I_k2", "penalised": "S"}
    reference = json.loads((Path(__file__).parents[1] / "tests/reference/biaxial.json").read_text())
    miss = max(
        abs(ranking.score([f"{a}°" for a in known["angles"]], name).value - known[key])
        for known in reference["noisy_information"]["rows"]
        for name, key in columns.items()
        if known["noise_sd"] == 0.01
    )
    error = max(ranking.scores[name].error.max() for name in columns)
    row("Noisy sweep of 6,884 protocols", "under 120 s", f"{seconds:.0f} s", seconds < 120)
    row("The same, memory", "under 1 GB", f"{peak:.0f} MB", peak < 1000)
    measured = f"errors up to {error:.4f}; off the reference by up to {miss:.4f}"
    row("The same, accuracy", "0.01 nats", measured, max(error, miss) <= 0.01)


def decays(parameters, readings, prior=LOG_NORMAL):
    """A sum of damped waves, each with a size and a rate, and its prior."""
    t = np.linspace(0.1, 3, readings)

    @fp.vectorised
    def model(**named):
        x = np.stack([*named.values()])[..., None]
        waves = (
            x[i] * np.exp(-x[i + 1] * t * (1 + i)) * np.cos(i * t) for i in range(0, len(x), 2)
        )
        return {"y": sum(waves)}

    return model, {f"p{i}": prior for i in range(parameters)}


def searches():
    sheet = Biaxial(), {"k1": stats.lognorm(0.5, scale=40), "k2": stats.lognorm(0.5, scale=30)}
    for name, problem in {
        "66 pairs of times": (*decays(2, 12), {"y": 0.05}, "y"),
        "120 pairs of angles": (*sheet, {"strain": 0.01}, "strain"),
    }.items():
        found, seconds = timed(lambda: fp.search_designs(*problem, size=2, criterion="sum"))  # noqa: B023
        measured = f"{seconds:.1f} s; errors up to {found.scores['sum'].error.max():.3f}"
        row(f"Search by the sum, log-normal priors: {name}", "none", measured, True)


def growth():
    """The limits are 1.5 times linear, or quadratic where matrices of the parameters enter."""

    def expect(parameters, readings, width=0.3):
        problem = decays(parameters, readings, stats.lognorm(width))
        return fp.expected_information(*problem, {"y": 0.01 * readings**0.5})

    def search(candidates, size):
        return fp.search_designs(*decays(2, candidates), {"y": 0.05}, "y", size=size)

    def sweep(count):
        x = np.random.default_rng(0).random((count, 4))
        outputs = {c: x[:, :2] @ [np.cos(c), np.sin(c)] + x[:, 2] * x[:, 3] / 9 for c in range(6)}
        designs = list(itertools.combinations(outputs, 2))
        return mutual_information_sweep({"a": x[:, 0], "b": x[:, 1]}, outputs, designs)

    search(4, 1)  # these load the compiled code
    sweep(1000)
    for what, work, size, limit in [
        ("Expected information, readings", lambda n: expect(4, n), 200, 15),
        ("Expected information, priors of ±10%, parameters", lambda n: expect(n, 40, 0.1), 2, 150),
        ("Search for one sensor, candidates", lambda n: search(n, 1), 100, 15),
        ("Greedy search for three, candidates", lambda n: search(n, 3), 100, 15),
        ("KSG sweep of 15 designs, samples", sweep, 5_000, 15),
    ]:
        small, large = (timed(lambda: work(n))[1] for n in (size, 10 * size))  # noqa: B023
        measured = f"{large / small:.1f}x ({small:.2g} s to {large:.2g} s)"
        row(
            f"{what} from {size:,} to {10 * size:,}",
            f"under {limit}x",
            measured,
            large < limit * small,
        )


def cold():
    """A new process before and after Numba has compiled what it needs."""
    start = "import femphys as fp, numpy as np; from scipy import stats; "
    problem = "lambda a, b: {'y': [a, a * b, b]}, dict.fromkeys('ab', stats.norm()), {'y': 1}"
    for name, call in {
        "expected_information": problem,
        "search_designs": problem + ", 'y'",
        "mutual_information": "*np.random.default_rng(0).random((2, 1000, 2))",
    }.items():
        with tempfile.TemporaryDirectory() as cache:
            script = sys.executable, "-c", f"{start}fp.{name}({call})"
            first, later = (command(*script, NUMBA_CACHE_DIR=cache)[0] for _ in range(2))
        row(f"A script with `{name}`", "none", f"{first:.1f} s at first, then {later:.1f} s", True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = [ksg, ksg_sweep, expected, noisy_sweep, searches, growth, cold]
    for name in sys.argv[1:] or [part.__name__ for part in parts]:
        globals()[name]()
