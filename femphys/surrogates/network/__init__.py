"""The dropout network."""

from femphys.surrogates.network.network import FittedNetwork, Network

__all__ = ["FittedNetwork", "Network"]
