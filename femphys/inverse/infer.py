"""`infer`: the posterior of a model's parameters, and what each field adds to it."""

import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Literal, Unpack

import numpy as np

from femphys.core.errors import InputError, OutOfRuns, Untrustworthy
from femphys.core.model import Model
from femphys.core.observed import Observed, check_data
from femphys.core.prior import Prior, PriorLike
from femphys.core.settings import FailurePolicy, check_settings
from femphys.inverse.fit import Fit
from femphys.inverse.goal import Goal
from femphys.inverse.grid.adaptive import MAX_DIMENSION
from femphys.inverse.grid.fixed import FixedGrid
from femphys.inverse.likelihood import Likelihood
from femphys.inverse.methods import Recipe, recipe_for
from femphys.inverse.posterior import Posterior, Predictions, Subset, as_subset
from femphys.inverse.problem import Problem
from femphys.inverse.review.checks import ModelCheckWarning, misfits
from femphys.inverse.solve import PREDICTIONS, Solution, solve
from femphys.runs import RunOptions, Runs

MAX_SUBSETS = 256
_ENOUGH_TO_TELL = 3  # observations, whose misfits are not all tiny by chance
_ALL_SUBSETS, _EACH_LEFT_OUT = 4, 8  # fields, up to which these are computed unasked
_SAMPLER_RUNS, _FINEST_SAMPLED = 100_000, 0.01  # what a sampler needs, and what it can reach


def infer(
    model: Model | Runs,
    prior: PriorLike,
    data: Mapping[str, Observed],
    *,
    method: str = "auto",
    tolerance: float | None = None,
    max_runs: int | None = None,
    seed: int = 0,
    subsets: Iterable[str | Iterable[str]] | Literal["all"] = (),
    failures: FailurePolicy = "stop",
    grid: FixedGrid | None = None,
    **options: Unpack[RunOptions],
) -> Posterior:
    """The posterior given all fields, each field alone, and the first with each other.

    Up to four fields every subset is computed, and up to eight also all fields but each one.

    method: "grid", "smc", "mcmc", "variational" or "laplace". "auto" takes the grid for up to
        three parameters, and "smc" for more.
    tolerance: the error to reach on each information gain, in nats, and on each RIIG.
    subsets: more groups of fields to compute the posterior for, or "all".
    failures: "stop" if failed runs could move the answer; or "impossible", which takes the
        parameters at which the model fails out of the prior.
    grid: a grid placed by hand, in place of the adaptive one.

    Raises `Untrustworthy`, with the estimate so far, if `max_runs` do not reach the tolerance.
    """
    check_settings(tolerance, seed, failures)
    model_prior, data = Prior.of(prior), check_data(data)
    wanted = subsets_to_compute(tuple(data), subsets)
    cuts_prior = failures == "impossible"
    likelihood = Likelihood.of_subsets(model_prior, data, wanted + [()] * cuts_prior, cuts_prior)
    dimension = likelihood.prior.dimension
    recipe = recipe_for("grid" if grid and method == "auto" else method, dimension)
    if grid is not None:
        grid.check(dimension, likelihood.prior.is_independent)
    goal = _goal(recipe, tolerance, wanted, likelihood)
    may_go_on = method == "auto" and not grid and dimension == MAX_DIMENSION
    may_go_on &= (tolerance or 1) >= _FINEST_SAMPLED

    with Runs(model, model_prior, max_runs, **options) as runs:
        notes, solution = [], None
        if may_go_on and runs.max_runs >= 3 * _SAMPLER_RUNS:
            solution = _leaving_a_third(likelihood, runs, recipe, goal, seed)
            if solution is None:
                recipe = recipe_for("smc", dimension)
                goal = _goal(recipe, tolerance, wanted, likelihood)
                notes.append("A grid could not resolve this posterior, so a sampler took over.")
        solution = solution or solve(likelihood, runs, recipe, goal, seed)
        if not all(len(fit.z) for fit in solution.fits):
            raise Untrustworthy(str(solution.fault), runs=runs)
        fits = solution.fits
        for target, subset in enumerate(wanted if grid and not solution.fault else ()):
            assert grid is not None
            fixed = grid.fit(solution.problems[target], target, fits[target])
            notes += grid.faults(" + ".join(subset), fixed, fits[target], goal.tolerance)
            fits[target] = replace(fixed, converged=fits[target])
        kept_prior = fits[-1]
        fits, removed = goal.renormalised(fits)
        predictions = _predictions(solution.problems, fits, wanted, np.random.default_rng(seed))
        posterior = Posterior(
            prior=likelihood.prior,
            data=data,
            fields=tuple(data),
            fits=dict(zip(wanted, fits, strict=True)),
            predictions=predictions,
            method="fixed grid" if grid else recipe.name,
            route=solution.route,
            seed=seed,
            tolerance=goal.tolerance,
            runs=runs.counts,
            failures=list(runs.failures),
            prior_mass_removed=removed,
            units=runs.units,
            kept_prior=kept_prior if removed.value > 0 else None,
        )
    if solution.fault:
        raise Untrustworthy(solution.fault, posterior, runs)
    posterior = replace(posterior, notes=notes + _notes(posterior))
    if warning := posterior.checks.warning:
        warnings.warn(warning, ModelCheckWarning, stacklevel=2)
    return posterior


