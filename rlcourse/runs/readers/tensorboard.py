"""TensorBoard event files: length-prefixed protocol buffers, of which we keep the scalars."""

import struct
from collections.abc import Iterator
from typing import Any

from rlcourse.errors import UserError
from rlcourse.runs.readers.records import Records
from rlcourse.runs.readers.source import Source
from rlcourse.runs.run import Run

_HEAD, _FOOT = 12, 4  # bytes around an event: its length and a checksum, then another checksum
_PACKED = {(1, 4): "<f", (2, 8): "<d"}  # (TensorFlow's type code, size) of a packed scalar


def read_events(source: Source) -> list[Run]:
    """Read one event file, or several joined end to end."""
    if b"brain.Event:" not in source.data[:64] or source.data[4:8] != bytes(4):
        return []
    try:
        from google.protobuf.message import DecodeError
        from tensorboard.compat.proto.event_pb2 import Event
    except ImportError:
        raise UserError(
            f"{source.name} is a TensorBoard event file. To read it: pip install tensorboard"
        ) from None
    records = Records(source, restarts=False)  # each tag keeps its own count of steps
    for payload in _payloads(source.data, records):
        try:
            event = Event.FromString(payload)
        except DecodeError:
            records.warn("Skipped a damaged event.")
            continue
        for value in event.summary.value:
            number = value.simple_value if value.HasField("simple_value") else _scalar(value.tensor)
            if number is not None:
                records.add(event.step, (value.tag,), (number,))
    return records.runs()


def _payloads(data: bytes, records: Records) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        start = at + _HEAD
        end = start + int.from_bytes(data[at : at + 8], "little")
        if end + _FOOT > len(data):
            records.warn("The last event is cut off; dropped it.")
            return
        yield data[start:end]
        at = end + _FOOT


def _scalar(tensor: Any) -> float | None:
    if tensor.tensor_shape.dim:
        return None
    if form := _PACKED.get((tensor.dtype, len(tensor.tensor_content))):
        return struct.unpack(form, tensor.tensor_content)[0]
    return next(iter(tensor.float_val or tensor.double_val), None)
