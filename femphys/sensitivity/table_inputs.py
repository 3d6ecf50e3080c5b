"""The distribution of a surrogate's inputs, when all that is known of it is a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special, stats

from femphys.core.errors import InputError
from femphys.core.prior import Prior, PriorLike
from femphys.surrogates.experiments import Experiments
from femphys.surrogates.surrogate import Surrogate

_STRONG = 0.7


def inputs_of(
    source: Surrogate | Experiments, prior: PriorLike | str | None
) -> tuple[Prior, dict[str, str]]:
    """The prior to use, and each input's distribution in words."""
    if prior is None and source.prior is not None:
        prior = source.prior
        if None in prior.values():
            raise InputError(
                "The surrogate's file could not hold the distribution of its inputs, which was not "
                "one of SciPy's named ones. Give it again, as `prior`."
            )
    if prior is None:
        refuse_dependence(source.box.names, source.x)
    if prior is not None and not isinstance(prior, str):
        checked = Prior.of(prior)
        source.box.check_names([*checked.names, *checked.fixed])
        return checked, _with_units(checked.describe(), source.box.units)
    if prior not in (None, "uniform", "observed"):
        raise InputError(
            f"The inputs' distribution is a prior, 'uniform' or 'observed': {prior!r}."
        )
    marginal = _observed if prior == "observed" else lambda x: stats.uniform(x.min(), np.ptp(x))
    columns = dict(zip(source.box.names, source.x.T, strict=True))
    checked = Prior(
        {name: marginal(x) if np.ptp(x) else float(x[0]) for name, x in columns.items()}
    )
    words = checked.describe()
    for name in checked.names if prior == "observed" else ():
        words[name] = f"as observed, from {columns[name].min():.6g} to {columns[name].max():.6g}"
    return checked, _with_units(words, source.box.units)


def _with_units(words: dict[str, str], units: Mapping[str, str]) -> dict[str, str]:
    return {n: f"{text} ({units[n]})" if units.get(n) else text for n, text in words.items()}


def _observed(x: np.ndarray) -> Any:
    """Each observed value with its frequency, as a histogram of very narrow bins."""
    values, counts = np.unique(x, return_counts=True)
    edges = np.add.outer(values, [0, 1e-3 * np.diff(values).min()]).ravel()
    heights = np.outer(counts, [1, 0]).ravel()[:-1]
    return stats.rv_histogram((heights, edges), density=False).freeze()


def refuse_dependence(names: tuple[str, ...], x: np.ndarray) -> None:
    """Refuse if one input's ranks predict another's, beyond chance, by a line or a parabola."""
    x = np.unique(x, axis=0)  # repeats of a setting are no further evidence
    rows, dimension = x.shape
    ranks = stats.rankdata(x, axis=0) - (rows + 1) / 2
    ranks /= np.maximum(np.linalg.norm(ranks, axis=0), 1e-300)
    found = []
    for terms in range(1, min(3, rows - 1)):
        for at, name in enumerate(names):
            powers = ranks[:, at, None] ** np.arange(terms + 1)
            fitted = powers @ np.linalg.lstsq(powers, ranks)[0]
            shares = np.minimum(np.sum(fitted**2, axis=0), 1)
            chances = special.betainc((rows - terms - 1) / 2, terms / 2, 1 - shares)
            sure = (shares > _STRONG**2) & (chances < 0.02 / dimension**2)
            found += [(shares[o] ** 0.5, name, names[o]) for o in np.flatnonzero(sure) if o != at]
    if found:
        strength, one, other = max(found)
        raise InputError(
            f"The inputs {one!r} and {other!r} depend on each other in the data (rank correlation "
            f"{strength:.2f}). Sobol' indices assume independent inputs, so they would rest on "
            "combinations that do not occur. Say which distribution you mean: a prior, 'uniform' "
            "(independent, over each observed range) or 'observed' (independent, each as observed)."
        )
