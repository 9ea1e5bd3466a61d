"""Encode scalar values, using extension types for those that MessagePack cannot hold exactly."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from msgspec.msgpack import Ext

NOT_SCALAR = object()
_TEXT, _INTEGER, _DATETIME, _DATE, _TIME, _TIMEDELTA, _DECIMAL, _UUID = range(1, 9)


def pack_scalar(value: object) -> object:
    """Return `value` in a form for MessagePack, or NOT_SCALAR. A subclass becomes its base type."""
    if value is None or value is True or value is False:
        return value
    if isinstance(value, str):
        text = str.__str__(value)
        if not text.isascii():
            try:
                text.encode()
            except UnicodeEncodeError:
                return Ext(_TEXT, text.encode(errors="surrogatepass"))
        return text
    if isinstance(value, int):
        number = int.__int__(value)
        if -(2**63) <= number < 2**64:
            return number
        return Ext(_INTEGER, number.to_bytes(number.bit_length() // 8 + 1, signed=True))
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, datetime):
        zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
        return Ext(_DATETIME, f"{datetime.isoformat(value)} {value.fold} {zone or ''}".encode())
    if isinstance(value, date):
        return Ext(_DATE, value.isoformat().encode())
    if isinstance(value, time):
        return Ext(_TIME, value.isoformat().encode())
    if isinstance(value, timedelta):
        return Ext(_TIMEDELTA, b"%d" % (value // timedelta(microseconds=1)))
    if isinstance(value, Decimal):
        return Ext(_DECIMAL, str(value).encode())
    if isinstance(value, UUID):
        return Ext(_UUID, value.bytes)
    return NOT_SCALAR


def _datetime(data: bytes) -> datetime:
    text, fold, zone = data.decode().split(" ", 2)
    moment = datetime.fromisoformat(text).replace(fold=int(fold))
    if zone:
        # If the zone is unknown here or its rules have changed, keep the fixed offset instead.
        with suppress(KeyError, ValueError, OSError):
            zoned = moment.replace(tzinfo=ZoneInfo(zone))
            if zoned.utcoffset() == moment.utcoffset():
                return zoned
    return moment


_READERS: dict[int, Callable[[bytes], Any]] = {
    _TEXT: lambda data: data.decode(errors="surrogatepass"),
    _INTEGER: lambda data: int.from_bytes(data, signed=True),
    _DATETIME: _datetime,
    _DATE: lambda data: date.fromisoformat(data.decode()),
    _TIME: lambda data: time.fromisoformat(data.decode()),
    _TIMEDELTA: lambda data: timedelta(microseconds=int(data)),
    _DECIMAL: lambda data: Decimal(data.decode()),
    _UUID: lambda data: UUID(bytes=data),
}


def unpack_scalar(code: int, data: memoryview) -> Any:
    return _READERS[code](bytes(data))
