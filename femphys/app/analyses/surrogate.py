"""The [surrogate] table: Sobol' indices from measurements, constraints and simulator runs."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from femphys.app.analyses.base import Analysis, Findings
from femphys.app.analyses.surrogate_tables import (
    ConstraintSection,
    LearningSection,
    NetworkSection,
    ProcessSection,
)
from femphys.core.errors import InputError
from femphys.core.schema import Count, at
from femphys.core.tables import Table, read_table

if TYPE_CHECKING:
    from femphys.app.study import Study
    from femphys.sensitivity import LearningCurves, SobolDistribution
    from femphys.surrogates.comparison import Comparison
    from femphys.surrogates.experiments import Experiments, Learner
    from femphys.surrogates.surrogate import Surrogate


@dataclass(frozen=True)
class SurrogateResult:
    measured: np.ndarray
    surrogate: "Surrogate"
    indices: "SobolDistribution"
    comparison: "Comparison | None"
    curves: "LearningCurves | None"


class SurrogateAnalysis(Analysis):
    table = "surrogate"

    data: str | None = None
    output: str | None = None
    inputs: list[str] | None = None
    lake: str | None = None
    rows: Count | None = None
    licence: str | None = None
    distribution: Literal["uniform", "observed"] | None = None
    runs: str | None = None
    simulator_runs: Count = 256
    constraints: tuple[ConstraintSection, ...] = ()
    learners: tuple[Literal["process", "network"], ...] = ("process", "network")
    process: ProcessSection = ProcessSection()
    network: NetworkSection = NetworkSection()
    compare: bool = True
    hold_out: str | None = None
    folds: Count = 5
    draws: Count = 100
    second_order: bool = False
    groups: dict[str, list[str]] = {}  # noqa: RUF012  (pydantic copies it)
    learning: LearningSection | None = None

    def check(self, study: "Study") -> None:
        from femphys.sensitivity.layout import Layout
        from femphys.sensitivity.learning import check_sizes
        from femphys.sensitivity.table_inputs import inputs_of
        from femphys.surrogates.comparison import deal_folds

        with at(self.table):
            experiments = self._experiments(study, None)
            experiments.recipes(self._learners())
            experiments.refuse_contradiction()
            Layout(inputs_of(experiments, self.distribution)[0], self.groups, self.second_order)
            if self.compare:
                deal_folds(experiments, self._hold_out, self.folds, study.settings.seed)
            if self.learning:
                check_sizes(self.learning.sizes, self.learning.test_rows, len(experiments))
            if self.licence:
                study.file(self.licence)

    def run(self, study: "Study") -> SurrogateResult:
        from femphys.sensitivity import learning_curves, sobol_distribution
        from femphys.surrogates.comparison import compare_surrogates

        experiments = self._experiments(study, study.runs if study.has_model else None)
        learners, seed = self._learners(), study.settings.seed
        comparison = curves = None
        if self.compare:
            comparison = compare_surrogates(
                experiments, learners, hold_out=self._hold_out, folds=self.folds, seed=seed
            )
        surrogate = comparison.best if comparison else experiments.fit(learners[0], seed=seed)
        indices = sobol_distribution(
            surrogate,
            self.distribution,
            draws=self.draws,
            second_order=self.second_order,
            groups=self.groups,
            seed=seed,
        )
        if self.learning:
            sizes, test_rows = self.learning.sizes, self.learning.test_rows
            curves = learning_curves(
                experiments, sizes, test_rows, self.distribution, learners, seed=seed
            )
        return SurrogateResult(experiments.y, surrogate, indices, comparison, curves)

    def present(self, study: "Study", result: SurrogateResult) -> Findings:
        from femphys.app.analyses.surrogate_report import findings

        return findings(result, study.file(self.licence) if self.licence else None)

    @property
    def _hold_out(self) -> str | None:
        return self.hold_out or ("date" if self.lake else None)

    def _learners(self) -> list["Learner"]:
        from femphys.surrogates import GaussianProcess, Network

        kinds: dict[str, Learner] = {
            "process": GaussianProcess(**self.process.model_dump(exclude_none=True)),
            "network": Network(**self.network.model_dump(exclude_none=True)),
        }
        return [kinds[name] for name in self.learners]

    def _experiments(self, study: "Study", simulator: Any) -> "Experiments":
        from femphys.surrogates.columns import thinned
        from femphys.surrogates.experiments import Experiments

        constraints = []
        names = study.parameter_names or self.inputs or []
        for number, section in enumerate(self.constraints, start=1):
            with at(f"constraint {number}"):
                constraints += section.build(study, names)
        if self.inputs and study.has_prior:
            raise InputError("[parameters] names the inputs already. Remove `inputs`.")
        inputs: Any = study.prior if study.has_prior else self.inputs
        data: Any
        if self.lake and not (self.data or self.output):
            from femphys.models import lake

            data = lake.read_lake(study.file(self.lake))
            output, inputs = "temperature", inputs or lake.LAKE_INPUTS
            simulator = data | {output: data["simulated"]}
            constraints.append(lake.stable_layers(data))
        elif self.data and self.output and not self.lake:
            data, output = _measured_rows(study, self.data, self.output), self.output
            if not inputs:
                raise InputError(
                    f"Name the input columns in `inputs`, or in [parameters]. {data.path} has: "
                    f"{', '.join(filter(None, data.names))}."
                )
        else:
            raise InputError("Give `data`, `output`, and `inputs` or [parameters]; or else `lake`.")
        return Experiments(
            thinned(data, self.rows) if self.rows else data,
            output,
            inputs,
            constraints=constraints,
            simulator=study.file(self.runs) if self.runs else simulator,
            simulator_runs=self.simulator_runs,
            units=study.units,
        )


def _measured_rows(study: "Study", file: str, output: str) -> Table:
    """The table without the experiments that have no result."""
    table = read_table(study.file(file), [output])
    missing = np.isnan(table.numbers(output, allow_missing=True))
    if missing.all():
        raise InputError(f"{table.path}: the column {output!r} is empty.")
    if missing.any():
        study.notes.append(
            f"Left out for want of a value of {output}: {missing.sum()} of {len(table)} "
            f"experiments, first {table.where(int(missing.argmax()))}."
        )
    return replace(table, rows=[table.rows[row] for row in np.flatnonzero(~missing)])
