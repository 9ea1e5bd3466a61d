"""Encode values as bytes and back, without pickle and without importing a stored name.

A shallow tree of JSON types and bytes is plain MessagePack. Anything else is the byte 0xC1, which
MessagePack never uses, and then a flat list of nodes that refer to each other by position. Nothing
recurses, so depth has no limit and cycles survive.
"""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from itertools import chain
from typing import Any, TypeVar

import msgspec

from .._errors import StoreError, UnsupportedValue
from .scalars import NOT_SCALAR, pack_scalar, unpack_scalar

Class = TypeVar("Class", bound=type)

LARGEST_VALUE_BYTES = 256 * 2**20
_DEEPEST_PLAIN = 32
_GRAPH = b"\xc1"
_ROOT, _LIST, _TUPLE, _DICT, _DATACLASS, _MODEL, _ENUM = range(7)
_TEXTS = (str, bytes, bytearray)
_PLAIN_LEAVES = frozenset({str, int, float, bool, bytes, type(None)})

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(ext_hook=unpack_scalar).decode
_classes: dict[str, Any] = {}
_names: dict[type, str] = {}


def register_type(cls: Class, name: str | None = None) -> Class:
    """Make stored instances of a dataclass, pydantic model or enum read back as that class.

    Without this, they read back as plain data. Returns `cls`, so it also works as a decorator.
    Values are stored under `name`, by default the class's module and qualified name. After moving
    or renaming the class, register it under its old name.
    """
    if not isinstance(cls, type) or _kind_of_class(cls) is None:
        raise TypeError(f"Only a dataclass, a pydantic model or an enum can be registered: {cls!r}")
    name = name or _name_of(cls)
    _names[cls], _classes[name] = name, cls
    return cls


def encode(value: object, path: str = "value") -> bytes:
    """Return `value` as bytes, or raise UnsupportedValue. `path` names the value in that error."""
    data = None
    if isinstance(value, _TEXTS) and len(value) > LARGEST_VALUE_BYTES:
        raise _too_large(path, f"at least {len(value):,}")  # before a copy is made
    if type(value) in _PLAIN_LEAVES or _is_plain(value):
        try:  # noqa: SIM105 (suppress would double the cost of a small value)
            data = _pack(value)
        except (UnicodeEncodeError, OverflowError):
            pass
    if data is None:
        data = _GRAPH + _pack(_flatten(value, path))
    if len(data) > LARGEST_VALUE_BYTES:
        raise _too_large(path, f"{len(data):,}")
    return data


def _too_large(path: str, size: str) -> UnsupportedValue:
    return UnsupportedValue(
        path, f"it takes {size} bytes, and the limit is 256 MiB. Store it in parts."
    )


def decode(data: bytes | memoryview, *, plain: bool = False) -> Any:
    """Rebuild a value from `encode`. With `plain`, even registered types become plain data."""
    try:
        if data[0] != _GRAPH[0]:
            return _unpack(data)
        return _rebuild(_unpack(memoryview(data)[1:]), {} if plain else _classes)
    except (msgspec.DecodeError, LookupError, ValueError, TypeError) as error:
        raise StoreError(
            f"A stored value is damaged ({error}). Restore the store from a copy."
        ) from error


def _is_plain(value: Any) -> bool:
    """Return whether `value` is a shallow tree of dicts and lists with no shared containers."""
    if type(value) is dict:  # a fast path for flat dicts, such as most tools' arguments
        for key, part in value.items():
            if type(key) is not str or type(part) not in _PLAIN_LEAVES:
                break
        else:
            return True
    level, seen = [value], set()
    for _ in range(_DEEPEST_PLAIN):
        below = []
        for container in level:
            if type(container) is dict:
                if not _PLAIN_LEAVES.issuperset(map(type, container)):
                    return False
                parts: Iterable[object] = container.values()
            elif type(container) is list:
                parts = container
            else:
                return False
            if id(container) in seen:
                return False
            seen.add(id(container))
            for part in parts:
                if type(part) not in _PLAIN_LEAVES:
                    below.append(part)
        if not below:
            return True
        level = below
    return False


