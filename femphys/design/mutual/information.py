"""Mutual information from samples."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from femphys.core.errors import InputError, unknown_name
from femphys.core.estimate import Estimate
from femphys.design.mutual import estimators, samples

Scale = Literal["auto", "columns", "blocks", "none"]
Estimator = Callable[[list[np.ndarray]], np.ndarray]

#: The error in standard errors of the samples' terms. Neighbours' terms are correlated, hence > 2.
STANDARD_ERRORS = 2.5
_GROWTH = 0.1  # in nats, from a quarter of the sample to all of it
_TRIAL_SIZE = 2000


class UnresolvedInformation(UserWarning):
    """The estimate still grows with the sample."""


@dataclass(frozen=True)
class MutualInformation(Estimate):
    """In nats. The error covers sampling only. Unless `resolved`, the value is a lower bound."""

    resolved: bool = True

    def __str__(self) -> str:
        plain = super().__str__()
        return plain if self.resolved else f"at least {plain}: beyond what this sample resolves"


def mutual_information(
    x: Any,
    y: Any,
    given: Any = None,
    *,
    method: Literal["ksg", "lnc"] = "ksg",
    k: int | None = None,
    alpha: float | None = None,
    scale: Scale = "auto",
    few_neighbours: bool = False,
    seed: int = 0,
) -> MutualInformation:
    """I(X;Y), or I(X;Y | given), from samples with one a row.

    method: "ksg", or "lnc", which corrects for samples that lie close to a curve or surface.
    k: the number of neighbours. By default 3 for KSG, and for LNC twice the columns plus 1.
    alpha: LNC corrects where a neighbourhood fills less than this share of its box. By default,
        the share that an even spread falls below once in 200 times.
    scale: "columns" standardises each column. "blocks" puts the columns of an argument on one
        scale, which suits POD coefficients. "auto" takes whichever finds more, and also makes
        heavy-tailed columns normal.
    few_neighbours: allows LNC with k at most the number of columns, where rounding error decides
        the result. It serves only to imitate published work.
    seed: for breaking ties.
    """
    if method not in ("ksg", "lnc"):
        raise unknown_name("method", method, ["ksg", "lnc"])
    named = {"x": x, "y": y} | ({} if given is None else {"given": given})
    blocks = {name: samples.as_columns(block, name) for name, block in named.items()}
    columns = sum(block.shape[1] for block in blocks.values())
    neighbours = k if k is not None else 3 if method == "ksg" else 2 * columns + 1
    samples.check_rows(blocks, neighbours)
    blocks.setdefault("given", blocks["x"][:, :0])
    rng = np.random.default_rng(seed)
    clean = [samples.untied(block, rng) for block in blocks.values()]
    if method == "lnc":
        _check_lnc(neighbours, sum(block.shape[1] for block in clean), alpha, few_neighbours)
    if not (clean[0].size and clean[1].size):
        return MutualInformation(0.0, 0.0)

    def terms(parts: list[np.ndarray]) -> np.ndarray:
        a, b, c = parts
        if method == "ksg":
            return estimators.ksg(a, b, c, neighbours)
        signed = ((1, [a, b, c]), (-1, [a, c]), (-1, [b, c]), (1, [c]))
        return np.sum([s * estimators.lnc(np.hstack(p), neighbours, alpha) for s, p in signed], 0)

    return _estimate(terms, clean, scale, neighbours, rng)


def total_correlation(
    points: Any,
    *,
    k: int | None = None,
    alpha: float | None = None,
    scale: Scale = "columns",
    few_neighbours: bool = False,
    average_over: int | None = None,
    seed: int = 0,
) -> MutualInformation:
    """The sum of the columns' entropies less their joint entropy, by LNC.

    The options are those of `mutual_information`. `alpha=0` turns the correction off.
    `average_over` saves time by taking the neighbourhoods of only that many samples.
    """
    block = samples.as_columns(points, "points")
    neighbours = 2 * block.shape[1] + 1 if k is None else k
    samples.check_rows({"points": block}, neighbours)
    if average_over is not None and not average_over >= 2:
        raise InputError(f"average_over must be 2 or more, not {average_over}.")
    rng = np.random.default_rng(seed)
    block = samples.untied(block, rng)
    _check_lnc(neighbours, block.shape[1], alpha, few_neighbours)
    return _estimate(
        lambda parts: estimators.lnc(parts[0], neighbours, alpha, average_over),
        [block],
        scale,
        neighbours,
        rng,
    )


def _check_lnc(k: int, columns: int, alpha: float | None, few_neighbours: bool) -> None:
    if alpha is not None and not 0 <= alpha <= 1:
        raise InputError(f"alpha is a share of a volume, from 0 to 1, not {alpha}.")
    if k <= columns and not few_neighbours:
        raise InputError(
            f"LNC needs more neighbours than columns, and k = {k} with {columns} columns leaves "
            f"the result to rounding error. Take k = {2 * columns + 1}, or method='ksg'."
        )


def _estimate(
    terms: Estimator, blocks: list[np.ndarray], scale: Scale, k: int, rng: np.random.Generator
) -> MutualInformation:
    order = rng.permutation(len(blocks[0]))
    blocks = _scaled(terms, blocks, scale, order[: max(_TRIAL_SIZE, 4 * k)])
    whole = _mean(terms(blocks))
    quarter = order[: len(order) // 4]
    growth = Estimate(0.0, 0.0)
    if len(quarter) > k and whole.value > whole.error:
        part = _mean(terms([block[quarter] for block in blocks]))
        growth = Estimate(whole.value - part.value, min(part.error, 0.5))
    resolved = growth.value <= _GROWTH + growth.error
    if not resolved:
        warnings.warn(
            f"The information is beyond what {len(order):,} samples can resolve: the estimate rose "
            f"by {growth.value:.2f} nats from a quarter of them, so {whole.value:.2f} is a lower "
            "bound. For noise-free outputs it is infinite: state the noise, and use "
            "expected_information.",
            UnresolvedInformation,
            stacklevel=3,
        )
    return MutualInformation(whole.value, whole.error, resolved)


def _mean(terms: np.ndarray) -> Estimate:
    return Estimate(float(terms.mean()), STANDARD_ERRORS * float(np.sqrt(terms.var() / len(terms))))


def _scaled(
    terms: Estimator, blocks: list[np.ndarray], scale: Scale, trial: np.ndarray
) -> list[np.ndarray]:
    if scale not in ("auto", "columns", "blocks", "none"):
        raise unknown_name("scale", scale, ["auto", "columns", "blocks", "none"])
    if scale == "none":
        return blocks
    if scale == "blocks":
        return [samples.on_one_scale(block) for block in blocks]
    if scale == "columns":
        return [samples.standardised(block) for block in blocks]
    chosen = [samples.tamed(block) for block in blocks]
    # Columns of mere noise make an estimate read low, so the scaling that finds clearly more is
    # the better one. That does not hold for the columns that are conditioned on.
    for at, block in enumerate(blocks[:2]):
        if block.size and block.std(axis=0).max() > 2 * block.std(axis=0).min():
            other = [*chosen[:at], samples.on_one_scale(block), *chosen[at + 1 :]]
            old, new = (_mean(terms([part[trial] for part in one])) for one in (chosen, other))
            if new.value - old.value > new.error + old.error:
                chosen = other
    return chosen
