"""The store's files: what is kept, what survives damage, and the format."""

import struct
import zlib

import numpy as np
import pytest
from scipy import stats

import femphys as fp
from femphys.runs import RunCounts, Runs, run_once
from femphys.runs.storage.records import Reader


def model(a, b=1.0):
    if a == -1:
        raise fp.RunFailed("diverged")
    if a == -2:
        raise MemoryError
    return {"y": [a * b, np.nan if a == -3 else 1]}


def test_a_rerun_costs_only_what_is_new_or_may_have_been_bad_luck(run, tmp_path):
    first, _ = run(model, [1, 2, -1, -2, -3], store=tmp_path)
    second, runs = run(model, [1, 2, -1, -2, -3, 3], store=tmp_path)
    np.testing.assert_array_equal(first["y"], second["y"][:5])
    assert runs.counts == RunCounts(new=2, reused=4, failed=3)
    assert runs.failures[0].reason == "diverged"


def test_a_point_is_the_same_under_any_prior(run, tmp_path):
    run(model, [1, 2], {"b": 3}, store=tmp_path)
    with Runs(model, {"b": stats.norm(), "a": stats.norm()}, store=tmp_path) as runs:
        assert runs([[3, 2], [2, 3]])["y"][:, 0].tolist() == [6, 6]
    assert runs.counts == RunCounts(new=1, reused=1)
    with Runs(model, store=tmp_path) as runs:
        run_once(runs, {"a": 1, "b": 3})
    assert runs.total.new == 0


def test_any_damage_costs_runs_and_never_a_wrong_value(run, tmp_path):
    rng, values = np.random.default_rng(0), np.arange(20.0)
    run(model, values, store=tmp_path)
    (path,) = tmp_path.glob("*/*.runs")
    whole = path.read_bytes()
    for at in rng.integers(len(whole), size=12):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            for other in tmp_path.glob("*/*.runs"):
                other.unlink()
            path.write_bytes(damaged)
            fields, runs = run(model, values, store=tmp_path)
            assert fields["y"].tolist() == [[value, 1] for value in values]
            assert runs.counts.new <= (20 if at < whole.index(b"\n") + 1 else 20 - at // 200)


def test_two_jobs_share_a_store_without_sharing_a_file(run, tmp_path):
    prior = {"a": stats.norm()}
    with Runs(model, prior, store=tmp_path) as one, Runs(model, prior, store=tmp_path) as other:
        for value in range(5):
            one([[value]]), other([[value + 10]])
    assert len(list(tmp_path.glob("*/*.runs"))) == 2
    assert run(model, [*range(5), *range(10, 15)], store=tmp_path)[1].counts.new == 0


def test_output_that_was_cut_short_gets_another_try(run, tmp_path, monkeypatch):
    def solver(a):
        import os

        return {"y": [a] * (1 if a == 2 and "DISK_IS_FULL" in os.environ else 3)}

    monkeypatch.setenv("DISK_IS_FULL", "")
    assert run(solver, [1, 2, 3], store=tmp_path)[1].counts == RunCounts(new=3, failed=1)
    monkeypatch.delenv("DISK_IS_FULL")
    assert run(solver, [1, 2, 3], store=tmp_path)[1].counts == RunCounts(new=1, reused=2)
    assert run(solver, [1, 2, 3], store=tmp_path)[1].counts == RunCounts(reused=3)


def test_only_an_expensive_vectorised_model_is_stored(run, tmp_path):
    arrays = fp.vectorised(lambda a: {"y": 2 * a})
    run(arrays, range(50), store=tmp_path)
    assert not list(tmp_path.iterdir())
    arrays.expensive = True
    run(arrays, range(50), store=tmp_path)
    fields, runs = run(arrays, range(100), store=tmp_path)
    assert (fields["y"].tolist(), runs.counts.new) == (list(range(0, 200, 2)), 50)


def test_format_1_opens_and_a_later_one_is_refused(tmp_path):
    """The bytes are made here as the manual describes them."""
    text = b'{"inputs": [["a", []]], "fields": [["y", [2]]], "files": {}, "writes": []}'
    record = struct.pack("<3d", 1.5, 2.5, 3.5)
    rest = b" %08x %b\n" % (zlib.crc32(text), text) + record + struct.pack("<Q", zlib.crc32(record))
    path = tmp_path / "old.runs"
    path.write_bytes(b"femphys-runs 1" + rest)
    reader = Reader.open(path)
    assert reader.new_inputs().tolist() == [[1.5]]
    assert [outcome.values for _, outcome in reader.read([0])] == [record[8:]]
    path.write_bytes(b"femphys-runs 2" + rest)
    with pytest.raises(fp.InputError, match="Upgrade"):
        Reader.open(path)


def test_a_store_that_cannot_be_written_is_found_before_any_run(run, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(fp.FemphysError, match="cannot be written"):
        run(lambda a: 1 / 0, [1], store=tmp_path / "file")