def _goal(
    recipe: Recipe, tolerance: float | None, wanted: list[Subset], likelihood: Likelihood
) -> Goal:
    first, everything = wanted[0][0], wanted[-1]
    pairs = [
        (0, target)
        for target, subset in enumerate(wanted)
        if target and first in subset and (len(subset) == 2 or subset == everything)
    ]
    return Goal(
        tolerance or recipe.tolerance(likelihood.prior.dimension),
        pairs,
        prior_target=len(wanted) if likelihood.cuts_prior else None,
        finest=0.01 if recipe.precision_is_cheap else 0.3,
    )


def _leaving_a_third(
    likelihood: Likelihood, runs: Runs, recipe: Recipe, goal: Goal, seed: int
) -> Solution | None:
    """The solution from two thirds of the runs, or None if they do not reach the tolerance."""
    spare = runs.max_runs // 3
    runs.max_runs -= spare
    try:
        solution = solve(likelihood, runs, recipe, goal, seed, persist=False)
    except OutOfRuns:
        return None
    finally:
        runs.max_runs += spare
    return None if solution.fault and not runs.failures else solution


def subsets_to_compute(fields: Subset, extra: Iterable[str | Iterable[str]]) -> list[Subset]:
    def of_sizes(*sizes: int) -> Iterator[Subset]:
        return (group for size in sizes if size for group in itertools.combinations(fields, size))

    if extra == "all" and "all" not in fields:
        extra = of_sizes(*range(len(fields)))
    elif isinstance(extra, str):
        extra = [extra]
    usual = [*fields, *[(fields[0], other) for other in fields[1:]]]
    usual += of_sizes(len(fields) - 1) if len(fields) <= _EACH_LEFT_OUT else ()
    usual += of_sizes(*range(len(fields))) if len(fields) <= _ALL_SUBSETS else ()
    groups = itertools.chain(usual, itertools.islice(extra, MAX_SUBSETS + 1), [fields])
    subsets = list(dict.fromkeys(as_subset([group], fields) for group in groups))
    if () in subsets:
        raise InputError("A subset must name at least one field.")
    if len(subsets) > MAX_SUBSETS:
        raise InputError(
            f"These fields make more than {MAX_SUBSETS} subsets. Join some into one field."
        )
    return sorted(subsets, key=len)


def _predictions(
    problems: list[Problem], fits: list[Fit], subsets: list[Subset], rng: np.random.Generator
) -> dict[Subset, Predictions]:
    """Of many fields a subset keeps only its own, or their size would grow with the square."""
    predictions, everything = {}, subsets[-1]
    for target, (subset, fit) in enumerate(zip(subsets, fits, strict=True)):
        z, fields = problems[target].predictions(target, fit.converged or fit, PREDICTIONS, rng)
        names = fields if subset == everything or len(everything) <= _EACH_LEFT_OUT else subset
        predictions[subset] = Predictions(z, {name: fields[name] for name in names})
    return predictions


def _notes(posterior: Posterior) -> list[str]:
    notes, removed = [], posterior.prior_mass_removed
    if removed.value > 0:
        notes.append(
            f"The model fails on {removed.value:.2%} of the prior. Those parameters count as "
            "impossible, and the rest of the prior is scaled up to make up for them."
        )
    for name in posterior.fields:
        e = misfits(posterior, name)
        if e.size and e.shape[1] >= _ENOUGH_TO_TELL and (size := np.sqrt(np.mean(e**2))) < 0.05:
            notes.append(
                f"The model meets {name} to {size:.1g} times its noise, wherever the posterior "
                "lies. Is that noise far too large, or in another unit?"
            )
    first, *others = posterior.fields
    if others and np.isnan(posterior.riig(first, others[0]).value):
        notes.append(f"RIIG is undefined, since {first} alone gives no information to speak of.")
    return notes
