"""Fisher information, and the classical D- and A-optimal criteria that are built on it."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from femphys.core.chunks import chunks
from femphys.core.errors import InputError, OutOfRuns, RunFailed, Untrustworthy, unknown_name
from femphys.core.estimate import Estimate
from femphys.core.model import Model
from femphys.core.prior import Prior, PriorLike
from femphys.core.quasi import quasi_uniform
from femphys.design.experiment import Design, Experiment
from femphys.design.experiment.experiment import STEP
from femphys.design.experiment.linearised import Linearised, padded, summed
from femphys.design.experiment.plan import Plan
from femphys.design.gain.simulation import Simulation
from femphys.design.gain.trials import BLOCKS, block_error
from femphys.runs import RunOptions, Runs


def fisher_information(
    model: Model | Runs,
    prior: PriorLike,
    noise: Mapping[str, Any],
    *,
    at: Mapping[str, float] | None = None,
    tolerance: float | None = None,
    max_runs: int | None = None,
    seed: int = 0,
    **options: Unpack[RunOptions],
) -> Estimate:
    """The Fisher matrix of the fields in `noise`: its prior mean, or its value `at` a point.

    For Gaussian noise it is G^T G / std^2, with G the readings' derivatives by the free parameters,
    in their order in the prior. `tolerance`, 0.01 by default, is the error of the mean's entries
    relative to its diagonal.
    """
    with Runs(model, Prior.of(prior), max_runs, **options) as runs:
        plan = Plan(runs, noise, None, tolerance or 0.01, seed, "stop")
        experiment, names = plan.whole_experiment(), plan.prior.names
        if at is not None:
            for name in set(at) - set(names):
                raise unknown_name("free parameter", name, names)
            z = plan.prior.to_normal(
                np.array([[at.get(name, np.nan) for name in names]], dtype=float)
            )
            if not np.isfinite(z).all():
                raise InputError(f"`at` must give each of {', '.join(names)}, inside its prior.")
            u = experiment.belief.u(z)
            if experiment.failed(features := experiment(u))[0]:
                raise RunFailed(f"The run at {dict(at)} failed: {runs.failures[-1].reason}")
            ahead, behind = (
                _summed(experiment, u, features, np.ones(1), side).sum(axis=0) for side in (1, -1)
            )
            return Estimate((ahead + behind) / 2, np.abs(ahead - behind) / 2)
        count, result = 8 * BLOCKS, None
        try:
            while True:
                blocks = _block_means(experiment, count, seed).sum(axis=0)
                mean = blocks.mean(axis=0)
                result = Estimate(mean, block_error(blocks))
                scales = np.sqrt(np.outer(np.diag(mean), np.diag(mean)))
                if np.all(result.error <= plan.tolerance * scales):
                    return result
                count *= 4
        except OutOfRuns as error:
            raise Untrustworthy(f"The mean has not settled. {error}", result, runs) from None


def _summed(
    experiment: Experiment, u: np.ndarray, features: np.ndarray, weight: np.ndarray, side: int = 1
) -> np.ndarray:
    """Each candidate's Fisher information about the parameters themselves, summed over points."""
    belief, steps = experiment.belief, side * np.eye(u.shape[1])
    here = belief.prior.from_normal(belief.z(u))
    beside = np.stack([belief.prior.from_normal(belief.z(u + STEP * s)) for s in steps], axis=1)
    inverse = np.linalg.inv((beside - here[:, None]) / STEP)
    linearised = Linearised(experiment, u, features, steps)
    slopes = np.ascontiguousarray((inverse @ linearised.slopes).T)
    return np.add.reduceat(slopes * weight @ slopes.mT, linearised.starts[:-1])


def _block_means(experiment: Experiment, count: int, seed: int) -> np.ndarray:
    """Each candidate's mean in each block of points: shape (candidates + 1, blocks, ...)."""
    belief = experiment.belief
    uniform = quasi_uniform(count, belief.dimension, np.random.default_rng([seed, 5]))
    # Further out a bounded parameter no longer moves, and its derivative is lost to rounding.
    points = belief.quantile(np.clip(uniform, 1e-6, 1 - 1e-6)).reshape(BLOCKS, -1, belief.dimension)
    sums = np.zeros((len(experiment.parts) + 1, BLOCKS, belief.dimension, belief.dimension))
    total, top = 0.0, None
    for block, members in enumerate(points):
        for u in (members[at] for at in chunks(len(members), belief.dimension * experiment.width)):
            features = experiment(u)
            log_weight = experiment.log_weight(u, features, u)
            if (good := log_weight > -np.inf).any():
                top = log_weight.max() if top is None else top
                weight = np.exp(np.minimum(log_weight[good] - top, 600))
                sums[:-1, block] += _summed(experiment, u[good], features[good], weight)
                total += weight.sum()
    return sums * BLOCKS / total


class ClassicalCriteria:
    """log det H and -trace(H⁻¹), H being a design's mean Fisher matrix: shape (designs, 2).

    Other parameters than those in the columns `about` are eliminated first. Where H is singular,
    both are minus infinity. If they are `decisive`, they get more points.
    """

    def __init__(self, simulation: Simulation, about: Sequence[int], decisive: bool) -> None:
        experiment, belief = simulation.experiment, simulation.experiment.belief
        most = min(
            experiment.runs_left() / 16 / (belief.dimension + 2), 2**16 if decisive else 2**12
        )
        self._means = [
            _block_means(each, 1 << int(np.log2(max(most, BLOCKS))), simulation.trials.seed)
            for each in filter(None, [experiment, simulation.older])
        ]
        self._spreads = belief.prior.from_normal(belief.z(simulation.trials(0, 128).u)).std(axis=0)
        self._about = list(about)

    def __call__(self, designs: Sequence[Design]) -> Estimate:
        first, *older = (_classical(m, designs, self._about, self._spreads) for m in self._means)
        with np.errstate(invalid="ignore"):
            moved = sum(np.nan_to_num(np.abs(other.value - first.value)) for other in older)
        return Estimate(first.value, first.error + moved)


def _classical(
    blocks: np.ndarray, designs: Sequence[Design], about: Sequence[int], spreads: np.ndarray
) -> Estimate:
    """H counts as singular if it is so in units of the parameters' `spreads`."""
    result = Estimate(np.full((len(designs), 2), -np.inf), np.zeros((len(designs), 2)))
    table = padded(designs)
    for at in chunks(len(designs), blocks[0].size):
        each = summed(blocks, table[at])
        mean = each.mean(axis=1)
        values = np.linalg.eigvalsh(mean * np.outer(spreads, spreads))
        regular = values[:, 0] > 1e-13 * np.abs(values[:, -1])
        rows, inverse = at.start + np.flatnonzero(regular), np.linalg.inv(mean[regular])[:, about]
        covariance = inverse[..., about]
        changes = inverse[:, None] @ each[regular] @ inverse[:, None].mT
        result.value[rows, 0] = -np.linalg.slogdet(covariance)[1]
        result.value[rows, 1] = -np.trace(covariance, axis1=1, axis2=2)
        result.error[rows, 0] = block_error(
            np.einsum("dij,dbji->bd", np.linalg.inv(covariance), changes)
        )
        result.error[rows, 1] = block_error(np.einsum("dbii->bd", changes))
    return result
