"""Patch a library once it is imported, without importing it."""

import sys

from .._native import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_waiting: "dict[str, list[Callable[[Any], object]]]" = {}
_asking: set[str] = set()


def when_imported(name: str, patch: "Callable[[Any], object]") -> None:
    """Call `patch` with the module. If it fails, say so, and leave the program as it is."""
    module = sys.modules.get(name)
    if module is not None:
        _apply(name, patch, module)
        return
    _waiting.setdefault(name, []).append(patch)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def disguise(wrapper: "Any", original: "Any") -> "Any":
    """As functools.wraps, which cannot be imported here. Stacks show the original's name too."""
    for name in ("__module__", "__name__", "__qualname__", "__doc__", "__annotations__"):
        if hasattr(original, name):
            setattr(wrapper, name, getattr(original, name))
    vars(wrapper).update(getattr(original, "__dict__", {}), __wrapped__=original)
    wrapper.__code__ = wrapper.__code__.replace(
        co_name=wrapper.__name__, co_qualname=wrapper.__qualname__
    )
    return wrapper


def _apply(name: str, patch: "Callable[[Any], object]", module: object) -> None:
    try:
        patch(module)
    except Exception as error:
        print(f"stanch: this version of {name} is left unhooked: {error!r}", file=sys.stderr)


class _Finder:
    """Finds nothing itself: it asks the finders after it, and stands in front of their loader."""

    @classmethod
    def find_spec(cls, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        _core.note_import()
        if name not in _waiting or name in _asking:
            return None
        _asking.add(name)  # another hook of this kind would ask us in turn
        try:
            finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
            spec = next(
                filter(None, (each.find_spec(name, path, target) for each in finders)), None
            )
        finally:
            _asking.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, spec: "Any") -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        if self._spec.loader is self:
            self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for patch in _waiting.pop(self._spec.name, ()):
            _apply(self._spec.name, patch, module)
