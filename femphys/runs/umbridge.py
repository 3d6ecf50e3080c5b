"""A model on an UM-Bridge server, reached over HTTP in version 1.0 of that protocol."""

import functools
import http.client
import inspect
import itertools
import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar
from urllib.parse import urlsplit

import numpy as np

from femphys.core.errors import FemphysError, InputError, unknown_name
from femphys.core.model import of_instances
from femphys.runs.engines.calls import signature_of
from femphys.runs.options import check_count, check_timeout
from femphys.runs.outcomes import Fields, Layout, Mishap, unpacked, width

_CONNECT_SECONDS = 10.0
_BARE_WORDS = re.compile(rb"(?<=[\[, ])-?(?:nan|inf)(?=[\], ])")  # as the reference server writes


class _Late(Mishap):
    """A time-out. It does not end the run on the server."""


def _exchange(url: str, route: str, body: Any, timeout: float | None) -> tuple[int, bytes]:
    try:
        parts = urlsplit(url)
        kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
        connection = kind[parts.scheme](parts.hostname or "", parts.port, timeout=_CONNECT_SECONDS)
    except (AttributeError, KeyError, ValueError, http.client.InvalidURL):
        raise InputError(f"{url!r} is not an address such as http://localhost:4242.") from None
    try:
        try:
            connection.connect()
        except TimeoutError:
            raise ConnectionError("no connection in time") from None
        connection.sock.settimeout(None if timeout == math.inf else timeout)
        data = None if body is None else json.dumps(body, allow_nan=False).encode()
        path, headers = f"{parts.path.rstrip('/')}/{route}", {"Content-Type": "application/json"}
        connection.request("GET" if body is None else "POST", path, data, headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def _request(
    url: str, route: str, body: Any = None, timeout: float | None = 60, retries: int = 0
) -> dict[str, Any]:
    """A server's answer. A server that is gone says nothing about a point, so it ends the study."""
    for attempt in range(retries + 1):
        time.sleep(min(0.25 * 2**attempt, 30) if attempt else 0)
        try:
            status, text = _exchange(url, route, body, timeout)
        except TimeoutError:
            raise _Late(f"{url} gave no answer within the timeout of {timeout:g} s.") from None
        except (OSError, http.client.HTTPException) as error:
            problem = str(error)
            continue
        if status not in (429, 502, 503, 504):
            return _answer(url, status, text)
        problem = f"status {status}"
    raise FemphysError(f"The UM-Bridge server at {url} cannot be reached: {problem}")


def _answer(url: str, status: int, text: bytes) -> dict[str, Any]:
    try:
        answer = json.loads(_BARE_WORDS.sub(b"null", text))
    except ValueError:
        answer = None
    if status == 200 and isinstance(answer, dict) and "error" not in answer:
        return answer
    error = answer.get("error") if isinstance(answer, dict) else None
    error = error if isinstance(error, dict) else {}
    said = error.get("message") or " ".join(text[:200].decode(errors="replace").split())
    raise (Mishap if status >= 500 else InputError)(f"{url} answered with status {status}: {said}")


@dataclass(frozen=True)
class _Interface:
    name: str
    parameters: list[str]
    input_sizes: list[int]
    fields: Layout


@dataclass(frozen=True, eq=False)
class UMBridge:
    """`parameters` name the server's inputs in order, and `fields` its output vectors.

    Fields given with shapes, as in {"u": (7, 2), "flow": 2}, may also cut one vector into several.
    A server can change unseen, so its runs are stored only under a stated `version`.
    """

    url: str
    parameters: Sequence[str] | None = None
    fields: Sequence[str] | Mapping[str, int | Sequence[int]] | None = None
    name: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    version: str | None = None
    timeout: float | None = None
    retries: int = 2
    units: Mapping[str, str] = field(default_factory=dict)

    expensive: ClassVar[bool] = True
    cores: ClassVar[float] = math.inf  # this machine's say nothing of what the server can take

    def __post_init__(self) -> None:
        check_timeout(self.timeout)
        check_count("retries", self.retries, least=0)
        if isinstance(self.parameters, str) or isinstance(self.fields, str):
            raise InputError("parameters and fields are lists of names.")
        _ = self._interface  # a mismatch shows now, and not at the first run

    @staticmethod
    def describes_itself(url: str) -> bool:
        """Whether the server names its parameters and fields, as `femphys serve` does."""
        return "femphys" in _request(url, "Info")

    @functools.cached_property
    def _interface(self) -> _Interface:
        info = _request(self.url, "Info", retries=self.retries)
        if info.get("protocolVersion") != 1.0 or not info.get("models"):
            raise InputError(f"{self.url} offers no model in version 1.0 of UM-Bridge.")
        name = self.name or (info["models"][0] if len(info["models"]) == 1 else "")
        if name not in info["models"]:
            raise unknown_name("model of the server:", name, info["models"])
        told = info.get("femphys", {})
        parameters = list(self.parameters or told.get("parameters", ()))
        question = {"name": name, "config": dict(self.config)}
        inputs = _request(self.url, "InputSizes", question)["inputSizes"]
        if len(parameters) != sum(inputs):
            raise InputError(
                f"The server takes {sum(inputs)} values, so `parameters` must name as many, in its "
                f"order. It has {len(parameters)}: {', '.join(parameters) or 'none'}."
            )
        if sorted(parameters) == sorted(told.get("parameters", ())):
            parameters = told["parameters"]
        outputs = _request(self.url, "OutputSizes", question)["outputSizes"]
        return _Interface(name, parameters, inputs, self._layout(told.get("fields", {}), outputs))

    def _layout(self, told: dict[str, list[int]], sizes: list[int]) -> Layout:
        fields: Any = self.fields or told
        if told and {*fields} <= {*told}:  # the server knows their order
            shapes = fields if isinstance(fields, Mapping) else {}
            fields = {name: shapes.get(name, shape) for name, shape in told.items()}
        if isinstance(fields, Mapping):
            layout = tuple(
                (k, tuple(np.array(v, int, ndmin=1).tolist())) for k, v in fields.items()
            )
        else:
            layout = tuple((name, (size,)) for name, size in zip(fields, sizes, strict=False))
        if len(layout) != len(fields) or width(layout) != sum(sizes):
            raise InputError(
                f"The server gives vectors of the sizes {sizes}. `fields` must name each, or give "
                f"shapes that add up to {sum(sizes)} values, which {fields or 'nothing'} does not."
            )
        ours = set(itertools.accumulate(width((entry,)) for entry in layout))
        theirs = set(itertools.accumulate(sizes))
        if not (ours <= theirs or theirs <= ours):
            raise InputError(
                f"The server gives vectors of the sizes {sizes}, and {fields} would cut across "
                "them. List the fields in the server's order."
            )
        return layout

    @of_instances
    def __signature__(self) -> inspect.Signature:
        return signature_of(self._interface.parameters)

    @property
    def storable(self) -> bool:
        return self.version is not None

    def store_identity(self) -> Any:
        """Not the address: a server on a cluster has another in each job."""
        config = json.dumps(dict(self.config), sort_keys=True)
        return repr([self.version, vars(self._interface), config]).encode()

    def __call__(self, /, **values: Any) -> Fields:
        interface = self._interface
        flat = np.array([values[name] for name in interface.parameters], dtype=float)
        vectors = [part.tolist() for part in np.split(flat, np.cumsum(interface.input_sizes)[:-1])]
        question = {"name": interface.name, "input": vectors, "config": dict(self.config)}
        was_late = vars(self).pop("_was_late", False)
        try:
            answer = _request(self.url, "Evaluate", question, self.timeout, self.retries)
        except _Late:
            if was_late:  # or every later point would count as failed
                raise FemphysError(
                    f"{self.url} has timed out twice in a row, so it may still be busy with an "
                    "earlier run. Restart it, or set a longer timeout."
                ) from None
            vars(self)["_was_late"] = True
            raise
        row = np.array([value for vector in answer["output"] for value in vector], dtype=float)
        if len(row) != width(interface.fields):
            raise Mishap(f"{self.url} gave {len(row)} values, not {width(interface.fields)}.")
        return {name: value[0] for name, value in unpacked(interface.fields, row[None]).items()}
