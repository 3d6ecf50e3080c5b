"""Simulated trials on the model or its surrogate, and the errors that more trials cannot remove."""

import copy
from collections.abc import Sequence

import numpy as np

from femphys.core.errors import Untrustworthy
from femphys.design.criteria import Quantities
from femphys.design.emulated import Surrogate
from femphys.design.experiment import Design, Experiment
from femphys.design.experiment.plan import Plan
from femphys.design.gain.cloud import Cloud, Tilt
from femphys.design.gain.trials import Trials

_NARROW = 5.0  # nats
_SPARED = 60  # features


class Simulation:
    """`older` is the experiment on an earlier surrogate, if there is a surrogate.

    Each quantity is its row of `coefficients` times the gains along each of `axes`.
    """

    def __init__(
        self,
        plan: Plan,
        quantities: Quantities,
        experiment: Experiment,
        surrogate: Surrogate | None = None,
        older: Experiment | None = None,
    ) -> None:
        runs, seed, impossible = plan.runs, plan.seed, plan.failures == "impossible"
        self.runs, self.surrogate, self.older, self._impossible = runs, surrogate, older, impossible
        self.experiment, self.trials = experiment, Trials(experiment, seed)
        self.axes = [experiment.belief.free_axes(known) for known in quantities.known]
        self.coefficients = quantities.coefficients
        if self.failed_mass > 0.9:
            raise Untrustworthy(f"The model fails over most of the prior. {self._why()}", runs=runs)
        if impossible and experiment.belief.is_standard:
            self.trials.cloud.grow(8192)
        self.fault = surrogate.fault if surrogate else ""
        self.cut = impossible and self.failed_mass > 1e-4

    def tilt_toward(self, designs: Sequence[Design]) -> None:
        """Start the trials anew, on a cloud that is dense where these designs need it."""
        belief, trials = self.experiment.belief, self.trials
        if belief.is_standard and belief.dimension <= 4 and not self.failed_mass:
            gains = trials.guess(0, 512, designs, np.eye(belief.dimension))
            if gains.mean() > _NARROW:
                cloud = Cloud(self.experiment, trials.seed, Tilt(trials(0, 512).u, gains))
                self.trials = Trials(self.experiment, trials.seed, cloud)

    def narrowed(self, designs: Sequence[Design]) -> tuple["Simulation", list[Design]]:
        """One for just these designs, where that spares much work, and their numbers in it."""
        used = sorted(set().union(*designs))
        spared = self.experiment.size - sum(len(self.experiment.parts[c].indices) for c in used)
        if spared < _SPARED or not self.surrogate:  # the model's own runs would be made again
            return self, list(designs)
        other, number = copy.copy(self), {c: at for at, c in enumerate(used)}
        other.experiment = self.experiment.narrowed(used)
        cloud = Cloud(other.experiment, self.trials.seed, self.trials.cloud.tilt)
        other.trials = Trials(other.experiment, self.trials.seed, cloud)
        return other, [tuple(number[c] for c in design) for design in designs]

    @property
    def failed_mass(self) -> float:
        """The share of the belief at which the model fails.

        Data already taken have been through `infer`, which answers for the failures there.
        """
        if self.experiment.taken:
            return 0.0
        cloud, belief = self.trials.cloud, self.experiment.belief
        if belief.is_standard:
            return float(np.mean(cloud.log_weight == -np.inf))
        weights = np.exp(belief.log_prior(cloud.u) - belief.log_reference(cloud.u))
        return float(weights[cloud.log_weight == -np.inf].sum() / weights.sum())

    def _unknown_mass(self) -> float:
        doubt = self.surrogate.doubt / 2 if self.surrogate else 0.0
        if self.experiment.taken and not self._impossible:
            return doubt + self._failed_beside_data()
        return doubt + (0.0 if self.cut else self.failed_mass)

    def _failed_beside_data(self) -> float:
        """The reference stands in for a posterior whose density is unknown where runs fail."""
        return len(self.trials.cloud.failures) / len(self.trials.cloud)

    def further_error(self, designs: Sequence[Design], values: np.ndarray) -> np.ndarray:
        """From failed runs, modes left out and the surrogate: shape (designs, quantities)."""
        parts, mass = self.experiment.parts, self._unknown_mass()
        error = np.array([[sum(parts[c].loss for c in design)] for design in designs]) + 0 * values
        if mass:
            # Telling a region of mass p from the rest is worth p (1 - log p), and it may hold as
            # much information again as the rest does.
            error += mass * (1 - np.log(mass) + np.abs(values))
        return error + (self.surrogate.error if self.surrogate else 0.0)

    def obstacle(self, tolerance: float) -> str:
        """Why the further error is too large."""
        mass = self._unknown_mass()
        if self.surrogate and self.surrogate.error.max() > max(10 * mass, 0.3 * tolerance):
            return self.surrogate.fault or "The surrogate needs more runs than max_runs allows."
        belief = self.experiment.belief
        failed = self.trials.cloud.failures
        if not len(failed):
            return f"It is unclear where the model fails. {self._why()}"
        x = belief.prior.from_normal(belief.z(failed))
        ranges = zip(self.runs.prior.names, x.min(axis=0), x.max(axis=0), strict=False)
        region = ", ".join(f"{name} from {low:.4g} to {high:.4g}" for name, low, high in ranges)
        way_out = (
            "More runs are needed to find the edge of that region."
            if self._impossible
            else 'Narrow the prior or, if those parameters cannot occur, set failures="impossible".'
        )
        share = max(self.failed_mass, mass)
        return f"Runs fail on {share:.2%} of the prior, with {region}. {self._why()} {way_out}"

    def _why(self) -> str:
        return f"The first failure: {self.runs.failures[0].reason}" if self.runs.failures else ""

    @property
    def route(self) -> str:
        return "a checked surrogate" if self.surrogate else "the model itself"

    def notes(self) -> list[str]:
        if not (self._impossible and self.failed_mass):
            return []
        return [
            f"The model fails on {self.failed_mass:.2%} of the prior. Those parameters count as "
            "impossible."
        ]
