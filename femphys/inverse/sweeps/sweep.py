"""`sweep`: information gain over noise levels, numbers of observations and model settings."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Unpack

import numpy as np

from femphys.core.errors import FemphysError, InputError, Untrustworthy, unknown_name
from femphys.core.estimate import Estimate
from femphys.core.model import Model, accepted_names
from femphys.core.observed import Draws
from femphys.core.prior import Prior, PriorLike
from femphys.core.settings import FailurePolicy, check_settings
from femphys.inverse.methods import recipe_for
from femphys.inverse.sweeps.gains import Gains
from femphys.inverse.sweeps.plans import FieldData, FieldPlan, field_plans
from femphys.inverse.sweeps.result import Sweep
from femphys.runs import RunCounts, RunOptions, Runs, ranks, run_once

MAX_POINTS = 1_000_000
MAX_POINTS_PER_SETTING = 20_000


def sweep(
    model: Model | Runs,
    prior: PriorLike,
    truth: Mapping[str, float],
    *,
    snr: Mapping[str, Any] | None = None,
    std: Mapping[str, Any] | None = None,
    counts: Mapping[str, Any] | None = None,
    settings: Mapping[str, Iterable[Any]] | None = None,
    draws: Draws = "random",
    method: str = "auto",
    tolerance: float | None = None,
    max_runs: int | None = None,
    seed: int = 0,
    failures: FailurePolicy = "stop",
    **options: Unpack[RunOptions],
) -> Sweep:
    """The gain from the first field, and from it with the others, on data made at `truth`.

    Every list below is an axis, and every combination is a point of the sweep.

    snr, std: each field's noise, a number or a list. The fields of `snr` come first.
    counts: how many of a field's rows to observe, evenly spread; a number or a list.
    settings: lists of values for parameters of the model, or for settings of its constructor.
    tolerance: the error of each gain, in nats; 0.01 unless the method's own default is larger.
    max_runs: for each combination of settings. Its points share their runs and their surrogate.
    """
    check_settings(tolerance, seed, failures)
    prior, truth = Prior.of(prior), _by_name(truth, "truth")
    for name in set(prior.names) - truth.keys():
        raise InputError(f"The truth has no value for {name!r}.")
    plans = field_plans(_by_name(snr, "snr"), _by_name(std, "std"), _by_name(counts, "counts"))
    swept = {name: _listed(name, given) for name, given in _by_name(settings, "settings").items()}
    axes = _axes(swept, plans)
    recipe = recipe_for(method, prior.dimension)
    allowed = tolerance or max(recipe.tolerance(prior.dimension), 0.01)
    first, *others = (plan.field for plan in plans)
    subsets = list(dict.fromkeys([(first,), *((first, o) for o in others), (first, *others)]))

    def at(chosen: dict[str, Any], varied: Model | Runs, fixed: dict[str, Any]) -> tuple[Any, Any]:
        with Runs(varied, Prior({**prior, **fixed}), max_runs, **options) as runs:
            if runs.vectorised and not runs.expensive and max_runs is None:
                runs.max_runs *= math.prod(plan.size for plan in plans)  # for each posterior
            before = dataclasses.astuple(runs.total)
            clean = run_once(runs, {**prior.fixed, **truth, **fixed})
            data = [FieldData(plan, clean, draws, seed) for plan in plans]
            try:
                gains = Gains(runs, data, recipe, failures == "impossible", seed)(subsets, allowed)
            except Untrustworthy as error:
                place = ", ".join(f"{name} = {value}" for name, value in chosen.items())
                raise Untrustworthy(f"At {place}: " * bool(place) + str(error), runs=runs) from None
            return gains, np.subtract(dataclasses.astuple(runs.total), before)

    with Runs(model, **options) as shared:
        choices = [dict(zip(swept, row, strict=True)) for row in itertools.product(*swept.values())]
        jobs = [(chosen, *_with_settings(model, shared, prior, chosen)) for chosen in choices]
        divisible = not isinstance(model, Runs) and options.get("ranks_per_model", 1) == 1
        gains, used = zip(*_over_ranks(at, jobs, divisible), strict=True)

    shape = [len(values) for values in axes.values()]
    estimates = {
        subset: _stacked(parts, gains[0][-1].value.shape, shape)
        for subset, parts in zip(subsets, zip(*gains, strict=True), strict=True)
    }
    units = {f"{field}_std": unit for field, unit in shared.units.items()} | shared.units
    return Sweep(axes, estimates, RunCounts(*np.sum(used, axis=0).tolist()), units)


def _stacked(parts: Iterable[Estimate], each: tuple[int, ...], shape: list[int]) -> Estimate:
    """One estimate over all axes, from one for each combination of settings."""
    pairs = [[np.broadcast_to(a, each) for a in (part.value, part.error)] for part in parts]
    return Estimate(*(half.reshape(shape)[()] for half in np.swapaxes(pairs, 0, 1)))


def _by_name(given: Any, what: str) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"`{what}` must be a dict with names as its keys, not {given!r:.60}.")
    return dict(given or {})


def _listed(name: str, values: Any) -> list[Any]:
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if isinstance(values, str) or not isinstance(values, Iterable) or not (listed := list(values)):
        raise InputError(f"The sweep over {name!r} needs a list of one or more values.")
    return listed


def _axes(swept: dict[str, list[Any]], plans: list[FieldPlan]) -> dict[str, np.ndarray]:
    """The settings' values, and then each field's counts and noise levels."""
    axes = {
        name: np.array(values) if all(map(np.isscalar, values)) else np.fromiter(values, object)
        for name, values in swept.items()
    }
    for plan in plans:
        for name in plan.axes.keys() & axes.keys():
            raise InputError(f"{name!r} names both a setting and an axis of {plan.field!r}.")
        axes |= plan.axes
    per_setting = math.prod(plan.size for plan in plans)
    if math.prod(map(len, axes.values())) > MAX_POINTS or per_setting > MAX_POINTS_PER_SETTING:
        raise InputError(
            f"A sweep takes up to {MAX_POINTS:,} points, and {MAX_POINTS_PER_SETTING:,} "
            "for each combination of settings."
        )
    return axes


def _with_settings(
    given: Model | Runs, shared: Runs, prior: Prior, chosen: dict[str, Any]
) -> tuple[Model | Runs, dict[str, Any]]:
    """The model with those settings that its constructor takes, and the rest: its parameters."""
    model: Any = given
    own = [f.name for f in dataclasses.fields(model)] if dataclasses.is_dataclass(model) else []
    constructor = {name: value for name, value in chosen.items() if name in own}
    parameters = {name: value for name, value in chosen.items() if name not in own}
    accepted = accepted_names(shared.model)
    for name, value in parameters.items():
        if name in prior.names:
            raise InputError(f"{name!r} cannot be both swept and inferred.")
        if accepted is not None and name not in accepted:
            raise unknown_name("setting", name, [*accepted, *own])
        if np.ndim(value) or not np.issubdtype(type(value), np.number) or not np.isfinite(value):
            raise InputError(f"The parameter {name!r} must be a finite number, not {value!r}.")
    return dataclasses.replace(model, **constructor) if constructor else shared, parameters


def _over_ranks(work: Callable[..., Any], jobs: list[Any], divisible: bool) -> list[Any]:
    """Each rank does whole jobs alone. Those that are left over, they do together, run by run."""
    comm = ranks.world() if divisible else None
    if comm is None:
        return [work(*job) for job in jobs]
    results: list[Any] = []
    for start in range(0, len(jobs) - comm.size + 1, comm.size):
        chosen, model, fixed = jobs[start + comm.rank]
        try:
            with ranks.alone():
                result = work(chosen, model.model if isinstance(model, Runs) else model, fixed)
        except FemphysError as error:
            result = ranks.portable(type(error)(str(error)))
        ranks.meet()
        results += comm.allgather(result)
        for failure in (result for result in results if isinstance(result, Exception)):
            raise failure
    return results + [work(*job) for job in jobs[len(results) :]]
