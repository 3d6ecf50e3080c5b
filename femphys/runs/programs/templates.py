"""Placeholders in a program's input: {{name}} or {{name:format}}. Other bytes stay as they are."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from femphys.core.errors import InputError

_PLACEHOLDER = re.compile(rb"\{\{ *([A-Za-z_\x80-\xff][\w\x80-\xff]*) *(?::([^{}\r\n]*?) *)?\}\}")


def read(path: Path) -> bytes:
    try:
        text = path.read_bytes()
    except OSError as error:
        raise InputError(f"The template {path} cannot be read: {error.strerror}.") from None
    if not _PLACEHOLDER.search(text):
        wide = json.detect_encoding(text).startswith(("utf-16", "utf-32"))
        mend = "Save it as UTF-8." if wide else "List it under `files` if it needs none."
        raise InputError(f"The template {path} has no placeholder such as {{{{young}}}}. {mend}")
    return text


def names(text: bytes) -> list[str]:
    found = [match[1].decode(errors="replace") for match in _PLACEHOLDER.finditer(text)]
    fill(text, dict.fromkeys(found, 1.0))  # a bad format shows before any run
    return found


def fill(text: bytes, values: Mapping[str, Any]) -> bytes:
    """Numbers keep all their digits unless a format says otherwise. An array's are spaced out."""

    def replacement(match: re.Match[bytes]) -> bytes:
        name, style = (part.decode(errors="replace") for part in match.groups(b""))
        if name not in values:
            raise InputError(f"The placeholder {{{{{name}}}}} has no parameter of that name.")
        numbers = np.ravel(values[name]).tolist()
        try:
            whole = style.endswith("d")
            return " ".join(format(round(x) if whole else x, style) for x in numbers).encode()
        except ValueError:
            raise InputError(f"{style!r} after {name!r} is no format, such as 10.4e.") from None

    return _PLACEHOLDER.sub(replacement, text)
