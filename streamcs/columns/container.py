"""The container of every stored format: a JSON header, flat arrays and a checksum. Never a pickle.

    "SCS\\0" | CRC-32C of the rest | header length | header | each array's bytes

The two numbers are little-endian and four bytes long.
"""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from crc32c import crc32c

from streamcs.errors import FormatError

MAGIC = b"SCS\0"
_PREFIX = struct.Struct("<4sII")
_ARROW = "arrow"
_DTYPES = {
    np.dtype(code).str for code in ("?", "i1", "u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8")
}

Head = TypeVar("Head")


class _Envelope(msgspec.Struct):
    format: str
    version: int
    head: msgspec.Raw
    arrays: list[tuple[str, str, list[int]]]


@dataclass(frozen=True)
class Format(Generic[Head]):
    name: str
    version: int
    head: type[Head]

    def pack(self, head: Head, arrays: Mapping[str, Any] | None = None) -> bytes:
        entries, bodies = [], list[Any]()
        for name, array in (arrays or {}).items():
            if isinstance(array, np.ndarray):
                bodies.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
                entries.append((name, array.dtype.str, list(array.shape)))
            else:
                bodies.append(_arrow_bytes(array))
                entries.append((name, _ARROW, [len(bodies[-1])]))
        raw_head = msgspec.Raw(msgspec.json.encode(head))
        header = msgspec.json.encode(_Envelope(self.name, self.version, raw_head, entries))
        rest = [struct.pack("<I", len(header)), header, *bodies]
        checksum = reduce(lambda so_far, part: crc32c(part, so_far), rest, 0)
        return b"".join([MAGIC, struct.pack("<I", checksum), *rest])

    def unpack(self, data: bytes | None) -> tuple[Head, dict[str, Any]]:
        if not data or len(data) < _PREFIX.size or not data.startswith(MAGIC):
            raise FormatError(f"not a streamcs {self.name}")
        _, checksum, length = _PREFIX.unpack_from(data)
        view = memoryview(data)
        if crc32c(view[8:]) != checksum:
            raise FormatError(f"the {self.name} is corrupt: its checksum does not match")
        try:
            envelope = msgspec.json.decode(view[_PREFIX.size :][:length], type=_Envelope)
            if envelope.format != self.name:
                raise FormatError(f"not a streamcs {self.name}")
            if not 1 <= envelope.version <= self.version:
                raise FormatError(
                    f"the {self.name} has format version {envelope.version}, and this release "
                    f"reads up to {self.version}: upgrade streamcs"
                )
            head = msgspec.json.decode(envelope.head, type=self.head)
            return head, _read_arrays(envelope, view[_PREFIX.size + length :])
        except FormatError:
            raise
        except (ValueError, OverflowError, RecursionError, OSError, StopIteration, pa.ArrowException):
            raise FormatError(f"the {self.name} is malformed") from None


def _arrow_bytes(array: pa.Array) -> bytes:
    batch, sink = pa.record_batch([array], ["values"]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def _read_arrays(envelope: _Envelope, body: memoryview) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for name, dtype, shape in envelope.arrays:
        if (dtype != _ARROW and dtype not in _DTYPES) or min(shape, default=-1) < 0:
            raise ValueError(name)
        size = math.prod(shape) * (1 if dtype == _ARROW else np.dtype(dtype).itemsize)
        part, body = body[:size], body[size:]
        if dtype == _ARROW:
            arrays[name] = pa.ipc.open_stream(bytes(part)).read_next_batch().column(0)
            arrays[name].validate(full=True)
        else:
            arrays[name] = np.frombuffer(part, dtype).reshape(shape).copy()
    return arrays


def nest(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Name a part's arrays so that several parts fit in one container."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def part(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}