@dataclasses.dataclass(slots=True)
class _Node:
    """A container that `_flatten` is encoding or has encoded."""

    source: object  # kept alive so that another object cannot reuse its id
    kind: int
    pending: Iterator[tuple[Any, Any]]
    in_model: bool = False
    name: str | None = None
    parts: list[object] = dataclasses.field(default_factory=list)
    key: object = None  # the key of the part that is being encoded
    reference: list[int] = dataclasses.field(default_factory=list)  # [position], once finished


class _Unstorable(Exception):
    pass


def _flatten(value: object, path: str) -> list[object]:
    """Return `value` as a list of nodes. A node comes after those it refers to, except in a cycle.

    The last node holds the value itself. A part is a scalar, or `[n]` to refer to node n.
    """
    stack = [_Node(None, _ROOT, iter([(None, value)]))]
    seen: dict[int, _Node] = {}
    nodes: list[object] = []
    try:
        while stack:
            node = stack[-1]
            for node.key, part in node.pending:  # noqa: B020
                if node.kind in (_DICT, _DATACLASS, _MODEL):
                    node.parts.append(_pack_key(node.key))
                if not isinstance(part, Enum) and (packed := pack_scalar(part)) is not NOT_SCALAR:
                    node.parts.append(packed)
                elif known := seen.get(id(part)):
                    if known.kind == _TUPLE and not known.reference:
                        # A tuple that contains itself could not be rebuilt, so it becomes a list.
                        known.kind = _LIST
                    node.parts.append(known.reference)
                elif (child := _node_for(part, node.in_model)) is None:
                    node.parts.append(pack_scalar(_pydantic_text(part)))
                else:
                    seen[id(part)] = child
                    node.parts.append(child.reference)
                    stack.append(child)
                    break
            else:
                node.reference.append(len(nodes))
                nodes.append((node.kind, node.name, node.parts))
                stack.pop()
    except _Unstorable as refusal:
        raise UnsupportedValue(_path(path, stack), str(refusal)) from refusal.__cause__
    return nodes


def _node_for(value: Any, in_model: bool) -> _Node | None:
    """Return a node for a container, or None for a leaf in a model that pydantic may convert."""
    kind = _kind_of_class(type(value))
    if kind is not None:
        fields = iter(_fields(value, kind))
        return _Node(value, kind, fields, in_model or kind == _MODEL, _name_of(type(value)))
    if isinstance(value, Mapping):
        return _Node(value, _DICT, iter(list(value.items())), in_model)
    if isinstance(value, tuple):
        return _Node(value, _TUPLE, enumerate(value), in_model)
    if isinstance(value, list) or (in_model and isinstance(value, set | frozenset)):
        return _Node(value, _LIST, enumerate(list(value)), in_model)
    if in_model:
        return None
    raise _unsupported(value)


def _fields(value: Any, kind: int) -> Iterable[tuple[str, object]]:
    if kind == _ENUM:
        return [("value", value.value)]
    if kind == _DATACLASS:
        names = [field.name for field in dataclasses.fields(value)]
        return [(name, getattr(value, name)) for name in names if hasattr(value, name)]
    try:
        dumped = value.model_dump(**_dump_options())
    except Exception as error:
        raise _Unstorable(f"its model_dump() failed with {type(error).__name__}.") from error
    is_root = value.__pydantic_root_model__ or not isinstance(dumped, dict)
    return [("__root__", dumped)] if is_root else list(dumped.items())


@functools.cache
def _dump_options() -> dict[str, bool]:
    """Return options for model_dump that keep the extra fields of a nested model's subclass."""
    known = inspect.signature(sys.modules["pydantic.main"].BaseModel.model_dump).parameters
    whole = (
        "polymorphic_serialization" if "polymorphic_serialization" in known else "serialize_as_any"
    )
    return {"round_trip": True, "by_alias": False, "warnings": False, whole: True}


