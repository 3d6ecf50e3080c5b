"""How exact each posterior has to be."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from femphys.core.estimate import Estimate
from femphys.inverse.fit import Fit

ROUGH = 0.1  # nats; enough to see where the mass is
_MAX_GUIDES = 16


@dataclass(frozen=True)
class Goal:
    """`tolerance` applies to each target's gain, and to the RIIG between the `pairs` of targets.

    prior_target: if failed runs cut the prior, the last target, which has no data. Its evidence is
        the prior mass that is left.
    finest: no RIIG, however ill-defined, asks more of a gain than this share of the tolerance.
    """

    tolerance: float
    pairs: Sequence[tuple[int, int]] = ()
    prior_target: int | None = None
    finest: float = 0.01

    @property
    def required(self) -> float:
        """The error of a gain beyond which there is no answer."""
        return self.tolerance if self.prior_target is None else self.tolerance / 2

    def allowed(self, fits: Sequence[Fit]) -> np.ndarray:
        """The error of each gain that also keeps every RIIG within the tolerance."""
        gains = np.array([fit.gain.value for fit in fits])
        if self.prior_target is not None:
            gains -= gains[self.prior_target]
        allowed = np.full(len(fits), self.required)
        for base, both in self.pairs:
            if gains[base] > self.finest * self.tolerance:
                budget = 0.49 * self.required * gains[base]
                allowed[both] = min(allowed[both], budget)
                allowed[base] = min(allowed[base], budget * gains[base] / max(gains[both], 1e-300))
        if self.prior_target is not None:
            allowed[self.prior_target] = allowed.min()
        return np.maximum(allowed, self.finest * self.required)

    def renormalised(self, fits: Sequence[Fit]) -> tuple[list[Fit], Estimate]:
        """The fits with data, relative to the prior that is left, and the mass that was removed."""
        if self.prior_target is None:
            return list(fits), Estimate(0.0, 0.0)
        left = fits[self.prior_target].log_evidence
        if -left.value <= left.error and not fits[self.prior_target].hidden:  # nothing failed
            left = Estimate(0.0, left.error)
        rest = [
            replace(fit, log_evidence=fit.log_evidence - left, gain=fit.gain + left)
            for fit in fits[: self.prior_target]
        ]
        return rest, Estimate(max(float(-np.expm1(left.value)), 0.0), left.error)


def errors_of(fits: Sequence[Fit]) -> np.ndarray:
    return np.array([fit.gain.error for fit in fits])


def spread_over(targets: np.ndarray) -> np.ndarray:
    """A few of many similar targets, to steer the runs.

    They are the first, the last, and others that no regular sweep lines up with.
    """
    golden = np.arange(_MAX_GUIDES) * (np.sqrt(5) - 1) / 2 % 1
    chosen = np.append((golden * len(targets)).astype(int), len(targets) - 1)
    return targets if len(targets) <= _MAX_GUIDES else targets[np.unique(chosen)]


def worst_of(overshoot: np.ndarray) -> np.ndarray:
    """Where errors are furthest over the allowed ones: up to four more targets to steer by."""
    return np.argsort(-overshoot)[: min(4, int(np.sum(overshoot > 1)))]
