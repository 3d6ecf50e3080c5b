"""The polynomial surrogate, against the functions that it stands for."""

import numpy as np
import pytest
from scipy import stats

import femphys as fp
from femphys.core.prior import Prior
from femphys.runs import Runs
from femphys.surrogates.emulation.emulator import Emulator

PRIOR = Prior({"a": stats.lognorm(0.5), "b": stats.uniform(-1, 2), "c": stats.norm()})


def smooth(a, b, c):
    return {"f": np.stack([b / a, np.sin(b + c / 3)], axis=-1), "g": 1e-9 * np.log(a) * c}


@pytest.mark.parametrize("seed", range(3))
def test_the_stated_error_over_the_prior_is_about_the_true_one(seed):
    with Runs(smooth, PRIOR) as runs:
        emulator = Emulator(runs, np.random.default_rng(seed))
        stated = emulator.cover_prior(1e-3)
    z = PRIOR.draw(5000, np.random.default_rng(9))
    for name, exact in smooth(*PRIOR.from_normal(z).T).items():
        true = np.sqrt(np.mean((emulator(z)[name] - exact) ** 2, axis=0))
        assert np.all(true <= 2 * stated[name] + 1e-9 * exact.std(axis=0))
        assert np.all(true <= 2e-3 * exact.std(axis=0))
    assert runs.counts.new < 200


def test_a_jump_is_refused():
    runs = Runs(lambda x: {"y": float(x > 0.3)}, Prior({"x": stats.norm()}))
    with runs, pytest.raises(fp.Untrustworthy, match="cannot be trusted"):
        Emulator(runs, np.random.default_rng(0)).cover_prior(1e-4)
