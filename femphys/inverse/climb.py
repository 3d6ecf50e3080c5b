"""Levenberg-Marquardt from many starts at once, on cost = |residuals(z)|² + |z|²."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Residuals = Callable[[np.ndarray], np.ndarray]

_STEP = 1e-6  # of a prior deviation, for finite differences


@dataclass(frozen=True)
class Slopes:
    """The residuals and their Jacobian at some points. A failed run leaves NaN."""

    z: np.ndarray
    residuals: np.ndarray
    jacobian: np.ndarray  # (points, parameters, residuals)

    @classmethod
    def at(cls, residuals: Residuals, z: np.ndarray) -> "Slopes":
        offsets = _STEP * np.eye(z.shape[1] + 1, z.shape[1], -1)
        values = residuals((z[:, None] + offsets).reshape(-1, z.shape[1]))
        values = values.reshape(len(z), len(offsets), -1)
        return cls(z, values[:, 0], (values[:, 1:] - values[:, :1]) / _STEP)

    @property
    def cost(self) -> np.ndarray:
        cost = np.sum(self.residuals**2, axis=1) + np.sum(self.z**2, axis=1)
        return np.where(np.isfinite(cost + np.sum(self.jacobian**2, axis=(1, 2))), cost, np.inf)

    def newton(self, damping: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The Gauss-Newton step, and the eigenvalues of the undamped Hessian of cost / 2."""
        usable = np.isfinite(self.cost)
        jacobian = np.where(usable[:, None, None], self.jacobian, 0)
        gradient = np.einsum("ndm,nm->nd", jacobian, np.nan_to_num(self.residuals)) + self.z
        values, vectors = np.linalg.eigh(jacobian @ jacobian.transpose(0, 2, 1))
        values = np.maximum(values, 0) + 1
        damped = values + np.expand_dims(damping, -1) * values[:, -1:]
        along = np.einsum("ndk,nd->nk", vectors, gradient) / damped
        return -np.einsum("ndk,nk->nd", vectors, along) * usable[:, None], values


def climb(residuals: Residuals, z: np.ndarray, iterations: int = 12) -> Slopes:
    """Move each start toward its nearest best fit, never onto a failed run."""
    with np.errstate(over="ignore", invalid="ignore"):
        best, damping = Slopes.at(residuals, z), np.full(len(z), 1e-4)
        for _ in range(iterations):
            step = best.newton(damping)[0]
            step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True), 1)
            trial = Slopes.at(residuals, best.z + step)
            better = trial.cost < best.cost
            if np.all(np.abs(trial.cost - best.cost) < 1e-2):
                break
            best = Slopes(
                np.where(better[:, None], trial.z, best.z),
                np.where(better[:, None], trial.residuals, best.residuals),
                np.where(better[:, None, None], trial.jacobian, best.jacobian),
            )
            damping = np.where(better, damping / 30, np.maximum(damping * 10, 1e-9))
    return best
