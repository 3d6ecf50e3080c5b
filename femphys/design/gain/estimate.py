"""Brings one design's criteria within the tolerance, by more trials or by a more careful method."""

from dataclasses import dataclass

import numpy as np

from femphys.core.errors import OutOfRuns
from femphys.core.estimate import Estimate
from femphys.design.experiment import Design
from femphys.design.gain.entropy import Entropy
from femphys.design.gain.importance import Importance
from femphys.design.gain.nested import Nested
from femphys.design.gain.simulation import Simulation
from femphys.design.gain.term import PILOT, Method, Term

_MOST_TRIALS = 1 << 17
_HOPELESS = 1.5  # nats of bias, from which more of the same will not do
_SLOWEST = 0.25  # the least power of its cost by which a bias is taken to fall
_MOST_COST = 6e10  # of one term: a minute or so
_UNRESOLVED = (
    "The posteriors could not be resolved within max_runs: they lie on thin curved ridges or in "
    "many narrow modes."
)


def fewest_trials(tolerance: float) -> int:
    """Enough trials to meet rare ones that could move the mean by the tolerance."""
    return int(2 ** np.clip(np.ceil(np.log2(5 / tolerance)), 8, 13))


@dataclass(frozen=True)
class Outcome:
    """An entry for each quantity. `fault` says why the tolerance was missed, if it was."""

    estimate: Estimate
    cost: float
    fault: str = ""


def estimate(simulation: Simulation, design: Design, tolerance: float) -> Outcome:
    """Each quantity is a sum of terms. Its error is sampling + their biases + the further error."""
    simulation, (design,) = simulation.narrowed([design])
    trials, signed = simulation.trials, simulation.coefficients
    count, sizes = fewest_trials(tolerance), np.abs(signed)
    result, cost = Estimate(np.full(len(signed), np.nan), np.full(len(signed), np.inf)), 0.0
    try:
        terms = [Term(trials, design, axes, count, simulation.cut) for axes in simulation.axes]
        contests = [_Contest(term, 0.35 * tolerance / sizes.sum(axis=1).max()) for term in terms]
        while True:
            leaders = [contest.leader.extended(count) for contest in contests]
            value, sampling = trials.mean((signed @ [each.gains[:count] for each in leaders]).T)
            biases = sizes * [each.bias for each in leaders]
            further = simulation.further_error([design], value[None])[0]
            result = Estimate(value, sampling + biases.sum(axis=1) + further)
            cost = count * sum(each.method.cost for each in leaders)
            worst = np.argmax(result.error)
            if result.error[worst] <= tolerance:
                return Outcome(result, cost)
            room, bias = tolerance - further[worst], biases[worst].sum()
            if room < 0.1 * tolerance:
                return Outcome(result, cost, simulation.obstacle(tolerance))
            improvable = biases[worst] * [not contest.exhausted for contest in contests]
            needed = count * (sampling[worst] / max(room - bias, 0.1 * room)) ** 1.8
            runs = np.array([each.method.runs for each in leaders])
            too_many = runs.sum() * (needed - count) > trials.experiment.runs_left()
            if bias > 0.6 * room and improvable.max() > 0.1 * room / len(terms):
                contests[improvable.argmax()].cut_bias(0.5 * room / bias)
            elif bias > 0.9 * room:
                return Outcome(result, cost, _UNRESOLVED)
            elif too_many and not contests[runs.argmax()].reopened:
                contests[runs.argmax()].reopen(0.7 * room / sizes[worst].sum())
            elif count < _MOST_TRIALS and count * max(e.method.cost for e in leaders) < _MOST_COST:
                count *= 2
            else:
                return Outcome(result, cost, f"That takes more than {count:,} simulated trials.")
    except OutOfRuns:
        return Outcome(result, cost, "More than max_runs would be needed.")


class _Attempt:
    """A method, with the gains and the mean biases that it has given for the first trials."""

    def __init__(self, term: Term, method: Method, earlier: "_Attempt | None") -> None:
        self._term, self.method, self._results = term, method, np.empty((3, 0))
        self.extended(PILOT)
        self._first: tuple[float, float] = earlier._first if earlier else (method.cost, self.bias)

    def successor(self, target: float) -> tuple[Method, float]:
        """And its likely cost, which is higher if effort has done little for this kind so far."""
        method, cost = self.method.improved(np.maximum(self.biases, 1e-12) / target)
        growth, fall = self.method.cost / self._first[0], self._first[1] / (self.bias + 1e-12)
        if growth > 3:
            rate = np.clip(np.log(fall + 1e-12) / np.log(growth), _SLOWEST, 1)
            cost = max(cost, self.method.cost * (self.bias / target) ** (1 / rate) / 2)
        return method, cost

    def extended(self, count: int) -> "_Attempt":
        while (done := self._results.shape[1]) < count:
            stop = max(2 * done, self._term.count) if done else PILOT
            self._results = np.hstack([self._results, self.method(done, stop)])
        self.gains, weight = self._results[0], self._term.trials(0, done).weight
        self.biases = np.nan_to_num(np.abs(self._results[1:] @ weight) / weight.sum(), nan=1e3)
        self.bias = self.biases.sum()
        return self


class _Contest:
    """Between the methods for one term. The `leader` is the attempt with the least bias."""

    def __init__(self, term: Term, target: float) -> None:
        self._term, self.exhausted, self.reopened = term, False, False
        self._untried: list[Method] = [Nested.first(term), *Importance.kinds(term)]
        self._untried += [Entropy(term)] * Entropy.suits(term)
        self._latest: list[_Attempt] = []  # of each kind
        if not (leader := self._best(target, np.inf)):
            raise OutOfRuns("No method fits into the runs that are left.")
        self.leader = leader

    def cut_bias(self, factor: float) -> None:
        better = self._best(factor * self.leader.bias, self.leader.bias)
        self.leader, self.exhausted = better or self.leader, not better

    def reopen(self, target: float) -> None:
        """Change to another kind of method, if one reaches this bias."""
        self._latest = [attempt for attempt in self._latest if attempt is not self.leader]
        other, self.reopened = self._best(target, np.inf), True
        if other and other.bias <= target:
            self.leader = other

    def _best(self, target: float, to_beat: float) -> _Attempt | None:
        """Try what promises to reach the target bias at least cost, until something does."""
        best = None
        while not (best and best.bias <= target) and (offers := self._offers(target)):
            method, _, earlier = min(offers, key=lambda offer: offer[1])
            if earlier:
                self._latest.remove(earlier)
            else:
                self._untried.remove(method)
            self._latest.append(attempt := _Attempt(self._term, method, earlier))
            if attempt.bias < to_beat:
                best, to_beat = attempt, attempt.bias
        return best

    def _offers(self, target: float) -> list[tuple[Method, float, _Attempt | None]]:
        """What can be afforded next, its likely cost, and the attempt that it would succeed."""
        offers = [(method, method.cost, None) for method in self._untried] + [
            (*attempt.successor(target), attempt)
            for attempt in self._latest
            if attempt.biases[0] < _HOPELESS or len(self._latest) == 1
        ]
        count, runs_left = self._term.count, self._term.experiment.runs_left()
        return [
            (method, cost, earlier)
            for method, cost, earlier in offers
            if method.runs * count < 0.8 * runs_left
            and (max(method.cost, cost / 30) * count < _MOST_COST or not self._latest)
        ]
