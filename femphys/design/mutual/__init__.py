"""Mutual information from samples, by nearest neighbours."""

from femphys.design.mutual.information import (
    MutualInformation,
    UnresolvedInformation,
    mutual_information,
    total_correlation,
)

__all__ = ["MutualInformation", "UnresolvedInformation", "mutual_information", "total_correlation"]
