"""One checkpoint, as the C core writes it. docs/formats.md describes the format.

Rows are decoded when asked for, since an analysis looks at few of them.
"""

import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from .census import Census
from .errors import RecordingError

FORMAT_VERSION = 1


class Edge(IntEnum):
    ROOT = 0
    ATTRIBUTE = 1
    ITEM = 2
    KEY = 3
    NAMED_ITEM = 4
    LOCAL = 5
    CLOSURE = 6
    CONTEXT_VARIABLE = 7
    UNNAMED = 8
    MEMBER_OF_ROOT = 9


class Family(IntEnum):
    OTHER = 0
    CONTAINER = 1
    TEXT = 2
    LRU_CACHE = 3
    CLASS = 4
    FUNCTION = 5
    METHOD = 6
    FRAME = 7
    TASK = 8
    THREAD = 9
    WEAKREF = 10
    WEAK_CONTAINER = 11
    EXCEPTION = 12
    LOOP = 13
    MODULE = 14
    TRACEBACK = 15
    TENSOR = 16
    TENSOR_WITH_GRAPH = 17


class Shape(NamedTuple):
    """What objects are: their type or, for classes, functions and frames, their own name."""

    module: str
    name: str
    family: Family
    is_user: bool


class Step(NamedTuple):
    """One edge of a path, and what it leads to."""

    edge: Edge
    name: str
    shape: Shape


class Node(NamedTuple):
    """The objects at one path. Rows are in depth-first order, so a subtree is a range of them."""

    parent: int
    span: int
    edge: int
    name: int
    shape: int
    objects: int
    folded: int
    doomed: int
    entries: int
    cap: int
    own_bytes: int
    total_bytes: int


class Link(NamedTuple):
    """References to objects that the walk had already reached by another path."""

    source: int
    target: int
    edge: Edge
    name: str
    references: int


class Place(NamedTuple):
    """A line of Python or, with line 0, a shared library."""

    file: str
    function: str
    line: int
    is_user: bool


Stack = tuple[Place, ...]


class Vitals(NamedTuple):
    number: int
    units: int
    busy_ns: int
    resident_bytes: int
    probe_bytes: int
    sample_interval: int
    lost_stacks: int
    sampler_repairs: int
    faults: int
    truncated: int
    gc_enabled: int
    gc_young_count: int
    gc_young_threshold: int
    gc_middle_threshold: int
    gc_old_threshold: int
    gc_young_runs: int
    gc_middle_runs: int
    gc_old_runs: int
    gc_long_lived: int
    gc_long_lived_pending: int
    native_interval: int
    malloc_free_bytes: int
    pymalloc_free_bytes: int
    torch_allocated_bytes: int
    torch_reserved_bytes: int
    allocated_bytes: int

    @property
    def seconds(self) -> float:
        return self.busy_ns / 1e9

    @property
    def gc_is_incremental(self) -> bool:
        """As in CPython 3.14.0 to 3.14.4, where `gc_long_lived` counts all tracked objects."""
        return self.gc_long_lived_pending < 0


_SECTION = struct.Struct("<8sQ")
_VITALS = struct.Struct(f"<{len(Vitals._fields)}q")
_NODE = struct.Struct("<8I4Q")
_LINK = struct.Struct("<4IQ")
_TALLY = struct.Struct("<2IQ")
_QUAD = struct.Struct("<4I")

HEAD_BYTES = 2 * _SECTION.size + 8 + _VITALS.size
"""Enough of a file for `read_vitals`."""


def read_vitals(data: bytes) -> Vitals:
    if len(data) < HEAD_BYTES or not data.startswith(b"stanchcp"):
        raise RecordingError("it is not a checkpoint, or was cut short")
    (version,) = struct.unpack_from("<Q", data, _SECTION.size)
    if version != FORMAT_VERSION:
        raise RecordingError(f"it has format version {version}; upgrade stanch to read it")
    return Vitals._make(_VITALS.unpack_from(data, HEAD_BYTES - _VITALS.size))


def _split_sections(data: bytes) -> dict[str, memoryview]:
    sections: dict[str, memoryview] = {}
    offset = 0
    while offset + _SECTION.size <= len(data):
        tag, size = _SECTION.unpack_from(data, offset)
        if tag == b"end     ":
            checksum = zlib.adler32(memoryview(data)[:offset]).to_bytes(4, "little")
            if data[offset + _SECTION.size :] != checksum:
                raise RecordingError("it is damaged")
            return sections
        offset += _SECTION.size + size
        sections[tag.decode("latin-1").strip()] = memoryview(data)[offset - size : offset]
    raise RecordingError("it was cut short")


def _decode(text: bytes) -> str:
    try:
        return text.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return text.decode("utf-8", "replace")


class Checkpoint:
    def __init__(self, data: bytes, census: Census | None = None) -> None:
        self.census = census
        self.vitals = read_vitals(data)
        self._sections = _split_sections(data)
        try:
            self._nodes = self._sections["nodes"]
            self._strings = [
                _decode(text) for text in bytes(self._sections["strings"]).split(b"\0")
            ]
            self.shapes = [
                Shape(self._strings[module], self._strings[name], Family(family), bool(is_user))
                for module, name, family, is_user in _QUAD.iter_unpack(self._sections["shapes"])
            ]
            if self.node(0).span * _NODE.size != len(self._nodes):
                raise ValueError("the tree does not fill its section")
        except (KeyError, IndexError, ValueError, struct.error) as error:
            raise RecordingError(f"it is damaged ({error})") from None

    def node(self, row: int) -> Node:
        return Node._make(_NODE.unpack_from(self._nodes, row * _NODE.size))

    def step(self, node: Node) -> Step:
        return Step(Edge(node.edge), self._strings[node.name], self.shapes[node.shape])

    def children(self, row: int) -> Iterator[tuple[int, Node]]:
        child, end = row + 1, row + self.node(row).span
        while child < end:
            node = self.node(child)
            yield child, node
            child += max(node.span, 1)

    def subtree(self, row: int) -> range:
        return range(row, row + self.node(row).span)

    @cached_property
    def links(self) -> list[Link]:
        return [
            Link(source, target, Edge(edge), self._strings[name], count)
            for source, target, edge, name, count in _LINK.iter_unpack(self._sections["links"])
        ]

    def tallies(self, section: str) -> Iterator[tuple[int, int, int]]:
        """Rows of a node's row, a stack's number, and an amount whose meaning is the section's."""
        return _TALLY.iter_unpack(self._sections.get(section, b""))

    def stack(self, number: int) -> Stack:
        """Innermost frame first."""
        return tuple(self._places[place] for place in self._stacks[number])

    @cached_property
    def _places(self) -> list[Place]:
        return [
            Place(self._strings[file], self._strings[function], line, bool(is_user))
            for file, function, line, is_user in _QUAD.iter_unpack(self._sections["places"])
        ]

    @cached_property
    def _stacks(self) -> list[memoryview]:
        words, stacks, start = self._sections["stacks"].cast("I"), [], 0
        while start < len(words):
            stacks.append(words[start + 1 : start + 1 + words[start]])
            start += 1 + words[start]
        return stacks
