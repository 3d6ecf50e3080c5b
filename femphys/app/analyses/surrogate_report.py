"""What a [surrogate] analysis found, in words, tables and figures."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from femphys.app.analyses.base import Findings
from femphys.app.analyses.surrogate import SurrogateResult
from femphys.core.tables import read_text
from femphys.plots import sensitivity as plots
from femphys.plots.blocks import Block, Listing, Picture, Text
from femphys.sensitivity import IndexDistribution, LearningCurves


def findings(result: SurrogateResult, licence: Path | None) -> Findings:
    surrogate, indices, comparison = result.surrogate, result.indices, result.comparison
    ranked = sorted(indices.total, key=lambda name: -indices.total[name].mean)
    ranked = [name for name in ranked if name in surrogate.inputs] or ranked
    shares = "; ".join(f"{name} {indices.first[name]}" for name in ranked[:3])
    answer = [
        Text(
            f"{_leader(ranked, indices.total)} The share of the variance of {surrogate.output} "
            f"that an input explains alone is: {shares}."
        ),
        Text(
            f"These are 95% intervals from {len(result.measured):,} measurements, by the surrogate "
            f'"{surrogate.description}".'
        ),
        *(Text(note, warning=True) for note in indices.notes),
    ]
    bars = np.array([_triples(indices.first.values()), _triples(indices.total.values())])
    figure = plots.index_bars(list(indices.first), {surrogate.output: bars})
    caption = "Sobol' indices over functions that fit the measurements, with 95% intervals."
    sections: dict[str, list[Block]] = {
        "Sobol' indices from the measurements": [
            Picture("surrogate-indices", figure, caption),
            *indices.blocks(),
        ]
    }
    if licence:
        next(iter(sections.values())).append(Listing("The data's licence", read_text(licence)))
    summary = {"name": surrogate.description, "output": surrogate.output} | indices.summary()
    terminal = [block for block in indices.blocks() if not getattr(block, "warning", False)]
    if comparison:
        score = comparison.scores[comparison.choice]
        if surrogate.stretch > 1:
            answer.append(
                Text(
                    f"Its own intervals held {score.coverage:.0%} of held-out measurements, so "
                    f"they have been made {surrogate.stretch:.1f} times as wide."
                )
            )
        figure = plots.held_out(result.measured, score.predictions, surrogate.output)
        picture = Picture("surrogate-held-out", figure, "The chosen surrogate in cross-validation.")
        sections["Choosing the surrogate"] = [comparison.table(), picture]
        summary["comparison"] = comparison.summary()
        terminal.insert(0, comparison.table())
    if result.curves:
        sections["What more experiments bring"] = _learning(result.curves, ranked[:3])
        summary["learning"] = result.curves.summary()
    files = {"surrogate.npz": surrogate.save}
    return Findings(answer, {"surrogate": summary}, terminal, sections, dict(files))


def _leader(ranked: list[str], total: Mapping[str, IndexDistribution]) -> str:
    least = total[ranked[0]].interval()[0]
    rivals = [name for name in ranked[1:] if total[name].interval()[1] >= least]
    if rivals:
        return f"{ranked[0]} leads, but its total index overlaps with {', '.join(rivals)}."
    return f"{ranked[0]} matters most."


def _triples(indices: Iterable[IndexDistribution]) -> np.ndarray:
    return np.array([(index.mean, *index.interval()) for index in indices])


def _learning(curves: LearningCurves, inputs: list[str]) -> list[Block]:
    first = {
        name: {
            recipe: _triples(i.first[name] for i in found)
            for recipe, found in curves.indices.items()
        }
        for name in inputs
    }
    figure = plots.learning(curves.sizes, curves.rmse, first)
    caption = "Error, and indices with their 95% intervals, against the number of experiments."
    return [Picture("surrogate-learning", figure, caption), curves.table()]
