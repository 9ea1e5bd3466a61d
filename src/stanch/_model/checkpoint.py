"""One checkpoint, as the C core writes it. docs/formats.md describes the format.

Rows are decoded on demand, since an analysis looks at few of them.
"""

import struct
import zlib
from collections.abc import Callable, Iterator
from enum import IntEnum, StrEnum
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

from .census import Census
from .errors import RecordingError
from .integrity import MOST_ROWS, as_words, check_below, check_tree, columns, find_stacks

FORMAT_VERSION = 1

Row = TypeVar("Row")


class Root(StrEnum):
    """The groups at the top of the tree. Each value is the name that the C core gives the group."""

    MODULES = "modules"
    FRAMES = "frames"
    LOOPS = "loops"
    CONTEXTVARS = "contextvars"
    THREADS = "threads"
    INTERPRETER = "interpreter"  # callbacks, such as those of atexit
    C = "c"  # objects that the collector tracks and only C code holds
    UNREACHED = "unreached"  # sampled objects that no path leads to
    BUFFERS = "buffers"  # sampled blocks that no object owns
    GARBAGE = "garbage"  # cycles that wait for the collector


class Tally(StrEnum):
    """The sections whose rows are a node, a stack and an amount. The comments give the amount."""

    SITES = "sites"  # bytes from Python's allocator
    AGES = "ages"  # the same bytes, each times its age in milliseconds
    PARKED = "parked"  # threads or tasks that wait at the stack
    RAISED = "raised"  # tracebacks that end at the stack's one line
    NATIVE = "native"  # bytes from malloc()
    DEVICE = "device"  # bytes on the GPU
    PINNED = "pinned"  # free bytes that the node's blocks keep malloc from returning
    MAPPINGS = "mappings"  # the resident bytes of one mapping
    THREADS = "threads"  # the resident bytes of one thread
    DESCRIPTORS = "files"  # the number of one descriptor
    SPAWNS = "spawns"  # when one child was started, in nanoseconds since boot
    FOREIGN = "foreign"  # pointers into memory that neither malloc nor pymalloc manages
    SMALL_VIEWS = "views"  # views that show at most a quarter of the buffer which they keep
    EXPIRIES = "expiries"  # the milliseconds after which an object says that its entries expire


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
    HIDDEN = 10  # only in `hidden_links`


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
    QUEUE = 18
    GREENLET = 19


class Shape(NamedTuple):
    """The type of some objects. A class, function or frame is named after itself, not its type."""

    module: str
    name: str
    family: Family
    is_user: bool

    @property
    def is_instance(self) -> bool:
        """Whether this is an ordinary object, and no container, code or machinery of the interpreter."""
        return self.family in (Family.OTHER, Family.QUEUE, Family.GREENLET)


class Step(NamedTuple):
    """One edge of a path, and what it leads to."""

    edge: Edge
    name: str
    shape: Shape


class Node(NamedTuple):
    """The objects at one path. Rows are in depth-first order, so a subtree is a range of rows."""

    parent: int
    span: int  # the rows of its subtree, its own included
    edge: int
    name: int
    shape: int
    objects: int
    folded: int  # objects from deeper links of a chain, which are counted at this path
    doomed: int  # weak references whose referent is garbage
    entries: int  # items or attributes, summed over the objects
    cap: int  # the declared limit on entries, or 0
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
    """A line of Python or, with line 0, a shared library or a native frame in one.

    A library has no `function`. A native frame's is its return address and the code before that.
    """

    file: str
    function: str
    line: int
    is_user: bool


Stack = tuple[Place, ...]


class TmpfsFiles(NamedTuple):
    """The files in one tmpfs that one stack made, and that still exist."""

    stack: int
    mount_point: str  # empty for files without a name, which only a descriptor keeps alive
    files: int
    size_bytes: int
    free_bytes: int | None  # the room left in the tmpfs, if it has a limit


class Pages(NamedTuple):
    """A forked process's resident memory that no file backs, by whether others map it too."""

    shared_bytes: int
    private_bytes: int


