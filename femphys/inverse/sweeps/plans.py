"""The ways in which a sweep observes each field, and the data that they give.

A field's "variants" number its combinations of count and noise level, count by count. A posterior
is a row with a variant for each field, or -1 for a field that it does not observe.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from femphys.core.errors import InputError, unknown_name
from femphys.core.observed import Draws, Observed, add_noise, evenly_spread, std_at_snr
from femphys.inverse.likelihood import Fields, Term


@dataclass(frozen=True)
class FieldPlan:
    """`noise` and `count` are each a number, or an array that is an axis of the sweep."""

    field: str
    kind: str  # "snr" or "std"
    noise: np.ndarray
    count: np.ndarray | None

    @property
    def axes(self) -> dict[str, np.ndarray]:
        given = {f"{self.field}_count": self.count, f"{self.field}_{self.kind}": self.noise}
        return {
            name: values for name, values in given.items() if values is not None and values.ndim
        }

    @property
    def size(self) -> int:
        return self.noise.size * (1 if self.count is None else self.count.size)


def field_plans(snr: Any, std: Any, counts: Any) -> list[FieldPlan]:
    """A plan for each field, those of `snr` first."""
    if not (snr or std) or snr.keys() & std.keys():
        raise InputError("Give each field either an snr or a std, as in snr={'current': [1, 10]}.")
    for name in counts.keys() - {*snr, *std}:
        raise unknown_name("field with noise", name, [*snr, *std])
    plans = []
    for kind, levels in (("snr", snr), ("std", std)):
        for field, noise in levels.items():
            count = counts.get(field)
            if count is not None:
                count = _positive(count, f"count of {field!r}", whole=True).astype(int)
            plans.append(FieldPlan(field, kind, _positive(noise, f"{kind} of {field!r}"), count))
    return plans


def _positive(values: Any, what: str, whole: bool = False) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        array = np.empty(0)
    sound = array.size and array.ndim <= 1 and np.all((array > 0) & np.isfinite(array))
    if not sound or (whole and np.any(array % 1)):
        number = "positive whole number" if whole else "positive finite number"
        raise InputError(f"The {what} must be a {number} or a list of them, not {values!r:.60}.")
    return array


class FieldData:
    """A field's data in all variants. The levels of a count all scale the same standard draws."""

    def __init__(self, plan: FieldPlan, clean: Fields, draws: Draws, seed: int) -> None:
        if plan.field not in clean:
            raise unknown_name("model field", plan.field, clean)
        self.field, self.clean = plan.field, np.atleast_1d(clean[plan.field])
        available, noise = len(self.clean), np.atleast_1d(plan.noise)
        counts = [available] if plan.count is None else np.atleast_1d(plan.count).tolist()
        if max(counts) > available:
            raise InputError(
                f"The model returns {available} rows of {self.field!r}, "
                f"so {max(counts)} cannot be observed."
            )
        self.draws = np.full((len(counts), *self.clean.shape), np.nan)  # NaN where not observed
        self.std = np.tile(noise, (len(counts), 1))
        for at, count in enumerate(counts):
            rows = evenly_spread(count, available)
            standard = add_noise(self.field, 0 * self.clean[rows], std=1, draws=draws, seed=seed)
            self.draws[at, rows] = standard.values
            if plan.kind == "snr":
                self.std[at] = std_at_snr(self.clean[rows], 1) / np.sqrt(noise)

    def terms(self, variant: np.ndarray) -> list[Term]:
        """The likelihood's terms, one for each count, for targets that see these variants."""
        count, level = np.divmod(variant, self.std.shape[1])
        terms = []
        for at, (draws, std) in enumerate(zip(self.draws, self.std, strict=True)):
            observed, used = Observed(draws, std=1), np.where(count == at, level, -1)
            values = self.clean[observed.present] + np.outer(std, observed.flat_values)
            terms.append(Term(self.field, observed, values, std, used))
        return terms
