"""The walk and its readers, on miniature heaps that are built here and read by both kinds of memory."""

import asyncio
import collections
import contextvars
import ctypes
import functools
import gc
import io
import itertools
import queue
import random
import subprocess
import sys
import sysconfig
import threading
import types
import weakref
from pathlib import Path

import pytest

from stanch._model.checkpoint import Checkpoint
from support.outside import retention_of, rows_by_name

pytestmark = pytest.mark.slow

NATIVE = Path(__file__).parents[2] / "src/stanch/_native"
HARNESS = Path(__file__).parents[1] / "fixtures/walk_harness.c"
BLOB = 10_000


class Box:
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


class Slotted:
    __slots__ = ("left", "right")


def uses_names(box):
    return box.left, box.right, box.items, box.next, box.owner


def blobs(count=100):
    return [bytes(BLOB) for _ in range(count)]


def build(folder, from_outside):
    """Compile the walk as the probe has it, or as the reader does, with both modules' other files."""
    library = folder / f"harness{from_outside}.so"
    sources = [each for each in NATIVE.rglob("*.c") if each.parent.name != "shim"]
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-I", NATIVE, "-I", sysconfig.get_path("include")]
    flags += ["-Wl,-Bsymbolic", f"-DREADS_FROM_OUTSIDE={from_outside}"]
    subprocess.run(["cc", *flags, HARNESS, *sources, "-o", library], check=True)
    return ctypes.PyDLL(str(library))


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    return build(tmp_path_factory.mktemp("harness"), 0)


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    return build(tmp_path_factory.mktemp("harness"), 1)


@pytest.fixture(scope="module")
def boundary():
    """The classes and modules, through which a miniature heap would lead to this whole process."""
    classes = [object]
    for each in classes:
        classes += [child for child in type.__subclasses__(each) if child.__base__ is each]
    modules = [each for each in sys.modules.values() if isinstance(each, types.ModuleType)]
    return (*classes, *modules, *map(vars, modules), globals())


@pytest.fixture(params=["inside", "outside"])
def walk(request, inside, harness, boundary, tmp_path):
    library = inside if request.param == "inside" else harness

    def walk(root, cache_bytes=1 << 24):
        path = tmp_path / "checkpoint"
        objects = map(ctypes.py_object, (root, uses_names.__code__, boundary))
        library.walk_object(*objects, ctypes.c_size_t(cache_bytes), bytes(path))
        checkpoint = Checkpoint(path.read_bytes())
        assert checkpoint.torn_references == 0
        return checkpoint

    return walk


def blobs_in(checkpoint, path):
    """Return how many blobs a path under the root retains, and how many it reaches."""
    retained, reached, _ = retention_of(checkpoint, f".root{path}")
    return retained // BLOB, reached // BLOB


def in_slots(items):
    holder = Slotted()
    holder.left = items
    return holder


def in_lru_cache(items):
    cache = functools.lru_cache(maxsize=1000)(lambda number: items.pop())
    for number in range(len(items)):
        cache(number)
    return cache


def in_simple_queue(items):
    holder = queue.SimpleQueue()
    for item in [None] * 70 + items:
        holder.put(item)
    for _ in range(70):
        holder.get()
    return holder


def in_thread_local(items):
    local = threading.local()
    local.items = items
    return local


def in_stream(items):
    stream = io.StringIO()
    for item in items:
        stream.write("x" * len(item))
    return stream


def numbered(items):
    return [item + b"%d" % number for number, item in enumerate(items)]


