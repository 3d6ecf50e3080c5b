"""How a measurement scatters around the model's prediction."""

import itertools
import math
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, special

from femphys.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Noise:
    """observed = predicted + level * scale * e, with scale² = std² + (relative * predicted)².

    std: a number, or an array with a value per observation or per component.
    relative: a fraction of the prediction, shaped like `std`. Above 1 it needs a `level`.
    covariance: of the flattened field, in place of `std` and `relative`.
    dof: makes each e Student-t with these degrees of freedom, to bear outliers; else it is normal.
    level: the prior of an unknown factor, inferred as the parameter "<field>_noise". Given alone,
        it is the prior of the std itself.
    """

    std: Any = None
    relative: Any = None
    covariance: Any = None
    dof: float | None = None
    level: Any = None

    def __post_init__(self) -> None:
        scaled = self.std is not None or self.relative is not None
        if self.covariance is not None and (scaled or self.dof is not None):
            raise InputError("A noise covariance stands alone: drop std, relative and dof.")
        if not scaled and self.covariance is None and self.level is None:
            raise InputError("Noise needs a std, a relative size, a covariance or a level.")
        if self.dof is not None and not 0 < self.dof < np.inf:
            raise InputError(f"The noise's dof must be positive and finite, not {self.dof}.")
        if self.level is not None and not (
            hasattr(self.level, "support") and self.level.support()[0] >= 0
        ):
            raise InputError(
                "An unknown noise level needs a prior on positive values, "
                "such as stats.loguniform(0.01, 10)."
            )
        for name in ("std", "relative"):
            if getattr(self, name) is not None and np.any(_numbers(getattr(self, name), name) < 0):
                raise InputError(f"The noise's {name} must be positive, and it is negative.")
        if self.relative is not None and self.level is None:
            largest = np.nanmax(_numbers(self.relative, "relative"), initial=0)
            if 1 < largest < np.inf:
                raise InputError(
                    f"A relative noise of {largest:g} is {100 * largest:g}% of the prediction. "
                    f"For {largest:g}%, write {largest / 100:g}. "
                    "Above 1, it is taken only with a `level`."
                )

    @classmethod
    def of(cls, noise: Any) -> "Noise":
        """From a Noise, a standard deviation, or the prior of an unknown one."""
        if isinstance(noise, cls):
            return noise
        return cls(level=noise) if hasattr(noise, "support") else cls(std=noise)

    def for_each(self, shape: tuple[int, ...]) -> "Noise":
        """With what is given by row or by component written out for each entry of this shape."""
        std, relative = (
            _spread(value, shape, name) if np.ndim(value) else value
            for name, value in (("std", self.std), ("relative", self.relative))
        )
        return replace(self, std=std, relative=relative)

    def on(self, present: np.ndarray) -> "FlatNoise":
        """The noise of the observations that the mask `present`, of the field's shape, keeps."""
        if self.covariance is not None:
            factor = _cholesky(_numbers(self.covariance, "covariance"), present.ravel())
            return FlatNoise(np.linalg.norm(factor, axis=1), factor=factor)
        unit = 1.0 if self.relative is None else 0.0
        std = _of_present(unit if self.std is None else self.std, present, "std")
        if self.relative is None:
            relative, nothing = None, std == 0
        else:
            relative = _of_present(self.relative, present, "relative")
            nothing = (std == 0) & (relative == 0)
        if nothing.any():
            raise InputError("The noise's std must be positive, and it is zero.")
        return FlatNoise(std, relative, dof=self.dof)


