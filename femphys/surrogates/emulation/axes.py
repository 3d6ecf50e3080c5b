"""The variables of the polynomial. A model may be simplest in x, in log x, or in the prior's z."""

from dataclasses import dataclass, replace

import numpy as np

from femphys.core.distributions import Marginal
from femphys.core.prior import Prior

_LIGHT_TAILED = ("norm", "truncnorm", "uniform")
_ZOOMS = [0, 1.5, 4, 10, 30]


@dataclass(frozen=True)
class Axes:
    """Maps z to variables that are within [-1, 1] over a box."""

    prior: Prior
    kinds: tuple[str, ...]
    box: np.ndarray  # the lowest and the highest z
    median: np.ndarray
    zooms: np.ndarray  # for each axis, how much to magnify, and the z around which

    @classmethod
    def of(cls, prior: Prior) -> "Axes":
        median = prior.from_normal(np.zeros((1, prior.dimension)))[0]
        kinds = tuple(options[0] for options in _options(prior))
        return cls(
            prior,
            kinds,
            np.outer([-2, 2], np.ones(prior.dimension)),
            median,
            np.zeros((2, prior.dimension)),
        )

    def covering(self, z: np.ndarray) -> "Axes":
        corners = np.vstack([self.box, z])
        return replace(self, box=np.array([corners.min(axis=0), corners.max(axis=0)]))

    def alternatives(self, axis: int, middle: float) -> list["Axes"]:
        """Other choices for one axis: each other kind, and more or less zoom around `middle`."""
        others = [
            replace(self, kinds=(*self.kinds[:axis], kind, *self.kinds[axis + 1 :]))
            for kind in _options(self.prior)[axis]
            if kind != self.kinds[axis]
        ]
        level = _ZOOMS.index(self.zooms[0, axis])
        for zoom in _ZOOMS[max(level - 1, 0) : level + 2]:
            zooms = self.zooms.copy()
            zooms[:, axis] = zoom, middle
            others += [replace(self, zooms=zooms)] if zoom or level else []
        return others

    def __call__(self, z: np.ndarray) -> np.ndarray:
        t = np.vstack([self.box, self.zooms[1], z])
        x = self.prior.from_normal(t)
        with np.errstate(divide="ignore"):
            for axis, (kind, zoom) in enumerate(zip(self.kinds, self.zooms[0], strict=True)):
                column = t[:, axis] if kind == "normal" else x[:, axis]
                if "log" in kind:  # the soft log stays finite where a prior reaches zero
                    column = np.log(column + (kind == "soft log") * 0.3 * self.median[axis])
                if zoom:
                    column = np.arcsinh(2 * zoom * (column - column[2]) / (column[1] - column[0]))
                t[:, axis] = column
        return (2 * t[3:] - t[0] - t[1]) / (t[1] - t[0])


def _options(prior: Prior) -> list[tuple[str, ...]]:
    options: list[tuple[str, ...]] = []
    for at, block in prior.blocks:
        if not isinstance(block, Marginal):
            options += [("linear", "normal")] * len(prior.names[at])
        elif block.family in ("lognorm", "loguniform") and block.lower >= 0:
            options.append(("log", "soft log", "linear"))
        elif block.lower >= 0:
            options.append(("linear", "soft log", "log"))
        else:
            options.append(("linear",) if block.family in _LIGHT_TAILED else ("linear", "normal"))
    return options
