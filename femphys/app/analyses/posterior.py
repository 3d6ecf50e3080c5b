"""The posterior and each field's information. It runs whenever a study has data."""

import collections
import dataclasses
import warnings
from typing import TYPE_CHECKING

from femphys.app.analyses import added
from femphys.app.analyses.base import Analysis, Findings
from femphys.app.analyses.posterior_words import answer
from femphys.core.errors import unknown_name
from femphys.core.observed import Observed
from femphys.core.prior import Prior
from femphys.core.schema import at
from femphys.inverse.display import information_table, method_text, parameter_table
from femphys.plots.blocks import Block, Picture, Table, Text
from femphys.runs import Runs

if TYPE_CHECKING:
    from femphys.app.study import Study
    from femphys.inverse.posterior import Posterior

_FAILURES_SHOWN = 10


class PosteriorAnalysis(Analysis):
    """Its settings are those of [analysis]."""

    table = "posterior"

    @classmethod
    def by_default(cls, study: "Study") -> bool:
        return study.has_data

    def check(self, study: "Study") -> None:
        _ = study.model, study.prior
        subsets = study.settings.subsets
        with at("analysis.subsets"):
            for subset in subsets if isinstance(subsets, list) else ():
                for name in set(subset).difference(study.fields):
                    raise unknown_name("field", name, study.fields)

    def run(self, study: "Study") -> "Posterior":
        with at(study.path):
            return inferred(study, study.runs, study.prior, study.data, is_main=True)

    def present(self, study: "Study", result: "Posterior") -> Findings:
        from femphys.app import results
        from femphys.inverse.arviz_groups import netcdf

        post = result
        notes = [Text(note, warning=note.startswith("The fixed grid")) for note in post.notes]
        notes += [Text(post.checks.warning, warning=True)] if post.checks.warning else []
        synthetic = [name for name in post.fields if not study.fields[name].observed]
        if synthetic and study.true_model:
            notes.insert(0, Text("The synthetic data come from the model with [truth.settings]."))
        parameters, information = parameter_table(post, study.truth), information_table(post)
        densities, likelihoods, predictions = _pictures(study, post)
        priors = Table(["parameter", "prior"], list(post.prior.describe().items()), labels=2)
        method, (ends, intervals) = method_text(post), added.intervals(study, post)
        return Findings(
            answer=[*answer(post, synthetic), *notes],
            summary=post.summary() | ends,
            terminal=[parameters, *intervals, information, *(n for n in notes if not n.warning)],
            report={
                "Prior and posterior": [densities, parameters, priors, *intervals],
                "Each field's likelihood": [likelihoods],
                "Data and prediction": [predictions],
                "Information": [dataclasses.replace(information, caption=_MEANING), method],
                "Failed runs": _failures(post),
            },
            files={
                "posterior.nc": lambda path: path.write_bytes(netcdf(post)),
                results.FILE: lambda path: results.save(post, path),
            },
        )


def inferred(
    study: "Study", runs: Runs, prior: Prior, data: dict[str, Observed], is_main: bool = False
) -> "Posterior":
    """With the settings of [analysis]. Its subsets and its fixed grid are for the main model."""
    from femphys.inverse.grid.fixed import FixedGrid
    from femphys.inverse.infer import infer
    from femphys.inverse.review.checks import ModelCheckWarning

    settings = study.settings
    with warnings.catch_warnings(action="ignore", category=ModelCheckWarning):  # the report tells
        post = infer(
            runs,
            prior,
            data,
            method=settings.method,
            tolerance=settings.tolerance,
            max_runs=settings.max_runs,
            seed=settings.seed,
            subsets=settings.subsets or () if is_main else (),
            failures=settings.failures,
            grid=FixedGrid(**dict(settings.grid)) if settings.grid and is_main else None,
        )
    return dataclasses.replace(post, units=post.units | study.units)


_MEANING = (
    "Information gain is the divergence of the posterior from the prior: 0.69 nats is like halving "
    "the range of one parameter. RIIG is its relative increase when fields are added to the first. "
    "Each error holds 19 times in 20, and does not cover the model's own mesh or time step."
)


def _pictures(study: "Study", post: "Posterior") -> list[Picture]:
    from femphys.inverse.figures import FIELDS_SHOWN, Figures

    figures, count = Figures(post, study.truth), len(post.names)
    places = {name: axis for name, f in study.fields.items() if (axis := f.axis(study.units))}
    densities = "Each parameter before the data, and after them."
    densities += ' "Narrower", above, compares the least length that holds 75% of each.'
    if post.fit.converged:
        densities += " The figures show the converged posterior, and the tables the fixed grid's."
    if len(post.fields) > FIELDS_SHOWN:
        densities += f" The {FIELDS_SHOWN} most informative fields are shown alone."
    if count > 1:
        pairs = "the most correlated pairs" if count > 3 else "two parameters together"
        densities += f" For {pairs}, lines enclose 95% of the probability and the darker shade 50%."
    likelihoods = "How well each value explains the data, as a fraction of the best."
    if count == 2:
        likelihoods += " A long band is a combination of parameters that the field leaves open."
    elif count > 2:
        likelihoods += " The other parameters are averaged over their prior."
    predictions = (
        "The prediction uses all fields, and its band leaves the noise out. "
        "Whiskers, where there is room for them, reach two standard deviations of the noise."
    )
    predicted = figures.predictions(places)
    if len(predicted.axes) < len(post.fields):
        predictions += f" The first {len(predicted.axes)} fields are shown."
    return [
        Picture("posterior", figures.densities(), densities),
        Picture("likelihoods", figures.likelihoods(), likelihoods),
        Picture("predictions", predicted, predictions),
    ]


def _failures(post: "Posterior") -> list[Block]:
    if not post.runs.failed:
        return [Text("No model run failed.")]
    effect = "The errors above include what they could change."
    if post.prior_mass_removed.value > 0:
        effect = f"Such parameters count as impossible: {post.prior_mass_removed} of the prior."
    words = Text(f"The model gave no answer at {post.runs.failed:,} points. {effect}")
    reasons = collections.Counter(failure.reason for failure in post.failures)
    first = {failure.reason: failure for failure in reversed(post.failures)}
    rows = [
        [reason, ", ".join(f"{k} = {v:.5g}" for k, v in first[reason].parameters.items())]
        for reason, _ in reasons.most_common(_FAILURES_SHOWN)
    ]
    return [words, Table(["reason", "first at"], rows, labels=2)]
