"""`search_designs`: the best few of many possible measurements."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from femphys.core.errors import InputError, unknown_name
from femphys.core.model import Model
from femphys.core.prior import Prior, PriorLike
from femphys.core.settings import FailurePolicy
from femphys.design import criteria
from femphys.design.criteria import CLASSICAL, CRITERIA
from femphys.design.experiment.belief import separable
from femphys.design.experiment.candidates import named_candidates
from femphys.design.experiment.plan import Plan
from femphys.design.gain.simulation import Simulation
from femphys.design.routes import Attempt, Routes
from femphys.design.search.choices import Choices
from femphys.design.search.ranking import Ranking
from femphys.design.search.scores import Scores
from femphys.runs import RunOptions, Runs

_CHECKED_DESIGNS = 24  # on which a surrogate's effect is measured


def search_designs(
    model: Model | Runs,
    prior: PriorLike,
    noise: Mapping[str, Any],
    candidates: str | Sequence[str] | Mapping[str, Any] | None = None,
    *,
    axis: int = 0,
    always: str | Iterable[str] = (),
    size: int | tuple[int, int] | None = None,
    costs: Mapping[str, float] | Sequence[float] | None = None,
    budget: float | None = None,
    criterion: str = "joint",
    about: str | Iterable[str] | None = None,
    tau: float = 1.0,
    given: Any = None,
    tolerance: float | None = None,
    max_runs: int | None = None,
    seed: int = 0,
    failures: FailurePolicy = "stop",
    **options: Unpack[RunOptions],
) -> Ranking:
    """Rank designs, which are sets of candidates, by what their data are expected to reveal.

    candidates: by default each field of `noise`. A field's name makes a candidate of each of its
        slices along `axis`, such as sensors or times. A list names whole fields. A dict maps any
        names to a field, or to (field, index).
    always: fields that every design measures too.
    size: the number of candidates in a design, or (least, most). By default 1, or with a `budget`,
        as many as it pays for.
    costs: for each candidate; by default 1.
    criterion: "joint"; a parameter's name; "sum", over the parameters; "penalised", that sum less
        `tau` times the information that each pair shares given the data; or "d-optimal" or
        "a-optimal", of the mean Fisher matrix.

    The other arguments are those of `expected_information`. All designs share the model's runs.
    """
    model_prior = Prior.of(prior)
    if not (isinstance(tau, numbers.Real) and 0 <= tau < np.inf):
        raise InputError(f"tau must be a number of 0 or more, not {tau!r}.")
    if criterion not in (*CRITERIA, *model_prior.names):
        raise unknown_name("criterion", criterion, [*CRITERIA, *model_prior.names])
    if criterion not in CRITERIA:
        about = criterion
    if about is not None or criterion != "joint":
        model_prior = separable(model_prior)
    with Runs(model, model_prior, max_runs, **options) as runs:
        plan = Plan(runs, noise, given, tolerance, seed, failures)
        names = plan.prior.names
        chosen = model_prior.names if about is None else criteria.check_about(about, names)
        quantities = _quantities(criterion, chosen, names, tau)
        criterion = criterion if criterion in CRITERIA else f"about {criterion}"
        always = tuple(dict.fromkeys([always] if isinstance(always, str) else always))
        labels = getattr(runs.model, "labels", {})
        offered = named_candidates(candidates, axis, plan.fields, always, plan.shapes, labels)
        choices = Choices(list(offered), size, costs, budget)
        fixed = tuple(range(len(offered), len(offered) + len(always)))
        checked = [fixed + d for d in choices.some(_CHECKED_DESIGNS, np.random.default_rng(seed))]
        everything = [*offered.values(), *(plan.fields[name] for name in always)]
        terms = criteria.Quantities([*quantities.values()] or [criteria.joint(chosen, names)])
        every_design, columns = choices.all(), [names.index(name) for name in chosen]

        def attempt(simulation: Simulation) -> Attempt[Ranking]:
            simulation.tilt_toward(checked)
            scores = Scores(simulation, [*quantities], criterion, columns, fixed, plan.tolerance)
            if every_design:
                scores.thorough(every_design)
            else:
                choices.climb(scores.rough)
            fault, labelled = scores.settle(choices.allows), list(offered)
            ranking = Ranking(
                designs=[tuple(labelled[c] for c in design) for design in scores.found],
                scores=scores.table(),
                costs=np.array([choices.cost(design) for design in scores.found]),
                criterion=criterion,
                candidates=tuple(offered),
                always=always,
                exhaustive=bool(every_design),
                route=simulation.route,
                runs=plan.counts,
                notes=simulation.notes() + scores.notes(),
            ).by(criterion)
            return Attempt(ranking, ranking.score().error, fault)

        routes = Routes(plan, everything, checked, terms)
        return routes.follow(attempt, "The best design is", terms=np.inf)


def _quantities(
    criterion: str, about: Sequence[str], names: Sequence[str], tau: float
) -> dict[str, criteria.Terms]:
    """The criterion, and those that its terms give at no further cost."""
    if criterion in CLASSICAL:
        return {}
    if criterion not in CRITERIA:
        return {f"about {criterion}": criteria.joint(about, names)}
    found = {"joint": criteria.joint(about, names)}
    if criterion != "joint":
        found |= {f"about {name}": criteria.joint([name], names) for name in about}
        found["sum"] = criteria.total(about, names)
    if criterion == "penalised":
        found["dependence"] = criteria.dependence(about, names)
        found["penalised"] = criteria.penalised(about, names, tau)
    return found
