"""Take a channel's value apart into pieces that checkpoints can share, and put it together again.

A piece is one message, one item of a list or one large value, as the user's serializer wrote it,
and is named by its digest. This module looks inside lists, dicts and LangGraph's own wrappers.
Any other object is one piece, so the messages inside it are not shared.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Overwrite, Send

from .digest_sequences import Digest, Spine, digest_of, fold, split, unfold
from .message_cache import MessageCache, freeze, is_freezable, thaw

GROUP = ""
"""The type of a piece that holds other pieces' digests. Serializers name the other types."""

_INLINE_BYTES = 128
_SLICE_ITEMS = 64  # Small items of a list are stored this many to a piece.
_MOST_FIELDS = 64  # A dict with more keys is stored like a list of its entries.
_DEEPEST = 6
_WITH_PARTS = frozenset([list, dict, Send, Overwrite, _DeltaSnapshot])
_CACHED_FROM_ITEMS = 64  # Shorter lists are quick to serialize, and would churn the cache.


class Content(NamedTuple):
    type: str
    data: bytes


class Inline(msgspec.Struct, array_like=True, tag=0):
    format: str
    data: bytes


class Piece(msgspec.Struct, array_like=True, tag=1):
    digest: Digest


class Items(msgspec.Struct, array_like=True, tag=2):
    spine: Spine
    sliced: bool


class Compound(msgspec.Struct, array_like=True, tag=3):
    kind: Literal["fields", "entries", "list", "send", "overwrite", "snapshot"]
    parts: "list[Stored]"


Stored = Inline | Piece | Items | Compound


def references(values: Iterable[Stored]) -> Iterator[Digest]:
    """Yield the digests that the values refer to directly, but not the members of groups."""
    for value in values:
        if isinstance(value, Piece):
            yield value.digest
        elif isinstance(value, Items):
            yield from split(b"".join(value.spine))
        elif isinstance(value, Compound):
            yield from references(value.parts)