@dataclass(frozen=True, eq=False)
class FlatNoise:
    """Noise on m observations. Predictions have shape (..., m), and levels (...)."""

    std: np.ndarray
    relative: np.ndarray | None = None
    factor: np.ndarray | None = None
    dof: float | None = None

    @property
    def is_fixed_gaussian(self) -> bool:
        return self.relative is None and self.dof is None

    def scale(self, predicted: np.ndarray, level: Any = 1.0) -> np.ndarray:
        """The scatter of each observation. It broadcasts against `predicted`."""
        std = self.std if self.relative is None else np.hypot(self.std, self.relative * predicted)
        return std * np.expand_dims(level, -1)

    def whiten(self, difference: np.ndarray, predicted: np.ndarray, level: Any = 1.0) -> np.ndarray:
        """A difference of observations in units of the independent errors e."""
        if self.factor is None:
            return difference / self.scale(predicted, level)
        rows = difference.reshape(-1, difference.shape[-1])
        white = linalg.solve_triangular(self.factor, rows.T, lower=True, check_finite=False).T
        return white.reshape(difference.shape) / np.expand_dims(level, -1)

    def log_density(self, observed: np.ndarray, predicted: np.ndarray, level: Any = 1.0) -> Any:
        """log p(observed | predicted), summed over the observations."""
        count = len(self.std)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            e = self.whiten(observed - predicted, predicted)
            widths = self.scale(predicted) if self.factor is None else np.diag(self.factor)
            log_width = np.log(widths).sum(axis=-1) + count * np.log(level)
            if self.dof is None:
                squares = np.einsum("...i,...i->...", e, e) / np.square(level)
                total = -0.5 * (squares + count * np.log(2 * np.pi)) - log_width
            else:
                tails = np.log1p(np.square(e / np.expand_dims(level, -1)) / self.dof).sum(axis=-1)
                constant = special.betaln(self.dof / 2, 0.5) + 0.5 * np.log(self.dof)
                total = -0.5 * (self.dof + 1) * tails - count * constant - log_width
        # Noise of zero width explains no data, and only a failed run may give NaN.
        return np.where(np.isneginf(log_width), -np.inf, total)

    def perturb(self, predicted: np.ndarray, normal: np.ndarray, level: Any = 1.0) -> np.ndarray:
        """Noisy observations, from standard normal draws of the shape of `predicted`."""
        if self.factor is not None:
            return predicted + normal @ self.factor.T * np.expand_dims(level, -1)
        if self.dof is not None:
            normal = -np.sign(normal) * special.stdtrit(self.dof, special.ndtr(-np.abs(normal)))
        return predicted + self.scale(predicted, level) * normal


def _numbers(value: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"The noise's {name} must be numbers, not {value!r}.") from None


def merges(shape: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    """Whether `shape` is `whole` with neighbouring axes merged, so that both have one order."""
    own, possible = ({1, *itertools.accumulate(each, operator.mul)} for each in (shape, whole))
    return math.prod(shape) == math.prod(whole) and own <= possible


def _spread(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """One value for each observation, from a number or one per row or per component."""
    array = _numbers(value, name)
    if merges(array.shape, shape):
        array = array.reshape(shape)
    elif array.shape == shape[:1] and len(shape) > 1 and array.size > 1:
        if shape[0] == shape[-1] and np.ptp(array) > 0:
            raise InputError(
                f"A {name} of shape {array.shape} could be per observation or per component of "
                f"data of shape {shape}. Give it the shape of the data."
            )
        array = array.reshape(-1, *[1] * (len(shape) - 1))
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(
            f"A {name} of shape {array.shape} does not fit data of shape {shape}."
        ) from None


def _of_present(value: Any, present: np.ndarray, name: str) -> np.ndarray:
    kept = _spread(value, present.shape, name)[present]
    if not np.isfinite(kept).all():
        raise InputError(f"The noise's {name} must be finite for every observation.")
    return kept


def _cholesky(covariance: np.ndarray, present: np.ndarray) -> np.ndarray:
    if covariance.shape != (present.size, present.size):
        raise InputError(
            f"The noise covariance has shape {covariance.shape} for {present.size} observations."
        )
    kept = covariance[np.ix_(present, present)]
    widths = np.sqrt(np.abs(np.diag(kept)))
    if not np.all(np.abs(kept - kept.T) <= 1e-8 * np.outer(widths, widths)):
        raise InputError("The noise covariance must be finite and symmetric.")
    try:
        return np.linalg.cholesky(kept)
    except np.linalg.LinAlgError:
        raise InputError("The noise covariance must be positive definite.") from None
