"""A study file, read and checked: its model, prior, data and analyses."""

import difflib
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from femphys.app.analyses import ANALYSES
from femphys.app.fields import Field
from femphys.app.model_tables import read_model
from femphys.app.parameters import read_prior
from femphys.core.errors import InputError, RunFailed, unknown_name
from femphys.core.model import Model, check_parameters, units_of
from femphys.core.noise import Noise
from femphys.core.observed import Observed
from femphys.core.prior import Prior
from femphys.core.schema import Count, Number, Positive, Section, Seed, at, read_toml
from femphys.core.units import same_unit
from femphys.runs import RunCounts, RunOptions, Runs, run_once


class Grid(Section):
    points: Count = 50
    tail: Positive = 1e-5


class Settings(Section):
    """The [analysis] table: what all analyses share, and where the model runs."""

    method: Literal["auto", "grid", "smc", "mcmc", "variational", "laplace"] = "auto"
    tolerance: Positive | None = None
    max_runs: Count | None = None
    seed: Seed = 0
    subsets: list[list[str]] | Literal["all"] | None = None
    failures: Literal["stop", "impossible"] = "stop"
    grid: Grid | None = None
    workers: Count | Literal["auto"] = "auto"
    ranks_per_model: Count = 1
    timeout: Annotated[float, pydantic.Field(gt=0)] | None = None  # inf waits for any run


class _Tables(Section):
    model_config = pydantic.ConfigDict(extra="allow")  # the analyses' own tables

    title: str | None = None
    model: Any = None
    parameters: dict[str, Any] | None = None
    fields: dict[str, Any] = pydantic.Field(default={})
    truth: dict[str, Number] = pydantic.Field(default={})
    analysis: dict[str, Any] = pydantic.Field(default={})


