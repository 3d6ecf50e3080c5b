"""Stand-ins for an expensive model with kinks or jumps, and the information left in doubt."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from femphys.surrogates.emulation import patching
from femphys.surrogates.emulation.emulator import Emulator
from femphys.surrogates.emulation.examining import can_examine, examined
from femphys.surrogates.emulation.placement import spread_of, supported

#: field(name, z)
Predictor = Callable[[str, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class StandIn:
    """`doubt` is in nats."""

    newest: Predictor
    older: Predictor
    doubt: float


def stand_in(emulator: Emulator, z: np.ndarray, allowed: float) -> StandIn | None:
    """One that holds around the points z, within `allowed` if the runs suffice."""
    if emulator.failed.any():
        return None
    if can_examine(emulator):
        return _committee(emulator, z, allowed)
    return _patchwork(emulator, z, allowed) if patching.ready_to_patch(emulator) else None


def _doubts(squares: np.ndarray) -> np.ndarray:
    """At each point, from the square of the error e there, in units of the noise.

    It may invent or lose information of up to log(1 + e²/8), and a tenth of e more where it follows
    the model's own slope. Where e sets a mass p of the belief apart, that is worth -p log p.
    """
    apart = -np.expm1(-((squares / 16) ** 2))
    doubts = 0.1 * np.minimum(np.sqrt(squares), 1) + np.log1p(squares / 8)
    return doubts - apart * np.log(apart.mean() + 1e-300)


def _patchwork(emulator: Emulator, z: np.ndarray, allowed: float) -> StandIn:
    closing, history = patching.Closing(emulator), list[Predictor]()
    while True:
        # Between the points, since a patchwork is flawless at those that were run.
        near = z + 0.05 * z.std(axis=0) * emulator.rng.standard_normal(z.shape)
        near = near[emulator.prior.log_density(near) > -np.inf]
        patchwork = patching.patchwork_of(emulator, [near])
        history = [*history[-3:], patchwork.blended]
        doubts = _doubts(
            np.sum([patchwork.disagreement(n, near, s) for n, s in emulator.scales.items()], axis=0)
        )
        if doubts.mean() <= allowed or closing.is_spent(doubts.mean() / allowed):
            return StandIn(history[-1], history[0], float(doubts.mean()))
        closing.run(near, patchwork.likeliest(near), doubts)


def _committee(emulator: Emulator, z: np.ndarray, allowed: float) -> StandIn:
    centre, spread, rng = z.mean(axis=0), spread_of(z), emulator.rng

    def draw(count: int) -> np.ndarray:
        """Well apart, so that no run of an exam repeats one that was learnt."""
        own = rng.choice(z, count)
        moved = centre + 0.95 * (own - centre) + 0.4 * rng.standard_normal(own.shape) @ spread
        return supported(emulator.prior, moved, own)

    for exam in examined(emulator, emulator.scales, draw):
        doubt = max(_doubts(squares).mean() for squares in exam.squares_by_point)
        if doubt <= allowed:
            break
    return StandIn(exam.committee.field, partial(exam.committee.field, member=1), float(doubt))
