"""How much of each cell lies in each region, by the mesh's own regions or by an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from femphys.core.errors import InputError
from femphys.fem.meshes.domain import Domain
from femphys.fem.meshes.files import reading

_SAMPLES = 32  # in each cell


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The voxel `labels[i, j, k]` has its middle at origin + spacing (i, j, k).

    Label 0 is no region, and label n is `names[n - 1]`.
    """

    labels: np.ndarray
    names: Sequence[str]
    origin: np.ndarray
    spacing: np.ndarray

    @classmethod
    def read(cls, path: Path, factor: float = 1.0) -> "Segmentation":
        """From an .npz file of the four arrays. `factor` converts its lengths."""
        with reading(path), np.load(path) as file:
            for key in ("labels", "names", "origin", "spacing"):
                if key not in file:
                    raise InputError(f"It lacks the array `{key}`.")
            labels, names = file["labels"], [str(name) for name in file["names"].ravel()]
            if not np.isin(labels, range(len(names) + 1)).all():
                raise InputError(f"With {len(names)} names, labels run from 0 to {len(names)}.")
            origin, spacing = (factor * file[key].ravel() for key in ("origin", "spacing"))
            if len(origin) != labels.ndim or len(spacing) not in (1, labels.ndim):
                raise InputError(f"`origin` and `spacing` need {labels.ndim} entries each.")
            if not (np.isfinite([*origin, *spacing]).all() and spacing.all()):
                raise InputError("`origin` and `spacing` must be finite, and no spacing 0.")
        return cls(labels.astype(np.min_scalar_type(len(names))), names, origin, spacing)

    def shares(self, domain: Domain) -> dict[str, np.ndarray]:
        """For each name, the share of each cell that bears its label."""
        if self.labels.ndim != domain.dimension:
            raise InputError(f"The segmentation must be in {domain.dimension}D, as its mesh is.")
        geometry = domain.mesh.geometry
        corners = geometry.x[geometry.dofmaps[0], : domain.dimension]
        table, rows = np.zeros((len(self.names) + 1, len(corners))), np.arange(len(corners))
        for weights in _even_weights(domain):
            voxels = np.rint((weights @ corners - self.origin) / self.spacing).astype(int)
            within = ((voxels >= 0) & (voxels < self.labels.shape)).all(axis=1)
            table[self.labels[*voxels[within].T], rows[within]] += 1 / _SAMPLES
        return {name: table[1:][np.equal(self.names, name)].sum(axis=0) for name in self.names}


def whole_cells(domain: Domain, regions: Sequence[str]) -> dict[str, np.ndarray]:
    """The same for regions of the mesh. The last wins where they overlap."""
    owner = np.full(len(domain.mesh.geometry.dofmaps[0]), -1)
    for number, name in enumerate(regions):
        owner[domain.cells(name)] = number
    return {name: 1.0 * (owner == number) for number, name in enumerate(regions)}


def _even_weights(domain: Domain) -> np.ndarray:
    """The corners' weights at points that fill a cell evenly."""
    steps = np.sqrt([2, 3, 5][: domain.dimension])
    points = (0.5 + np.arange(_SAMPLES)[:, None] * steps) % 1
    if domain.mesh.ufl_cell().is_simplex:
        points = np.diff(np.sort(points, axis=1), axis=1, prepend=0)
    element = domain.mesh.ufl_domain().ufl_coordinate_element().basix_element
    return element.tabulate(0, points)[0, :, :, 0]
