"""From a likelihood to fits within a goal, with as few runs of the model as that takes.

A vectorised model is run at every point. Any other goes through a surrogate. Where that cannot be
trusted, the model itself takes over if the runs suffice, and more runs mend the fits if not.
"""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from femphys.core.errors import OutOfRuns
from femphys.inverse.emulation import patched, reweighting
from femphys.inverse.emulation.problems import Emulated
from femphys.inverse.emulation.refinement import through_surrogate
from femphys.inverse.failures import WatchedRuns, hidden_mode
from femphys.inverse.fit import Fit
from femphys.inverse.goal import Goal, errors_of
from femphys.inverse.likelihood import Likelihood
from femphys.inverse.methods import Recipe
from femphys.inverse.problem import Problem
from femphys.runs import Runs
from femphys.surrogates.emulation.emulator import Emulator
from femphys.surrogates.emulation.patching import ready_to_patch

PREDICTIONS = 200  # draws of each posterior at which the fields are kept
_SLIGHT = 1.0  # nats by which noise may put a polynomial off, for true runs to average it out
_RESERVE = 1_000  # runs kept back from a direct attempt, so that a surrogate can follow it


@dataclass(frozen=True)
class Solution:
    """fits: one for each target, with all errors counted. They fall short if there is a `fault`.

    problems: for each target, its likelihood and the model's fields, as cheaply as they can be had.
    """

    fits: list[Fit]
    problems: list[Problem]
    route: str
    fault: str | None


def solve(
    likelihood: Likelihood, runs: Runs, recipe: Recipe, goal: Goal, seed: int, persist: bool = True
) -> Solution:
    """Unless it is to `persist`, it raises `OutOfRuns` once the model itself has used them up."""
    shortfall = contextlib.suppress(*[OutOfRuns] * persist)
    watched = WatchedRuns(runs)
    exact = Problem(likelihood, watched)
    everyone = np.arange(likelihood.count)
    direct_cost = recipe.runs_per_target(likelihood.prior.dimension)

    def solution(fits: list[Fit], problems: list[Problem], route: str) -> Solution:
        fits = fits if likelihood.cuts_prior else [f.with_more_error(2 * f.hidden) for f in fits]
        return Solution(fits, problems, route, _fault(fits, goal, watched))

    if runs.vectorised and not runs.expensive and runs.remaining > direct_cost * len(everyone):
        with shortfall:
            fits = _directly(exact, watched, recipe, goal, seed, {}, reserve=_RESERVE)
            return solution(fits, [exact] * len(fits), "the model at every point")

    emulator = Emulator(runs, np.random.default_rng(seed), scales=likelihood.scales())
    emulated = Emulated(likelihood, emulator)
    roomy = runs.remaining > 5 * direct_cost * len(everyone) and not runs.vectorised
    fits = through_surrogate(emulated, recipe, goal, seed, brief=roomy)
    watched.note(emulator.z[emulator.failed])

    late = _late(fits, recipe, goal)
    refused = any(fit.fault and fit.bias < goal.required for fit in fits)  # not by the surrogate
    if not late.any() or refused or _fails_where_it_matters(fits, goal):
        return solution(fits, [emulated] * len(fits), "a checked polynomial surrogate")

    if runs.remaining > 2 * direct_cost * late.sum():
        done = {target: fits[target] for target in everyone[~late]}
        with shortfall:
            fits = _directly(exact, watched, recipe, goal, seed, done, reserve=0)
            can_predict = runs.remaining >= PREDICTIONS * late.sum()
            problems = [exact if is_late and can_predict else emulated for is_late in late]
            return solution(fits, problems, "the model itself, where a surrogate was not enough")

    if not all(len(fit.z) for fit in fits):
        return solution(fits, [emulated] * len(fits), "a surrogate")
    noisy = emulator.misses_evenly and errors_of(fits).max() < _SLIGHT and not likelihood.cuts_prior
    if not noisy and ready_to_patch(emulator):
        route, mend, method = "a patchwork of local surrogates", patched.mend, recipe.on_patches
    else:
        route, mend, method = "a surrogate, corrected by true runs", reweighting.mend, recipe.method
    mended = mend(method, exact, emulator, goal, fits, everyone[late], seed)
    pairs = [mended.get(target, (fit, emulated)) for target, fit in enumerate(fits)]
    return solution([fit for fit, _ in pairs], [problem for _, problem in pairs], route)


