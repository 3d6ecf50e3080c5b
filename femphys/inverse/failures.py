"""Failed runs: could they hide part of a posterior, and where are they?"""

import numpy as np

from femphys.core.errors import OutOfRuns
from femphys.inverse.climb import Slopes, climb
from femphys.inverse.fit import Fit
from femphys.inverse.likelihood import Fields
from femphys.inverse.problem import Problem
from femphys.runs import Runs

_REMEMBERED = 2_000
_PROBES = 8


class WatchedRuns:
    """The model in the prior's z. It remembers where runs fail, and can hold some runs back."""

    def __init__(self, runs: Runs) -> None:
        self.runs = runs
        self.reserve = 0
        self.failed = np.empty((0, runs.prior.dimension))

    @property
    def remaining(self) -> int:
        return self.runs.remaining - self.reserve

    def __call__(self, z: np.ndarray) -> Fields:
        if len(z) > self.remaining:
            raise OutOfRuns(f"More than max_runs = {self.runs.max_runs:,} runs are needed.")
        fields = self.runs(self.runs.prior.from_normal(z))
        total = sum(field.reshape(len(z), -1).sum(axis=1) for field in fields.values())
        self.note(z[np.isnan(total)])
        return fields

    def note(self, failed: np.ndarray) -> None:
        if len(failed):
            self.failed = np.vstack([self.failed, failed])
            if len(self.failed) > 2 * _REMEMBERED:  # keep those that the prior finds likeliest
                self.failed = self.failed[np.argsort(np.sum(self.failed**2, axis=1))[:_REMEMBERED]]

    def region(self, fit: Fit) -> str:
        """The failed runs that lie nearest to a posterior, in words."""
        dimension = self.failed.shape[1]
        centre = fit.weight @ fit.z[:, :dimension]
        offsets = self.failed - centre
        distance = np.linalg.norm(offsets, axis=1)
        side = np.hstack([offsets, -offsets]).argmax(
            axis=1
        )  # one box around two regions says little
        near = (distance <= distance.min() + 2) & (side == side[distance.argmin()])
        x = self.runs.prior.from_normal(self.failed[near])
        ranges = zip(self.runs.prior.names, x.min(axis=0), x.max(axis=0), strict=True)
        return ", ".join(f"{name} from {low:.4g} to {high:.4g}" for name, low, high in ranges)


def hidden_mode(problem: Problem, target: int, fit: Fit, failed: np.ndarray) -> float:
    """The mass, relative to the posterior's, of a good fit that seems to lie among failed runs.

    From the edge of the failures it climbs the posterior, and asks whether the way leads inside.
    """
    residuals = problem.model_residuals(target, fit)

    def fails(z: np.ndarray) -> np.ndarray:
        """A lone failure is no region, so the points beside it must fail too."""
        beside = np.vstack([z, z + 1.1e-4, z - 0.7e-4])
        return np.isnan(residuals(beside).sum(axis=1)).reshape(3, -1).all(axis=0)

    likely = failed[np.argsort(np.sum(failed**2, axis=1))[: max(len(failed) // 2, _PROBES)]]
    outside = likely[np.linspace(0, len(likely) - 1, min(_PROBES, len(likely))).astype(int)]
    outside = outside[fails(outside)]
    if not len(outside):
        return 0.0
    inside = np.tile(fit.z[fit.weight.argmax(), : failed.shape[1]], (len(outside), 1))
    for _ in range(5):
        middle = (inside + outside) / 2
        bad = fails(middle)[:, None]
        inside, outside = np.where(bad, inside, middle), np.where(bad, middle, outside)

    with np.errstate(over="ignore", invalid="ignore"):
        starts = inside[fails(inside + Slopes.at(residuals, inside).newton()[0])]
        if not len(starts):
            return 0.0
        edge = climb(residuals, starts, iterations=10)
        step, curvature = edge.newton()
        change = np.einsum("ndm,nd->nm", edge.jacobian, step)
        # The straight line is trusted to within a quarter of the way that it goes.
        misfit = (
            np.linalg.norm(edge.residuals + change, axis=1) - np.linalg.norm(change, axis=1) / 4
        )
        cost = np.maximum(misfit, 0) ** 2 + np.sum((edge.z + step) ** 2, axis=1)
        at_edge = problem.log_likelihood(target, problem.with_noise_levels(edge.z, fit))
        log_mass = (
            at_edge + (np.sum(edge.residuals**2, axis=1) - cost - np.log(curvature).sum(1)) / 2
        )
        log_mass = log_mass[fails(edge.z + step) & np.isfinite(log_mass)]
    return float(np.exp(min(log_mass.max(initial=-np.inf) - fit.log_evidence.value, 0)))
