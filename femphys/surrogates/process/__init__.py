"""The Gaussian process."""

from femphys.surrogates.process.process import FittedProcess, GaussianProcess

__all__ = ["FittedProcess", "GaussianProcess"]
