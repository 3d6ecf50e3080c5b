"""One file of a store: a header line, then checksummed records of one size. It only ever grows.

    femphys-runs VERSION CRC JSON\\n                 padded with spaces to a multiple of 8 bytes
    inputs, then fields or a reason, then CRC-32     little-endian float64, UTF-8, uint64

A record that was cut short or damaged fails its checksum, and counts as a run not yet made.
"""

import contextlib
import json
import os
import socket
import time
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from femphys.core.errors import InputError
from femphys.runs.outcomes import Layout, Outcome, width

FORMAT_VERSION = 1
_MAGIC = b"femphys-runs"
_REASON_BYTES = 512
_SYNC_SECONDS = 1.0


@dataclass(frozen=True)
class Header:
    inputs: Layout
    fields: Layout  # none in a file of failures
    files: dict[str, str]
    writes: list[str]

    @property
    def record_bytes(self) -> int:
        return (
            8 * width(self.inputs) + (8 * width(self.fields) if self.fields else _REASON_BYTES) + 8
        )

    def line(self) -> bytes:
        text = json.dumps(vars(self)).encode()
        line = b"%b %d %08x %b" % (_MAGIC, FORMAT_VERSION, zlib.crc32(text), text)
        return line + b" " * (7 - len(line) % 8) + b"\n"


class Reader:
    def __init__(self, path: Path, header: Header, offset: int) -> None:
        self.path, self.header, self._offset = path, header, offset
        self.count = 0  # the records seen so far

    @classmethod
    def open(cls, path: Path) -> "Reader | None":
        """None if the header is not whole."""
        with path.open("rb") as stream:
            line = stream.readline(2**26)
        magic, version, checksum, text = [*line.rstrip().split(b" ", 3), b"", b"", b""][:4]
        if magic != _MAGIC or not version.isdigit() or not line.endswith(b"\n"):
            return None
        if int(version) > FORMAT_VERSION:
            raise InputError(
                f"{path} is in format {int(version)} of the store, and this femphys reads up to "
                f"format {FORMAT_VERSION}. Upgrade femphys, or use another folder."
            )
        if checksum != b"%08x" % zlib.crc32(text):
            return None
        entries = json.loads(text)
        inputs, fields = (
            tuple((name, tuple(shape)) for name, shape in entries[key])
            for key in ("inputs", "fields")
        )
        return cls(path, Header(inputs, fields, entries["files"], entries["writes"]), len(line))

    def new_inputs(self) -> np.ndarray:
        """The inputs of the records that have come since the last call, unchecked."""
        size, columns = self.header.record_bytes, width(self.header.inputs)
        start = self._offset + self.count * size
        count = (self.path.stat().st_size - start) // size
        if count <= 0:
            return np.empty((0, columns))
        self.count += count
        return np.memmap(self.path, "<f8", "r", start, (count, size // 8))[:, :columns]

    def read(self, numbers: list[int]) -> Iterator[tuple[bytes, Outcome]]:
        """The inputs and the outcome of each of these records that is sound."""
        size, fields = self.header.record_bytes, self.header.fields
        split = 8 * width(self.header.inputs)
        with self.path.open("rb") as stream:
            for number in numbers:
                stream.seek(self._offset + number * size)
                record = stream.read(size)
                if len(record) == size and record[-8:] == _checksum(record[:-8]):
                    body = record[split:-8]
                    reason = "" if fields else body.rstrip(b"\0").decode(errors="ignore")
                    yield record[:split], Outcome(fields, body if fields else b"", reason)


class Writer:
    """A new file that nobody else writes to, so it needs no lock."""

    def __init__(self, folder: Path, header: Header) -> None:
        # Names sort by age, so that a newer record of a point is read after an older one.
        name = f"{time.time_ns():020d}-{socket.gethostname()[:40]}-{uuid.uuid4().hex[:12]}.runs"
        self._stream = (folder / name).open("xb", buffering=0)
        self._synced = 0.0
        try:
            self._write(header.line())
            for parent in (folder, folder.parent):
                _sync_names(parent)
        except BaseException:
            self._stream.close()
            raise

    def append(self, runs: list[tuple[bytes, Outcome]]) -> None:
        records = []
        for inputs, outcome in runs:
            reason = outcome.reason.encode(errors="replace")[:_REASON_BYTES]
            record = inputs + (
                outcome.values if outcome.layout else reason.ljust(_REASON_BYTES, b"\0")
            )
            records += [record, _checksum(record)]
        self._write(b"".join(records))
        # A write survives the process. Surviving the machine costs too much for every quick run.
        if time.monotonic() > self._synced + _SYNC_SECONDS:
            os.fsync(self._stream.fileno())
            self._synced = time.monotonic()

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._stream.write(rest) :]

    def close(self) -> None:
        with self._stream:
            os.fsync(self._stream.fileno())


def _sync_names(folder: Path) -> None:
    """Syncing a file does not make its name survive the machine. Some file systems refuse this."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(8, "little")
