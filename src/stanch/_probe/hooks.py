"""The one way in which the probe hooks into other code. `HOOKS` lists every hook.

A hook names its place as "module:Class.function", and is installed once the program has imported that
module. No object is replaced or added: wrappers.py changes a Python function's code in place, and
_native/probe/builtin_hooks.c does the same for a built-in. Imports are noticed through such a hook
too, so `sys.meta_path`, specs and loaders stay untouched.

A hook that fails is switched off and says so once. The caller never sees the failure.
"""

import atexit
import os
import sys
from posix import get_inheritable, write

from .._native import _core
from .wrappers import copy_function, wrapper_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FunctionType, TracebackType
    from typing import Any

    Arguments = tuple[Any, ...]
    After = Callable[[BaseException | None], object]
    Before = Callable[[Arguments], After | OSError | None]

HOOKS: "dict[str, list[Hook]]" = {}
"""Every hook, by the name of the module that it hooks."""

_FUNCTION: "Any" = type(lambda: None)
_DEEPEST_HOOK_FRAMES = 30

# The spec that each module had when it was hooked. A reload gives the module a new one.
_hooked_specs: dict[str, object] = {}


def wrap(place: str, before: "Before", *, may_be_missing: bool = False) -> None:
    """Call `before` with the positional parameters of each call of a Python function.

    `before` may return a function, which is called afterwards with the call's exception or None. Or
    it may return an OSError, which the call then raises without running.
    """
    _add(Hook(place, before, _wrap_function, may_be_missing))


def wrap_product(place: str, before: "Before") -> None:
    """Like `wrap`, for each function that the factory at `place` makes and returns."""
    _add(Hook(place, before, _wrap_factory))


def wrap_builtin(place: str, rewrite: "Callable[[Arguments], Arguments | None]") -> None:
    """Call `rewrite` with a built-in's positional arguments. It may return new ones to use."""
    _add(Hook(place, rewrite, _wrap_builtin))


def connect(place: str, receive: "Callable[[dict[str, Any]], object]") -> None:
    """Call `receive` with the keywords of a signal that has Celery's and Django's interface."""
    _add(Hook(place, receive, _connect))


class Hook:
    def __init__(
        self,
        place: str,
        action: "Callable[[Any], Any]",
        install: "Callable[[Hook, Any], Callable[[], object]]",
        may_be_missing: bool = False,
    ) -> None:
        self.place = place
        self.action = action
        self.is_on = True
        self._install = install
        self._may_be_missing = may_be_missing
        self._undo: Callable[[], object] | None = None
        self._warning = ""  # why the hook failed, until that has been printed

    def apply(self, module: object) -> None:
        if self.is_on:
            self.guard(self._apply, module)

    def _apply(self, target: object) -> None:
        for name in self.place.partition(":")[2].split("."):
            if self._may_be_missing and not hasattr(target, name):
                return
            target = getattr(target, name)
        self._undo = self._install(self, target)

    def remove(self) -> None:
        undo, self._undo = self._undo, None
        if undo is not None:
            self.guard(lambda _: undo(), None)

    def run(self, argument: object) -> "Any":
        if self.is_on:
            return self.guard(self.action, argument)
        if self._warning:
            self._warn()
        return None

    def guard(self, function: "Callable[[Any], Any]", argument: object) -> "Any":
        """Call `function`. If it fails, switch this hook off and return None.

        An exception that the program raised, such as from its signal handler, is raised again.
        """
        try:
            return function(argument)
        except Exception as error:
            if error.__class__ is RecursionError and function is self.action:
                depth, entry = 0, error.__traceback__
                while entry is not None:
                    depth, entry = depth + 1, entry.tb_next
                if depth < _DEEPEST_HOOK_FRAMES:
                    return None  # the program used up the stack, not the hook, so the hook stays on
            # Any call from here can fail too, when the stack or the memory has run out.
            try:
                is_the_programs, reason = _is_interruption(error), repr(error)
            except Exception:
                is_the_programs, reason = False, error.__class__.__name__
            if is_the_programs:
                raise
        if self.is_on:
            self.is_on, self._warning = False, reason
        try:  # noqa: SIM105
            self._warn()
        except (RecursionError, MemoryError):
            pass  # the next call of the hook prints the warning
        return None

    def _warn(self) -> None:
        """Write the warning to descriptor 2. The program may have closed or captured `sys.stderr`."""
        line = f"stanch: {self.place} is left unhooked, and runs as usual: {self._warning}\n"
        try:
            # If stderr was closed and a file took its number, that descriptor is not inheritable.
            if get_inheritable(2):
                write(2, line.encode(errors="replace"))
        except OSError:
            pass
        self._warning = ""


def pass_on_interruption(error: BaseException) -> None:
    """Raise `error` again if the program raised it, as with the TimeoutError of a time limit.

    A hook that catches errors calls this, so that it never swallows the program's exceptions.
    """
    if _is_interruption(error):
        raise error


def _is_interruption(error: BaseException) -> bool:
    """Whether a signal handler or another thread raised `error` while a hook ran.

    A handler is recognised by its argument, the frame that it interrupted. Another thread's
    exception seems to come from the probe's code, so one that is not of a built-in type counts too.
    """
    entry = error.__traceback__
    while entry is not None and entry.tb_next is not None:
        caller, entry = entry.tb_frame, entry.tb_next
        for value in entry.tb_frame.f_locals.values():
            if any(each is caller for each in (value if type(value) is tuple else [value])):
                return True
    package = entry and entry.tb_frame.f_globals.get("__package__")
    is_in_probe = f"{package}.".startswith(f"{__package__}.")
    return is_in_probe and type(error).__module__ != "builtins"