class Shared(NamedTuple):
    """The bytes of a subtree that lie on pages which a forked process still shares."""

    head_bytes: int  # of small blocks and of the first pages of large ones, among reference counts
    body_bytes: int  # of the further pages of large blocks, which hold no reference count


class Retention(NamedTuple):
    """What the objects of a subtree keep alive. Both figures count the native memory that they own."""

    retained_bytes: int  # what would be freed with the objects at its top
    reached_bytes: int  # what the walk reached there first, also if something else holds it too
    native_bytes: int  # the part of `reached_bytes` that lies outside the Python heap


class Source(IntEnum):
    """What a checkpoint was read from."""

    PROBE = 0
    PROCESS = 1  # from outside, while it ran
    CORE_FILE = 2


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
        """True in CPython 3.14.0 to 3.14.4, where `gc_long_lived` counts all tracked objects."""
        return self.gc_long_lived_pending < 0


_SECTION = struct.Struct("<8sQ")
_VITALS = struct.Struct(f"<{len(Vitals._fields)}q")
_NODE = struct.Struct("<8I4Q")
_LINK = struct.Struct("<4IQ")
_TALLY = struct.Struct("<2IQ")
_TMPFS = struct.Struct("<2I2Qq")
_PAGES = struct.Struct("<2Q")
_SHARED = struct.Struct("<I4x2Q")
_RETAINED = _SHARED
_OUTSIDE = _PAGES
_CLOCK = struct.Struct("<Q")
_QUAD = struct.Struct("<4I")

_EDGES, _FAMILIES = tuple(Edge), tuple(Family)
_MOST_SECTIONS = 256
_LONGEST_STRING = 4096
_MOST_UNITS = 1 << 53  # a float holds every whole number up to this

HEAD_BYTES = 2 * _SECTION.size + 8 + _VITALS.size
"""How much of the start of a file `read_vitals` needs."""


def read_vitals(data: bytes) -> Vitals:
    if len(data) < HEAD_BYTES or not data.startswith(b"stanchcp"):
        raise RecordingError("it is not a checkpoint, or was cut short")
    (version,) = struct.unpack_from("<Q", data, _SECTION.size)
    if version != FORMAT_VERSION:
        raise RecordingError(f"it has format version {version}; upgrade stanch to read it")
    vitals = Vitals._make(_VITALS.unpack_from(data, HEAD_BYTES - _VITALS.size))
    if not 0 <= vitals.units < _MOST_UNITS or min(vitals.busy_ns, vitals.resident_bytes) < 0:
        raise RecordingError("it is damaged (a counter is out of range)")
    return vitals


def _split_sections(data: bytes) -> dict[str, memoryview]:
    sections: dict[str, memoryview] = {}
    offset = 0
    for _ in range(_MOST_SECTIONS):
        if offset + _SECTION.size > len(data):
            raise RecordingError("it was cut short")
        tag, size = _SECTION.unpack_from(data, offset)
        if tag == b"end     ":
            checksum = zlib.adler32(memoryview(data)[:offset]).to_bytes(4, "little")
            if data[offset + _SECTION.size :] != checksum:
                raise RecordingError("it is damaged")
            return sections
        offset += _SECTION.size + size
        sections[tag.decode("latin-1").strip()] = memoryview(data)[offset - size : offset]
    raise RecordingError("it is damaged")


def _decode(text: bytes) -> str:
    try:
        return text.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return text.decode("utf-8", "replace")


def _split_strings(section: memoryview) -> list[bytes]:
    data = bytes(section)
    if data.count(b"\0") > MOST_ROWS:
        raise ValueError("it has too many strings")
    texts = data.split(b"\0")
    if max(map(len, texts)) > _LONGEST_STRING:
        raise ValueError("a string is too long")
    return texts


class _Decoded(dict[int, Row]):
    """A table whose rows are decoded when first asked for."""

    def __init__(self, decode: Callable[[int], Row]) -> None:
        self._decode = decode

    def __missing__(self, number: int) -> Row:
        row = self[number] = self._decode(number)
        return row


