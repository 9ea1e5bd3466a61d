"""The public Python API, found by importing it.

A name is public if it has no underscore and is in a public module, or is a member of a class that
a public call hands out. Types are left to tests/surface/usage.py.
"""

import ast
import importlib
import inspect
import pkgutil
import re
import sys
import textwrap
from dataclasses import dataclass, replace
from functools import cache, cached_property

import stanch

# Users get these from the store, so their constructors are no promise.
_MADE_BY_THE_STORE = {"Store", "Execution", "Span", "History"}
_PROTOCOLS = re.compile(
    r"__(a?enter|a?exit|a?iter|a?next|await|call|len|bool|contains|reversed|(get|set|del)item)__"
)


@dataclass(frozen=True)
class Promise:
    line: str
    words: tuple[str, ...] = ()
    """What the manual has to mention."""
    is_headline: bool = False
    """Then the reference page itself has to mention the first word."""


def python_promises():
    handed_out, exported = set(), set()
    for module in _modules():
        if "._" in module.__name__:
            continue
        names = _public_names(module)
        yield Promise(f"module {module.__name__}", (module.__name__,) if names else ())
        for name in names:
            value = getattr(module, name)
            exported.add(name)
            is_made = name not in _MADE_BY_THE_STORE
            yield from _describe(f"{module.__name__}.{name}", value, handed_out, is_made)
    while waiting := handed_out - exported:
        name = min(waiting)
        exported.add(name)
        _, *members = _describe(f"({name})", _classes()[name], handed_out, False)
        yield from members


@cache
def _modules():
    """The public ones, and the private ones whose classes they can hand out."""
    modules = [stanch]
    for module in modules:
        for found in pkgutil.iter_modules(getattr(module, "__path__", [])):
            if module is not stanch or not found.name.startswith("_"):
                modules.append(importlib.import_module(f"{module.__name__}.{found.name}"))
    return modules


@cache
def _classes():
    return {
        name: value
        for module in _modules()
        for name, value in vars(module).items()
        if inspect.isclass(value) and value.__module__ == module.__name__
    }


def _public_names(module):
    """`__all__`, and whatever else the module itself defines without an underscore."""
    names = set(getattr(module, "__all__", ()))
    for node in ast.parse(inspect.getsource(module)).body:
        targets = getattr(node, "targets", [getattr(node, "target", node)])
        defined = [getattr(each, "id", getattr(each, "name", "_")) for each in targets]
        names.update(name for name in defined if name[0] != "_" and hasattr(module, name))
    return sorted(names | {"__version__"} if module is stanch else names)


def _describe(path, value, handed_out, is_made):
    name = path.rpartition(".")[2]
    if name.startswith("pytest_"):
        yield Promise(f"{path}: a hook of pytest")
    elif inspect.isclass(value):
        yield from _describe_class(path, value, handed_out, is_made)
    elif callable(value):
        yield replace(_describe_call(path, value, handed_out), is_headline=True)
    else:
        yield Promise(path, (name,), is_headline=True)


def _describe_class(path, kind, handed_out, is_made):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("stanch.")]
    theirs = [base for each in ours for base in each.__bases__ if base not in ours]
    theirs = [base for base in theirs if base.__name__ not in ("object", "Generic", "ABC")]
    bases = [base for base in ours[1:] if base.__name__ in stanch.__all__] + theirs
    extends = f" extends {', '.join(base.__name__ for base in bases)}" if bases else ""
    yield Promise(f"class {path}{extends}", (kind.__name__,), is_headline=True)
    members = {}
    for base in reversed(ours):
        members |= dict.fromkeys(_attributes(base)) | dict(vars(base))
    if is_made and not issubclass(kind, BaseException):
        yield _describe_call(path, members.get("__init__", lambda self: None), set(), skip=1)
    for name, member in sorted(members.items()):
        if name.startswith("_") and not _PROTOCOLS.fullmatch(name):
            continue
        member = getattr(member, "__func__", member)
        if inspect.isfunction(member) and not name.startswith("_"):
            promise = _describe_call(f"{path}.{name}", member, handed_out, skip=1)
        else:
            if isinstance(member, property | cached_property):
                _note_result(getattr(member, "fget", None) or member.func, handed_out)
            promise = Promise(f"{path}.{name}", (name,))
        # A framework's own methods are in the framework's manual.
        is_theirs = name.startswith("_") or any(hasattr(base, name) for base in theirs)
        yield Promise(promise.line) if is_theirs else promise


def _attributes(kind):
    tree = ast.parse(textwrap.dedent(inspect.getsource(kind)))
    for node in tree.body[0].body:
        if isinstance(node, ast.AnnAssign):
            yield node.target.id
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                yield node.attr


def _describe_call(path, function, handed_out, skip=0):
    _note_result(function, handed_out)
    empty = inspect.Parameter.empty
    parameters = [
        each.replace(annotation=empty, default=_stable(each.default))
        for each in [*inspect.signature(function).parameters.values()][skip:]
    ]
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    by_name = [
        each.name
        for each in parameters
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]
    return Promise(
        f"{path}{inspect.Signature(parameters)}{' async' if is_async else ''}",
        (path.rpartition(".")[2], *by_name),
    )


class _Unspoken:
    def __repr__(self):
        return "..."


def _stable(default):
    """A sentinel's repr has its address."""
    return _Unspoken() if " at 0x" in repr(default) else default


def _note_result(function, handed_out):
    annotation = inspect.signature(function).return_annotation
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    scope = vars(sys.modules[function.__module__])
    for package, name in re.findall(r"((?:\w+\.)*)(\w+)", text):
        is_foreign = package and not package.startswith("stanch.")
        if not is_foreign and name in _classes() and scope.get(name) in (None, _classes()[name]):
            handed_out.add(name)
