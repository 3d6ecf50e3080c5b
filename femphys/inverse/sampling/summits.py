"""The modes of a posterior, found by climbing from many draws, and a normal fitted at each."""

import numpy as np

from femphys.inverse.climb import climb
from femphys.inverse.sampling.mixture import Mixture
from femphys.inverse.sampling.target import Target

_MAX_MODES = 16
_NEGLIGIBLE = 12.0  # nats below the heaviest mode
_STEP = 0.05  # of a posterior deviation, for finite differences


def climbed(target: Target, starts: int, levels: np.ndarray | None = None) -> Mixture | None:
    """The ends of least-squares climbs, each with its Gauss-Newton normal.

    Unknown noise levels stay at the z in `levels`, by default at their median.
    """
    problem, dimension = target.problem, target.dimension
    size = problem.likelihood.model_dimension
    fixed = np.zeros(dimension - size) if levels is None else levels

    def whole(z: np.ndarray) -> np.ndarray:
        return np.hstack([z, np.tile(fixed, (len(z), 1))])

    def residuals(z: np.ndarray) -> np.ndarray:
        values = np.full((len(z), outputs), np.nan)
        z = whole(z)
        inside = problem.prior.log_density(z) > -np.inf
        target.used += int(inside.sum())
        if inside.any():
            fields = problem.predict(target.index, z[inside])
            values[inside] = problem.likelihood.residuals(target.index, z[inside], fields)
        return values

    terms = [term for term in problem.likelihood.terms if term.variant[target.index] >= 0]
    outputs = sum(term.values.shape[1] for term in terms)
    if not terms:
        return Mixture(np.ones(1), np.zeros((1, dimension)), np.eye(dimension)[None])
    ends = climb(residuals, problem.prior.draw(starts, target.rng)[:, :size], iterations=40)
    usable = np.flatnonzero(np.isfinite(ends.cost))
    if not len(usable):
        return None
    jacobian = ends.jacobian[usable]
    values, vectors = np.linalg.eigh(jacobian @ jacobian.transpose(0, 2, 1))
    factors = np.tile(0.2 * np.eye(dimension), (len(usable), 1, 1))
    factors[:, :size, :size] = vectors / np.sqrt(np.maximum(values, 0) + 1)[:, None]
    return Mixture(np.ones(len(usable)), whole(ends.z[usable]), factors)


def modes(target: Target, candidates: Mixture) -> Mixture | None:
    """Laplace's approximation at each distinct mode near the candidates, weighted by its mass."""
    found: list[Mixture] = []
    log_masses = []
    promise = target(candidates.means) + candidates.log_volumes

    def is_known(z: np.ndarray) -> bool:
        return any(mode.squares(z)[0, 0] < 4 for mode in found)

    tried: list[Mixture] = []
    for k in np.argsort(-promise):
        start = candidates.component(k)
        if promise[k] == -np.inf or len(tried) == _MAX_MODES:
            break
        if is_known(start.means) or any(old.squares(start.means)[0, 0] < 4 for old in tried):
            continue
        if promise[k] < promise.max() - 10 * _NEGLIGIBLE:
            break
        tried.append(start)
        mode, height = _polished(target, start)
        if not is_known(mode.means):
            found.append(mode)
            log_masses.append(height + mode.log_volumes[0])
    if not found:
        return None
    relative = np.array(log_masses) - max(log_masses)
    return Mixture.joined(
        [
            Mixture(np.exp([log_mass]) + 0.01, mode.means, mode.factors)
            for mode, log_mass in zip(found, relative, strict=True)
            if log_mass > -_NEGLIGIBLE
        ]
    )


def _polished(target: Target, start: Mixture) -> tuple[Mixture, float]:
    """Newton's method on the log density itself, whatever the kind of noise and prior."""
    z, factor = start.means[0], start.factors[0]
    dimension = len(z)
    first, second = np.triu_indices(dimension)
    unit = np.eye(dimension)
    stencil = np.vstack([np.zeros(dimension), unit, -unit, unit[first] + unit[second]])
    lengths = 2.0 ** np.arange(4, -10, -1)
    for _ in range(30):
        values = target(z + _STEP * stencil @ factor.T)
        height, (up, down) = values[0], values[1 : 2 * dimension + 1].reshape(2, -1)
        if not np.isfinite(values).all():
            break
        hessian = np.zeros((dimension, dimension))
        hessian[first, second] = values[2 * dimension + 1 :] - up[first] - up[second] + height
        hessian[np.diag_indices(dimension)] = up + down - 2 * height
        curvature, vectors = np.linalg.eigh(-hessian / _STEP**2, UPLO="U")
        turn = vectors / np.sqrt(np.maximum(np.abs(curvature), 0.05))
        step, factor = turn.T @ (up - down) / (2 * _STEP), factor @ turn
        # No direction is wider than twice the prior, however flat the summit.
        left, widths, _ = np.linalg.svd(factor)
        trials = z + np.outer(lengths, factor @ step)
        factor = left * np.minimum(widths, 2)
        heights = target(trials)
        if heights.max() > height:
            z = trials[heights.argmax()]
        if heights.max() < height + 0.01 and curvature.max() < 100:
            break
    return Mixture(np.ones(1), z[None], factor[None]), float(height)
