"""Compress with Zstandard. Frames have checksums, so damage is an error and never a wrong value."""

import zstandard

from .._errors import StoreError

# A few contexts are kept for reuse. Each is slow to make, holds about a megabyte, and serves one
# thread at a time.
_MAX_SPARE = 2
_compressors: list[zstandard.ZstdCompressor] = []
_decompressors: list[zstandard.ZstdDecompressor] = []


def compress(data: bytes | bytearray | memoryview) -> bytes:
    try:
        compressor = _compressors.pop()
    except IndexError:
        compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    frame = compressor.compress(data)
    if len(_compressors) < _MAX_SPARE:
        _compressors.append(compressor)
    return frame


def decompress(frame: bytes) -> bytes:
    try:
        decompressor = _decompressors.pop()
    except IndexError:
        decompressor = zstandard.ZstdDecompressor()
    try:
        data = decompressor.decompress(frame)
    except (zstandard.ZstdError, MemoryError, TypeError) as error:
        raise StoreError(
            f"Part of the store is damaged ({error}). Restore it from a copy."
        ) from error
    if len(_decompressors) < _MAX_SPARE:
        _decompressors.append(decompressor)
    return data
