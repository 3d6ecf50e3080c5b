"""One model with its memory, its store and its engine: each point is run once at most."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from femphys.core.model import Model, is_expensive, is_vectorised
from femphys.runs import ranks
from femphys.runs.dependencies.watch import Concerns
from femphys.runs.engines.calls import Call, Engine
from femphys.runs.options import RunOptions, choose_engine
from femphys.runs.outcomes import (
    Fields,
    Layout,
    Outcome,
    Used,
    describe_layout,
    is_sound,
    unpacked,
    width,
)

if TYPE_CHECKING:
    from femphys.runs.storage.store import Store

Tally = Callable[[int, int], None]  # told of new and of reused runs

_CHUNK_ROWS = 16_384  # bounds the Python objects that exist at once
_WITNESSES = 256  # the first runs without NaN, most of which have the right shapes
_REMEMBERED_RUNS, _REMEMBERED_BYTES = 100_000, 2**28  # beyond these, only a store keeps runs


class Solver:
    def __init__(self, model: Model, options: RunOptions, earlier: "Solver | None" = None) -> None:
        self.model, self._options = model, options
        self._engine: Engine | None = None
        self._store: Store | None = None
        self._memory: dict[Layout, dict[bytes, Outcome]] = earlier._memory if earlier else {}
        self._room = _REMEMBERED_BYTES * (8 if is_expensive(model) else 1)
        self._layouts: dict[tuple, Layout] = {}  # by the fixed parameters
        self._vectorised = is_vectorised(model)
        if earlier and options.get("store") not in (None, earlier._options.get("store")):
            self._memory = {}  # or the new store would never hear of those runs

    def __call__(
        self, inputs: Fields, fixed: dict[str, Any], n: int, tally: Tally
    ) -> tuple[Fields, dict[int, str]]:
        """The fields, and the reason for each row that gave none. No fields if no row ever has."""
        given = {**inputs, **{name: np.full(n, float(value)) for name, value in fixed.items()}}
        # A run is known by all its inputs in the order of their names, be they fixed or free.
        names, keys = _side_by_side(dict(sorted(given.items())), n)
        free, rows = _side_by_side(inputs, n)
        concerns = self._identity.concerns if self._open_store() else Concerns()
        call, setting = Call(free, fixed, self._vectorised, concerns), tuple(fixed.items())
        layout, reasons = self._layouts.get(setting, ()), dict[int, str]()
        values = np.full((n, width(layout)), np.nan)
        for start in range(0, n, _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            outcomes = self._outcomes(call, rows[chunk], names, keys[chunk], tally)
            if setting not in self._layouts:
                if sound := _commonest(islice(filter(is_sound, outcomes), _WITNESSES)):
                    self._layouts[setting] = sound
                if (found := sound or layout or _commonest(outcomes)) != layout:
                    layout, values = found, np.full((n, width(found)), np.nan)
            odd = [at for at, o in enumerate(outcomes) if o.layout != layout and _misfit(o, layout)]
            if odd and self._store:  # output cut short by a full disk deserves another try
                tally(0, -len(odd))
                again = self._outcomes(
                    call, rows[chunk][odd], names, keys[chunk][odd], tally, False
                )
                for at, outcome in zip(odd, again, strict=True):
                    outcomes[at] = outcome
            _fill(values[chunk], layout, outcomes, reasons, start)
        return {k: np.ascontiguousarray(v) for k, v in unpacked(layout, values).items()}, reasons

    def _outcomes(
        self,
        call: Call,
        rows: np.ndarray,
        names: Layout,
        keys: np.ndarray,
        tally: Tally,
        stored: bool = True,
    ) -> list[Outcome]:
        data, size = keys.tobytes(), 8 * keys.shape[1]
        labels = [data[row * size : (row + 1) * size] for row in range(len(keys))]
        memory = self._memory.setdefault(names, {})
        if ranks.world() is not None:
            ranks.meet(zlib.crc32(data))
        store = self._store

        def look_up() -> dict[bytes, Outcome]:
            known = {label: memory[label] for label in labels if label in memory}
            if store and stored and len(known) < len(labels):
                known = store.find(names, keys) | known
            if store and not all(map(known.__contains__, labels)):
                store.prepare()
            return known

        known = ranks.on_first_rank(look_up)
        missing = list(
            {label: row for row, label in enumerate(labels) if label not in known}.values()
        )
        tally(0, len(labels) - len(missing))
        saved = 0

        def save(places: Sequence[int], outcomes: list[Outcome]) -> None:
            nonlocal saved
            finished = zip((labels[missing[place]] for place in places), outcomes, strict=True)
            lasting = {label: outcome for label, outcome in finished if outcome.lasting}
            if store:
                store.add(names, lasting, _together([o.used for o in outcomes]))
            self._remember(memory, lasting)
            saved += len(outcomes)
            tally(len(outcomes), 0)

        if missing:
            folder = store.folder if store else None
            self._engine = self._engine or choose_engine(self.model, self._options, folder)
            outcomes = self._engine.run(call, rows[missing], save)
            fresh = dict(zip((labels[row] for row in missing), outcomes, strict=True))
            known |= fresh
            if ranks.world() is not None:  # the other ranks' runs
                self._remember(memory, {k: v for k, v in fresh.items() if v.lasting})
                tally(len(missing) - saved, 0)
        return [known[label] for label in labels]

    def _remember(self, memory: dict[bytes, Outcome], outcomes: dict[bytes, Outcome]) -> None:
        if self._room > 0 and len(memory) < _REMEMBERED_RUNS:
            self._room -= sum(len(v.values) for k, v in outcomes.items() if k not in memory)
            memory.update(outcomes)

    def _open_store(self) -> "Store | None":
        folder = self._options.get("store") if getattr(self.model, "storable", True) else None
        if self._store is None and folder is not None:
            from femphys.runs.identity import Identity
            from femphys.runs.storage.store import Store

            self._identity = ranks.on_first_rank(lambda: Identity(self.model))
            self._store = Store(Path(folder).expanduser().absolute(), self._identity)
        return self._store

    def close(self) -> None:
        engine, store, self._engine, self._store = self._engine, self._store, None, None
        if engine:
            engine.close()
        if store:
            store.close()
            if engine:
                self._identity.survive_runs(self.model)


def _side_by_side(arrays: Fields, n: int) -> tuple[Layout, np.ndarray]:
    columns = [value.reshape(n, math.prod(value.shape[1:])) for value in arrays.values()]
    layout = tuple((name, value.shape[1:]) for name, value in arrays.items())
    return layout, np.concatenate(columns, axis=1) if columns else np.empty((n, 0))


def _together(used: list[Used]) -> Used:
    return Used(*(sum(paths, ()) for paths in zip(*{*used}, strict=True)))


def _misfit(outcome: Outcome, layout: Layout) -> bool:
    return dict(outcome.layout) != dict(layout) and is_sound(outcome)


def _commonest(outcomes: Iterable[Outcome]) -> Layout:
    """The layout of most runs and, among equals, the widest."""
    counts = Counter(outcome.layout for outcome in outcomes if outcome.layout)
    return max(counts, key=lambda layout: (counts[layout], width(layout)), default=())


def _fill(
    values: np.ndarray, layout: Layout, outcomes: list[Outcome], reasons: dict[int, str], start: int
) -> None:
    """Put in the outcomes that have this layout, and note why the others are left as NaN."""
    fitting = [row for row, outcome in enumerate(outcomes) if outcome.layout == layout != ()]
    data = b"".join([outcomes[row].values for row in fitting])
    values[fitting] = np.frombuffer(data).reshape(len(fitting), values.shape[1])
    if len(fitting) == len(outcomes):
        return
    for row, outcome in enumerate(outcomes):
        if outcome.reason:
            reasons[start + row] = outcome.reason
        elif _misfit(outcome, layout):
            found, usual = describe_layout(outcome.layout), describe_layout(layout)
            reasons[start + row] = f"It returned {found}, where other runs gave {usual}."
        elif outcome.layout != layout:  # another order, or a bare NaN in place of an array
            own = unpacked(outcome.layout, np.frombuffer(outcome.values)[None])
            for name, target in unpacked(layout, values[row : row + 1]).items():
                if name in own and own[name].shape == target.shape:
                    target[...] = own[name]
