"""What the rows of checkpoints, writes and transcripts hold, in version 1 of the tables."""

from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from ....bounded._codec.compression import compress, decompress
from ....bounded._errors import StoreError
from .._encoding.values import Inline, Items, Stored

T = TypeVar("T")

_COMPRESSED_FROM_BYTES = 1024
_ZSTANDARD_FRAME = b"\x28\xb5\x2f\xfd"  # No uncompressed record starts with these bytes.

_encode = msgspec.msgpack.Encoder().encode


class Pointer(msgspec.Struct, array_like=True, tag=4):
    """The value of a TranscriptChannel: a transcript, and how many of its entries count."""

    transcript_id: str
    head: int


class CheckpointRecord(msgspec.Struct, array_like=True):
    header: Inline
    """The serialized metadata and checkpoint, less its id, channel values and channel versions."""
    versions: dict[str, str | int | float]
    values: dict[str, Stored | Pointer]
    deltas: list[str]
    """The channels that are, or once were, DeltaChannels."""

    def stored_values(self) -> Iterator[Stored]:
        return (value for value in self.values.values() if not isinstance(value, Pointer))

    def replayed(self) -> set[str]:
        """The channels whose values are rebuilt from the writes of this checkpoint's ancestors."""
        return {name for name in self.deltas if name in self.versions and name not in self.values}


class TranscriptRecord(msgspec.Struct, array_like=True):
    entries: Items
    """Every entry, including those shared with the transcript that this one was forked from."""
    length: int
    fork: tuple[str, int] | None
    other_ids: dict[int, str]
    """Maps an entry's seq to its message_id, where that differs from the `id` of its message."""


class Codec(Generic[T]):
    def __init__(self, decoder: "msgspec.msgpack.Decoder[T]") -> None:
        self._decode = decoder.decode

    def encode(self, record: T) -> bytes:
        data = _encode(record)
        return compress(data) if len(data) >= _COMPRESSED_FROM_BYTES else data

    def decode(self, data: bytes) -> T:
        try:
            return self._decode(decompress(data) if data.startswith(_ZSTANDARD_FRAME) else data)
        except msgspec.DecodeError as error:
            raise StoreError(
                f"A checkpoint is damaged ({error}). Restore the store from a copy, or remove "
                "the thread with delete_thread."
            ) from error


CHECKPOINT = Codec(msgspec.msgpack.Decoder(CheckpointRecord))
TRANSCRIPT = Codec(msgspec.msgpack.Decoder(TranscriptRecord))
VALUE: Codec[Stored] = Codec(msgspec.msgpack.Decoder(Stored))
