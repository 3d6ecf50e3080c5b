"""The blocks of the field split, and their numbering over ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from petsc4py import PETSc

from femphys.fem.coupling import ordered_groups
from femphys.fem.fields import Unknowns
from femphys.fem.problem import Problem
from femphys.fem.terms import Linear


class Split:
    """Fields that share a block of the field split, such as a fluid and its trees."""

    def __init__(self, fields: list[Unknowns], start: int) -> None:
        self.fields, self.name = fields, fields[0].name
        self.owned, self.size = sum(len(f.values) for f in fields), sum(f.size for f in fields)
        self.slice = slice(start, start + self.owned)
        self.block_size = fields[0].block_size if len(fields) == 1 else 1

    def number(self, field: Unknowns, indices: np.ndarray) -> np.ndarray:
        """Where a field's global indices lie in the split's, which run rank by rank."""
        rank = np.searchsorted(field.ranges, indices, side="right") - 1
        position = [id(f) for f in self.fields].index(id(field))
        shifts = [f.ranges[1:] for f in self.fields[:position]]
        shifts += [f.ranges[:-1] for f in self.fields[position + 1 :]]
        shift = sum(shifts, np.zeros(len(field.ranges) - 1, dtype=int))
        return (indices + shift[rank]).astype(PETSc.IntType)


def linked(problem: Problem, names: Sequence[str]) -> list[list[str]]:
    """Groups of scalar fields that algebraic terms join, in the order of their declaration."""
    links: dict[str, set[str]] = {name: set() for name in names}
    for name in names:
        for term in problem.terms[name]:
            if isinstance(term, Linear) and term.field.name in names:
                other, is_tensor = term.field.name, term.field.block_size > 1
                if not (is_tensor or problem.fields[name].block_size > 1):
                    links[name].add(other)
                    links[other].add(name)
    return sorted(ordered_groups(links), key=lambda group: names.index(group[0]))


def wrap(array: np.ndarray, comm: Any) -> PETSc.Vec:
    """A PETSc vector that shares its memory with this rank's array."""
    return PETSc.Vec().createWithArray(array, (len(array), None), comm=comm)
