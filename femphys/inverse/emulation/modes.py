"""Modes that a posterior could have, and that a polynomial does not show."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from femphys.core.chunks import in_chunks
from femphys.inverse.climb import climb
from femphys.inverse.emulation.audit import Audit, split
from femphys.inverse.emulation.problems import Emulated
from femphys.inverse.fit import Fit, resample
from femphys.inverse.likelihood import Fields
from femphys.inverse.problem import Problem
from femphys.surrogates.emulation.gaps import chances
from femphys.surrogates.emulation.placement import widened_prior

_DOUBT = 3.0  # deviations of the surrogate's error by which a fit could be better than it seems
_CLIMBS = 32


def other_modes(problem: Emulated, target: int, fit: Fit) -> Audit:
    return (
        where_unsure(problem, target, fit)
        + _beyond_kinks(problem, target, fit)
        + _beyond_jumps(problem, target, fit)
    )


def where_unsure(problem: Emulated, target: int, fit: Fit) -> Audit:
    """Places away from the posterior where the polynomial is too unsure to rule out a mode."""
    emulator = problem.source
    pool, weight = widened_prior(emulator.prior, 1024, emulator.rng)
    starts = pool[resample(np.sqrt(weight), _CLIMBS, emulator.rng)]
    summits = climb(problem.model_residuals(target, fit), np.vstack([_best(problem, fit), starts]))
    z = np.vstack([summits.z, pool])

    # A field excludes a place by as much as its misfit exceeds its doubt.
    hopeful, squares = np.zeros(len(z)), np.zeros((len(z), len(emulator.fits)))
    observed = _observed(problem, target)
    for name in observed:
        part = replace(problem, likelihood=problem.likelihood.restricted(name))
        doubt = _typical_misfit(part, name, target, fit) * emulator.fits[name].spread(z)
        hopeful += np.maximum(_misfits(part, target, fit, z) - _DOUBT * doubt, 0) ** 2
        squares[:, list(emulator.fits).index(name)] = doubt**2
    doubt = np.sqrt(squares.sum(axis=1))

    # A summit could be a mode like the known one. Any other point only might lie near one.
    count = len(summits.z)
    advantage = (summits.cost.min() - hopeful[:count] - np.sum(summits.z**2, axis=1)) / 2
    at_summits = np.exp(np.minimum(advantage, 0)) * (doubt[:count] > 0.3) / 4
    could_fit = hopeful[count:] <= np.sum(summits.residuals[summits.cost.argmin()] ** 2)
    share = np.concatenate([at_summits, 0.02 * weight * could_fit * (doubt[count:] > 3)])
    keep = share > 1e-9
    z, share, failing = z[keep], share[keep], emulator.seems_to_fail(z[keep], observed)
    return Audit(
        z, np.full(len(z), target), split(share * ~failing, squares[keep]), share * failing
    )


def _typical_misfit(part: Emulated, name: str, target: int, fit: Fit) -> float:
    """The size of a field's typical errors, in units of a target's noise."""
    emulator = part.source
    errors, best = emulator.typical_errors(name), _best(part, fit)
    fields = {name: emulator.fits[name](best) + np.concatenate([0 * errors[:1], errors])}
    z = part.with_noise_levels(best.repeat(len(errors) + 1, axis=0), fit)
    plain, *missed = part.likelihood.residuals(target, z, fields)
    return float(np.linalg.norm(missed - plain) / np.sqrt(len(errors)))


def _misfits(problem: Problem, target: int, fit: Fit, z: np.ndarray) -> np.ndarray:
    residuals = problem.model_residuals(target, fit)
    return in_chunks(lambda some: np.linalg.norm(residuals(some), axis=1), z, problem.width)


def _beyond_kinks(problem: Emulated, target: int, fit: Fit) -> Audit:
    """Modes that a spline finds near runs that the polynomial does not follow."""
    emulator = problem.source
    excused = np.vstack([emulator.excused(name) for name in _observed(problem, target)])
    best = _best(problem, fit)
    near = excused[np.argsort(np.linalg.norm(excused - best, axis=1))[:12]]
    second = Problem(problem.likelihood, emulator.second_opinion)
    z, height = _summits(problem, second, target, fit, (3 * near + best) / 4)
    to_any, to_excused = (KDTree(runs).query(z)[0] for runs in (emulator.z, excused))
    return _of_modes(problem, target, z, height / 4 * (to_excused <= 3 * to_any))


def _beyond_jumps(problem: Emulated, target: int, fit: Fit) -> Audit:
    """Modes that there would be if a large surprise held all around its run."""
    emulator = problem.source
    fits = {name: emulator.fits[name] for name in _observed(problem, target)}
    sizes = np.linalg.norm([f.jumps for f in fits.values()], axis=0)
    odd = emulator.rng.permutation(np.flatnonzero(sizes > 1))[:_CLIMBS]

    def shifted_by(runs: np.ndarray) -> Problem:
        def source(z: np.ndarray) -> Fields:
            each = np.repeat(runs, len(z) // len(runs))  # a climb keeps its points together
            return {name: f(z) + f.surprises[each] for name, f in fits.items()}

        return Problem(problem.likelihood, source)

    z, height = _summits(problem, shifted_by(odd), target, fit, emulator.z[odd])
    chance = chances(z, emulator.z)[np.arange(len(odd)), odd]
    # Among many parameters no run is near another, so only a run within a mode rules it out.
    for row in np.flatnonzero(height > 0.01):
        run = odd[[row]]
        size = sizes[run].item()
        if size > 0.1 * _misfits(problem, target, fit, emulator.z[run]).item():
            witnesses = emulator.z[(sizes < size / 4) & ~emulator.failed]
            at_summit, *at_runs = _misfits(
                shifted_by(run), target, fit, np.vstack([z[row], witnesses])
            )
            if min(at_runs, default=np.inf) > at_summit + size / 4 + np.sqrt(z.shape[1]) + 1:
                chance[row] = max(chance[row], 0.25)
    roughness = np.max([f.roughness[odd] for f in fits.values()], axis=0)
    return _of_modes(problem, target, z, height * chance * roughness)


def _summits(
    problem: Problem, other: Problem, target: int, fit: Fit, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of the `other` problem's posterior, with their heights over that of `fit`, up to 1."""
    if not len(starts):
        return starts, np.zeros(0)
    known = climb(problem.model_residuals(target, fit), _best(problem, fit), iterations=4)
    summits = climb(other.model_residuals(target, fit), starts)
    return summits.z, np.exp(np.minimum(known.cost[0] - summits.cost, 0) / 2)


def _of_modes(problem: Emulated, target: int, z: np.ndarray, share: np.ndarray) -> Audit:
    emulator, observed = problem.source, _observed(problem, target)
    keep = (share > 1e-9) & ~emulator.seems_to_fail(z, observed)
    fields = np.tile(np.isin(list(emulator.fits), observed), (keep.sum(), 1))
    count = len(fields)
    return Audit(z[keep], np.full(count, target), split(share[keep], fields), np.zeros(count))


def _observed(problem: Emulated, target: int) -> list[str]:
    likelihood = problem.likelihood
    return [name for name in problem.source.fits if likelihood.restricted(name).observes(target)]


def _best(problem: Problem, fit: Fit) -> np.ndarray:
    return fit.z[None, fit.log_likelihood.argmax(), : problem.likelihood.model_dimension]
