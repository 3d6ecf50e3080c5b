"""Both directions against the `umbridge` package, the protocol's reference."""

import socket
import subprocess
import sys

import numpy as np
import pytest
import umbridge

import femphys as fp
from femphys.runs import run_once
from femphys.runs.umbridge import UMBridge

THEIRS = """
import functools, sys, time, umbridge
from aiohttp import web
web.run_app = functools.partial(web.run_app, host="127.0.0.1", print=lambda _: print(flush=True))
class Model(umbridge.Model):
    def get_input_sizes(self, config): return [1, 1]
    def get_output_sizes(self, config): return [2, 1]
    def supports_evaluate(self): return True
    def __call__(self, vectors, config):
        (a,), (b,) = vectors
        time.sleep(a == 9)
        return [[a, float("nan") if a < 0 else b / a], [config.get("k", 0)]]
umbridge.serve_models([Model("forward")], int(sys.argv[1]), max_workers=2)
"""
OURS = """
import sys
from femphys.runs.serve import serve
def model(a, b, c):
    return {"y": [[a, b], [c, float("inf") if a < 0 else 0]], "z": a * b}
serve(model, {"b": 1, "a": 1}, {"c": 7}, port=int(sys.argv[1]), ready=lambda _: print(flush=True))
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def started(source):
    port = free_port()
    with subprocess.Popen([sys.executable, "-c", source, str(port)], stdout=subprocess.PIPE) as job:
        try:
            assert job.stdout.readline()
            yield f"http://127.0.0.1:{port}"
        finally:
            job.kill()


@pytest.fixture(scope="module")
def theirs():
    yield from started(THEIRS)


@pytest.fixture(scope="module")
def ours():
    yield from started(OURS)


def test_their_server(run, theirs):
    model = UMBridge(theirs, ["a", "b"], ["y", "k"], config={"k": 5}, timeout=0.8)
    fields, runs = run(model, [2, -1, 0, 9], {"b": 3})
    np.testing.assert_array_equal(fields["y"][:2], [[2, 1.5], [-1, np.nan]])
    assert fields["k"][0] == [5]
    words = ["NaN", "status 500", "timeout"]
    assert all(word in f.reason for word, f in zip(words, runs.failures, strict=True))
    with pytest.raises(fp.InputError, match="takes 2 values"):
        UMBridge(theirs, ["a"], ["y", "k"])
    with pytest.raises(fp.InputError, match=r"sizes \[2, 1\]"):
        UMBridge(theirs, ["a", "b"], ["y"])


def test_runs_are_stored_only_under_a_version(run, theirs, tmp_path):
    models = [
        UMBridge(theirs, ["a", "b"], {"y": 3}, version=v) for v in (None, None, "1", "1", "2")
    ]
    new = [run(model, [1], {"b": 1}, store=tmp_path)[1].counts.new for model in models]
    assert new == [1, 1, 1, 0, 1]


def test_their_client(ours):
    model = umbridge.HTTPModel(ours, "forward")
    assert (model.get_input_sizes(), model.get_output_sizes()) == ([2], [4, 1])
    assert model([[3, 2]]) == [[2, 3, 7, 0], [6]]
    with pytest.raises(Exception, match=r"ModelFailed.*infinity"):
        model([[3, -2]])
    for bad in ([[1]], [[1, "2"]], [[1], [2]]):
        with pytest.raises(Exception, match="InvalidInput"):
            model(bad)


def test_our_server_names_its_parameters_and_shapes(ours):
    assert run_once(UMBridge(ours), {"a": 2, "b": 3})["y"].tolist() == [[2, 3], [7, 0]]


def test_a_server_that_is_gone_is_no_failed_run():
    with socket.socket() as closed, pytest.raises(fp.FemphysError, match="cannot be reached") as e:
        closed.bind(("127.0.0.1", 0))
        UMBridge(f"http://127.0.0.1:{closed.getsockname()[1]}", retries=0)
    assert not isinstance(e.value, fp.RunFailed)


def test_fields_in_another_order_than_the_servers_are_never_mixed_up(ours, theirs):
    shapes = {name: value.shape for name, value in UMBridge(ours)(a=2, b=3).items()}
    turned = UMBridge(ours, fields=dict(reversed(shapes.items())))
    assert turned(a=2, b=3)["y"].tolist() == [[2, 3], [7, 0]]
    with pytest.raises(fp.InputError, match="cut across"):
        UMBridge(theirs, ["a", "b"], {"k": 1, "y": 2})


def test_a_second_timeout_in_a_row_stops_the_analysis(theirs):
    model = UMBridge(theirs, ["a", "b"], ["y", "k"], timeout=0.1)
    with pytest.raises(fp.RunFailed, match="timeout"):
        model(a=9, b=3)
    with pytest.raises(fp.FemphysError, match="twice in a row"):
        model(a=9, b=3)
