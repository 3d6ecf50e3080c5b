"""What a design is judged by, as sums of terms R(known) = I(all unknowns; data | known)."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from femphys.core.errors import InputError, unknown_name

CLASSICAL = ("d-optimal", "a-optimal")
CRITERIA = ("joint", "sum", "penalised", *CLASSICAL)
#: The coefficient of R for each set of known parameters.
Terms = dict[frozenset[str], float]


def check_about(about: str | Iterable[str] | None, names: Sequence[str]) -> tuple[str, ...]:
    chosen = list(about) if isinstance(about, Iterable) and not isinstance(about, str) else [about]
    for name in chosen:
        if name not in names:
            raise unknown_name("free parameter", name, names)
    if not chosen:
        raise InputError("`about` must name at least one parameter.")
    return tuple(name for name in names if name in chosen)


def joint(about: Iterable[str], names: Sequence[str]) -> Terms:
    """I(about; data) = R(none) - R(about). Once all of `names` are known, nothing is left."""
    known = frozenset(about)
    return {frozenset(): 1.0} | ({known: -1.0} if len(known) < len(names) else {})


def total(about: Sequence[str], names: Sequence[str]) -> Terms:
    """The sum of the information about each parameter."""
    return _sum((1.0, joint([name], names)) for name in about)


def dependence(about: Sequence[str], names: Sequence[str]) -> Terms:
    """The sum over pairs of I(p, q; data) - I(p; data) - I(q; data).

    That is I(p; q | data) less I(p; q), which is 0 for an independent prior.
    """
    pairs = list(itertools.combinations(about, 2))
    return _sum(
        [*((1.0, joint(p, names)) for p in pairs), *((-1.0, total(p, names)) for p in pairs)]
    )


def penalised(about: Sequence[str], names: Sequence[str], tau: float) -> Terms:
    return _sum([(1.0, total(about, names)), (-tau, dependence(about, names))])


def _sum(parts: Iterable[tuple[float, Terms]]) -> Terms:
    result: dict[frozenset[str], float] = defaultdict(float)
    for factor, terms in parts:
        for known, coefficient in terms.items():
            result[known] += factor * coefficient
    return {known: coefficient for known, coefficient in result.items() if coefficient}


class Quantities:
    """Some criteria as rows of `coefficients`, with a column for each set of `known` parameters."""

    def __init__(self, criteria: Sequence[Terms]) -> None:
        self.known = list(dict.fromkeys(known for terms in criteria for known in terms))
        self.coefficients = np.array(
            [[terms.get(k, 0.0) for k in self.known] for terms in criteria]
        )
