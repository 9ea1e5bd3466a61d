"""Check the arguments that several parts take, while the caller's line is still on the stack."""

from typing import TypeVar

from ._db.database import Database

T = TypeVar("T")


def check_callable(function: object, name: str) -> None:
    if function is not None and not callable(function):
        raise TypeError(f"{name} must be a function, not {function!r:.80}.")


def required(value: T, name: str) -> T:
    """For the few limits that None cannot lift."""
    if value is None:
        raise TypeError(f"{name} cannot be None. Give it a value.")
    return value


def database_of(store: object) -> Database:
    database = getattr(store, "_database", None)
    if not isinstance(database, Database):
        # Not its repr: an address given by mistake may hold a password.
        raise TypeError(
            f"store must come from stanch.open_store(), not be a {type(store).__name__}."
        )
    return database
