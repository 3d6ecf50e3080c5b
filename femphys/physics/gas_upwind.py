"""Transport by finite volumes around the nodes: conservative, and monotone on any mesh."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse, special

from femphys.fem.solver.newton import NotConverged
from femphys.physics.gas_network import Network

if TYPE_CHECKING:
    from femphys.fem.samples import Samples


class Upwind:
    """Each node holds the fluid m_i, and takes in the flows F_ij of the fluid's own balance:

        m_i_old (c_i - c_i_old) / dt + sum_j a_ij (c_i - c_j) + max(inflow_i, 0) (c_i - inlet) = s_i

    with Scharfetter and Gummel's  a = F / (1 - exp(-F / d))  for the diffusive conductance d. No a
    is negative, so no c can be. And a_ij - a_ji = F_ij, so the fluid's balance turns the left side
    into d(m c)/dt plus fluxes that cancel in pairs. An obtuse cell's negative d counts as 0.
    """

    is_monotone = True

    def __init__(self, network: Network, samples: "Samples") -> None:
        self.network, self._samples = network, samples
        self._held = network.problem.field(f"{network.name}_held")
        self.fields = [self._held]
        self.at_points = sparse.eye_array(samples.size, network.size, format="csr")
        self.free = np.ones(network.size)
        self._edges = samples.rows != samples.columns
        self._links, pairs = [], [network.segments]
        for name, tree in network.fluid.trees.items():
            spread = tree.links.at_tissue.tocoo()
            tips = network.places[name][tree.links.at_tree.indices[spread.row]]
            pairs.append(np.column_stack([tips, spread.col]))
            self._links.append((tree.link_flows, spread))
        sources, targets = np.concatenate(pairs).T
        self._rows = np.concatenate([samples.rows[self._edges], targets, sources])
        columns = np.concatenate([samples.columns[self._edges], sources, targets])
        size, nodes = network.size, np.arange(network.size)
        places = np.r_[self._rows, nodes] * size + np.r_[columns, nodes]
        places, self._slots = np.unique(places, return_inverse=True)
        self._structure = places % size, np.searchsorted(places, size * np.arange(size + 1))

    @property
    def volumes(self) -> np.ndarray:
        """The fluid at each node. Compressed air counts with the volume that it entered with."""
        volumes = self.network.tube_volumes.copy()
        volumes[self.network.tissue] = self._held.gather()
        return volumes

    def weights(self, scalar: str) -> np.ndarray:
        return self._samples.load(scalar)

    def start(self) -> None:
        self._held.assign(self._samples.load(f"{self.network.name} volume"))
        self.inflows = np.zeros(self.network.size)

    def follow(self) -> None:
        """Take up the flows of the step just solved."""
        network, samples, name = self.network, self._samples, self.network.name
        dt, before = float(network.problem.dt), self.volumes
        if not before.min() > 0:
            raise NotConverged(f"some tissue has no {name} left to hold the gases")
        gains = np.zeros(network.size)
        gains[network.tissue] = samples.load(f"{name} gain")
        self._held.assign((before + gains)[network.tissue])
        self._storage = before / dt

        at_tips = [flows.read(network.problem)[to.row] * to.data for flows, to in self._links]
        in_trees = np.concatenate([network.segment_flows(), *at_tips])
        self._flows = np.r_[samples.flows(f"{name} flux")[self._edges], in_trees, -in_trees]
        along = np.zeros(len(in_trees))
        along[: len(network.areas)] = network.areas / network.lengths
        between = -samples.stiffness(f"{name} volume", "metric")[self._edges]
        self._conductances = np.r_[np.maximum(between, 0), along, along]

        lacking = gains / dt - np.bincount(self._rows, self._flows, network.size)
        self.inflows = np.zeros(network.size)
        self.inflows[network.openings] = lacking[network.openings]

    def system(self, diffusivity: float, old: np.ndarray, inlet: float) -> tuple:
        """The matrix and the right side, without the exchange."""
        d = diffusivity * self._conductances
        a, mixed = np.maximum(self._flows, 0), abs(self._flows) < 40 * d
        a[mixed] = d[mixed] / special.exprel(-self._flows[mixed] / d[mixed])
        entering = np.maximum(self.inflows, 0)
        diagonal = self._storage + entering + np.bincount(self._rows, a, len(old))
        matrix = sparse.csr_array((np.bincount(self._slots, np.r_[-a, diagonal]), *self._structure))
        return matrix, self._storage * old + entering * inlet
