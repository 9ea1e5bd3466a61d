"""Store any text in a PostgreSQL database whose encoding is not UTF-8.

Such a database refuses a character that its encoding lacks, and one name or error message with that
character would block the log's queue forever. So text that the server refuses is stored as Base64,
and decoded when it is read. Text that the server accepts is stored as it is.
"""

from base64 import b64decode, b64encode
from collections.abc import Sequence

import psycopg

from .engine import Row
from .postgres_sources import Raw, cursor_of

# Marks Base64 text; `to_text` never produces this prefix. Base64 is compact enough that the longest
# key still fits in an index.
_WRAPPED = "\x01\x01"
_MAX_REMEMBERED = 256


def takes_any_text(raw: Raw) -> bool:
    return raw.info.parameter_status("server_encoding") in ("UTF8", "SQL_ASCII")


class EncodingFallback:
    """Converts text that the server refuses to Base64, and back.

    The server is asked about each text, because its codecs and Python's differ on some characters.
    """

    def __init__(self, raw: Raw) -> None:
        self._raw = raw
        self._stored: dict[str, str] = {}

    def wrap(self, parameters: Sequence[object]) -> list[object]:
        return [
            self._stored_form(each) if isinstance(each, str) and not each.isascii() else each
            for each in parameters
        ]

    def unwrap(self, row: Row) -> Row:
        return tuple(
            b64decode(each.removeprefix(_WRAPPED)).decode()
            if isinstance(each, str) and each.startswith(_WRAPPED)
            else each
            for each in row
        )

    def _stored_form(self, text: str) -> str:
        if text not in self._stored:
            if len(self._stored) >= _MAX_REMEMBERED:
                self._stored.clear()
            try:
                # Inside a transaction this is a savepoint, so a refusal does not abort it.
                with self._raw.transaction():
                    cursor_of(self._raw).execute("SELECT length($1::text)", (text,), prepare=False)
                self._stored[text] = text
            # The driver refuses it first, if a user's pool talks in the database's own encoding.
            except (psycopg.errors.UntranslatableCharacter, UnicodeEncodeError):
                self._stored[text] = _WRAPPED + b64encode(text.encode()).decode()
        return self._stored[text]
