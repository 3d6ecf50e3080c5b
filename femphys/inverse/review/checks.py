"""Whether the model can explain the data at all. A posterior is as confident when it cannot."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from femphys.core.observed import Observed
from femphys.core.prior import Prior
from femphys.inverse.fit import Fit
from femphys.inverse.likelihood import level_name
from femphys.plots.blocks import Block, Table, Text, as_html, as_text

if TYPE_CHECKING:
    from femphys.inverse.posterior import Posterior

LEVEL = 1e-3  # the chance that a right model fails a check of one kind
_LEAST_FOR_PATTERN = 12  # neighbouring pairs of observations


class ModelCheckWarning(UserWarning):
    """The posterior was computed correctly, from a model that does not explain the data."""


@dataclass(frozen=True)
class Check:
    """kind: "fit", "conflict" or "prior". p_value: the chance of a worse result if all is well."""

    kind: str
    subject: str
    p_value: float
    passed: bool
    finding: str


@dataclass(frozen=True, repr=False)
class Checks:
    all: tuple[Check, ...]

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.all if not check.passed]

    @property
    def passed(self) -> bool:
        return not self.failed

    @property
    def warning(self) -> str | None:
        """What a reader must be told before any number, if a check failed."""
        if self.passed:
            return None
        findings = " ".join(check.finding for check in self.failed[:4])
        more = f" {len(self.failed) - 4} more checks fail." if len(self.failed) > 4 else ""
        return f"Do not rely on this posterior: a model check failed. {findings}{more}"

    def to_json(self) -> dict[str, Any]:
        return {"passed": self.passed, "checks": [vars(check) for check in self.all]}

    def table(self) -> Table:
        titles = {"fit": "the model fits {}", "conflict": "{} agree", "prior": "{} agree"}
        rows = [
            [
                titles[check.kind].format(check.subject),
                "passed" if check.passed else "FAILED",
                f"{check.p_value:.2g}" if check.p_value > 1e-9 else "< 1e-9",
            ]
            for check in self.all
        ]
        caption = (
            "p is the chance of a worse result if the model, its noise and its prior are right."
        )
        return Table(["check", "result", "p"], rows, caption, labels=2)

    def blocks(self) -> list[Block]:
        return [Text(self.warning, warning=True), self.table()] if self.warning else [self.table()]

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


def check(posterior: "Posterior") -> Checks:
    fields = posterior.fields
    fits = {s: fit.converged or fit for s, fit in posterior.fits.items() if set(s) <= set(fields)}
    found = {
        "fit": [_fit(name, posterior.data[name], misfits(posterior, name)) for name in fields],
        "conflict": _conflicts(fields, fits),
        "prior": [_prior(fits[fields], posterior.prior)],
    }
    checks = [
        Check(kind, subject, float(p), bool(p * len(results) > LEVEL), finding)
        for kind, results in found.items()
        for subject, p, finding in results
    ]
    if any(check.kind == "fit" and not check.passed for check in checks):
        # The prior may be what keeps the model from the data, so it cannot be cleared.
        checks = [check for check in checks if check.kind != "prior" or not check.passed]
    return Checks(tuple(checks))


def misfits(posterior: "Posterior", name: str) -> np.ndarray:
    """Observed minus predicted, in units of the noise: (posterior draws, observations)."""
    observed, predictions = posterior.data[name], posterior.predictions[posterior.fields]
    predicted = observed.select(name, predictions.fields[name])
    level: Any = 1.0
    if observed.noise.level is not None:
        level = posterior.prior.named(posterior.prior.from_normal(predictions.z))[level_name(name)]
    e = observed.flat_noise.whiten(observed.flat_values - predicted, predicted, level)
    return e[np.isfinite(e).all(axis=1)]


def _fit(name: str, observed: Observed, e: np.ndarray) -> tuple[str, float, str]:
    """Posterior predictive p-values of the misfits' size, their largest, and their pattern."""
    count, dof = e.shape[1], observed.noise.dof
    if dof is not None:  # this noise was chosen to bear outliers
        e = special.ndtri(special.stdtr(dof, e)).clip(-2.5, 2.5)
    squares, largest = np.einsum("nm,nm->n", e, e), np.abs(e).max(axis=1)
    size = np.sqrt(np.median(squares) / count)
    tests = [
        (
            special.chdtrc(count, squares).mean(),
            f"The model cannot fit {name}: it misses by {size:.3g} times the noise."
            + " Check the units of the data and of the prior." * bool(size > 10),
        ),
        (
            np.minimum(2 * count * special.ndtr(-largest), 1).mean(),
            f"The model misses a value of {name} by {np.median(largest):.3g} times the noise.",
        ),
    ]
    # Neighbours along the first axis. An unknown noise level hides the size, but not this.
    place = np.where(observed.present, observed.present.cumsum().reshape(observed.values.shape), 0)
    place = np.atleast_1d(np.squeeze(place))
    both = (place[:-1] > 0) & (place[1:] > 0)
    if (pairs := np.count_nonzero(both)) >= _LEAST_FOR_PATTERN:
        products = np.einsum("nm,nm->n", e[:, place[:-1][both] - 1], e[:, place[1:][both] - 1])
        correlation = np.clip(products / (squares + 1e-300) * count / pairs, -0.999, 0.999)
        # Data without noise leave misfits that are smooth, and far too small to matter.
        p = special.ndtr(-np.arctanh(correlation) * np.sqrt(pairs)) + (size**2 < 0.5)
        finding = (
            f"The misfits of {name} follow a pattern (neighbours correlate by "
            f"{np.median(correlation):.2f}): the model lacks something, or the noise is correlated."
        )
        tests.append((np.minimum(p, 1).mean(), finding))
    chances = [min(p * len(tests), 1) for p, _ in tests]
    return name, min(chances), tests[int(np.argmin(np.maximum(chances, LEVEL / 10)))][1]


