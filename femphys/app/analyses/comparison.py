"""The comparison of the study's model with a second one, by their Bayes factor."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from femphys.app.analyses.base import Findings
from femphys.app.analyses.posterior import inferred
from femphys.app.analyses.review import OfThePosterior
from femphys.app.parameters import read_prior
from femphys.core.errors import InputError, unknown_name
from femphys.core.model import Model, check_parameters, units_of
from femphys.core.prior import Prior
from femphys.core.schema import at
from femphys.core.units import same_unit
from femphys.inverse.display import parameter_table
from femphys.plots.blocks import Block, Text
from femphys.runs import Runs

if TYPE_CHECKING:
    from femphys.app.study import Study
    from femphys.inverse.posterior import Posterior
    from femphys.inverse.review.comparison import BayesFactor


class ComparisonAnalysis(OfThePosterior):
    """A second model: the study's with other `settings`, or a `model` table of its own.

    parameters: its prior, if not the study's. fields: the data to compare on, if not all.
    """

    table = "comparison"
    settings: dict[str, Any] | None = None
    model: dict[str, Any] | None = None
    parameters: dict[str, Any] | None = None
    fields: list[str] | None = None
    names: tuple[str, str] = ("the study's model", "the other model")

    @classmethod
    def by_default(cls, study: "Study") -> bool:
        return False

    def check(self, study: "Study") -> None:
        super().check(study)
        with at("comparison"):
            if self.settings is not None and self.model is not None:
                raise InputError("Give the other model's settings or its model table, not both.")
            if self.settings is None and self.model is None and self.parameters is None:
                raise InputError("Say how the other model differs: settings, model or parameters.")
            if self.fields == []:
                raise InputError("Name at least one field.")
            for name in set(self.fields or ()).difference(study.fields):
                raise unknown_name("field", name, study.fields)
            model, prior = self._other(study)
            check_parameters(model, [*prior.names, *prior.fixed])
            for name, unit in units_of(model).items():
                if name in study.fields and not same_unit(study.units.get(name, unit), unit):
                    raise InputError(f"It gives {name} in {unit}, not in {study.units[name]}.")

    def _other(self, study: "Study") -> tuple[Model, Prior]:
        prior = study.prior if self.parameters is None else read_prior(self.parameters)[0]
        if self.model is not None:
            return study.read_model(self.model, "model"), prior
        return study.variant(self.settings or {}), prior

    def run(self, study: "Study") -> tuple["BayesFactor", "Posterior"]:
        from femphys.inverse.review.comparison import bayes_factor

        with at("comparison"):
            post = study.results["posterior"].given(self.fields or ())
            model, prior = self._other(study)
            with Runs(model, **study.run_options()) as runs:
                other = inferred(
                    study, runs, prior, {name: study.data[name] for name in post.fields}
                )
        return bayes_factor(post, other, self.names), other

    def present(self, study: "Study", result: tuple["BayesFactor", "Posterior"]) -> Findings:
        factor, other = result
        verdict = Text(str(factor))
        heading = Text(f"The posterior and the checks of {self.names[1]}:")
        details: list[Block] = [heading, parameter_table(other, study.truth), other.checks.table()]
        return Findings(
            answer=[verdict],
            summary={"comparison": factor.to_json() | {"model_runs": asdict(other.runs)}},
            terminal=[verdict],
            report={"Comparison of models": [verdict, *details]},
        )
