"""When to stop refining a polynomial that has not yet converged."""

import math

USUAL_FALL = 4.0
_BEST_RATE = 4  # the power of the runs by which an error may hope to fall
_LEAP = 5  # and the factor by which it may fall on top, once the runs resolve a term


class Progress:
    """Tells slow convergence from none. An error counts as 1 when it is just small enough.

    `most_runs` is for a polynomial that is worth only so many, because something else can follow.
    """

    def __init__(self, dimension: int, most_runs: float = math.inf) -> None:
        # A wavy model shows no progress until there are enough runs to resolve it.
        self._fewest_runs, self._most_runs = min(70 * dimension, 200), most_runs
        self._history: list[tuple[int, float]] = []

    @property
    def rounds(self) -> int:
        return len(self._history)

    @property
    def was_far_off(self) -> bool:
        """Whether, well after the start, the error before the latest was still large.

        A sudden fall may then be luck: a polynomial can tuck a kink into a gap between its runs.
        """
        return self.rounds > 4 and self._history[-2][1] > _LEAP

    def has_stalled(self, error: float, runs: int, fall: float = USUAL_FALL) -> bool:
        """Whether 2.5 times the runs have not cut the error by `fall`, or the rest could not."""
        self._history.append((runs, error))
        if runs > self._most_runs / 2 and error * (runs / self._most_runs) ** _BEST_RATE > _LEAP:
            return True
        earlier = [e for n, e in self._history[2:] if n <= runs / 2.5]
        recent = [e for n, e in self._history if n > runs / 2.5]
        judged = runs >= self._fewest_runs and len(earlier) > 1
        return judged and fall * min(recent) > min(earlier[-2:])
