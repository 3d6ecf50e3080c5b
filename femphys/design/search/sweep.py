"""Brings many designs toward a tolerance together, on the same trials and the same points."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from femphys.core.chunks import chunks
from femphys.core.errors import OutOfRuns
from femphys.core.estimate import Estimate
from femphys.design.experiment import Design
from femphys.design.gain.nested import Sizing
from femphys.design.gain.simulation import Simulation
from femphys.design.gain.term import PILOT
from femphys.design.gain.trials import BLOCKS, block_error, is_whole
from femphys.design.search.control import Control, linearised_gains
from femphys.design.search.nested_many import NestedMany

_FEWEST_TRIALS, _MOST_TRIALS = 256, 1 << 14
_RARE = 4.5  # nats that one trial which has not come up yet might add
_AIM = 0.9  # of the tolerance, since some of so many errors look small by luck
_SIZING_BIAS = 0.03  # of the tolerance, since a trial's number of points depends on its truth
_HARMLESS = 0.005  # nats of bias in one trial
_USELESS = 0.3  # nats of bias, from which the linearised model does as well


def sweep(
    simulation: Simulation, designs: Sequence[Design], tolerance: float, budget: float
) -> Estimate:
    """Arrays of shape (designs, quantities).

    It stops short of the tolerance rather than spend more than its budget, in about nanoseconds.
    Where the posteriors are too narrow even to start, the values are those of the linearised model,
    and their error is infinite.
    """
    state = _Sweep(*simulation.narrowed(designs), tolerance, budget)
    with contextlib.suppress(OutOfRuns):
        state.run()
    return state.result


class _Sweep:
    """Each round raises one term's effort or doubles the trials, for the pending designs."""

    def __init__(
        self, simulation: Simulation, designs: Sequence[Design], tolerance: float, budget: float
    ) -> None:
        self._simulation, self._designs, self._signed = simulation, designs, simulation.coefficients
        self._tolerance, self._budget = tolerance, budget
        control = Control.of(simulation, _MOST_TRIALS)
        self._nested = NestedMany(control.trials if control else simulation.trials)
        self._pending, lengths = np.arange(len(designs)), np.array([len(d) for d in designs])
        self._terms = []
        for number, axes in enumerate(simulation.axes):
            # The cloud is free to use again, and pruned far better for one size at a time.
            groups = lengths * is_whole(axes)
            for group in np.unique(groups):
                own = {row: designs[row] for row in np.flatnonzero(groups == group).tolist()}
                self._terms.append(_Term(self._nested, control, number, axes, own))
        value = self._combined(self._signed, [term.guessed for term in self._terms])
        self.result = Estimate(value, np.full(value.shape, np.inf))

    def run(self) -> None:
        count, aim = PILOT, _AIM * self._tolerance
        if sum(term.least_cost(term.effort, _FEWEST_TRIALS) for term in self._terms) > self._budget:
            return
        while len(self._pending):
            value, sampling, bias, further = self._estimate(count)
            if count == PILOT and bias.max() > _USELESS:
                return
            error = np.maximum(sampling + bias + further, _RARE / count)
            if count >= _FEWEST_TRIALS:
                self.result.value[self._pending], self.result.error[self._pending] = value, error
            room = np.maximum(aim - further, 1e-3 * aim)
            too_biased = np.max(bias / (0.6 * room), axis=1)
            too_few = np.max(sampling / (room - np.minimum(bias, 0.3 * room)), axis=1) ** 1.5
            go_on = np.any(error > aim, axis=1) & np.all(room > 0.1 * aim, axis=1)
            self._keep(go_on := go_on | (count < _FEWEST_TRIALS))
            if not go_on.any():
                return
            # More effort also lowers the sampling error, and even points beat the square-root law.
            growth = max(too_biased[go_on].max(), 1) ** 0.5 * max(np.median(too_few[go_on]), 2)
            so_far = sum(term.cost for term in self._terms)
            affordable = self._nested.cost + (growth - 1) * so_far < self._budget
            if affordable and too_biased[go_on].max() > 1 and self._raise_effort(count):
                continue
            hopeful = too_biased[go_on] < 1.3
            if count >= _FEWEST_TRIALS:
                self._keep(hopeful & affordable & (count < _MOST_TRIALS))
            count *= 2

    def _keep(self, mask: np.ndarray) -> None:
        self._pending = self._pending[mask]
        self._terms = [term for term in self._terms if term.keep(self._pending)]

    def _combined(self, coefficients: np.ndarray, each: Sequence[np.ndarray]) -> np.ndarray:
        """Shape (..., pending designs, quantities), from each term's (..., its designs)."""
        total = np.zeros((*each[0].shape[:-1], len(self._pending), len(coefficients)))
        for term, values in zip(self._terms, each, strict=True):
            at = np.searchsorted(self._pending, term.rows)
            total[..., at, :] += values[..., None] * coefficients[:, term.number]
        return total

    def _estimate(self, count: int) -> tuple[np.ndarray, ...]:
        """The pending designs' values, sampling errors, biases and further errors."""
        rests, known = zip(*(term.controlled(count) for term in self._terms), strict=True)
        value, sampling = np.empty((2, len(self._pending), len(self._signed)))
        for some in chunks(len(self._pending), count * len(self._signed)):
            rows, trials = self._pending[some], np.zeros((count, *value[some].shape))
            for term, rest in zip(self._terms, rests, strict=True):
                own, at = np.isin(term.rows, rows), np.isin(rows, term.rows)
                trials[:, at] += rest[:, own, None] * self._signed[:, term.number]
            means = self._nested.trials.mean(trials.reshape(count, -1))
            value[some], sampling[some] = np.reshape(means, (2, len(rows), -1))
        blocks = self._combined(self._signed, known)
        value, sampling = value + blocks.mean(axis=0), np.hypot(sampling, block_error(blocks))
        bias = self._combined(np.abs(self._signed), [term.bias for term in self._terms])
        pending = [self._designs[row] for row in self._pending.tolist()]
        further = self._simulation.further_error(pending, value)
        return value, sampling, bias, further + _SIZING_BIAS * self._tolerance

    def _raise_effort(self, count: int) -> bool:
        """Of the term that does most for its cost to the largest bias, if one can be afforded."""
        sizes = np.abs(self._signed)
        bias = self._combined(sizes, [term.bias for term in self._terms])
        design, quantity = np.unravel_index(bias.argmax(), bias.shape)
        shares = {
            term: sizes[quantity, term.number] * term.bias[term.rows == self._pending[design]].sum()
            for term in self._terms
            if self._nested.cost + term.least_cost(2 * term.effort, count) < self._budget
        }
        useful = [term for term, share in shares.items() if share > 0.1 * bias.max()]
        if useful:
            max(useful, key=lambda term: shares[term] / term.cost).raise_effort()
        return bool(useful)


