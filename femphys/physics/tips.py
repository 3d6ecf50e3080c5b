"""How a tree's tips reach the tissue: at points, or over the tissue that each supplies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from femphys.fem.meshes.territories import territories

if TYPE_CHECKING:
    from femphys.fem.fields import Field
    from femphys.fem.problem import Problem
    from femphys.physics.tree_shape import Tree


@dataclass(frozen=True, eq=False)
class Links:
    """The passages between tips and tissue. Everything has a row for each.

    A link carries  tip_conductance * shares * (at_tree @ P - at_tissue @ p),  and the transposes of
    those matrices deliver that. `tip` counts through `tree.tips`. The shares of a tip add up to 1.
    `volumes` is the tissue behind each link, or None at points.
    """

    tip: np.ndarray
    at_tree: sparse.csr_array
    at_tissue: sparse.csr_array
    shares: np.ndarray
    volumes: np.ndarray | None = None


def at_points(tree: "Tree", fluid: "Field", name: str = "tree") -> Links:
    """Point sources. Their pressure grows without bound as the mesh is refined."""
    tips = tree.tips
    weights = fluid.weights_at(tree.points[tips], described(name))
    return Links(
        np.arange(len(tips)), _picking(tips, len(tree.points)), weights, np.ones(len(tips))
    )


def over_regions(
    problem: "Problem",
    tree: "Tree",
    fluid: "Field",
    name: str = "tree",
    radius: float = math.inf,
    within: Sequence[str | int] = (),
) -> Links:
    """Each tip supplies the tissue that is nearest to it, evenly, with a link to each node there.

    That tissue lies in the tip's own piece of the mesh, within `radius`, and on its side of the
    borders of the regions `within`. The links join no two nodes, so the Jacobian stays sparse.
    """
    tips, what = tree.tips, described(name)
    volumes = territories(problem.domain, fluid, tree.points[tips], what, radius, within)
    volumes.data[volumes.data < 0] = 0  # at the corners of cells of degree 2
    supplied = volumes.sum(axis=1)
    if not supplied.all():  # a territory that falls between the quadrature points
        least = supplied[supplied > 0].min(initial=1e-9 * problem.domain.diameter**tree.dimension)
        nearby = fluid.weights_at(tree.points[tips], what)
        volumes = volumes + sparse.diags_array(least * (supplied == 0)) @ abs(nearby)
    volumes.eliminate_zeros()
    links = volumes.tocoo()
    return Links(
        links.row,
        _picking(tips[links.row], len(tree.points)),
        _picking(links.col, fluid.size),
        links.data / volumes.sum(axis=1)[links.row],
        links.data,
    )


def described(name: str) -> str:
    return f"tips of the tree {name!r}"


def _picking(entries: np.ndarray, size: int) -> sparse.csr_array:
    return sparse.eye_array(size, format="csr")[entries]