def _conflicts(
    fields: tuple[str, ...], fits: Mapping[tuple[str, ...], Fit]
) -> list[tuple[str, float, str]]:
    """Do two sets of fields fit much worse together than apart? (Handley and Lemos, 2019.)

    With m = E[log L] and d = 2 Var[log L] of each posterior, and D = d_a + d_b - d_ab the number
    of directions that both constrain, D + 2 (m_a + m_b - m_ab) is chi-squared with D degrees.
    """
    rest = {name: tuple(other for other in fields if other != name) for name in fields}
    if len(fields) > 2 and all(others in fits for others in rest.values()):
        splits = [((name,), others, fields) for name, others in rest.items()]
    else:
        splits = [((a,), (b,), (a, b)) for a, b in itertools.combinations(fields, 2)]
    results = []
    for split in (split for split in splits if split[2] in fits):
        means = np.array([fits[s].weight @ fits[s].log_likelihood for s in split])
        variances = [
            fits[s].weight @ (fits[s].log_likelihood - mean) ** 2
            for s, mean in zip(split, means, strict=True)
        ]
        shared = np.clip(2 * np.dot([1, 1, -1], variances), 1, fits[fields].z.shape[1])
        p = special.chdtrc(shared, max(shared + 2 * means @ [1, 1, -1], 0))
        subject = " and ".join(" + ".join(side) for side in split[:2])
        finding = f"The fields {subject} ask for different parameters, so one is modelled wrongly."
        results.append((subject, p, finding))
    return results


def _prior(fit: Fit, prior: Prior) -> tuple[str, float, str]:
    """Over data from the prior, z's posterior mean has covariance 1 - the posterior's own."""
    mean = fit.weight @ fit.z
    covariance = (fit.z - mean).T * fit.weight @ (fit.z - mean)
    if not prior.is_standard:
        draws = prior.draw(4096, np.random.default_rng(0))
        values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(draws.T)))
        whiten = vectors / np.sqrt(values) @ vectors.T
        mean, covariance = whiten @ (mean - draws.mean(axis=0)), whiten @ covariance @ whiten
    left, axes = np.linalg.eigh(covariance)
    together = np.sum((mean @ axes) ** 2 / np.maximum(1 - left, 0.3))
    apart = np.abs(mean) / np.sqrt(np.maximum(1 - np.diag(covariance), 0.3))
    p = min(
        special.chdtrc(max(np.count_nonzero(left < 0.95), 1), together),
        2 * len(mean) * special.ndtr(-apart.max()),
    )
    worst = int(apart.argmax())
    finding = (
        f"The data push {prior.names[worst]} to the {'upper' if mean[worst] > 0 else 'lower'} "
        "edge of its prior or beyond: the prior is too narrow, or the model is wrong."
    )
    return "the data and the prior", min(2 * p, 1), finding
