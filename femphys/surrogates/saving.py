"""A surrogate's file: NumPy arrays and a JSON header in one zip archive. It holds no code."""

import dataclasses
import io
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from femphys.core.distributions import Marginal
from femphys.core.errors import InputError
from femphys.surrogates.box import Box
from femphys.surrogates.network import FittedNetwork
from femphys.surrogates.process import FittedProcess
from femphys.surrogates.projection import Projection
from femphys.surrogates.surrogate import Evidence, Surrogate

_FORMAT, _VERSION = "femphys surrogate", 2
_KINDS: dict[str, Any] = {"process": FittedProcess, "network": FittedNetwork}
_OPTIONAL: dict[str, Any] = {"projection": Projection, "evidence": Evidence}


def save_surrogate(surrogate: Surrogate, path: Path) -> None:
    header = {
        "format": _FORMAT,
        "version": _VERSION,
        "description": surrogate.description,
        "output": surrogate.output,
        "inputs": surrogate.inputs,
        "notes": surrogate.notes,
        "stretch": surrogate.stretch,
        "units": dict(surrogate.box.units),
        "parts": [n for part in surrogate.parts for n in _KINDS if isinstance(part, _KINDS[n])],
        "prior": surrogate.prior and {n: _plain(surrogate.prior.get(n)) for n in surrogate.inputs},
    }
    pieces = [
        *enumerate(surrogate.parts),
        *((name, getattr(surrogate, name)) for name in _OPTIONAL),
    ]
    arrays: dict[str, Any] = {
        f"{key}.{field.name}": getattr(piece, field.name)
        for key, piece in pieces
        for field in (dataclasses.fields(piece) if piece else ())
    }
    box, content = surrogate.box, io.BytesIO()
    arrays |= {"lower": box.lower, "upper": box.upper, "points": surrogate.x}
    np.savez_compressed(content, header=json.dumps(header), **arrays)
    partial = path.with_name(path.name + ".partial")
    try:
        partial.write_bytes(content.getvalue())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def load_surrogate(path: str | Path) -> Surrogate:
    """Read what `Surrogate.save` wrote."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    try:
        arrays = dict(np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False))
        header = json.loads(arrays["header"].item())
        if header["format"] == _FORMAT and header["version"] <= _VERSION:
            return _assembled(header, arrays)
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a saved surrogate, or is damaged: {error}") from None
    raise InputError(f"{path} is not in a format that this femphys knows. Upgrade femphys.")


def _assembled(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Surrogate:
    def piece(key: object, kind: Any) -> Any:
        return kind(*(arrays[f"{key}.{field.name}"][()] for field in dataclasses.fields(kind)))

    saved = {name.partition(".")[0] for name in arrays}
    return Surrogate(
        header["description"],
        header["output"],
        Box(tuple(header["inputs"]), arrays["lower"], arrays["upper"], header.get("units", {})),
        tuple(piece(at, _KINDS[name]) for at, name in enumerate(header["parts"])),
        arrays["points"],
        header["prior"] and {name: _frozen(entry) for name, entry in header["prior"].items()},
        tuple(header["notes"]),
        stretch=header.get("stretch", 1.0),
        **{name: piece(name, kind) for name, kind in _OPTIONAL.items() if name in saved},
    )


def _plain(distribution: Any) -> dict[str, Any] | None:
    """One of SciPy's named distributions as its name and numbers. Any other cannot be saved."""
    generator = getattr(distribution, "dist", None)
    named = getattr(stats, getattr(generator, "name", ""), None)
    if generator is None or type(named) is not type(generator):
        return None
    arguments = Marginal("", distribution).arguments
    return {"family": generator.name, "arguments": {k: float(v) for k, v in arguments.items()}}


def _frozen(entry: dict[str, Any] | None) -> Any:
    family = entry and getattr(stats, entry["family"], None)
    return (
        family(**entry["arguments"]) if entry and isinstance(family, stats.rv_continuous) else None
    )
