"""The container of every stored format: a JSON header, flat arrays and a checksum. Never a pickle.

    "SCS\\0" | CRC-32C of the rest | header length | header | each array's bytes

The two numbers are little-endian and four bytes long.
"""

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from crc32c import crc32c

from streamcs.errors import FormatError

MAGIC = b"SCS\0"
_PREFIX = struct.Struct("<4sII")
_CHECKED_FROM = 8  # the first byte after the checksum
_ARROW = "arrow"
_TYPE_CODES = ("?", "i1", "u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8")
_DTYPES = {dtype.str: dtype for dtype in map(np.dtype, _TYPE_CODES)}
_MALFORMED = (
    ValueError,
    TypeError,
    KeyError,
    OverflowError,
    RecursionError,
    OSError,
    StopIteration,
    pa.ArrowException,
)

Head = TypeVar("Head")


class _Header(msgspec.Struct):
    format: str
    version: int
    head: msgspec.Raw
    arrays: list[tuple[str, str, list[int]]]  # each one's name, type and shape


class Stored(NamedTuple):
    """What a container of an earlier version holds. The head is as JSON has it."""

    head: Any
    arrays: dict[str, Any]


Upgrades = Mapping[int, Callable[[Stored], Stored]]  # in order, each by the last version that needs it


@dataclass(frozen=True)
class Format(Generic[Head]):
    """One kind of stored thing: its name, its latest version, its header's type, and the steps up to it."""

    name: str
    version: int
    head: type[Head]
    upgrades: Upgrades = field(default_factory=dict)

    def pack(self, head: Head, arrays: Mapping[str, Any] | None = None) -> bytes:
        """The arrays may be NumPy's or Arrow's."""
        entries = []
        bodies: list[Any] = []
        for name, array in (arrays or {}).items():
            if isinstance(array, np.ndarray):
                bodies.append(np.ascontiguousarray(array))
                entries.append((name, array.dtype.str, list(array.shape)))
            else:
                bodies.append(_arrow_bytes(array))
                entries.append((name, _ARROW, [len(bodies[-1])]))
        raw_head = msgspec.Raw(msgspec.json.encode(head))
        header = msgspec.json.encode(_Header(self.name, self.version, raw_head, entries))
        checked_parts = [struct.pack("<I", len(header)), header, *bodies]
        checksum = 0
        for checked in checked_parts:
            checksum = crc32c(checked, checksum)
        return b"".join([MAGIC, struct.pack("<I", checksum), *checked_parts])

    def unpack(self, data: bytes | None) -> tuple[Head, dict[str, Any]]:
        """The head and the arrays, in today's form. Whatever is wrong with the bytes is a `FormatError`."""
        if not data or len(data) < _PREFIX.size or not data.startswith(MAGIC):
            raise FormatError(f"not a streamcs {self.name}")
        _, checksum, header_length = _PREFIX.unpack_from(data)
        view = memoryview(data)
        if crc32c(view[_CHECKED_FROM:]) != checksum:
            raise FormatError(f"the {self.name} is corrupt: its checksum does not match")
        header_end = _PREFIX.size + header_length
        try:
            header = msgspec.json.decode(view[_PREFIX.size : header_end], type=_Header)
            self._check(header)
            return self._upgraded(header, _read_arrays(header, view[header_end:]))
        except FormatError:
            raise
        except _MALFORMED:
            raise FormatError(f"the {self.name} is malformed") from None

    def _upgraded(self, header: _Header, arrays: dict[str, Any]) -> tuple[Head, dict[str, Any]]:
        if header.version == self.version:
            return msgspec.json.decode(header.head, type=self.head), arrays
        stored = Stored(msgspec.json.decode(header.head), arrays)
        for last_version, step in self.upgrades.items():
            if header.version <= last_version:
                stored = step(stored)
        return msgspec.convert(stored.head, self.head), stored.arrays

    def _check(self, header: _Header) -> None:
        if header.format != self.name:
            raise FormatError(f"not a streamcs {self.name}")
        if not 1 <= header.version <= self.version:
            raise FormatError(
                f"the {self.name} has format version {header.version}, and this release "
                f"reads up to {self.version}: upgrade streamcs"
            )


def _arrow_bytes(array: pa.Array) -> bytes:
    batch = pa.record_batch([array], ["values"])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def _read_arrays(header: _Header, body: memoryview) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for name, dtype, shape in header.arrays:
        if (dtype != _ARROW and dtype not in _DTYPES) or min(shape, default=-1) < 0:
            raise ValueError(name)
        size = math.prod(shape) * (1 if dtype == _ARROW else _DTYPES[dtype].itemsize)
        content = body[:size]
        body = body[size:]
        if len(content) < size:
            raise ValueError(name)
        if dtype == _ARROW:
            arrays[name] = pa.ipc.open_stream(pa.py_buffer(bytes(content))).read_next_batch().column(0)
            arrays[name].validate(full=True)
        else:
            arrays[name] = np.ndarray(shape, _DTYPES[dtype], content).copy()
    return arrays


def nest(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Name a part's arrays so that several parts fit in one container."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def part(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays that `nest` named with this prefix, under their own names again."""
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}