class _Term:
    """One term for some designs, by their `rows`. Its points are sized for the most telling."""

    def __init__(
        self,
        nested: NestedMany,
        control: Control | None,
        number: int,
        axes: np.ndarray,
        designs: dict[int, Design],
    ) -> None:
        self.number, self.rows, self._designs = number, np.array([*designs]), [*designs.values()]
        self._nested, self._trials, self._control, self._axes = nested, nested.trials, control, axes
        self.guessed = linearised_gains(self._trials, self._designs, axes)
        self._known = np.zeros((0 if control else BLOCKS, len(designs)))
        self._skips = nested.skips_along(axes)
        self.effort = 4.5 if axes.shape[1] == 1 else 10.0
        self.raise_effort()

    def raise_effort(self) -> None:
        """Which starts its trials anew."""
        self.effort, self.cost = 2 * self.effort, 0.0
        self._gains = np.empty((2, 0, len(self.rows)), dtype=np.float32)  # and their controls
        self._biases = np.zeros(len(self.rows))

    def keep(self, rows: np.ndarray) -> bool:
        """Only the designs among `rows`. Returns whether there are any."""
        at = np.flatnonzero(np.isin(self.rows, rows))
        self.rows, self._designs = self.rows[at], [self._designs[i] for i in at.tolist()]
        self.guessed, self._biases = self.guessed[at], self._biases[at]
        self._gains, self._known = self._gains[..., at], self._known[:, at]
        return bool(len(at))

    @property
    def bias(self) -> np.ndarray:
        return np.abs(self._biases) / self._trials(0, self._gains.shape[1]).weight.sum()

    def least_cost(self, effort: float, count: int) -> float:
        guess, experiment = self._guess(0, PILOT), self._trials.experiment
        sizing = self._sizing(effort)
        runs = sizing.runs(self._trials, self._axes, guess, count) / (16 if self._skips else 1)
        if not runs < experiment.runs_left() / 4 or effort > sizing.most:
            return np.inf
        return runs * experiment.run_cost + count * len(self.rows) * effort

    def controlled(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each trial's gain less a multiple of the control, and that multiple's mean in blocks."""
        if (done := self._gains.shape[1]) < count:
            self._extend(done, count)
        if self._control and not len(self._known):
            self._known = self._control.means(self._designs, self._axes)
        gains, controls = self._gains
        squares = (self._trials(0, count).weight ** 2).astype(np.float32)
        centred = controls - squares @ controls / squares.sum()
        slopes = np.clip(squares @ (centred * gains) / (squares @ centred**2 + 1e-30), 0, 1.5)
        return gains - slopes * controls, slopes * self._known

    def _guess(self, start: int, stop: int) -> np.ndarray:
        telling = [self._designs[at] for at in np.argsort(self.guessed)[-4:]]
        return self._trials.guess(start, stop, telling, self._axes)

    def _sizing(self, effort: float) -> Sizing:
        sizing = Sizing.of(self._trials, self._axes, self._guess(0, PILOT), effort)
        return replace(sizing, most=4 * sizing.most) if self._skips else sizing

    def _extend(self, start: int, stop: int) -> None:
        batch, guess, nested = self._trials(start, stop), self._guess(start, stop), self._nested
        sizing = self._sizing(self.effort)
        before, sizes = nested.cost - nested.set_up, sizing(guess)
        gains, biases = nested(batch, self._designs, self._axes, guess, sizes)
        # A few posteriors, pressed against a bound, are far narrower than was guessed.
        at_hand = len(self._trials.cloud) * is_whole(self._axes)
        most = min(sizing.most, max(2 * sizes.max(), at_hand))
        for _ in range(2):
            worst = biases.max(axis=1) * batch.weight / batch.weight.mean()
            starved = (worst > max(4 * worst.mean(), _HARMLESS)) & (sizes < most)
            if len(rows := np.flatnonzero(starved)):
                sizes[rows] = np.minimum(4 * sizes[rows], most)
                again = nested(batch[rows], self._designs, self._axes, guess[rows], sizes[rows])
                gains[rows], biases[rows] = again
        controls = self._control(self._designs, self._axes, start, stop) if self._control else 0
        new = np.array(np.broadcast_arrays(gains, controls), dtype=np.float32)
        self._gains = np.concatenate([self._gains, new], axis=1)
        self._biases += batch.weight.astype(biases.dtype) @ biases
        self.cost += nested.cost - nested.set_up - before
