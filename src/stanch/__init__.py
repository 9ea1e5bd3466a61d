"""Find, bound and contain memory leaks in Python agents. Importing this starts nothing."""

from ._probe.units import unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._probe.start import start
    from .bounded._errors import StoreError, UnsupportedValue
    from .bounded._execution import Execution, Span
    from .bounded._history import History
    from .bounded._pool import Pool
    from .bounded._session_map import SessionMap
    from .bounded._spill_list import SpillList
    from .bounded._store import Store, open_store
    from .bounded._values import register_type
    from .guard._limits import MemoryLimitExceeded
    from .guard._relief import on_pressure

__version__ = "0.1.0"
__all__ = [
    "Execution",
    "History",
    "MemoryLimitExceeded",
    "Pool",
    "SessionMap",
    "Span",
    "SpillList",
    "Store",
    "StoreError",
    "UnsupportedValue",
    "on_pressure",
    "open_store",
    "register_type",
    "start",
    "unit",
]

# Each name is imported from its module on first use.
_HOMES = {
    "start": "_probe.start",
    "open_store": "bounded._store",
    "Store": "bounded._store",
    "Execution": "bounded._execution",
    "Span": "bounded._execution",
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


def _load(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# A type checker that saw this would accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _load
del TYPE_CHECKING
