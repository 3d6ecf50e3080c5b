"""Mending a posterior on a surrogate with true runs at some of its draws.

The true posterior is the surrogate's times exp(e), with e = true log L - surrogate's log L.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from femphys.core.estimate import Estimate
from femphys.inverse.emulation.modes import where_unsure
from femphys.inverse.fit import Fit
from femphys.inverse.goal import Goal
from femphys.inverse.problem import Method, Problem
from femphys.inverse.sampling.target import effective_size, normalised
from femphys.surrogates.emulation.emulator import Emulator

_FIRST, _MOST = 64, 5_000  # runs for one posterior
_DEVIATIONS = 3.0


def mend(
    method: Method,
    exact: Problem,
    emulator: Emulator,
    goal: Goal,
    fits: list[Fit],
    late: np.ndarray,
    seed: int,
) -> tuple[list[Fit], Problem]:
    """The `fits` with those of the `late` targets mended, and the surrogate's problem."""
    surrogate, fits = Problem(exact.likelihood, emulator), list(fits)
    for position, target in enumerate(late):
        budget = min(emulator.runs.remaining // (len(late) - position), _MOST)
        if budget >= _FIRST // 2:
            [fit] = method(surrogate, late[[position]], np.array([goal.required / 4]), seed)
            fits[target] = _mended(fit, target, surrogate, exact, goal.required, budget, seed)
        elif target == goal.prior_target:
            fits[target] = fits[target].with_more_error(np.inf)
    return fits, surrogate


def _mended(
    fit: Fit,
    target: int,
    surrogate: Problem,
    exact: Problem,
    tolerance: float,
    budget: int,
    seed: int,
) -> Fit:
    """`fit` is on the surrogate, and its errors are the method's alone."""
    z = fit.draw(budget, np.random.default_rng([seed, target]))
    approximate = surrogate.log_likelihood(target, z)
    elsewhere = _doubt_elsewhere(fit, target, surrogate)
    e = np.empty(0)
    while len(e) < budget:
        rows = slice(len(e), max(_FIRST, 3 * len(e) // 2))
        e = np.append(e, exact.log_likelihood(target, z[rows]) - approximate[rows])
        weight, log_mass = normalised(np.fmax(e, -np.inf))
        hidden = float(np.isnan(e).mean())
        if not weight.any():
            return replace(fit.with_more_error(np.inf), hidden=hidden)
        before = approximate[: len(e)]
        after = np.where(weight > 0, before + e, 0)
        change = weight @ after - before.mean() - log_mass
        # Each draw's pull on the evidence and on the gain.
        on_mass = len(e) * weight - 1
        on_gain = len(e) * weight * (after - weight @ after) - (before - before.mean()) - on_mass
        error = _DEVIATIONS * max(on_mass.std(), on_gain.std()) / np.sqrt(len(e)) + 1 / len(e)
        if effective_size(weight) < len(e) / 3:  # the true posterior reaches beyond the draws
            error = max(error, 1.0)
        is_failing = not exact.likelihood.cuts_prior and hidden > error + tolerance
        if error + fit.gain.error + elsewhere <= tolerance or is_failing or elsewhere > tolerance:
            break

    tilt = _trend(z[: len(e)], before, e, fit)
    mended = replace(
        fit,
        weight=special.softmax(np.log(fit.weight) + tilt),
        log_likelihood=fit.log_likelihood + tilt,
        log_evidence=fit.log_evidence + Estimate(log_mass, 0.0),
        gain=Estimate(max(float(fit.gain.value + change), 0.0), fit.gain.error),
        hidden=hidden,
    )
    return mended.with_more_error(error + elsewhere)


def _trend(z: np.ndarray, log_likelihood: np.ndarray, e: np.ndarray, fit: Fit) -> np.ndarray:
    """e at all of the fit's points, as far as a straight line in z and log L can tell."""
    ran = np.isfinite(e)
    known = np.column_stack([np.ones(len(z)), z, log_likelihood])[ran]
    if len(known) < 2 * known.shape[1]:
        return np.zeros(len(fit.z))
    line = np.linalg.lstsq(known, e[ran])[0]
    return line[0] + fit.z @ line[1:-1] + fit.log_likelihood * line[-1]


def _doubt_elsewhere(fit: Fit, target: int, surrogate: Problem) -> float:
    """Runs within the posterior say nothing about a mode that the surrogate may have lost."""
    assert isinstance(surrogate.source, Emulator)
    if not surrogate.likelihood.observes(target):
        return 0.0
    audit = where_unsure(surrogate, surrogate.source, target, fit)
    z = fit.z[:, : audit.z.shape[1]]
    centred, offsets = z - fit.weight @ z, audit.z - fit.weight @ z
    solved = np.linalg.solve(centred.T * fit.weight @ centred, offsets.T)
    far = np.einsum("nd,dn->n", offsets, solved) > special.chdtri(z.shape[1], 1e-4)
    return float(audit.share[far].sum())
