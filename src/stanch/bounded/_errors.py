"""The exceptions that a store raises. Each message gives the cause, then the next step."""

from .._model.errors import StanchError


class StoreError(StanchError):
    """The store could not be opened, read or written."""


class UnsupportedValue(StanchError, TypeError):
    """A value cannot be stored, and no part of it was.

    `path` names the part that is at fault, such as `result['rows'][3]`.
    """

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path

    def __str__(self) -> str:
        return f"Cannot store {self.path}: {self.args[1]}"


class Denied(StoreError):
    """The database's role lacks a right, such as that to create a table."""


class NotFound(StoreError, LookupError):
    """The store holds nothing with the requested id."""
