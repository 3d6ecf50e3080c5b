"""Model checks and attribution, which run unasked."""

from typing import TYPE_CHECKING, Any

from femphys.app.analyses.base import Analysis, Findings
from femphys.core.errors import InputError, unknown_name
from femphys.core.schema import at
from femphys.plots.blocks import Block, Table, Text

if TYPE_CHECKING:
    from femphys.app.study import Study
    from femphys.inverse.posterior import Posterior

_DIRECTIONS_NAMED = 5


class OfThePosterior(Analysis):
    @classmethod
    def by_default(cls, study: "Study") -> bool:
        return study.has_data

    def check(self, study: "Study") -> None:
        if not study.has_data:
            raise InputError(f"[{self.table}] needs data, or a [truth] to make them from.")

    def run(self, study: "Study") -> Any:
        return study.results["posterior"]


class ChecksAnalysis(OfThePosterior):
    table = "checks"

    def present(self, study: "Study", result: "Posterior") -> Findings:
        checks = result.checks
        verdict = Text(f"All {len(checks.all)} model checks pass.")
        return Findings(
            terminal=[verdict if checks.passed else checks.table()],
            report={
                "Model checks": [verdict, checks.table()] if checks.passed else checks.blocks()
            },
        )


class AttributionAnalysis(OfThePosterior):
    """about: the parameters of interest, if the others are a nuisance."""

    table = "attribution"
    about: list[str] | None = None

    def check(self, study: "Study") -> None:
        from femphys.inverse.likelihood import level_name

        super().check(study)
        known = [*study.prior.names]
        known += [
            level_name(name)
            for name, field in study.fields.items()
            if field.noise and field.noise.level is not None
        ]
        with at("attribution.about"):
            if self.about == []:
                raise InputError("Name at least one parameter.")
            for name in set(self.about or ()).difference(known):
                raise unknown_name("free parameter", name, known)

    def present(self, study: "Study", result: "Posterior") -> Findings:
        post, about = result, self.about
        gains, directions = post.parameter_gains(), post.unidentified()
        summary: dict[str, Any] = {
            "parameter_gain": gains,
            "unidentified": [direction.to_json() for direction in directions],
        }
        shares = post.attribution().blocks() if len(post.fields) > 1 else []
        answer = []
        if about:
            attribution = post.attribution(about)
            summary["about"] = {
                "parameters": about,
                "information_gain": {
                    "+".join(s): post.information_gain(s, about=about) for s in post.subsets
                },
                "attribution": attribution.to_json(),
            }
            words = f"About {', '.join(about)} alone, the data give {attribution.total} nats."
            shares += [Text(words), *(attribution.blocks() if shares else [])]
            answer.append(Text(words))
        by_parameter = Table(
            ["parameter", "information gain (nats)"],
            list(gains.items()),
            "Each with the others integrated out. These need not add up to the total.",
            bars=[gain.value for gain in gains.values()],
        )
        if directions:
            named = "; ".join(map(str, directions[:_DIRECTIONS_NAMED]))
            more = len(directions) - _DIRECTIONS_NAMED
            answer.append(
                Text(f"The data leave unidentified: {named}{f'; and {more} more' * (more > 0)}.")
            )
        terminal: list[Block] = [
            *shares,
            *[by_parameter] * (len(gains) > 2),
            *answer[bool(about) :],
        ]
        return Findings(
            answer=answer,
            summary=summary,
            terminal=terminal,
            report={"Attribution": [*shares, by_parameter, _left_open(post)]},
        )


def _left_open(post: "Posterior") -> Table:
    subsets = dict.fromkeys([*((name,) for name in post.fields), post.fields])
    rows = [
        [" + ".join(subset) * (at == 0), *cells]
        for subset in subsets
        for at, cells in enumerate(
            [(str(d), f"{d.remaining:.0%}") for d in post.unidentified(subset)] or [("nothing", "")]
        )
    ]
    caption = (
        "Directions in which the data do not halve the prior's width. "
        "In a - 2 b, a can rise by 1 while b falls by 2."
    )
    return Table(["fields observed", "leave unidentified", "width left"], rows, caption, labels=2)
