"""`expected_information`: what fields would reveal about the parameters, before measuring them."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Unpack

import numpy as np

from femphys.core.errors import InputError
from femphys.core.estimate import Estimate, relative_increase
from femphys.core.model import Model
from femphys.core.prior import Prior, PriorLike
from femphys.core.settings import FailurePolicy
from femphys.design import criteria
from femphys.design.experiment.belief import separable
from femphys.design.experiment.plan import Plan
from femphys.design.gain.estimate import estimate
from femphys.design.gain.simulation import Simulation
from femphys.design.routes import Attempt, Routes
from femphys.inverse.infer import subsets_to_compute
from femphys.inverse.posterior import Subset, as_subset
from femphys.plots.blocks import Block, Table, Text, as_html, as_text
from femphys.runs import Failure, RunCounts, RunOptions, Runs

Names = str | Iterable[str]


@dataclass(frozen=True, repr=False)
class ExpectedInformation(Estimate):
    """The information in all `fields` together about the parameters `about`, in nats.

    gains: the estimate for each subset of the fields and each set of parameters that was computed.
    given: the fields whose data had been taken already.
    route: how the model was evaluated, in words.
    """

    fields: Subset
    about: Subset
    gains: dict[Subset, dict[Subset, Estimate]]
    given: Subset
    tolerance: float
    route: str
    runs: RunCounts
    failures: list[Failure]
    notes: list[str]

    @property
    def subsets(self) -> list[Subset]:
        return list(self.gains)

    def information_gain(self, *fields: Names, about: Names | None = None) -> Estimate:
        """The expected gain if only these fields are measured; by default all."""
        subset = as_subset(fields, self.fields) or self.fields
        if subset not in self.gains:
            raise InputError(f"{' + '.join(subset)} was not computed. Ask for it in `subsets=`.")
        names = self.about if about is None else criteria.check_about(about, self.about)
        if names not in self.gains[subset]:
            way = "each_parameter=True" if len(names) == 1 else f"about={list(names)}"
            raise InputError(f"The gain about {', '.join(names)} was not computed. Pass {way}.")
        return self.gains[subset][names]

    def increase(
        self, base: Names | None = None, added: Names | None = None, about: Names | None = None
    ) -> Estimate:
        """What `added` should give on top of `base`: by default, all on top of the first."""
        first, both = self._pair(base, added, about)
        return both - first

    def riig(
        self, base: Names | None = None, added: Names | None = None, about: Names | None = None
    ) -> Estimate:
        """That increase over the expected gain from `base`. NaN where that gain is next to none."""
        return relative_increase(*self._pair(base, added, about))

    def _pair(
        self, base: Names | None, added: Names | None, about: Names | None
    ) -> tuple[Estimate, Estimate]:
        first = as_subset([self.fields[0] if base is None else base], self.fields)
        both = as_subset([first, self.fields if added is None else added], self.fields)
        return self.information_gain(first, about=about), self.information_gain(both, about=about)

    @property
    def _singles(self) -> list[str]:
        return [names[0] for names in self.gains[self.fields] if names != self.about]

    def summary(self) -> dict[str, Any]:
        """The main numbers, ready for JSON."""

        def gains(about: Names | None) -> dict[str, Any]:
            return {
                "+".join(s): self.information_gain(s, about=about).to_json() for s in self.gains
            }

        first, *others = self.fields
        return {
            "expected_information": gains(None),
            "expected_riig": {other: self.riig(first, other).to_json() for other in others},
            "expected_information_about": {name: gains(name) for name in self._singles},
            "model_runs": asdict(self.runs),
        }

    def blocks(self) -> list[Block]:
        first, several = self.fields[0], len(self.fields) > 1
        rows = [
            [
                " + ".join(subset),
                self.information_gain(subset),
                *(self.information_gain(subset, about=name) for name in self._singles),
                *[self.riig(first, subset) if first in subset[:-1] else ""] * several,
            ]
            for subset in self.gains
        ]
        header = ["Fields", "Expected gain (nats)", *(f"About {name}" for name in self._singles)]
        on_top = f", on top of the data for {', '.join(self.given)}" if self.given else ""
        caption = f"Information about {', '.join(self.about)}{on_top}, averaged over possible data."
        bars = [self.information_gain(subset).value for subset in self.gains]
        table = Table(header + [f"RIIG over {first}"] * several, rows, caption, bars=bars)
        return [table, *map(Text, self.notes)]

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


def expected_information(
    model: Model | Runs,
    prior: PriorLike,
    noise: Mapping[str, Any],
    about: Names | None = None,
    *,
    given: Any = None,
    each_parameter: bool = False,
    subsets: Iterable[Names] | Literal["all"] = (),
    tolerance: float | None = None,
    max_runs: int | None = None,
    seed: int = 0,
    failures: FailurePolicy = "stop",
    **options: Unpack[RunOptions],
) -> ExpectedInformation:
    """I(parameters; noisy fields), which is the information gain averaged over possible data.

    It is computed for all fields of `noise` together, and for the subsets that `infer` takes.

    about: the parameters of interest; by default the model's own. The others are integrated out.
    given: data already taken, or their `Posterior`. The result is then the gain on top of them.
    each_parameter: also give the information about each parameter alone.
    subsets: more groups of fields, or "all".
    tolerance: the error to reach, in nats: by default 0.01 up to two parameters, else 0.03.
    failures: "stop" if failed runs could move the answer; or "impossible", which takes the
        parameters at which the model fails out of the prior.

    Raises `Untrustworthy`, with the estimate so far, if `max_runs` do not reach the tolerance.
    """
    model_prior = Prior.of(prior)
    if about is not None or each_parameter:
        model_prior = separable(model_prior)
    with Runs(model, model_prior, max_runs, **options) as runs:
        plan = Plan(runs, noise, given, tolerance, seed, failures)
        names, fields = plan.prior.names, tuple(plan.fields)
        chosen = model_prior.names if about is None else criteria.check_about(about, names)
        targets = list(dict.fromkeys([chosen, *[(name,) for name in chosen if each_parameter]]))
        quantities = criteria.Quantities([criteria.joint(target, names) for target in targets])
        wanted = subsets_to_compute(fields, subsets)
        designs = [tuple(map(fields.index, subset)) for subset in wanted]

        def attempt(simulation: Simulation) -> Attempt[ExpectedInformation]:
            outcomes = [estimate(simulation, design, plan.tolerance) for design in designs]
            gains = {
                subset: dict(zip(targets, _not_negative(outcome.estimate), strict=True))
                for subset, outcome in zip(wanted, outcomes, strict=True)
            }
            result = ExpectedInformation(
                **vars(gains[fields][chosen]),
                fields=fields,
                about=chosen,
                gains=gains,
                given=tuple(plan.data),
                tolerance=plan.tolerance,
                route=simulation.route,
                runs=plan.counts,
                failures=list(runs.failures),
                notes=simulation.notes(),
            )
            error = max(outcome.estimate.error.max() for outcome in outcomes)
            return Attempt(result, error, next((o.fault for o in outcomes if o.fault), ""))

        routes = Routes(plan, list(plan.fields.values()), designs, quantities)
        terms = len(quantities.known) * len(designs)
        return routes.follow(attempt, "The expected information is", terms)


def _not_negative(gains: Estimate) -> list[Estimate]:
    values = np.maximum(gains.value, 0).tolist()
    return [Estimate(*pair) for pair in zip(values, gains.error.tolist(), strict=True)]
