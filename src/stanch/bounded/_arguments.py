"""Check users' arguments at the call, so that the error points at the caller's line."""

from typing import TypeVar

from ._db.database import Database

T = TypeVar("T")


def check_callable(function: object, name: str) -> None:
    if function is not None and not callable(function):
        raise TypeError(f"{name} must be a function, not {function!r:.80}.")


def required(value: T, name: str) -> T:
    """Return `value`, or raise if it is None. Most limits accept None; these few do not."""
    if value is None:
        raise TypeError(f"{name} cannot be None. Give it a value.")
    return value


def database_of(store: object) -> Database:
    """Return the database behind a user's `store` argument, or raise TypeError."""
    database = getattr(store, "_database", None)
    if not isinstance(database, Database):
        # Show only the type, because an address passed by mistake may hold a password.
        raise TypeError(
            f"store must come from stanch.open_store(), not be a {type(store).__name__}."
        )
    return database
