"""Find, bound and contain memory leaks in Python agents. Importing this starts nothing."""

from ._probe.units import unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._probe.start import start
    from .bounded._codec.values import register_type
    from .bounded._containers.pool import Pool
    from .bounded._containers.session_map import SessionMap
    from .bounded._errors import StoreError, UnsupportedValue
    from .bounded._history.history import History
    from .bounded._log.execution import Execution, Span
    from .bounded._log.spill_list import SpillList
    from .bounded._store import Store, open_store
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
_MODULES = {
    "start": "_probe.start",
    "open_store": "bounded._store",
    "Store": "bounded._store",
    "Execution": "bounded._log.execution",
    "Span": "bounded._log.execution",
    "register_type": "bounded._codec.values",
    "StoreError": "bounded._errors",
    "UnsupportedValue": "bounded._errors",
    "SpillList": "bounded._log.spill_list",
    "History": "bounded._history.history",
    "SessionMap": "bounded._containers.session_map",
    "Pool": "bounded._containers.pool",
    "MemoryLimitExceeded": "guard._limits",
    "on_pressure": "guard._relief",
}


def _load(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    value = globals()[name] = getattr(import_module(f".{_MODULES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# A type checker that saw a module-level `__getattr__` would accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _load
del TYPE_CHECKING