class _Call:
    """The context manager that runs `after` when a call of the hooked function ends."""

    __slots__ = ("after", "hook")

    def __init__(self, hook: Hook, after: "After | None") -> None:
        self.hook, self.after = hook, after

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: "TracebackType | None"
    ) -> None:
        try:
            if self.after is not None:
                self.hook.guard(self.after, error)
            if error is not None and traceback is not None:  # leave the wrapper's frame out
                BaseException.with_traceback(error, traceback.tb_next)
        except (RecursionError, MemoryError):
            pass


class _Wrapper:
    """What the code of a wrapped function calls."""

    __slots__ = ("hook", "original", "plain_call")

    def __init__(self, hook: Hook, original: "Callable[..., object]") -> None:
        self.hook, self.original, self.plain_call = hook, original, _Call(hook, None)

    def begin(self, *arguments: object) -> _Call:
        try:
            answer = self.hook.run(arguments)
            if answer is None:
                return self.plain_call
            if not isinstance(answer, OSError):
                return _Call(self.hook, answer)
        except (RecursionError, MemoryError):  # the stack or memory ran out before `guard` began
            return self.plain_call
        try:
            raise answer
        finally:
            del answer  # avoids a reference cycle, since its traceback holds this frame


def _wrap_function(hook: Hook, function: "Any") -> "Callable[[], None]":
    while not issubclass(type(function), _FUNCTION):  # a class method, or another tool's proxy
        function = getattr(function, "__func__", None) or function.__wrapped__
    return _replace_code(function, _Wrapper(hook, copy_function(function)))


def _wrap_factory(hook: Hook, factory: "FunctionType") -> "Callable[[], None]":
    original = copy_function(factory)

    def make(*arguments: object, **keywords: object) -> object:
        product = original(*arguments, **keywords)
        hook.guard(lambda function: _wrap_function(hook, function), product)
        return product

    return _replace_code(factory, _Wrapper(Hook(hook.place, lambda _: None, _wrap_factory), make))


def _replace_code(function: "FunctionType", called: _Wrapper) -> "Callable[[], None]":
    original = function.__code__
    wrapper = function.__code__ = wrapper_code(function, called)

    def undo() -> None:
        if function.__code__ is wrapper:
            function.__code__ = original

    return undo


def _wrap_builtin(hook: Hook, function: "Any") -> "Callable[[], None]":
    if type(function) is not type(len):  # the program has replaced the built-in
        return lambda: None

    def intercept(rewrite: "Callable[[Arguments], Arguments | None] | None") -> None:
        # Intercepting changes the function's hash, so the sets of `os` that hold it must add it again.
        sets = (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks)
        holders = [each for each in sets if function in each]
        for each in holders:
            each.discard(function)
        try:
            _core.intercept(function, rewrite)
        finally:
            for each in holders:
                each.add(function)

    intercept(hook.run)
    return lambda: intercept(None)


def _connect(hook: Hook, signal: "Any") -> "Callable[[], object]":
    def receive(**keywords: object) -> None:
        hook.run(keywords)

    signal.connect(receive, weak=False)
    return lambda: signal.disconnect(receive)


def _add(hook: Hook) -> None:
    is_first = not HOOKS
    name = hook.place.partition(":")[0]
    HOOKS.setdefault(name, []).append(hook)
    if name in _hooked_specs and name in sys.modules:
        hook.apply(sys.modules[name])
    else:
        _hook_if_loaded(name)
    if is_first:
        atexit.register(remove_all)
        wrap("_frozen_importlib:_ModuleLock.release", _after_import)
        wrap("importlib.util:_LazyModule.__getattribute__", _on_lazy_access)


def remove_all() -> None:
    """Undo all hooks so that hooked modules can be freed: the collector skips code objects."""
    while HOOKS:
        _remove(HOOKS.popitem()[1])


def _remove(hooks: "list[Hook]") -> None:
    for hook in reversed(hooks):
        hook.remove()


def _after_import(arguments: "Arguments") -> None:
    """Hook a module that has just been imported or reloaded, while its import lock is still held."""
    _core.note_import()
    if arguments[0].name in HOOKS:
        _hook_if_loaded(arguments[0].name)


def _on_lazy_access(arguments: "Arguments") -> "After | None":
    """Hook a lazy module after its first use, which executes it without the import lock."""
    name = object.__getattribute__(arguments[0], "__dict__").get("__name__")
    if name not in HOOKS:
        return None
    return lambda error: _hook_if_loaded(name) if error is None else None


def _hook_if_loaded(name: str) -> None:
    module = sys.modules.get(name)
    # Hook only plain modules. Reading an attribute would load a lazy one, or run a stand-in's code.
    if type(module).__getattribute__ is not type(sys).__getattribute__:
        return
    spec = vars(module).get("__spec__")
    if spec is None or getattr(spec, "_initializing", False) or _hooked_specs.get(name) is spec:
        return
    _hooked_specs[name] = spec
    _remove(HOOKS[name])
    for hook in HOOKS[name]:
        hook.apply(module)