class Study:
    """Reading one refuses all that can be refused without running the model."""

    def __init__(self, path: Path, out: Path) -> None:
        self.path, self.folder, self.out = path, path.parent, out
        self.inputs: list[Path] = []
        self.notes: list[str] = []  # for whoever runs it
        self.results: dict[str, Any] = {}
        self._runs: Runs | None = None
        self.text, tables = read_toml(path)
        with at(path):
            self._read(tables)

    def _read(self, tables: dict[str, Any]) -> None:
        if "mesh" in tables:
            raise InputError("This is a case file, not a study: run it with `femphys simulate`.")
        known = [*_Tables.model_fields, *(kind.table for kind in ANALYSES)]
        for key in tables:
            if key not in known:
                raise unknown_name("table", key, known)
        truth, settings = tables.get("truth"), None
        if isinstance(truth, dict) and isinstance(truth.get("settings"), dict):
            settings = truth.pop("settings")
            if not truth:
                raise InputError("[truth.settings] needs the parameters' values in [truth].")
        self._tables = given = _Tables.read(tables, "")
        self.title = given.title or self.path.stem
        self.settings = Settings.read(given.analysis, "analysis")
        self.has_model, self.has_prior = given.model is not None, given.parameters is not None
        self.has_one_model = not isinstance(given.model, list) or len(given.model) == 1
        self.truth = given.truth
        self.parameter_names = [
            name.strip() for key in given.parameters or () for name in key.split(",")
        ]
        self.units: dict[str, str] = {}
        if given.parameters is not None:
            self._prior, self.units = read_prior(given.parameters)
        self.fields = {
            name: Field.read(name, table, self.file) for name, table in given.fields.items()
        }
        self._check_truth()
        if self.has_model:
            self._model = self.read_model(given.model, "model")
            self._check_model()
        of_model = units_of(self.model) if self.has_model else {}
        for name, field in self.fields.items():
            with at(f"fields.{name}"):
                field.observe(of_model.get(name), self.file)
            self.units |= {name: field.unit} if field.unit else {}
        with at("truth.settings"):
            self.true_model = self.variant(settings) if settings else None
        self.analyses = [
            kind.read(tables.get(kind.table, {}), kind.table)
            for kind in ANALYSES
            if kind.table in tables or kind.by_default(self)
        ]
        if self.has_data and not self.truth and tables.keys() <= _Tables.model_fields.keys():
            for name, field in self.fields.items():
                if not field.observed:  # no analysis of planned measurements would use it
                    raise InputError(f"fields.{name} has no observations. Give data or values.")
        for analysis in self.analyses:
            analysis.check(self)

    def _check_truth(self) -> None:
        with at("truth"):
            for name in self.truth:
                if name not in self.parameter_names:
                    raise unknown_name("parameter", name, self.parameter_names)
            if self.truth and (lacking := set(self.prior.names) - set(self.truth)):
                raise InputError(f"The parameter {min(lacking)!r} is missing.")
        for name, field in self.fields.items():
            if not self.truth and field.section.model_fields_set & {"snr", "draws", "seed"}:
                raise InputError(f"fields.{name}: synthetic data need a [truth] table.")

    def _check_model(self) -> None:
        if self.has_prior:
            with at("parameters"):
                check_parameters(self.model, self.parameter_names)
        of_model = units_of(self.model)
        for name, unit in self.units.items():
            if not same_unit(of_model.get(name, unit), unit):
                raise InputError(
                    f"parameters.{name}: the model takes it in {of_model[name]}, not in {unit}."
                )
        self.units |= of_model

    @property
    def model(self) -> Model:
        if not self.has_model:
            raise InputError("The table [model] is missing.")
        return self._model

    @property
    def prior(self) -> Prior:
        if not self.has_prior:
            raise InputError("The table [parameters] is missing.")
        return self._prior

    @property
    def runs(self) -> Runs:
        """To give an analysis in place of the model. It stores, counts and shares all runs."""
        if self._runs is None:
            raise InputError("The table [model] is missing.")
        return self._runs

    @property
    def run_counts(self) -> RunCounts:
        return RunCounts() if self._runs is None else self._runs.total

    @property
    def has_data(self) -> bool:
        return any(self.truth or field.observed for field in self.fields.values())

    @functools.cached_property
    def data(self) -> dict[str, Observed]:
        """The fields that were measured or are made from the truth, in the file's order."""
        data = {name: field.observed for name, field in self.fields.items()}
        if self.truth and not all(data.values()):
            clean = self.outputs_at("the truth", self.truth, self.true_model)
            for name, field in self.fields.items():
                with at(f"{self.path}: fields.{name}"):
                    data[name] = data[name] or field.synthesised(clean[name], self.settings.seed)
        return {name: observed for name, observed in data.items() if observed}

    @property
    def noise(self) -> dict[str, Noise]:
        """Of every field, whether it has data or is only planned."""
        noise = {name: field.noise or self.data[name].noise for name, field in self.fields.items()}
        for name, field in self.fields.items():
            if field.observed:  # a table's rows and columns need not be the model's axes
                noise[name] = noise[name].for_each(field.observed.values.shape)
        return noise

    @property
    def centre(self) -> dict[str, float]:
        """The middle of the prior: each independent parameter's median."""
        middle = self.prior.from_normal(np.zeros((1, self.prior.dimension)))
        return dict(zip(self.prior.names, middle[0].tolist(), strict=True))

    def outputs_at(
        self, place: str, point: dict[str, float], model: Model | None = None
    ) -> dict[str, np.ndarray]:
        """One run, whose fields must include the study's and have the shapes of their data."""
        try:
            options = self.run_options() if model else {}
            outputs = run_once(model or self.runs, self.prior.fixed | point, **options)
        except RunFailed as failure:
            raise RunFailed(f"The model fails at {place}. {failure}") from None
        for name, field in self.fields.items():
            with at(f"{self.path}: fields.{name}"):
                if name not in outputs:
                    raise unknown_name("field of the model,", name, outputs)
                if field.observed:
                    field.observed.select(name, outputs[name][None])
        return outputs

    def file(self, name: str) -> Path:
        """A file or folder that the study names, relative to the study file."""
        path = self.folder / Path(name).expanduser()
        if not path.exists():
            beside = [entry.name for entry in path.parent.glob("*")]
            near = difflib.get_close_matches(path.name, beside, n=1, cutoff=0.75)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise InputError(f"There is no file {path.resolve()}.{hint}")
        if path not in self.inputs:
            self.inputs.append(path)
        return path

    def read_model(self, table: Any, place: str) -> Model:
        """A model from a table like [model]."""
        return read_model(table, place, self)

    def variant(self, settings: dict[str, Any]) -> Model:
        """The study's model with some of its settings changed."""
        table = self._tables.model
        if not isinstance(table, dict):
            raise InputError("Settings can only be varied in a study with a single [model].")
        return self.read_model(table | {"settings": table.get("settings", {}) | settings}, "model")

    def run_options(self, store: bool = True) -> RunOptions:
        """Where this study's models run and are stored."""
        return RunOptions(
            workers=self.settings.workers,
            ranks_per_model=self.settings.ranks_per_model,
            timeout=self.settings.timeout,
            store=self.out / "runs" if store else None,
        )

    @contextmanager
    def running(
        self, progress: Callable[[RunCounts], None] | None = None, store: bool = True
    ) -> Iterator[None]:
        """Within it the model can run."""
        if not self.has_model:
            yield
            return
        with Runs(self.model, **(self.run_options(store) | {"progress": progress})) as self._runs:
            yield
