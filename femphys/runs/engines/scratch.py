"""Runs side by side must not use the same scratch file, or one would read another's numbers."""

import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from femphys.core.model import Model
from femphys.runs import ranks
from femphys.runs.dependencies.named_files import named_paths
from femphys.runs.engines.calls import Call, has_own_folder


class Scratch:
    """An engine keeps no run that used files until it has compared it with those beside it."""

    def __init__(self, model: Model, side_by_side: bool) -> None:
        self._watched = side_by_side and not has_own_folder(model)
        self._named = named_paths(model) if self._watched else ()
        self._in_doubt = True

    def watch(self, call: Call) -> Call:
        if not self._watched:
            return call
        concerns = replace(call.concerns, scratch=self._in_doubt, named=self._named)
        return replace(call, concerns=concerns)

    def is_shared(self, by_process: Iterable[Iterable[str]]) -> bool:
        """Whether two have used the same file. If so, runs must go one at a time from now on."""
        used = [paths for paths in map(set, by_process) if paths]
        counts = Counter(path for paths in used for path in paths)
        shared = [path for path, count in counts.items() if count > 1]
        self._in_doubt &= len(used) < 2
        self._watched &= not shared
        if shared and ranks.is_first_rank():
            print(
                f"femphys: the model writes {min(shared)}, so its runs go one at a time. For "
                "parallel runs, let each write in a folder of its own, such as a "
                "tempfile.TemporaryDirectory().",
                file=sys.stderr,
                flush=True,
            )
        return bool(shared)