def _late(fits: list[Fit], recipe: Recipe, goal: Goal) -> np.ndarray:
    """Which of a surrogate's fits need more."""
    allowed = goal.allowed(fits) if recipe.precision_is_cheap else goal.required
    late = errors_of(fits) + 2 * np.array([fit.hidden for fit in fits]) > allowed
    if goal.prior_target is not None:  # only the model knows where it fails
        late[goal.prior_target] = True
    return late


def _fails_where_it_matters(fits: list[Fit], goal: Goal) -> bool:
    """So plainly that more runs would be wasted."""
    plain = (
        fit.hidden > min(20 * goal.tolerance, 0.2) and fit.gain.error < fit.hidden for fit in fits
    )
    return goal.prior_target is None and any(plain)


def _directly(
    problem: Problem,
    watched: WatchedRuns,
    recipe: Recipe,
    goal: Goal,
    seed: int,
    done: dict[int, Fit],
    reserve: int,
) -> list[Fit]:
    """Fit the targets that are not `done` on the model, more finely where a RIIG asks for it."""
    everyone = np.arange(problem.likelihood.count)
    ahead = 0.3 if goal.pairs and recipe.precision_is_cheap else 1  # of what a RIIG will ask
    asked = np.full(len(everyone), ahead * goal.required)
    targets = fresh = np.setdiff1d(everyone, list(done))
    watched.reserve = min(reserve, watched.runs.max_runs // 10)
    try:
        for _ in range(3):
            try:
                fits = recipe.method(problem, targets, asked[targets], seed)
            except OutOfRuns:
                if len(done) < len(everyone):
                    raise
                break
            done = done | dict(zip(targets.tolist(), fits, strict=True))
            fits = [done[target] for target in range(len(everyone))]
            allowed = goal.allowed(fits)
            targets = fresh[(errors_of(fits) > allowed)[fresh]]
            if not len(targets):
                break
            asked = np.minimum(asked / 3, allowed)
    finally:
        watched.reserve = 0

    for target in fresh if len(watched.failed) and not problem.likelihood.cuts_prior else ():
        if len(done[target].z):
            mode = hidden_mode(problem, target, done[target], watched.failed)
            done[target] = replace(done[target], hidden=max(done[target].hidden, mode))
    return [done[target] for target in range(len(everyone))]


def _fault(fits: list[Fit], goal: Goal, watched: WatchedRuns) -> str | None:
    """Why these fits are no answer, if they are not."""
    runs = watched.runs
    reason = f" The first failure: {runs.failures[0].reason}" if runs.failures else ""
    if any(not len(fit.z) for fit in fits):
        return f"The model fails, or cannot explain the data, wherever it was tried.{reason}"
    if refusal := next((fit.fault for fit in fits if fit.fault and fit.hidden < 0.01), None):
        return refusal
    worst = max(fits, key=lambda fit: fit.gain.error)
    if worst.gain.error <= goal.required:
        return next((fit.fault for fit in fits if fit.fault), None)
    error, hiding = worst.gain.error, max(fits, key=lambda fit: fit.hidden)
    enough = 1.5 * error * goal.tolerance / goal.required
    matters = 4 * hiding.hidden > min(error, 2 * goal.required)
    if goal.prior_target is None and matters and len(watched.failed):
        bearable = f" A tolerance of about {enough:.1g} would bear it." * (enough < 0.1)
        return (
            f"The model fails where up to {min(hiding.hidden, 1):.2%} of a posterior could lie: "
            f"{watched.region(hiding)}. Mend the model there or narrow the prior. If those "
            f'parameters are impossible, say failures="impossible".{bearable}{reason}'
        )
    if np.isinf(error):
        return (
            f"After {runs.used:,} runs (max_runs = {runs.max_runs:,}) no surrogate predicts the "
            "model well enough to bound an error. It may have jumps, or many modes. Raise "
            "max_runs, or fix the parameters that matter least."
        )
    remedy = f"the tolerance to about {enough:.1g}" if enough < 1 else "the tolerance"
    remedy += ", or max_runs" * (2 * runs.used > runs.max_runs)
    return (
        f"After {runs.used:,} runs (max_runs = {runs.max_runs:,}) an information gain is still "
        f"uncertain by {error:.2g} nats, and the tolerance is {goal.tolerance:g}. Raise {remedy}. "
        "A jump in the model's output makes this hard, and so does noise, such as from loose "
        "solver tolerances or too few printed digits."
    )
