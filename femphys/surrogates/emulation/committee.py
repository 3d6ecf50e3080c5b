"""Several sums of ridges through the same runs. Where the runs leave doubt, they disagree."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from femphys.runs.outcomes import Fields
from femphys.surrogates.emulation.basis import monomials
from femphys.surrogates.emulation.placement import spread_of
from femphys.surrogates.emulation.ridges import Ridges, Sample, pursue

_MEMBERS = 3


class Committee:
    """Fitted to runs whose misfits count by `weight`, in units of their fields' `scales`.

    Sharpness is measured against the spread of the points `focus`. All but the worst member of an
    `earlier` committee carry on.
    """

    def __init__(
        self,
        z: np.ndarray,
        outputs: Fields,
        scales: Mapping[str, np.ndarray],
        weight: np.ndarray,
        focus: np.ndarray,
        rng: np.random.Generator,
        earlier: "Committee | None" = None,
    ) -> None:
        self._focus, self._scales = focus, scales
        self._centre: np.ndarray = focus.mean(axis=0)
        self._frame: np.ndarray = np.linalg.pinv(spread_of(focus))
        self._levels = {name: field[weight.argmax()] for name, field in outputs.items()}
        sample = Sample.of(self._local(z), self.scaled(outputs), weight)
        starts = [*earlier._best_ridges(self), None] if earlier else [None] * _MEMBERS
        members = sorted((pursue(start, sample, rng) for start in starts), key=lambda m: m.cost)
        self._ridges: list[Ridges] = [member.ridges for member in members]
        self._coefficients = {
            name: [
                m.coefficients((field - self._levels[name]).reshape(len(z), -1)) for m in members
            ]
            for name, field in outputs.items()
        }

    def scaled(self, fields: Fields) -> np.ndarray:
        """The outputs that have a scale, as columns, measured from those of the weightiest run."""
        columns = (
            ((fields[n] - self._levels[n]) / s)[:, ~np.isnan(s)] for n, s in self._scales.items()
        )
        return np.hstack(list(columns))

    def around(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The members that could hold at each point, which is all of them, and their chances."""
        return np.tile(np.arange(_MEMBERS), (len(z), 1)), np.full((len(z), _MEMBERS), 1 / _MEMBERS)

    def by_rival(
        self, z: np.ndarray, member: np.ndarray, names: Iterable[str] | None = None
    ) -> Fields:
        """The fields at each point by that point's member."""
        levels = self._levels if names is None else {name: self._levels[name] for name in names}
        fields = {name: np.empty((len(z), *level.shape)) for name, level in levels.items()}
        for k in np.unique(member).tolist():
            rows = member == k
            terms = self._ridges[k].terms(monomials(self._local(z[rows])))
            for name, level in levels.items():
                values = terms @ self._coefficients[name][k]
                fields[name][rows] = values.reshape(len(terms), *level.shape) + level
        return fields

    def __call__(self, z: np.ndarray, names: Iterable[str] | None = None) -> Fields:
        """By the member that fits best."""
        return self.by_rival(z, np.zeros(len(z), dtype=int), names)

    def field(self, name: str, z: np.ndarray, member: int = 0) -> np.ndarray:
        return self.by_rival(z, np.full(len(z), member), [name])[name]

    def variance(self, z: np.ndarray) -> np.ndarray:
        """Between the members, of the `scaled` outputs."""
        each = (self.by_rival(z, np.full(len(z), k)) for k in range(_MEMBERS))
        return np.var([self.scaled(fields) for fields in each], axis=0)

    def is_remote(self, z: np.ndarray) -> np.ndarray:
        """Whether each point lies further out than any of the `focus`."""
        squares, usual = (np.sum(self._local(some) ** 2, axis=1) for some in (z, self._focus))
        return squares > usual.max()

    def _local(self, z: np.ndarray) -> np.ndarray:
        return (z - self._centre) @ self._frame

    def _best_ridges(self, later: "Committee") -> list[Ridges]:
        """In the coordinates of a `later` committee."""
        old, new = (monomials(committee._local(later._focus)) for committee in (self, later))
        change = np.linalg.lstsq(new, old)[0].T
        return [replace(ridges, borders=ridges.borders @ change) for ridges in self._ridges[:-1]]
