"""How much of the information each field is to be credited with."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from femphys.core.estimate import Estimate
from femphys.plots.blocks import Block, Table, Text, as_html, as_text

Subset = tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Attribution:
    """Each field's part in the `total` gain, in nats, about the parameters in `about` or all.

    alone: its gain if nothing else is observed.
    on_top: what it adds to all the others. A realised gain can fall, so this can be negative.
    shapley: what it adds, averaged over all orders of the fields. These add up to the total.
    The last two are empty unless the subsets that they need were computed.
    """

    total: Estimate
    alone: dict[str, Estimate]
    on_top: dict[str, Estimate]
    shapley: dict[str, Estimate]
    about: tuple[str, ...] | None = None

    def to_json(self) -> dict[str, Any]:
        parts = {"alone": self.alone, "on_top": self.on_top, "shapley": self.shapley}
        return {
            name: {key: part[name].to_json() for key, part in parts.items() if name in part}
            for name in self.alone
        }

    def blocks(self) -> list[Block]:
        about = f" about {', '.join(self.about)}" if self.about else ""
        header = ["field", "gain alone"]
        rows: list[list[object]] = [[name, gain] for name, gain in self.alone.items()]
        for title, part in (("on top of the others", self.on_top), ("Shapley share", self.shapley)):
            header += [title] * bool(part)
            for row in rows if part else ():
                row.append(part[str(row[0])])
        caption = f"In nats{about}, of {self.total} in all."
        if not self.shapley:
            return [Table(header, rows, caption), Text('Shapley shares need subsets="all".')]
        caption += " A Shapley share is what a field adds, averaged over all orders of the fields."
        if any(share.value < -share.error for share in self.shapley.values()):
            caption += " It is negative where a field pulls the posterior back toward the prior."
        elif self.total.value > 2 * self.total.error:
            header.append("of the total")
            for row, share in zip(rows, self.shapley.values(), strict=True):
                row.append(f"{share.value / self.total.value:z.0%}")
        return [Table(header, rows, caption, bars=[share.value for share in self.shapley.values()])]

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


def attribute(
    fields: Subset,
    computed: Collection[Subset],
    gain_of: Callable[[Subset], Estimate],
    about: Sequence[str] | None,
) -> Attribution:
    gains = {subset: gain_of(subset) for subset in computed if set(subset) <= set(fields)}
    gains[()] = Estimate(0.0, 0.0)
    rest = {name: tuple(other for other in fields if other != name) for name in fields}
    has_rest = all(others in gains for others in rest.values())
    has_all = len(gains) == 2 ** len(fields)
    return Attribution(
        gains[fields],
        {name: gains[(name,)] for name in fields},
        {name: gains[fields] - gains[rest[name]] for name in fields if has_rest},
        {name: _shapley(name, fields, gains) for name in fields if has_all},
        None if about is None else tuple(about),
    )


def _shapley(name: str, fields: Subset, gains: dict[Subset, Estimate]) -> Estimate:
    """The mean over sizes k, and over the sets S of k other fields, of gain(S + name) - gain(S)."""
    value = error = 0.0
    others = [other for other in fields if other != name]
    for size in range(len(fields)):
        weight = 1 / (len(fields) * math.comb(len(others), size))
        for before in itertools.combinations(others, size):
            added = gains[tuple(f for f in fields if f == name or f in before)] - gains[before]
            value, error = value + weight * added.value, error + weight * added.error
    return Estimate(value, error)
