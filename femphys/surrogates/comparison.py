"""Choosing among surrogates by how well they predict groups of measurements left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special
from scipy.sparse import coo_array, csgraph

from femphys.core.errors import InputError, Untrustworthy
from femphys.core.estimate import Estimate
from femphys.plots.blocks import Table
from femphys.surrogates.columns import column
from femphys.surrogates.experiments import FEWEST_ROWS, Experiments, Learner, Recipe
from femphys.surrogates.process import GaussianProcess
from femphys.surrogates.surrogate import Surrogate

_LEAST_COVERAGE = 0.9


@dataclass(frozen=True)
class Score:
    """How one recipe did on measurements that it had not seen."""

    rmse: Estimate  # its error is from the scatter between groups
    coverage: float  # the share inside its 95% intervals, noise included
    violations: list[float]  # each constraint's cost, after a fit to all measurements
    predictions: np.ndarray
    surrogate: Surrogate  # fitted to all measurements


@dataclass(frozen=True, repr=False)
class Comparison:
    scores: dict[str, Score]
    choice: str
    groups: int
    folds: int
    constraints: list[str]

    @property
    def best(self) -> Surrogate:
        return self.scores[self.choice].surrogate

    def table(self) -> Table:
        violations = [f"violation: {label}" for label in self.constraints]
        rows = [
            [
                name + " (chosen)" * (name == self.choice),
                f"{score.rmse.value:#.3g} ± {score.rmse.error:.2g}",
                f"{score.coverage:.0%}",
                *(f"{violation:.2g}" for violation in score.violations),
            ]
            for name, score in self.scores.items()
        ]
        caption = (
            f"Cross-validation in {self.folds} folds of {self.groups} groups, each held out whole. "
            "Coverage is the share of held-out measurements in the 95% intervals. A network is "
            "chosen only if it beats every Gaussian process by more than chance."
        )
        if violations:
            caption += (
                " A violation is the mean by which a constraint is missed. Only a "
                "surrogate that meets them all can be chosen."
            )
        return Table(["surrogate", "held-out RMSE", "coverage", *violations], rows, caption)

    def summary(self) -> dict[str, Any]:
        scores = {
            name: {"rmse": s.rmse.to_json(), "coverage": s.coverage, "violations": s.violations}
            for name, s in self.scores.items()
        }
        return {"choice": self.choice, "groups": self.groups, "folds": self.folds, "scores": scores}

    def __repr__(self) -> str:
        return self.table().text()


def compare_surrogates(
    experiments: Experiments,
    learners: Sequence[Learner] | None = None,
    *,
    hold_out: str | Sequence[Any] | np.ndarray | None = None,
    folds: int = 5,
    seed: int = 0,
) -> Comparison:
    """Cross-validate each learner with and without the penalty and the simulator.

    `hold_out` is a column, or a label for each row, such as its date. Rows with the same label are
    held out together, and so are rows with the same inputs.

    Of those that meet the constraints, the choice has the least continuous ranked probability
    score, which weighs both the error and the honesty of the intervals. But a network must beat the
    best process by more than chance. Intervals that held too few measurements are stretched.
    """
    labels, fold = deal_folds(experiments, hold_out, folds, seed)
    recipes, scores, losses = experiments.recipes(learners), {}, {}
    experiments.refuse_contradiction()
    for recipe in recipes:
        mean, std = _held_out(experiments, recipe, fold, seed)
        errors, surrogate = mean - experiments.y, experiments.fit_recipe(recipe, seed=seed)
        misses = np.abs(errors) / (special.ndtri(0.975) * std + 1e-300)
        coverage = float(np.mean(misses <= 1))
        if coverage < _LEAST_COVERAGE:
            surrogate = replace(surrogate, stretch=float(np.quantile(misses, 0.95)))
        violations = experiments.violations(surrogate)
        scores[recipe.name] = Score(rmse(errors, labels), coverage, violations, mean, surrogate)
        if recipe.penalty == bool(experiments.checks) and not experiments.missed(surrogate):
            losses[recipe] = np.bincount(labels, _ranked_probability_scores(errors, std))
    if not losses:
        raise Untrustworthy(experiments.missed(surrogate))
    laws = [check.constraint.label for check in experiments.checks]
    return Comparison(scores, _choice(losses).name, len(set(labels)), len(set(fold)), laws)


def _choice(losses: dict[Recipe, np.ndarray]) -> Recipe:
    """From each recipe's loss in each group."""
    ranked = sorted(losses, key=lambda recipe: losses[recipe].sum())
    process = next((r for r in ranked if isinstance(r.learner, GaussianProcess)), ranked[0])
    lead = losses[process] - losses[ranked[0]]
    chance = special.stdtrit(len(lead) - 1, 0.975) * lead.std(ddof=1) / np.sqrt(len(lead))
    return ranked[0] if lead.mean() > chance else process


def deal_folds(
    experiments: Experiments, hold_out: Any, folds: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, and its fold."""
    labels = _groups(experiments, hold_out)
    count = int(labels.max()) + 1
    if not isinstance(folds, int | np.integer) or folds < 2:
        raise InputError(f"`folds` must be 2 or more, not {folds!r}.")
    folds = min(int(folds), count)
    fold = np.random.default_rng(seed).permutation(count)[labels] % folds
    if count < 3 or len(labels) - np.bincount(fold).max() < FEWEST_ROWS:
        raise InputError(
            f"{len(labels)} measurements in {count} groups are too few to cross-validate: that "
            f"needs 3 groups, and {FEWEST_ROWS} measurements outside each fold."
        )
    return labels, fold


def _groups(experiments: Experiments, groups: Any) -> np.ndarray:
    """A number from 0 up for each row. Groups that share a setting are joined."""
    settings = np.unique(experiments.x, axis=0, return_inverse=True)[1].ravel()
    if groups is None:
        return settings
    given = column(experiments.data, groups, "measurements") if isinstance(groups, str) else groups
    if np.shape(given) != settings.shape:
        raise InputError(f"`hold_out` must name a column, or label each of {len(settings)} rows.")
    named = np.unique(np.asarray(given).astype(str), return_inverse=True)[1]
    shared = coo_array((np.ones(len(named)), (named, settings))).tocsr()
    return csgraph.connected_components(shared @ shared.T)[1][named]


def _held_out(
    experiments: Experiments, recipe: Recipe, fold: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    mean, variance = np.empty(len(fold)), np.empty(len(fold))
    for number in np.unique(fold):
        out = fold == number
        surrogate = experiments.fit_recipe(recipe, ~out, seed)
        mean[out] = surrogate.mean(experiments.x[out])
        variance[out] = surrogate.variance(experiments.x[out]) + surrogate.noise_std**2
    return mean, np.sqrt(variance)


def rmse(errors: np.ndarray, labels: np.ndarray) -> Estimate:
    """With an error from the jackknife over groups, since the rows of one are not independent."""
    squares, sizes = np.bincount(labels, errors**2), np.bincount(labels)
    count = len(sizes)
    without = np.sqrt(np.abs(squares.sum() - squares) / (sizes.sum() - sizes))
    error = special.stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * without.var())
    return Estimate(float(np.sqrt(np.mean(errors**2))), float(error))


def _ranked_probability_scores(errors: np.ndarray, std: np.ndarray) -> np.ndarray:
    """∫ (Φ((y - mean) / std) - [y > measured])² dy."""
    z = np.clip(errors / np.maximum(std, 1e-150), -40, 40)
    spread = (np.sqrt(2) * np.exp(-(z**2) / 2) - 1) / np.sqrt(np.pi)
    return errors * special.erf(z / np.sqrt(2)) + std * spread
