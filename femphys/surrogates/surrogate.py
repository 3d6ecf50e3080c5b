"""A fitted surrogate: a model like any other, which also knows how unsure it is."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from femphys.core.errors import InputError
from femphys.core.estimate import Estimate
from femphys.core.model import Model, vectorised
from femphys.surrogates.box import Box
from femphys.surrogates.network import FittedNetwork
from femphys.surrogates.process import FittedProcess, GaussianProcess
from femphys.surrogates.projection import Function, Projection

MOST_DRAWS = 100_000
# Deviations in a 95% interval. Real functions are rougher than a surrogate assumes, and the 1.96 of
# a normal distribution holds them only 88 times in 100.
DEVIATIONS = 3.0
_ROWS_FOR_OPINION, _RUNS_FOR_OPINION = 1000, 256


@dataclass(frozen=True)
class Evidence:
    """Measurements and simulator runs: rows of scaled inputs, each followed by its output."""

    measured: np.ndarray
    simulated: np.ndarray

    def fit_default(self) -> tuple[FittedProcess, ...]:
        learner, rng = GaussianProcess(), np.random.default_rng(0)
        rows = rng.permutation(self.measured)[:_ROWS_FOR_OPINION]
        runs = rng.permutation(self.simulated)[:_RUNS_FOR_OPINION]
        pretrained = learner.pretrain(runs[:, :-1], runs[:, -1], rng) if len(runs) else None
        return learner.fit(rows[:, :-1], rows[:, -1], rng, pretrained=pretrained)


@dataclass(frozen=True, repr=False, eq=False)
class Surrogate:
    """The sum of `parts`, as a function of named inputs. A call gives its mean as `output`.

    `x` holds the inputs of the measurements. `prior` holds the inputs' distributions, if they
    were given, with None for one that could not be saved.

    projection: moves the sum, and each draw, onto the constraints.
    evidence: what the parts were fitted to, if their own intervals cannot be trusted.
    stretch: by how much cross-validation has found its intervals too narrow.
    """

    description: str
    output: str
    box: Box
    parts: tuple[FittedProcess | FittedNetwork, ...]
    x: np.ndarray
    prior: dict[Any, Any] | None = None
    notes: tuple[str, ...] = ()
    projection: Projection | None = None
    evidence: Evidence | None = None
    stretch: float = 1.0

    vectorised: ClassVar[bool] = True

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.box.names

    @property
    def noise_std(self) -> float:
        """The scatter of a measurement about the function."""
        return float(np.sqrt(self.parts[-1].noise_variance))

    @functools.cached_property
    def second_opinion(self) -> "Surrogate | None":
        """The default process of the same `evidence`. Intervals are widened to include its own."""
        if self.evidence is None:
            return None
        parts = self.evidence.fit_default()
        projection = self.projection and self.projection.for_mean(mean_of(parts))
        return replace(self, parts=parts, projection=projection, evidence=None, stretch=1.0)

    def __call__(self, /, **inputs: Any) -> dict[str, np.ndarray]:
        return {self.output: self._at(inputs, self.mean)}

    def predict(self, /, **inputs: Any) -> Estimate:
        """The function's value, and the half-width of its 95% interval. Noise is not in it."""
        value, std = self._at(inputs, self.mean), np.sqrt(self._at(inputs, self.variance))
        error = self.stretch * DEVIATIONS * std
        if self.second_opinion:
            other = self.second_opinion.predict(**inputs)
            error = np.maximum(error, np.abs(other.value - value) + other.error)
        return Estimate(value, error)

    def draw(self, count: int | None = None, seed: int = 0) -> Model:
        """One whole plausible function, as a model; or `count` of them, along the last axis."""
        functions = self.functions(1 if count is None else count, np.random.default_rng(seed))

        def drawn(**inputs: Any) -> dict[str, np.ndarray]:
            values = self._at(inputs, functions)
            return {self.output: values[..., 0] if count is None else values}

        return vectorised(drawn)

    def save(self, path: str | Path) -> None:
        """Write arrays and JSON, which `load_surrogate` reads without running any code."""
        from femphys.surrogates.saving import save_surrogate

        save_surrogate(self, Path(path))

    def mean(self, x: np.ndarray) -> np.ndarray:
        """At points with a column for each of `inputs`, as are `variance` and `functions`."""
        return self.scaled_mean(self.box.scaled(x))

    def scaled_mean(self, points: np.ndarray) -> np.ndarray:
        mean = mean_of(self.parts)
        return (self.projection.mean(mean) if self.projection else mean)(points)

    def variance(self, x: np.ndarray) -> np.ndarray:
        return np.sum([part.variance(self.box.scaled(x)) for part in self.parts], axis=0)

    def functions(self, count: int, rng: np.random.Generator, rough: bool = False) -> Function:
        """Draws that give a column each. `rough` ones are faster, and good to three digits."""
        if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_DRAWS:
            raise InputError(f"The number of draws must be 1 to {MOST_DRAWS:,}, not {count!r}.")
        first, *others = (part.draw(count, rng, rough) for part in self.parts)

        def total(points: np.ndarray) -> np.ndarray:
            return sum((other(points) for other in others), first(points))

        drawn = self.projection.draws(total) if self.projection else total
        return lambda x: drawn(self.box.scaled(x))

    def _at(self, inputs: dict[str, Any], function: Function) -> np.ndarray:
        self.box.check_names(inputs)
        x = np.stack(np.broadcast_arrays(*(inputs[name] for name in self.inputs)), axis=-1)
        values = function(x.reshape(-1, len(self.inputs)).astype(float))
        return values.reshape(x.shape[:-1] + values.shape[1:])[()]

    def __repr__(self) -> str:
        head = (
            f"Surrogate of {self.output} ({self.description}), from {len(self.x)} "
            f"measurements with noise {self.noise_std:.2g}. Inputs: {', '.join(self.inputs)}."
        )
        return "\n".join([head, *self.notes])


def mean_of(parts: tuple[FittedProcess | FittedNetwork, ...]) -> Function:
    return lambda points: np.sum([part.mean(points) for part in parts], axis=0)
