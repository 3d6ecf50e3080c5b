"""Training a network by Adam. All members of an ensemble take each step together."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from femphys.surrogates.constraints import Checks

if TYPE_CHECKING:
    from femphys.surrogates.network import FittedNetwork

_BATCH = 128
_CHECKS_AT_ONCE = 96
_STEPS_PER_CHECK = 3


def layers_of(weights: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    """Views of shape (members, outputs, inputs + 1), with the biases in the last column."""
    ends = np.cumsum((sizes[:-1] + 1) * sizes[1:])
    parts = np.split(weights, ends[:-1], axis=1)
    return [
        part.reshape(len(weights), size, -1) for part, size in zip(parts, sizes[1:], strict=True)
    ]


class Pass:
    """A forward and a backward pass over `batch` points, in arrays that are made once."""

    def __init__(self, network: "FittedNetwork", batch: int, rng: np.random.Generator) -> None:
        members, sizes = len(network.weights), network.sizes
        self.gradient = np.empty_like(network.weights)
        self._layers = layers_of(network.weights, sizes)
        self._gradients = layers_of(self.gradient, sizes)
        self._values = [np.ones((members, size + 1, batch)) for size in sizes[:-1]]
        self._gates = [np.empty((members, size, batch)) for size in sizes[1:-1]]
        self._masks = [_masks(gate.shape, network.dropout, rng) for gate in self._gates]
        self.inputs, *self._units = (values[:, :-1] for values in self._values)
        self._across = [values.mT for values in self._values]
        self._back = [layer[..., :-1].mT for layer in self._layers]

    def forward(self) -> np.ndarray:
        """The outputs at `inputs`, of shape (members, 1, batch), with a new mask for each point."""
        for at, gate in enumerate(self._gates):
            sums = self._layers[at] @ self._values[at]
            np.multiply(sums > 0, next(self._masks[at]), out=gate)
            np.multiply(sums, gate, out=self._units[at])
        return self._layers[-1] @ self._values[-1]

    def backward(self, pull: np.ndarray) -> np.ndarray:
        """The gradient of Σ pull · outputs by the weights."""
        for at in reversed(range(len(self._layers))):
            np.matmul(pull, self._across[at], out=self._gradients[at])
            if at:  # for a single output, BLAS is slower than broadcasting
                pull = self._back[at] * pull if pull.shape[1] == 1 else self._back[at] @ pull
                pull *= self._gates[at - 1]
        return self.gradient


def _masks(
    shape: tuple[int, ...], dropout: float, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Windows at random places on one long mask, which spares drawing a new one at each step."""
    size = math.prod(shape)
    long = (rng.random(size + 2**14) >= dropout) / (1 - dropout)
    while True:
        for start in rng.integers(2**14, size=256).tolist():
            yield long[start : start + size].reshape(shape)


def _batches(rows: int, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    while True:
        yield from rng.permutation(rows)[: rows - rows % size].reshape(-1, size)


def _misfit_gradients(
    network: "FittedNetwork", points: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    size = min(len(y), _BATCH)
    through, batches = Pass(network, size, rng), _batches(len(y), size, rng)
    through.inputs[:], targets, columns = points[:size].T, y, points.T.copy()
    while True:
        if size < len(y):
            rows = next(batches)
            through.inputs[:], targets = columns.take(rows, axis=1), y.take(rows)
        errors = through.forward() - targets
        errors /= np.sqrt(size * np.vecdot(errors, errors) + 1e-20)[..., None]
        yield through.backward(errors)


def _penalty_gradients(
    network: "FittedNetwork", weight: float, checks: Checks, rng: np.random.Generator
) -> Iterator[np.ndarray | float]:
    """With dropout off, or its noise would count as a violation between neighbouring points."""
    tables, size = len(checks.points), min(len(checks), _CHECKS_AT_ONCE)
    through = Pass(replace(network, dropout=0.0), tables * size, rng)
    for rows in _batches(len(checks), size, rng):
        some = checks.take(rows)
        through.inputs[:] = some.points.reshape(tables * size, -1).T
        outputs = through.forward().reshape(-1, tables, size).swapaxes(0, 1)
        pull = some.gradient(network.offset + network.scale * outputs)
        pull = (weight / size) * pull.swapaxes(0, 1).reshape(-1, 1, tables * size)
        yield through.backward(pull) if pull.any() else 0.0


def train(
    network: "FittedNetwork",
    points: np.ndarray,
    y: np.ndarray,
    penalties: Sequence[tuple[float, Checks]],
    steps: int,
    rate: float,
    rng: np.random.Generator,
) -> None:
    """Change the weights in place to lower RMSE + Σ λ P. `y` is in the network's own units."""
    pulls = [_penalty_gradients(network, _STEPS_PER_CHECK * w, c, rng) for w, c in penalties]
    weights = network.weights
    mean, square = np.zeros_like(weights), np.zeros_like(weights)
    gradients = itertools.islice(_misfit_gradients(network, points, y, rng), steps)
    for step, gradient in enumerate(gradients, start=1):
        for pull in () if step % _STEPS_PER_CHECK else pulls:
            gradient += next(pull)
        mean *= 0.9
        mean += gradient
        square *= 0.99
        square += gradient * gradient
        # The rate falls to zero, so that the last steps settle.
        size = rate * min(1, 2 - 2 * step / steps) * math.sqrt(1 - 0.99**step) / (1 - 0.9**step)
        weights -= size * mean / (np.sqrt(square) + 1e-7)
