"""Each candidate's readings as features: in units of their noise, and as few as will do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from femphys.core.noise import FlatNoise
from femphys.design.experiment.candidates import Candidate
from femphys.surrogates.pod import POD

Fields = Mapping[str, np.ndarray]

_DENSE_UP_TO = 50_000  # entries of a field's matrix
_LEAST_SCALE = 1e-100  # whose square is safe
_RELATIVE_LOSS = 1e-4  # of the spread, so that weak signals too keep their shape


@dataclass(frozen=True, eq=False)
class Part:
    """One candidate among the columns of features.

    level: the column that holds its unknown noise level, if it has one.
    loss: at most this much information, in nats, was in the modes that were left out.
    """

    columns: slice
    noise: FlatNoise
    level: int | None
    loss: float
    values: np.ndarray | None

    @property
    def is_plain(self) -> bool:
        """Whether its noise is standard normal."""
        return self.noise.is_fixed_gaussian and self.level is None

    @property
    def indices(self) -> range:
        return range(self.columns.start, self.columns.stop)

    @property
    def scale_varies(self) -> bool:
        return self.noise.relative is not None or self.level is not None

    @property
    def equations(self) -> int:
        """In a least-squares problem: one for each column, and one for its scale if that varies."""
        return len(self.indices) * (1 + self.scale_varies)

    def levels(self, features: np.ndarray) -> np.ndarray | float:
        return 1.0 if self.level is None else features[..., self.level]

    def log_likelihood(self, y: np.ndarray, features: np.ndarray) -> np.ndarray:
        at = self.columns
        return self.noise.log_density(y[..., at], features[..., at], self.levels(features))

    def by_power(self, features: np.ndarray) -> np.ndarray | None:
        """At each row, the factors of 1, y and y² in log L, up to a constant, if it has that form.

        So many data meet many points in one product of matrices. Plain noise has no use for y².
        """
        if self.noise.dof is not None:
            return None
        f = features[:, self.columns].astype(float)
        if self.is_plain:
            return np.c_[-np.vecdot(f, f) / 2, f]
        scale = self.noise.scale(f, self.levels(features))
        if np.any(scale < _LEAST_SCALE):
            return None
        constant = -np.sum((f / scale) ** 2 / 2 + np.log(scale), axis=1)
        return np.c_[constant, f / scale**2, np.broadcast_to(-0.5 / scale**2, f.shape)]

    def powers(self, y: np.ndarray) -> np.ndarray:
        own = y[:, self.columns]
        return np.hstack([np.ones((len(y), 1)), own, *[own**2] * (not self.is_plain)])


class Features:
    """The linear map from fields to features. `pilot` holds the fields at some parameters.

    Under Gaussian noise of known size, modes that hardly vary over the pilot say nothing, and are
    left out for as long as that loses less than `loss` nats a candidate.
    """

    def __init__(
        self, candidates: Sequence[Candidate], levels: Sequence[str], pilot: Fields, loss: float
    ) -> None:
        self.parts: list[Part] = []
        blocks: dict[str, list[tuple[np.ndarray, ...]]] = {}
        offsets, start = [], 0
        for candidate in candidates:
            field = pilot[candidate.field]
            readings = field.reshape(len(field), -1)[:, candidate.entries]
            matrix, noise, lost = _reduced(candidate, readings, loss)
            product = matrix.tocsr()
            # Centred features keep their digits, but relative noise needs the true size.
            offsets.append(np.median(readings, axis=0) @ product * (noise.relative is None))
            values = None if candidate.values is None else candidate.values @ product - offsets[-1]
            level = levels.index(candidate.field) - len(levels) if candidate.has_level else None
            self.parts.append(
                Part(slice(start, start + matrix.shape[1]), noise, level, lost, values)
            )
            blocks.setdefault(candidate.field, []).append(
                (matrix.data, candidate.entries[matrix.row], start + matrix.col)
            )
            start += matrix.shape[1]
        self.size, self._offset = start, np.concatenate(offsets)
        self._maps = {}
        self._columns: dict[str, np.ndarray] = {}  # of the features, that each field fills
        for name, triples in blocks.items():
            data, entries, columns = map(np.concatenate, zip(*triples, strict=True))
            used, rows = np.unique(entries, return_inverse=True)
            self._columns[name], columns = np.unique(columns, return_inverse=True)
            joined = sparse.csc_array((data, (rows, columns)))
            self._maps[name] = (
                slice(None) if len(used) == pilot[name][0].size else used,
                joined.toarray() if np.prod(joined.shape) <= _DENSE_UP_TO else joined,
            )

    def of_field(self, name: str, field: np.ndarray) -> np.ndarray:
        used, matrix = self._maps[name]
        return field.reshape(len(field), -1)[:, used] @ matrix - self._offset[self._columns[name]]

    def joined(
        self, of_field: Callable[[str], np.ndarray], wanted: np.ndarray | None
    ) -> np.ndarray:
        """The `wanted` columns or all, from a function like `of_field`, asked only as needed."""
        used = self._columns.items()
        parts = [(at, of_field(n)) for n, at in used if wanted is None or np.isin(wanted, at).any()]
        result = parts[0][1]
        if len(used) > 1:
            result = np.empty((len(result), self.size))
            for at, part in parts:
                result[:, at] = part
        return result if wanted is None else result[:, wanted]

    def __call__(self, fields: Fields, wanted: np.ndarray | None) -> np.ndarray:
        return self.joined(lambda name: self.of_field(name, fields[name]), wanted)


def _reduced(
    candidate: Candidate, readings: np.ndarray, loss: float
) -> tuple[sparse.coo_array, FlatNoise, float]:
    """The matrix from readings to features, the features' noise, and the information lost."""
    noise, count = candidate.noise, len(candidate.entries)
    if noise.relative is not None:
        return sparse.eye_array(count, format="coo"), noise, 0.0
    if noise.factor is None:
        matrix = sparse.diags_array(1 / noise.std)
    else:
        matrix = linalg.solve_triangular(noise.factor, np.eye(count), lower=True).T
    lost = 0.0
    if noise.dof is None and not candidate.has_level and count > 1 and loss:
        fitted, held_out = np.array_split(readings @ matrix, 2)
        # A Gaussian channel of signal variance v carries at most v / 2 nats.
        allowed = min(np.sqrt(2 * loss), _RELATIVE_LOSS * np.linalg.norm(fitted.std(axis=0)))
        pod = POD(fitted, allowed / np.sqrt(count), relative=False, centre=True)
        missed = np.sum((held_out - pod.rebuild(pod.project(held_out))) ** 2) / len(held_out) / 2
        if pod.rank < count and missed <= 4 * loss:
            modes = pod.modes if pod.rank else np.eye(1, count)
            matrix, lost = matrix @ modes.T, float(missed)
    return sparse.coo_array(matrix), FlatNoise(np.ones(matrix.shape[1]), dof=noise.dof), lost