def _pydantic_text(value: object) -> str:
    """Return pydantic's text for a URL, path or the like, which its model can parse back."""
    if hasattr(value, "get_secret_value"):
        raise _Unstorable("it is a secret. Leave it out with Field(exclude=True).")
    try:
        text = sys.modules["pydantic_core"].to_jsonable_python(value)
    except (ValueError, TypeError):
        text = None
    if not isinstance(text, str):
        raise _unsupported(value)
    return text


def _unsupported(value: object) -> _Unstorable:
    return _Unstorable(
        f"its type is {type(value).__qualname__}. Convert it to JSON types, bytes, a datetime, "
        "a dataclass or a pydantic model."
    )


def _pack_key(key: object) -> object:
    packed = pack_scalar(key.value if isinstance(key, Enum) else key)
    if packed is NOT_SCALAR:
        raise _Unstorable(f"the key's type is {type(key).__qualname__}. Use a string or a number.")
    return packed


def _path(root: str, stack: list[_Node]) -> str:
    def step(node: _Node) -> str:
        if node.kind >= _DATACLASS:
            return f".{node.key}"
        if type(node.key) is str or (type(node.key) is int and node.key.bit_length() < 64):
            return f"[{repr(node.key)[:80]}]"
        return f"[<{type(node.key).__name__}>]"

    if len(stack) > 21:
        return "".join(chain([root], map(step, stack[1:11]), ["..."], map(step, stack[-10:])))
    return root + "".join(map(step, stack[1:]))


def _kind_of_class(cls: type) -> int | None:
    if issubclass(cls, Enum):
        return _ENUM
    if dataclasses.is_dataclass(cls):
        return _DATACLASS
    pydantic = sys.modules.get("pydantic.main")  # no model can exist before this is imported
    return _MODEL if pydantic and issubclass(cls, pydantic.BaseModel) else None


def _name_of(cls: type) -> str:
    return _names.get(cls) or f"{cls.__module__}.{cls.__qualname__}"


def _rebuild(nodes: list[Any], classes: Mapping[str, Any]) -> Any:
    # First create each container empty, so that the nodes of a cycle can refer to each other.
    built: list[Any] = []
    for kind, name, _ in nodes:
        if kind == _DATACLASS and name in classes:
            built.append(object.__new__(classes[name]))
        else:
            built.append([] if kind == _LIST else {})
    for position, (kind, name, packed) in enumerate(nodes):
        parts = [built[part[0]] if type(part) is list else part for part in packed]
        cls = classes.get(name)
        if kind == _LIST:
            built[position] += parts
        elif kind == _TUPLE:
            built[position] = tuple(parts)
        elif kind in (_ROOT, _ENUM):
            built[position] = _instantiate(cls, parts[0]) if cls else parts[0]
        elif kind == _DATACLASS and cls:
            for field, part in zip(parts[::2], parts[1::2], strict=True):
                if field in cls.__dataclass_fields__:
                    object.__setattr__(built[position], field, part)
            _fill_new_fields(built[position], parts[::2])
        else:
            fields = built[position]
            fields.update(zip(parts[::2], parts[1::2], strict=True))
            if kind == _MODEL:
                data = fields.get("__root__", fields)
                built[position] = _instantiate(cls, data) if cls else data
    return built[-1]


def _fill_new_fields(instance: Any, stored: list[str]) -> None:
    """Give their defaults to the fields that the class has gained since the value was stored."""
    for field in dataclasses.fields(instance):
        if field.name not in stored:
            if field.default_factory is not dataclasses.MISSING:
                object.__setattr__(instance, field.name, field.default_factory())
            elif field.default is not dataclasses.MISSING:
                object.__setattr__(instance, field.name, field.default)


def _instantiate(cls: Any, data: object) -> object:
    try:
        if issubclass(cls, Enum):
            return cls(data)
        return cls.model_validate(data, strict=False, by_alias=False, by_name=True)
    except Exception as error:
        raise StoreError(
            f"A stored {_name_of(cls)} no longer fits its class. Change the class to accept it, "
            "or leave the class unregistered to read it as plain data."
        ) from error