HOLDERS = {
    "list": list,
    "tuple": tuple,
    "set": lambda items: set(numbered(items)),
    "dict values": lambda items: dict(enumerate(items)),
    "dict keys": lambda items: dict.fromkeys(numbered(items)),
    "ordered dict": lambda items: collections.OrderedDict(enumerate(items)),
    "default dict": lambda items: collections.defaultdict(list, enumerate(items)),
    "deque": collections.deque,
    "slots": in_slots,
    "closure": lambda items: lambda: items,
    "default argument": lambda items: lambda kept=items: kept,
    "partial": lambda items: functools.partial(max, items),
    "bound method": lambda items: items.append,
    "iterator": iter,
    "chain": itertools.chain,
    "namespace": lambda items: types.SimpleNamespace(items=items),
    "exception": ValueError,
    "lru cache": in_lru_cache,
    "simple queue": in_simple_queue,
    "thread local": in_thread_local,
    "byte array": lambda items: bytearray(b"".join(items)),
    "bytes stream": lambda items: io.BytesIO(b"".join(items)),
    "text stream": in_stream,
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_each_kind_of_holder_retains_its_contents(walk, kind):
    retained, reached = blobs_in(walk(Box(items=HOLDERS[kind](blobs()))), ".items")

    assert 100 <= retained <= reached <= 106


def test_items_of_two_lists_are_retained_by_neither(walk):
    root = Box(left=blobs())
    root.right = root.left[:60]

    checkpoint = walk(root)

    assert blobs_in(checkpoint, ".left") == (40, 100)
    assert blobs_in(checkpoint, ".left[*]") == (100, 100)
    assert blobs_in(checkpoint, "") == (100, 100)


def test_a_loss_passes_on_to_what_the_shared_object_holds(walk):
    inner = blobs()
    middle = Box(items=[inner, inner])

    checkpoint = walk(Box(left=Box(items=middle), right=Box(items=Box(items=middle))))

    assert blobs_in(checkpoint, ".left") == (0, 100)
    assert blobs_in(checkpoint, ".left.items") == (100, 100)
    [alias] = checkpoint.aliases
    rows = rows_by_name(checkpoint)
    assert alias.target == rows[".root.left.items"]
    assert (alias.source, alias.name) == (rows[".root.right.items"], "items")


def test_references_back_to_an_owner_and_weak_ones_take_nothing(walk):
    owner = Box()
    owner.items = [Box(owner=owner, items=blob) for blob in blobs()]

    checkpoint = walk(Box(left=Box(items=owner), right=[weakref.ref(each) for each in owner.items]))

    assert blobs_in(checkpoint, ".left")[0] >= 100


def test_a_string_that_something_unseen_holds_is_not_retained(walk):
    items = blobs()
    elsewhere = items[:25]

    assert blobs_in(walk(Box(left=items)), ".left") == (100 - len(elsewhere), 100)


def test_a_long_chain_takes_few_nodes_and_is_retained_by_its_head(walk):
    head = None
    for blob in blobs(3000):
        head = Box(next=head, items=blob)
        if head.next:
            head.next.owner = head

    checkpoint = walk(Box(left=Box(items=head)))

    assert len(checkpoint.subtree(0)) < 30
    assert blobs_in(checkpoint, ".left")[0] >= 3000
    while head:  # so that freeing it needs no deep recursion
        head.next, head = None, head.next


def test_a_crowded_path_is_estimated_closely_even_through_the_smallest_cache(walk):
    items = [[bytes(200)] for _ in range(100_000)]
    others = random.Random(1).sample(items, 30_000)

    checkpoint = walk(Box(left=items, right=others), cache_bytes=0)

    retained, reached = blobs_in(checkpoint, ".left")
    assert retained / reached == pytest.approx(0.7, abs=0.03)


def reachable(start, without=None):
    found, pending = {}, [start]
    while pending:
        if (each := pending.pop()) is not without and id(each) not in found:
            found[id(each)] = each
            pending += [*each.items] if isinstance(each, Box) else []
    return sum(isinstance(each, bytes) for each in found.values())


@pytest.mark.parametrize("seed", range(25))
def test_retained_sizes_equal_those_found_by_removing_each_holder(walk, seed):
    chance = random.Random(seed)
    boxes = [Box(items=[bytes(100 * BLOB)]) for _ in range(12)]
    for index, box in enumerate(boxes[1:], 1):
        chance.choice(boxes[:index]).items.append(box)
    for _ in range(chance.randrange(7)):
        chance.choice(boxes).items.append(chance.choice(boxes[1:]))
    root = boxes[0]
    root.items, (root.left, root.right) = (
        [],
        (Box(items=[bytes(100 * BLOB), *root.items[i::2]]) for i in range(2)),
    )
    view = Box(items=[root.left, root.right])

    checkpoint = walk(root)

    for name in ("left", "right"):
        freed = reachable(view) - reachable(view, without=getattr(root, name))
        assert blobs_in(checkpoint, f".{name}")[0] // 100 == freed


def test_only_names_that_code_uses_are_written(walk, tmp_path):
    secret = "".join(["s3cr3t", "_key"])
    record = {secret: blobs(3), "items": blobs(3)}

    checkpoint = walk(Box(left=record, right=Box(**record)))

    assert b"s3cr3t" not in (tmp_path / "checkpoint").read_bytes()
    assert blobs_in(checkpoint, ".left['items']") == (3, 3)


def suspended(items):
    yield items


def finished_frame():
    kept = [1]  # noqa: F841
    return sys._getframe()


def in_context():
    context = contextvars.Context()
    context.run(contextvars.ContextVar("name").set, [])
    return context


def future():
    loop = asyncio.new_event_loop()
    loop.close()
    pending = loop.create_future()
    pending.add_done_callback(functools.partial(print))
    return pending


REFERRERS = {
    **{kind: lambda make=make: make([[], []]) for kind, make in HOLDERS.items() if kind != "set"},
    "dict keys": lambda: {Box(): 1},
    "set": lambda: {Box(), Box()},
    "instance": lambda: Box(left=[], right=[]),
    "class": lambda: type("Made", (Box,), {"items": []}),
    "generator": lambda: suspended([]),
    "frame": finished_frame,
    "weak reference": lambda: weakref.ref(Box, functools.partial(print)),
    "context": in_context,
    "future": future,
    "property": lambda: property(uses_names),
    "cell": lambda: types.CellType([]),
}
# The first three refer to no container. The last has a callback that tp_traverse leaves out.
for kind in ("byte array", "bytes stream", "text stream", "thread local"):
    del REFERRERS[kind]


@pytest.mark.parametrize("kind", REFERRERS)
def test_referents_from_outside_are_those_of_tp_traverse(harness, kind):
    """What the collector does not track cannot be garbage or be held from C, and may differ."""
    subject, found = REFERRERS[kind](), []

    harness.list_referents_from_outside(ctypes.py_object(subject), ctypes.py_object(found))

    def tracked(objects):
        return sorted(
            (type(each).__name__, id(each))
            for each in objects
            if gc.is_tracked(each) and getattr(each, "__name__", "") != "_lru_list_elem"
        )

    # From 3.14 on, a partial has a pointer to this singleton, which it does not show to the collector.
    found = [each for each in found if each is not getattr(functools, "Placeholder", None)]
    assert tracked(found) == tracked(gc.get_referents(subject))
    assert tracked(found) or kind == "context"


def test_a_struct_that_begins_with_a_count_and_a_class_is_no_object(harness):
    struct = (ctypes.c_void_p * 8)(0, 0, 1, id(Box))
    own_metaclass = type("Own", (type("Meta", (type,), {}),), {})
    sentinel = type(own_metaclass.__base__("Sentinel", (own_metaclass,), {}))("Name", (type,), {})
    sentinel.__class__ = sentinel

    def passes(address):
        return bool(harness.passes_for_an_object(ctypes.c_size_t(address)))

    assert not any(map(passes, [ctypes.addressof(struct) + 16, 0, 8, 1 << 40, (1 << 64) - 8]))
    assert all(passes(id(each)) for each in (struct, sentinel, "text", None, Box, passes))


def test_lines_are_those_that_python_gives(inside):
    for function in (asyncio.BaseEventLoop.create_connection, collections.namedtuple):
        code = function.__code__
        expected = [line or code.co_firstlineno for line, *_ in code.co_positions()]

        found = [inside.line_of(ctypes.py_object(code), at) for at in range(len(expected))]

        assert found == expected
