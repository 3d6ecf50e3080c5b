"""Finished runs on disk: a folder for each model, and in it files that each have one writer."""

import contextlib
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from femphys.core.errors import FemphysError
from femphys.runs.identity import Identity
from femphys.runs.outcomes import Layout, Outcome, Used, is_sound
from femphys.runs.storage.records import Header, Reader, Writer

_RESCAN_SECONDS = 2.0  # how soon the runs of another job are seen
_HASHED_VALUES = 2**16  # at a time
_MOST_WRITERS = 32
_NUMBER_BITS = 40  # an entry of the index is a file's position, and a record's number in it


class Store:
    def __init__(self, root: Path, identity: Identity) -> None:
        self._root, self._identity = root, identity
        self.folder = root / identity.digest
        self._writers: dict[tuple, Writer] = {}
        self._seen: set[Path] = set()
        self._readers: list[Reader] = []
        self._hashes, self._entries = np.empty(0, np.uint64), np.empty(0, np.int64)
        self._next_scan = 0.0

    @contextlib.contextmanager
    def _errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FemphysError(
                f"The store {self._root} cannot be {verb}: {error.strerror}. "
                "The runs that it holds are safe. Mend that and run again to resume."
            ) from None

    def prepare(self) -> None:
        """Find out before a run, not after it, that it could not be saved."""
        if not self._writers:
            with self._errors("written"):
                self.folder.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryFile(dir=self.folder, buffering=0) as probe:
                    probe.write(b"\n")

    def find(self, inputs: Layout, rows: np.ndarray) -> dict[bytes, Outcome]:
        """The stored outcomes of these rows, by each row's bytes."""
        with self._errors("read"):
            if time.monotonic() >= self._next_scan:
                self._scan()
            if not len(self._hashes):
                return {}
            hashes = _hash_rows(rows)
            low, high = (
                self._hashes.searchsorted(hashes),
                self._hashes.searchsorted(hashes, "right"),
            )
            counts = high - low
            if not counts.any():
                return {}
            places = np.repeat(high - np.cumsum(counts), counts) + np.arange(counts.sum())
            entries = np.unique(self._entries[places])
            files, numbers = np.divmod(entries, 2**_NUMBER_BITS)
            found: dict[bytes, Outcome] = {}
            for file in np.unique(files).tolist():
                reader = self._readers[file]
                if reader.header.inputs == inputs and self._identity.fits(reader.header.files):
                    for key, outcome in reader.read(numbers[files == file].tolist()):
                        if key not in found or is_sound(outcome) or not is_sound(found[key]):
                            found[key] = outcome
            return found

    def _scan(self) -> None:
        start = time.monotonic()
        for path in sorted({*self.folder.glob("*.runs")} - self._seen):
            if reader := Reader.open(path):
                self._seen.add(path)
                self._readers.append(reader)
                self._identity.writes.update(reader.header.writes)
        hashes, entries = [self._hashes], [self._entries]
        for file, reader in enumerate(self._readers):
            first = (file << _NUMBER_BITS) + reader.count
            if len(rows := reader.new_inputs()):
                hashes.append(_hash_rows(rows))
                entries.append(first + np.arange(len(rows)))
        if len(hashes) > 1:
            self._hashes = np.concatenate(hashes)
            order = np.argsort(self._hashes)
            self._hashes, self._entries = self._hashes[order], np.concatenate(entries)[order]
        self._next_scan = start + max(_RESCAN_SECONDS, 50 * (time.monotonic() - start))

    def add(self, inputs: Layout, runs: dict[bytes, Outcome], used: Used) -> None:
        changed = self._identity.look_again() | self._identity.learn(used.read)
        if changed or len(self._writers) > _MOST_WRITERS:
            self.close()
        files, by_fields = self._identity.of_one_run(used.opened), defaultdict(list)
        for run in runs.items():
            by_fields[run[1].layout].append(run)
        with self._errors("written"):
            for fields, alike in by_fields.items():
                # Taken out while it writes: after a torn record, a file must never grow again.
                kind = (inputs, fields, frozenset(files.items()))
                writer = self._writers.pop(kind, None) or self._writer(inputs, fields, files)
                try:
                    writer.append(alike)
                except BaseException:
                    with contextlib.suppress(OSError):
                        writer.close()
                    raise
                self._writers[kind] = writer

    def _writer(self, inputs: Layout, fields: Layout, files: dict[str, str]) -> Writer:
        self.folder.mkdir(parents=True, exist_ok=True)
        return Writer(self.folder, Header(inputs, fields, files, sorted(self._identity.writes)))

    def close(self) -> None:
        with self._errors("written"):
            while self._writers:
                self._writers.popitem()[1].close()


def _hash_rows(rows: np.ndarray) -> np.ndarray:
    """64 bits for each row. They are never stored, and equal ones are told apart on reading."""
    hashes = np.empty(len(rows), np.uint64)
    odd = (2 * np.arange(rows.shape[1], dtype=np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    step = max(1, _HASHED_VALUES // max(1, rows.shape[1]))
    for start in range(0, len(rows), step):
        bits = np.array(rows[start : start + step].T, order="C").view(np.uint64)
        for _ in range(2):
            bits ^= bits >> 32
            bits *= odd[:, None]
        hashes[start : start + step] = bits.sum(axis=0)
    return hashes
