"""The observations of one field, measured or synthetic."""

import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from scipy import special

from femphys.core.errors import InputError
from femphys.core.noise import Noise, merges

Draws = Literal["random", "sobol"]


class Observed:
    """Values in the shape of the model's field, and their noise. NaN is a missing observation.

    Neighbouring axes may be merged, as in a table: (6, 3) fits a field of shape (3, 2, 3).
    `std` takes a number, an array, a `Noise`, or the prior of an unknown standard deviation.
    """

    def __init__(self, values: Any, std: Any) -> None:
        try:
            self.values = np.array(values, dtype=float)
        except (TypeError, ValueError):
            raise InputError("Observed values must be numbers, in rows of equal length.") from None
        if np.isinf(self.values).any():
            raise InputError("An observed value is infinite. Mark a missing one with NaN.")
        self.present = ~np.isnan(self.values)
        if not self.present.any():
            raise InputError("The observed values are empty, or all missing.")
        self.noise = Noise.of(std)
        self.flat_noise = self.noise.on(self.present)
        self.flat_values = self.values[self.present]

    @property
    def std(self) -> np.ndarray:
        """The scatter of each value, NaN where missing. An unknown level multiplies it."""
        std = np.full(self.values.shape, np.nan)
        std[self.present] = self.flat_noise.scale(self.flat_values)
        return std

    def select(self, name: str, field: np.ndarray) -> np.ndarray:
        """From a batch of the model's field, of shape (n, ...), the entries that were observed."""
        if not merges(self.values.shape, field.shape[1:]):
            missing = self.values.size - self.flat_values.size
            advice = (
                f" The {missing} missing keep their places: leave them out of the data, or have "
                "the model return them too."
            )
            raise InputError(
                f"The data for {name!r} have shape {self.values.shape}, "
                f"but the model returns shape {field.shape[1:]}.{advice if missing else ''}"
            )
        rows = field.reshape(len(field), self.values.size)
        return rows if self.flat_values.size == self.values.size else rows[:, self.present.ravel()]

    def __repr__(self) -> str:
        return f"Observed({self.flat_values.size} values of shape {self.values.shape})"


def check_data(data: Any) -> dict[str, Observed]:
    if not isinstance(data, Mapping) or not data:
        raise InputError("The data must be a dict from field names to Observed(values, std=...).")
    for name, observed in data.items():
        if not isinstance(observed, Observed):
            raise InputError(f"The data for {name!r} must be Observed(values, std=...).")
    return dict(data)


def std_at_snr(clean: np.ndarray, snr: float) -> float:
    """SNR = mean(clean²) / std², the mean being over observations and components."""
    if not 0 < snr < np.inf:
        raise InputError(f"The signal-to-noise ratio must be positive and finite, not {snr}.")
    if not np.any(clean):
        raise InputError("The field is zero at the truth, so an SNR sets no noise. Give a std.")
    return float(np.sqrt(np.mean(np.square(clean)) / snr))


def evenly_spread(count: int, available: int) -> np.ndarray:
    """The indices of `count` of the available observations, clear of both ends if possible."""
    if not (isinstance(count, int | np.integer) and 1 <= count <= available):
        raise InputError(f"Of {available} possible observations, {count!r} cannot be chosen.")
    if count > available - 2:
        return np.arange(count) + (available - count)
    first = available / (count + 1)
    return np.linspace(first, available - first, count, dtype=int)


def standard_draws(shape: tuple[int, ...], draws: Draws, seed: Any) -> np.ndarray:
    """Standard normal draws. The Sobol' ones fill the first component first."""
    if draws == "random":
        return np.random.default_rng(seed).standard_normal(shape)
    if draws != "sobol":
        raise InputError(f"Noise draws are 'random' or 'sobol', not {draws!r}.")
    from scipy.stats import qmc

    # `seed=` and `rng=` scramble differently, and the published data come from `seed=`.
    with warnings.catch_warnings(action="ignore"):  # a count that is no power of 2 is fine
        uniform = qmc.Sobol(d=1, seed=seed).random(int(np.prod(shape)))
    return special.ndtri(uniform).reshape(shape, order="F")


def add_noise(
    name: str,
    clean: Any,
    *,
    snr: float | None = None,
    std: Any = None,
    draws: Draws = "random",
    seed: int = 0,
) -> Observed:
    """Synthetic observations of the field `name`, at a signal-to-noise ratio or with given noise.

    Random draws are independent between fields. Sobol' draws, as published, follow the seed alone.
    """
    clean = np.asarray(clean, dtype=float)
    if (snr is None) == (std is None):
        raise InputError(f"Synthetic data for {name!r} need either an snr or a std.")
    if not np.isfinite(clean).all():
        raise InputError(f"The model has no finite {name!r} at the truth.")
    noise = Noise.of(std if snr is None else std_at_snr(clean, snr))
    if noise.level is not None:
        raise InputError(f"Synthetic data for {name!r} need a known noise level.")
    normal = standard_draws(
        clean.shape, draws, seed if draws == "sobol" else [seed, *name.encode()]
    )
    values = noise.on(np.ones(clean.shape, dtype=bool)).perturb(clean.ravel(), normal.ravel())
    return Observed(values.reshape(clean.shape), noise)
