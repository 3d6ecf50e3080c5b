"""What could be measured, as one function from coordinates u to readings in units of the noise."""

from femphys.design.experiment.experiment import Design, Experiment, Source

__all__ = ["Design", "Experiment", "Source"]
