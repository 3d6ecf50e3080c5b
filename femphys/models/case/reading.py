"""What the keys of a case need to know while it is read, and what they note on the way."""

import contextvars
import difflib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from femphys.core.errors import InputError
from femphys.models.case.units import Units

MADE = "made:"


@dataclass
class Reading:
    folder: Path
    units: Units
    parameters: dict[str, float]
    made: Path | None = None  # the folder that [make] has filled
    files: list[Path] = field(default_factory=list)
    used: set[str] = field(default_factory=set)  # the parameters that formulas name
    shaping: set[str] = field(default_factory=set)  # those that change the mesh, trees or steps
    bare: list[tuple[str, str]] = field(default_factory=list)  # a key, and a name in its unit
    bounded: list[tuple[str, Any, Any]] = field(default_factory=list)  # a key, formula and range

    def file(self, name: str) -> Path:
        """A file that the case names, which from now on counts among its inputs."""
        if not name.startswith(MADE):
            path = self.folder / Path(name.replace("\\", "/")).expanduser()
        elif self.made:
            path = self.made / name.removeprefix(MADE)
        else:
            raise InputError(f"{name} needs a [make] table that writes it.")
        if not path.exists():
            beside = [entry.name for entry in path.parent.glob("*")]
            near = difflib.get_close_matches(path.name, beside, n=1, cutoff=0.75)
            raise InputError(
                f"There is no file {path}.{f' Did you mean {near[0]!r}?' if near else ''}"
            )
        self.files.append(path)
        return path


current: contextvars.ContextVar[Reading] = contextvars.ContextVar("the case being read")
