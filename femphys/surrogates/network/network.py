"""A small ReLU network with dropout, or an ensemble of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from femphys.core.chunks import in_chunks
from femphys.core.errors import InputError
from femphys.surrogates.constraints import Checks, spread
from femphys.surrogates.network.backpropagation import layers_of, train

_DRAWS_FOR_VARIANCE = 400


@dataclass(frozen=True)
class FittedNetwork:
    """`offset + scale * network(points)`. `weights` has a row for each member of the ensemble."""

    weights: np.ndarray
    sizes: np.ndarray
    dropout: float
    offset: float
    scale: float
    noise_variance: float = 0.0

    def _functions(self, layers: list[np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
        def of(chunk: np.ndarray) -> np.ndarray:
            values = chunk.T.astype(layers[0].dtype)
            for layer in layers:
                values = layer[..., :-1] @ values
                values += layer[..., -1:]
                if layer is not layers[-1]:
                    np.maximum(values, 0, out=values)
            return values[:, 0].T

        width, scale = len(layers[0]) * max(self.sizes), np.float64(self.scale)
        return lambda points: self.offset + scale * in_chunks(of, points, width)

    def mean(self, points: np.ndarray) -> np.ndarray:
        """With dropout off, averaged over the members."""
        return self._functions(layers_of(self.weights, self.sizes))(points).mean(axis=1)

    def variance(self, points: np.ndarray) -> np.ndarray:
        draws = self.draw(_DRAWS_FOR_VARIANCE, np.random.default_rng(0))
        return in_chunks(lambda chunk: draws(chunk).var(axis=1), points, _DRAWS_FOR_VARIANCE)

    def draw(
        self, count: int, rng: np.random.Generator, rough: bool = False
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Each draw is one member with one dropout mask, the same at every point."""
        members = (np.arange(count) + rng.integers(len(self.weights))) % len(self.weights)
        weights = self.weights[members].astype(np.float32 if rough else np.float64)
        layers = layers_of(weights, self.sizes)
        for layer in layers[1:]:
            kept = rng.random((count, 1, layer.shape[2] - 1)) >= self.dropout
            layer[..., :-1] *= kept / (1 - self.dropout)
        return self._functions(layers)


@dataclass(frozen=True)
class Network:
    """ReLU layers of the `hidden` sizes, each followed by dropout, and a linear output.

    Adam minimises RMSE + λ penalty for `steps` steps. With simulator runs it first does the same
    on those. `members` networks from different starts make an ensemble. `penalty_weight` is λ, in
    the units of the output and the constraints.
    """

    hidden: Sequence[int] = (5, 5)
    dropout: float = 0.05
    members: int = 8
    steps: int = 1500
    learning_rate: float = 0.02
    penalty_weight: float | None = None

    label: ClassVar[str] = "network"

    def __post_init__(self) -> None:
        counts = np.array([*np.atleast_1d(self.hidden), self.members, self.steps])
        if np.ndim(self.hidden) != 1 or counts.dtype.kind != "i" or counts.min() < 1:
            raise InputError(
                "`hidden` lists whole numbers from 1 up, as `members` and `steps` are."
            )
        if not (0 <= self.dropout < 1 and 0 < self.learning_rate < np.inf):
            raise InputError("`dropout` lies from 0 to below 1, and `learning_rate` above 0.")
        if not 0 <= (self.penalty_weight or 0) < np.inf:
            raise InputError("`penalty_weight` must be 0 or more.")
        object.__setattr__(self, "hidden", tuple(self.hidden))

    def is_overconfident(self, rows: int) -> bool:
        """Dropout and a few starts do not span all functions that fit the measurements."""
        return True

    def pretrain(
        self, points: np.ndarray, y: np.ndarray, rng: np.random.Generator
    ) -> FittedNetwork:
        return self.fit(points, y, rng)[0]

    def fit(
        self,
        points: np.ndarray,
        y: np.ndarray,
        rng: np.random.Generator,
        checks: Sequence[Checks] = (),
        pretrained: FittedNetwork | None = None,
    ) -> tuple[FittedNetwork, ...]:
        rate = self.learning_rate
        if pretrained is None:
            network = self._untrained(points, y, rng)
        else:
            # A simulator's constant bias is taken out at once. Small steps then spare its shape.
            offset = pretrained.offset + float(np.mean(y - pretrained.mean(points)))
            network = replace(pretrained, weights=pretrained.weights.copy(), offset=offset)
            misfit = np.std(y - network.mean(points)) / network.scale
            rate *= min(0.05 * misfit + misfit**2 / 4, 1)
        scale = network.scale
        penalties = [(c.weight(self.penalty_weight), c) for c in checks]
        train(network, points, (y - network.offset) / scale, penalties, self.steps, rate, rng)
        return (replace(network, noise_variance=float(np.mean((y - network.mean(points)) ** 2))),)

    def _untrained(
        self, points: np.ndarray, y: np.ndarray, rng: np.random.Generator
    ) -> FittedNetwork:
        sizes = np.array([points.shape[1], *self.hidden, 1])
        weights = np.zeros((self.members, np.sum((sizes[:-1] + 1) * sizes[1:])))
        values = np.broadcast_to(points[:1000].T, (self.members, *points[:1000].T.shape))
        for layer in layers_of(weights, sizes):
            # He's start, but with each unit active on half the data, so that none is born dead.
            slopes = layer[..., :-1]
            slopes[:] = rng.standard_normal(slopes.shape) * np.sqrt(2 / slopes.shape[2])
            values = slopes @ values
            layer[..., -1] = -np.median(values, axis=2)
            values = np.maximum(values + layer[..., -1:], 0)
        return FittedNetwork(weights, sizes, self.dropout, float(y.mean()), spread(y))
