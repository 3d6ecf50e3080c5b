"""Information from samples, against closed forms and tests/reference/biaxial.json."""

import itertools

import numpy as np
import pytest
from figures import below
from hypothesis import given
from hypothesis import strategies as st
from scipy import spatial

import femphys as fp
from femphys.design import mutual_information_sweep, total_correlation
from femphys.design.mutual import UnresolvedInformation
from femphys.design.mutual.neighbours import Tree, count_within


def correlated(rho, count=10_000, seed=0):
    x, e = np.random.default_rng(seed).standard_normal((2, count))
    return x, rho * x + np.sqrt(1 - rho**2) * e


@pytest.mark.filterwarnings("ignore::femphys.design.mutual.UnresolvedInformation")
def test_values_equal_the_reference(reference):
    x, w, e = np.random.default_rng(7).random((2000, 3)).T
    y, z = x + 1e-4 * e, x + w + 0.1 * e
    found = [
        fp.mutual_information(x, y, scale="none"),
        fp.mutual_information(x, np.c_[w, z], scale="none"),
        fp.mutual_information(x, w, z, scale="none"),
        total_correlation(np.c_[x, y], k=5, alpha=0, scale="none"),
        total_correlation(np.c_[x, y], k=5, alpha=0.25, scale="none"),
        total_correlation(np.c_[x, w, z], k=8, alpha=0.25, scale="none"),
    ]
    expected = list(reference("biaxial")["estimators"]["values"].values())
    errors = np.subtract([each.value for each in found], expected)
    below("KSG and LNC against reference values, in nats", errors, 1e-5)


@pytest.mark.parametrize("method", ["ksg", "lnc"])
@pytest.mark.parametrize("rho", [0, 0.6, 0.9, 0.999])
def test_normal_pairs_in_any_units(rho, method):
    x, y = correlated(rho)
    found = fp.mutual_information(1e-6 * x, 1e9 * y, method=method)
    assert found.value == pytest.approx(-np.log(1 - rho**2) / 2, abs=0.05)
    assert found.resolved


def test_conditional_information(reference):
    a, b, w = np.random.default_rng(0).standard_normal((3, 10_000))
    exact = reference("biaxial")["gaussian_checks"]["cmi"]["I(A;B|Z)"]
    assert fp.mutual_information(a, b, given=a + b + w / 2).value == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize("rho", [0, 0.8])
def test_errors_hold(rho):
    found = [fp.mutual_information(*correlated(rho, 1000, seed)) for seed in range(100)]
    assert sum(abs(f.value + np.log(1 - rho**2) / 2) <= f.error for f in found) >= 92


def test_ties_constants_and_heavy_tails():
    rng = np.random.default_rng(0)
    die, other = rng.integers(6, size=(2, 5000))
    assert fp.mutual_information(die, die).value == pytest.approx(np.log(6), abs=0.06)
    assert fp.mutual_information(die, other).value == pytest.approx(0, abs=0.03)
    x, y = correlated(0.9)
    for changed in (y.round(1), np.c_[y, np.full_like(y, 0.1)], np.exp(4 * y)):
        assert fp.mutual_information(x, changed).value == pytest.approx(0.830, abs=0.04)
    assert fp.mutual_information(x, np.ones_like(x)).value == 0


def test_modes_of_mere_noise_are_not_inflated():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal(5000), 0.1 * rng.standard_normal((5000, 8))
    y[:, 0] += x
    exact = np.log(101) / 2
    assert abs(fp.mutual_information(x, y).value - exact) < 0.6
    with pytest.warns(UnresolvedInformation):
        assert fp.mutual_information(x, y, scale="columns").value < exact - 1


def test_noise_free_outputs_are_said_to_be_unresolved():
    x = np.random.default_rng(0).random((3000, 2))
    with pytest.warns(UnresolvedInformation, match="lower bound"):
        found = fp.mutual_information(x[:, 0], np.c_[x.sum(axis=1), x[:, 0] ** 2 - x[:, 1]])
    assert not found.resolved
    assert str(found).startswith("at least")


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((np.arange(9), np.arange(8)), {}, "rows must agree"),
        (([1, 2, np.nan] * 5, range(15)), {}, "first at index 2"),
        ((["a"] * 9, range(9)), {}, "must be numbers"),
        (([1, 2], [3, 4]), {}, "too few"),
        ((range(99), range(99)), {"method": "lnc", "k": 2}, "more neighbours than columns"),
        ((range(99), range(99)), {"method": "kgs"}, "Did you mean 'ksg'"),
    ],
)
def test_bad_input_is_named(arguments, options, cause):
    with pytest.raises(fp.InputError, match=cause):
        fp.mutual_information(*arguments, **options)


@given(st.integers(5, 600), st.integers(1, 8), st.integers(0, 9))
def test_the_tree_agrees_with_all_distances(count, dimension, seed):
    points = np.random.default_rng(seed).standard_normal((count, dimension)).round(1)
    distances = spatial.distance.cdist(points, points, "chebyshev")
    assert np.array_equal(Tree(points).nearest(4)[0], np.sort(distances)[:, 1:5])
    radii = np.sort(distances)[:, count // 2] + 0.1 * (np.arange(count) % 2) + 1e-300
    assert np.array_equal(count_within(points, radii), np.sum(distances < radii[:, None], 1) - 1)


@pytest.mark.filterwarnings("ignore::femphys.design.mutual.UnresolvedInformation")
@pytest.mark.parametrize("tree_cost", [0, 1e9], ids=["one by one", "together"])
def test_the_sweep_equals_single_estimates(tree_cost, monkeypatch):
    monkeypatch.setattr("femphys.design.mutual.sweep._TREE_COST", tree_cost)
    rng = np.random.default_rng(0)
    x = rng.random((400, 3))
    outputs = {
        c: np.sin(x @ rng.normal(size=(3, 2))) + 0.05 * rng.normal(size=(400, 2)) for c in "abcd"
    }
    designs = [d for size in (1, 2, 3) for d in itertools.combinations(outputs, size)]
    swept = mutual_information_sweep(dict(zip("pqr", x.T, strict=True)), outputs, designs)
    for row, design in enumerate(designs):
        z = np.hstack([outputs[name] for name in design])
        about = fp.mutual_information(x[:, 1], z, scale="columns")
        between = fp.mutual_information(x[:, 0], x[:, 2], z, scale="columns")
        assert swept.about["q"].value[row] == pytest.approx(about.value, abs=1e-10)
        assert swept.about["q"].error[row] == pytest.approx(about.error, abs=1e-8)
        assert swept.between["p", "r"].value[row] == pytest.approx(between.value, abs=1e-10)
