"""One posterior, as weighted points."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from femphys.core.estimate import Estimate
from femphys.core.quasi import quasi_normal, quasi_uniform
from femphys.inverse.grid.tree import Tree

BATCHES = 16
_WIDENING = 1.4


@dataclass(frozen=True)
class Fit:
    """Points in the prior's normal coordinates z, with weights that add up to 1.

    gain: KL(posterior || prior) = E[log L] - log evidence, in nats.
    hidden: the share of the posterior that could lie where runs failed.
    tree: a grid's lines, which give draws between its points.
    batch: for a sampler's points, which of `BATCHES` independent groups each belongs to.
    blur: a jitter e @ blur, with e standard normal, that is too small to change the posterior.
    diagnostics: a sampler's effective size, and its R-hat or the Pareto k of its weights.
    bias: the part of the errors that comes from a surrogate or from failed runs.
    fault: why a sampler's fit is no answer, if it is not.
    converged: for a grid that was placed by hand, the fit that it is judged against.
    """

    z: np.ndarray
    weight: np.ndarray
    log_likelihood: np.ndarray
    log_evidence: Estimate
    gain: Estimate
    hidden: float = 0.0
    tree: Tree | None = None
    batch: np.ndarray | None = None
    blur: np.ndarray | None = None
    diagnostics: dict[str, float] = field(default_factory=dict)
    bias: float = 0.0
    fault: str | None = None
    converged: "Fit | None" = None

    def draw(self, count: int, rng: np.random.Generator, evenly: bool = False) -> np.ndarray:
        """Draws of z: independent, or spread `evenly` to make averages over them more exact."""
        if self.tree is not None:
            shape = (count, self.z.shape[1])
            return self.tree.from_unit(quasi_uniform(*shape, rng) if evenly else rng.random(shape))
        if evenly or self.blur is None:
            return self.z[resample(self.weight, count, rng, evenly)]
        # No point is taken more often than its weight demands, and none twice as it is.
        order = rng.permutation(len(self.z))
        rows = order[resample(self.weight[order], count, rng)]
        z, again = self.z[rows], np.flatnonzero(rows[1:] == rows[:-1])
        z[again] += rng.standard_normal((len(again), len(self.blur))) @ self.blur
        return z[rng.permutation(count)]

    def into_the_tails(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` points, of which many lie in the tails, and their weights.

        A grid's are not its nodes, where earlier runs would have left a surrogate flawless.
        """
        if self.tree is not None and len(self.z):
            normal = _WIDENING * quasi_normal(count, self.z.shape[1], rng)
            z = self.tree.from_unit(special.ndtr(normal))
            weight = np.exp(-0.5 * np.sum(normal**2, axis=1) * (1 - _WIDENING**-2))
            inside = np.isfinite(z).all(axis=1)
            z, weight = z[inside], weight[inside]
        else:
            chance = np.sqrt(self.weight)
            rows, repeats = np.unique(resample(chance, count, rng), return_counts=True)
            z, weight = self.z[rows], chance[rows] * repeats
        return z, weight / weight.sum()

    def with_more_error(self, error: float) -> "Fit":
        extra = Estimate(0.0, float(error))
        return replace(
            self,
            log_evidence=self.log_evidence + extra,
            gain=self.gain + extra,
            bias=self.bias + extra.error,
        )

    def refused(self, fault: str) -> "Fit":
        return replace(self, fault=fault)


def resample(
    weight: np.ndarray, count: int, rng: np.random.Generator, evenly: bool = True
) -> np.ndarray:
    """Indices in proportion to the weights."""
    u = (np.arange(count) + rng.random()) / count if evenly else rng.random(count)
    cumulative = np.cumsum(weight)
    return np.searchsorted(cumulative, u * cumulative[-1], side="right")