def _read_shape(section: memoryview, strings: _Decoded[str], number: int) -> Shape:
    module, name, family, is_user = _QUAD.unpack_from(section, number * _QUAD.size)
    return Shape(strings[module], strings[name], _FAMILIES[family], bool(is_user))


class Checkpoint:
    """A parsed checkpoint. Raises RecordingError if a row refers to something that is missing."""

    def __init__(self, data: bytes, census: Census | None = None) -> None:
        self.census = census
        self.vitals = read_vitals(data)
        self._sections = _split_sections(data)
        try:
            self._nodes = self._sections["nodes"]
            texts = _split_strings(self._sections["strings"])
            self._check_tables(len(texts))
        except KeyError as error:
            raise RecordingError(f"it is damaged (it has no section {error})") from None
        except ValueError as error:
            raise RecordingError(f"it is damaged ({error})") from None
        # These two tables must not refer to `self`: a cycle would delay freeing the file's data.
        self._strings = _Decoded(lambda number: _decode(texts[number]))
        self.shapes = _Decoded(partial(_read_shape, self._sections["shapes"], self._strings))

    def _check_tables(self, strings: int) -> None:
        sections = self._sections
        modules, shape_names, families, _ = columns(sections["shapes"], 4)
        parents, spans, edges, node_names, shapes, *_ = columns(self._nodes, 16)
        files, functions, _, _ = columns(sections["places"], 4)
        self._stack_words = as_words(sections["stacks"])
        self._stack_starts = find_stacks(self._stack_words, len(files))
        check_tree(parents, spans)
        check_below("a name", strings, modules, shape_names, node_names, files, functions)
        check_below("a family", len(Family), families)
        check_below("an edge", len(Edge), edges)
        check_below("a shape", len(modules), shapes)
        for links in sections["links"], self._optional("aliases"):
            sources, targets, link_edges, link_names, _, _ = columns(links, 6)
            check_below("a name", strings, link_names)
            check_below("an edge", len(Edge), link_edges)
            check_below("a node", len(spans), sources, targets)
        for tally in sections.keys() & set(Tally):
            rows, stacks, _, _ = columns(sections[tally], 4)
            check_below("a node", len(spans), rows)
            check_below("a stack", len(self._stack_starts), stacks)
        stacks, mount_points, *_ = columns(self._optional("tmpfs"), 8)
        check_below("a stack", len(self._stack_starts), stacks)
        check_below("a name", strings, mount_points)
        for tag in "shared", "retained":
            check_below("a node", len(spans), columns(self._optional(tag), 6)[0])
        check_below("a shape", len(modules), *columns(self._optional("modules"), 1))
        sizes = {"pages": _PAGES.size, "outside": _OUTSIDE.size, "clock": _CLOCK.size}
        if any(len(self._optional(tag)) not in (0, size) for tag, size in sizes.items()):
            raise ValueError("a table has the wrong size")
        section = self._optional("outside")
        source, torn = _OUTSIDE.unpack(section) if section else (Source.PROBE, 0)
        self.source = Source(source)
        self.torn_references: int = torn
        """From outside, the references that led to no object: the target changed, or is damaged."""

    def _optional(self, tag: str) -> memoryview:
        return self._sections.get(tag, memoryview(b""))

    @property
    def heap_bytes(self) -> int:
        return self.node(0).total_bytes

    @property
    def clock_seconds(self) -> float | None:
        """The reading of the clock from which the ages of samples are counted, if it was recorded."""
        section = self._optional("clock")
        return _CLOCK.unpack(section)[0] / 1e9 if section else None

    @property
    def script(self) -> str | None:
        """The name of the user's file that runs as `__main__`, if there is one."""
        mains = (each for each in self._modules() if each.module == "__main__" and each.is_user)
        return next((each.name for each in mains), None)

    @property
    def extensions(self) -> list[Shape]:
        return [each for each in self._modules() if each.module != "__main__"]

    def _modules(self) -> list[Shape]:
        return [self.shapes[number] for number in as_words(self._optional("modules"))]

    @property
    def free_bytes(self) -> int:
        """Resident memory that malloc or Python's allocator holds, and that nothing uses."""
        return self.vitals.malloc_free_bytes + self.vitals.pymalloc_free_bytes

    @property
    def children_bytes(self) -> int:
        return sum(child.memory_bytes for child in self.census.children) if self.census else 0

    def node(self, row: int) -> Node:
        return Node._make(_NODE.unpack_from(self._nodes, row * _NODE.size))

    def step(self, node: Node) -> Step:
        return Step(_EDGES[node.edge], self._strings[node.name], self.shapes[node.shape])

    def children(self, row: int) -> Iterator[tuple[int, Node]]:
        child, end = row + 1, row + self.node(row).span
        while child < end:
            node = self.node(child)
            yield child, node
            child += node.span

    def subtree(self, row: int) -> range:
        return range(row, row + self.node(row).span)

    @cached_property
    def links(self) -> list[Link]:
        """References to the objects at plural paths, such as the items of a list."""
        return [each for each in self._links("links") if each.edge is not Edge.HIDDEN]

    @cached_property
    def hidden_links(self) -> list[Link]:
        """Pointers in the memory of C types, to objects that the collector takes to be held from C."""
        return [each for each in self._links("links") if each.edge is Edge.HIDDEN]

    @cached_property
    def aliases(self) -> list[Link]:
        """Lone references to large objects. At a singular path, only the first from elsewhere is known."""
        return [each for each in self._links("aliases") if each.edge is not Edge.HIDDEN]

    def _links(self, tag: str) -> list[Link]:
        return [
            Link(source, target, Edge(edge), self._strings[name], count)
            for source, target, edge, name, count in _LINK.iter_unpack(self._optional(tag))
        ]

    @property
    def has_retained_sizes(self) -> bool:
        return "retained" in self._sections

    def retention(self, row: int) -> Retention:
        """In a checkpoint without retained sizes, a subtree seems to retain all that it reached."""
        total = self.node(row).total_bytes
        retained, native = self._retained.get(row, (total, 0))
        return Retention(retained, total + native, native)

    @cached_property
    def _retained(self) -> dict[int, tuple[int, int]]:
        rows = _RETAINED.iter_unpack(self._optional("retained"))
        return {row: (retained, native) for row, retained, native in rows}

    def has_section(self, section: Tally) -> bool:
        return section in self._sections

    def tallies(self, section: Tally) -> Iterator[tuple[int, int, int]]:
        """Yield each entry of the section as a node's row, a stack's number and an amount."""
        return _TALLY.iter_unpack(self._sections.get(section, b""))

    @property
    def tmpfs_files(self) -> list[TmpfsFiles]:
        return [
            TmpfsFiles(stack, self._strings[point], files, size, None if free < 0 else free)
            for stack, point, files, size, free in _TMPFS.iter_unpack(self._optional("tmpfs"))
        ]

    @property
    def pages(self) -> Pages | None:
        """None unless the process was forked, and the kernel gave the figures."""
        section = self._optional("pages")
        return Pages._make(_PAGES.unpack(section)) if section else None

    @cached_property
    def shared(self) -> dict[int, Shared]:
        """By row, without rows that share little. Empty if the shared pages were not known."""
        rows = _SHARED.iter_unpack(self._optional("shared"))
        return {row: Shared(head, body) for row, head, body in rows}

    def stack(self, number: int) -> Stack:
        """Return the stack with this number, innermost frame first."""
        start = self._stack_starts[number] + 1
        places = self._stack_words[start : start + self._stack_words[start - 1]]
        return tuple(self._places[place] for place in places)

    @cached_property
    def _places(self) -> list[Place]:
        return [
            Place(self._strings[file], self._strings[function], line, bool(is_user))
            for file, function, line, is_user in _QUAD.iter_unpack(self._sections["places"])
        ]
