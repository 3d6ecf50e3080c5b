"""The inference methods, by name."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from femphys.core.errors import unknown_name
from femphys.inverse.grid.adaptive import MAX_DIMENSION, grid
from femphys.inverse.problem import Method
from femphys.inverse.sampling import approximations, samplers
from femphys.inverse.sampling.each import EachTarget, Sampler

_SCOUT = EachTarget(samplers.scout)


@dataclass(frozen=True)
class Recipe:
    """A method, and how it works with a surrogate.

    tolerance, runs_per_target: its default tolerance and its usual cost, by dimension.
    scout: by dimension, a quick method to show where a posterior lies.
    precision_is_cheap: whether to go far below the tolerance of a gain for the sake of a RIIG.
    surrogate_share: the part of the allowed error that a polynomial may take.
    brief_try: by dimension, the most runs for a polynomial if the model itself could take over.
    hopeless: a polynomial with so many times the allowed error is not worth mending.
    on_patches: the method for a patchwork, whose likelihood is too ragged for a grid.
    """

    name: str
    method: Method
    tolerance: Callable[[int], float]
    runs_per_target: Callable[[int], int]
    scout: Callable[[int], Method]
    precision_is_cheap: bool
    surrogate_share: float
    brief_try: Callable[[int], int]
    hopeless: float
    on_patches: Method


def _sampling(name: str, sampler: Sampler) -> Recipe:
    return Recipe(
        name,
        EachTarget(sampler),
        tolerance=lambda dimension: 0.1 if dimension <= 12 else 0.2,
        runs_per_target=lambda dimension: 10_000 + 500 * dimension,
        scout=lambda _: _SCOUT,
        precision_is_cheap=False,  # its cost grows with the square of its precision
        surrogate_share=0.6,
        brief_try=lambda _: 300,
        hopeless=10,
        on_patches=EachTarget(sampler),
    )


_RECIPES = {
    "grid": Recipe(
        "grid",
        grid,
        tolerance=lambda _: 1e-3,
        runs_per_target=lambda dimension: {1: 150, 2: 2_500}.get(dimension, 80_000),
        scout=lambda dimension: grid if dimension < MAX_DIMENSION else _SCOUT,
        precision_is_cheap=True,
        surrogate_share=0.75,
        brief_try=lambda dimension: 150 * dimension,
        hopeless=np.inf,
        on_patches=EachTarget(samplers.smc),
    ),
    "smc": _sampling("smc", samplers.smc),
    "mcmc": _sampling("mcmc", samplers.mcmc),
    "variational": _sampling("variational", approximations.variational),
    "laplace": _sampling("laplace", approximations.laplace),
}


def recipe_for(name: str, dimension: int) -> Recipe:
    if name == "auto":
        return _RECIPES["grid" if dimension <= MAX_DIMENSION else "smc"]
    if name not in _RECIPES:
        raise unknown_name("method", name, ["auto", *_RECIPES])
    return _RECIPES[name]