class Packer:
    """Packs the values of one call to the saver, and keeps their pieces until they are saved."""

    def __init__(self, serde: SerializerProtocol, cache: MessageCache) -> None:
        self._serde, self._cache = serde, cache
        self._unencrypted = serde.serde if isinstance(serde, EncryptedSerializer) else None
        self._contents: dict[Digest, Content] = {}
        self._frozen: dict[Digest, bytes] = {}

    def pack(self, value: Any, depth: int = 0) -> Stored:
        if type(value) in _WITH_PARTS:
            if depth < _DEEPEST and (stored := self._take_apart(value, depth + 1)):
                return stored
        elif isinstance(value, BaseMessage):
            return Piece(self._piece(value))
        content = self._dump(value)
        if len(content.data) <= _INLINE_BYTES:
            return Inline(*content)
        return Piece(self._keep(value, content))

    def pieces(self, items: Sequence[Any]) -> list[Digest]:
        piece = self._cached_piece if len(items) >= _CACHED_FROM_ITEMS else self._piece
        return [piece(item) for item in items]

    def fold(self, digests: Sequence[Digest], *, sliced: bool = False) -> Items:
        return Items(fold(digests, self._group), sliced)

    def content(self, digest: Digest) -> Content:
        return self._contents.get(digest) or self._dump(thaw(self._frozen[digest]))

    def _take_apart(self, value: Any, depth: int) -> Stored | None:
        def compound(kind: Any, *parts: Any) -> Compound:
            return Compound(kind, [self.pack(part, depth) for part in parts])

        cls = type(value)
        if cls is list and value:
            return compound("list", *value) if type(value[0]) is Send else self._list(list(value))
        if cls is dict and len(value) > _MOST_FIELDS:
            entries = self._list([{key: item} for key, item in list(value.items())])
            return entries and Compound("entries", [entries])
        if cls is dict and any(map(_may_be_large, list(value.values()))):
            keys, fields = zip(*list(value.items()), strict=True)
            if all(type(key) is str for key in keys):
                return compound("fields", keys, *fields)
        elif cls is Send and value.timeout is None:
            return compound("send", value.node, value.arg)
        elif cls is Overwrite:
            return compound("overwrite", value.value)
        elif cls is _DeltaSnapshot:
            return compound("snapshot", value.value)
        return None

    def _list(self, items: list[Any]) -> Items | None:
        if any(self._is_large(items[at]) for at in {0, len(items) // 2, len(items) - 1}):
            return self.fold(self.pieces(items))
        if len(items) <= _SLICE_ITEMS or isinstance(items[0], float):  # Vectors share no slices.
            return None
        slices = [items[at : at + _SLICE_ITEMS] for at in range(0, len(items), _SLICE_ITEMS)]
        return self.fold(self.pieces(slices), sliced=True)

    def _is_large(self, item: Any) -> bool:
        return isinstance(item, BaseMessage) or len(self._dump(item).data) > _INLINE_BYTES

    def _cached_piece(self, item: Any) -> Digest:
        frozen = freeze(item)
        if frozen is None:
            return self._piece(item)
        if digest := self._cache.digest_of(frozen):
            self._frozen[digest] = frozen
            return digest
        if not is_freezable(item):
            return self._piece(item)
        # Serialize the frozen copy, since a graph node may be changing the message meanwhile.
        digest = self._piece(thaw(frozen))
        self._cache.add(frozen, digest, was_loaded=False)
        return digest

    def _piece(self, value: Any) -> Digest:
        return self._keep(value, self._dump(value))

    def _keep(self, value: Any, content: Content) -> Digest:
        # A cipher never gives the same bytes twice, so take the digest of the unencrypted form.
        named = self._unencrypted.dumps_typed(value) if self._unencrypted else content
        digest = digest_of(*named)
        self._contents[digest] = content
        return digest

    def _group(self, members: bytes) -> Digest:
        digest = digest_of(GROUP, members)
        self._contents[digest] = Content(GROUP, members)
        return digest

    def _dump(self, value: Any) -> Content:
        kind, data = self._serde.dumps_typed(value)
        return Content(kind, bytes(data))


def _may_be_large(value: Any) -> bool:
    if type(value) in (str, bytes):
        return len(value) > _INLINE_BYTES
    return isinstance(value, list | dict | BaseMessage | Overwrite)


class Unpacker:
    """`fetch` reads pieces inside a transaction; `unpack` runs the user's serializer after it."""

    def __init__(self, serde: SerializerProtocol, cache: MessageCache) -> None:
        self._serde, self._cache = serde, cache
        self._contents: dict[Digest, Content] = {}
        self._frozen: dict[Digest, bytes] = {}

    def fetch(
        self, values: Iterable[Stored], read: Callable[[list[Digest]], Mapping[Digest, Content]]
    ) -> None:
        wanted = list(references(values))
        while wanted:
            missing = []
            for digest in wanted:
                if frozen := self._cache.loaded(digest):
                    self._frozen[digest] = frozen
                else:
                    missing.append(digest)
            found = read(missing)
            self._contents.update(found)
            wanted = split(b"".join(each.data for each in found.values() if each.type == GROUP))

    def unpack(self, value: Stored) -> Any:
        if isinstance(value, Inline):
            return self._serde.loads_typed((value.format, value.data))
        if isinstance(value, Piece):
            return self._load(value.digest, remember=False)
        if isinstance(value, Items):
            digests = unfold(value.spine, lambda groups: [self._contents[g].data for g in groups])
            remember = len(digests) >= _CACHED_FROM_ITEMS
            items = [self._load(digest, remember) for digest in digests]
            return [item for part in items for item in part] if value.sliced else items
        parts = [self.unpack(part) for part in value.parts]
        match value.kind:
            case "fields":
                return dict(zip(parts[0], parts[1:], strict=True))
            case "entries":
                return {key: item for entry in parts[0] for key, item in entry.items()}
            case "list":
                return parts
            case "send":
                return Send(*parts)
            case "overwrite":
                return Overwrite(*parts)
            case "snapshot":
                return _DeltaSnapshot(*parts)

    def _load(self, digest: Digest, remember: bool) -> Any:
        if frozen := self._frozen.get(digest):
            return thaw(frozen)
        value = self._serde.loads_typed(self._contents[digest])
        if remember and (frozen := freeze(value)) and is_freezable(value):
            self._cache.add(frozen, digest, was_loaded=True)
        return value
