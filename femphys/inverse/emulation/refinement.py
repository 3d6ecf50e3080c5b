"""Posteriors through a surrogate, which is refined until its errors no longer matter to them."""

from dataclasses import replace

import numpy as np

from femphys.core.errors import OutOfRuns
from femphys.inverse.emulation.audit import Audit, within
from femphys.inverse.emulation.modes import other_modes
from femphys.inverse.emulation.problems import Emulated
from femphys.inverse.emulation.trial import Trial
from femphys.inverse.fit import Fit
from femphys.inverse.goal import ROUGH, Goal, errors_of, spread_over, worst_of
from femphys.inverse.methods import Recipe
from femphys.surrogates.emulation.emulator import MAX_FITTED_RUNS
from femphys.surrogates.emulation.progress import USUAL_FALL, Progress

_OWN_RUNS = 0.6  # of max_runs; what mends a polynomial needs the rest


def through_surrogate(
    problem: Emulated, recipe: Recipe, goal: Goal, seed: int, brief: bool
) -> list[Fit]:
    """A fit for each target, with the surrogate's effect in its errors.

    They exceed the goal if the surrogate stalls, or its runs are spent. Those are few if the try is
    `brief`, because the model itself can take over.
    """
    emulator = problem.source
    patience = min(int(_OWN_RUNS * emulator.runs.max_runs), MAX_FITTED_RUNS)
    patience = recipe.brief_try(emulator.prior.dimension) if brief else patience
    everyone = np.arange(problem.likelihood.count)
    guides = everyone if goal.pairs else spread_over(everyone)
    share = recipe.surrogate_share
    progress = Progress(emulator.prior.dimension, patience if brief else np.inf)
    trial, margin = Trial(emulator), share
    risk = 0 if problem.likelihood.cuts_prior else 2  # the error that a hidden mass brings

    def fit_each(targets: np.ndarray, allowed: np.ndarray) -> dict[int, Fit]:
        fits = recipe.method(problem.without_poles(), targets, (1 - share) * allowed[targets], seed)
        errors, hidden = _audit(problem, targets, fits, guides).totals(len(everyone))
        errors[trial.discredits(problem.likelihood)] = np.inf
        return {
            target: replace(fit.with_more_error(errors[target]), hidden=min(hidden[target], 1.0))
            for target, fit in zip(targets.tolist(), fits, strict=True)
        }

    def located() -> list[Fit]:
        """A grid, once there is one, shows the tails that a scout does not reach."""
        if fits and all(fits[target].tree for target in guides):
            return [fits[target] for target in guides]
        loose = np.full(len(guides), max(ROUGH, goal.tolerance))
        return recipe.scout(problem.prior.dimension)(problem.without_poles(), guides, loose, seed)

    spent, fits = False, list[Fit]()
    while True:
        rough = located()
        allowed = goal.allowed(rough) if goal.pairs else np.full(len(everyone), goal.required)
        found = _audit(problem, guides, rough, guides)
        errors, hidden = found.totals(len(everyone))
        excesses = (errors + risk * hidden) / allowed
        checked = progress.rounds > 0  # by runs that it had not seen
        has_successor = brief or emulator.passes_for_noisy  # the model itself, or a patchwork
        fall = USUAL_FALL if has_successor else emulator.least_fall(excesses.max())
        spent |= progress.has_stalled(excesses.max(), len(emulator.z), fall)
        spent |= len(emulator.z) >= patience
        hopeless = (excesses > recipe.hopeless) | (brief and np.all(errors > 2 * allowed))
        hopeless &= spent and len(guides) == len(everyone)
        if hopeless.all():
            return [fit.with_more_error(np.inf) for fit in rough]
        focus = {
            name: found.z[problem.likelihood.restricted(name).observes(found.target)]
            for name in emulator.fits
        }
        may_be_luck = emulator.is_enclosed and progress.was_far_off
        if spent or (checked and excesses.max() < margin and not may_be_luck):
            if trial.hold(rough, focus):
                continue
            no_finer_than_is_sound = np.maximum(allowed, np.minimum(errors, ROUGH))
            done = fit_each(everyone[~hopeless], no_finer_than_is_sound)
            fits = [done.get(t) or rough[t].with_more_error(np.inf) for t in everyone.tolist()]
            overshoot = (errors_of(fits) + risk * np.array([f.hidden for f in fits])) / allowed
            is_vain = margin < 0.1 or trial.suspects or any(fit.fault for fit in fits)
            if spent or overshoot.max() <= 1 or is_vain:
                return fits
            worst = worst_of(overshoot)
            margin *= 0.6 if np.isin(worst, guides).all() else 0.9
            guides = np.union1d(guides, worst)
        shares = (found.share.T + risk * found.hidden) / allowed[found.target]
        growth = 0.5 if excesses.max() > 10 * recipe.hopeless else 0.2
        by_field = dict(zip(emulator.fits, shares, strict=True))
        spare = min(trial.runs, emulator.runs.remaining // 2)
        try:
            emulator.refine(found.z, by_field, focus, growth, spare)
        except OutOfRuns:
            fits = list(fit_each(everyone, allowed).values())
            return fits if checked else [fit.with_more_error(np.inf) for fit in fits]


def _audit(problem: Emulated, targets: np.ndarray, fits: list[Fit], guides: np.ndarray) -> Audit:
    """Of each posterior; for the `guides` also of the places where it could have more modes."""
    audit = within(problem, targets, fits)
    for target, fit in zip(targets.tolist(), fits, strict=True):
        if target in guides and problem.likelihood.observes(target):
            audit += other_modes(problem, target, fit)
    return audit
