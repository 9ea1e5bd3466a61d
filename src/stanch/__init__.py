"""Find, bound and contain memory leaks in Python agents. Importing this starts nothing."""

from ._probe.units import unit

__version__ = "0.1.0"

# Each name is imported from its module on first use.
_HOMES = {
    "start": "_probe.start",
    "open_store": "bounded._store",
    "Store": "bounded._store",
    "register_type": "bounded._values",
    "StoreError": "bounded._errors",
    "UnsupportedValue": "bounded._errors",
    "SpillList": "bounded._spill_list",
    "History": "bounded._history",
    "SessionMap": "bounded._session_map",
    "Pool": "bounded._pool",
    "MemoryLimitExceeded": "guard._limits",
    "on_pressure": "guard._relief",
}
__all__ = ["unit"]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return value
