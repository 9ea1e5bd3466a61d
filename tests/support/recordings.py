"""Build a recording in a few lines, so that a test of the analysis needs no process.

    report = recording(units=400).holder("agent.history", each=10_000, site="agent.py:7").report()

The builder writes the stored format of docs/formats.md, and the real reader and analysis read it.
tests/end_to_end/test_built_recordings.py checks that a built leak is reported as a real one is.

An *amount* is a number, or a function of the units done so far. In a recording that counts no
units, it is a function of the seconds.

A *path* is written as in a report: `agent.bot.sessions[*].messages`. It begins at a module unless
it names another root, as `frames: serve.<locals>.done`, `c: Reply` and `garbage young: Agent` do.
An object on the way that was not described is one instance of a class of the user's.

A *type* is a built-in (`list`), a class of the user's (`Session`) or a library's (`queue:Queue`).
A first word gives its family, as in `class Form`, `method Client.close` or `module httpx`.

A *site* is `agent.py:7` or `agent.py:7 in poll`, or a list of those, innermost first. A file with
an absolute path is a library's.
"""

import random
import re
import struct
import tempfile
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from stanch._model.census import Census, Child, Descriptor
from stanch._model.checkpoint import FORMAT_VERSION, Edge, Family, Place, Shape, Step, Vitals
from stanch._model.journal import JOURNAL_FILE, Journal, ProcessEntry, Usage, member_folder
from stanch._model.recording import DESCRIPTION_FILE, Run, census_path, checkpoint_path
from stanch._recording.analyse_recording import analyse_recording

MIB = 1 << 20
STARTING_BYTES = 20 * MIB
"""The resident memory of a program that holds nothing."""
PACKAGES = "/venv/site-packages"
THREAD_STACK_BYTES = 16_384

_FOLDER = "/nonexistent/app"
_KEPT_BYTES = 2048
_KEPT_ENTRIES = 8
_OBJECT_BYTES = 56
_UNITS_PER_SECOND = 10
_USERS_MODULES = ("agent", "__main__")
_BUILT_INS = {
    **dict.fromkeys(["list", "dict", "set", "tuple"], Family.CONTAINER),
    **dict.fromkeys(["bytes", "str"], Family.TEXT),
    **dict.fromkeys(["int", "float"], Family.OTHER),
    "traceback": Family.TRACEBACK,
}
_STEP = re.compile(r"\.keys\(\)\[\*\]|\[[^]]*\]|\.<locals>\.\w+|\.<closure>\.\w+|\.<\w+>|\.\w+")
_VITALS = dict.fromkeys(Vitals._fields, 0) | {
    "sample_interval": 256,
    "native_interval": 256,
    "gc_enabled": 1,
    "gc_young_threshold": 700,
    "gc_middle_threshold": 10,
    "gc_old_threshold": 10,
    "torch_allocated_bytes": -1,
    "torch_reserved_bytes": -1,
}

DEQUE = "container collections:deque"
LRU_CACHE = "lru_cache functools:_lru_cache_wrapper"
WEAKREF = "weakref weakref:ReferenceType"
ARRAY = "tensor numpy:ndarray"


def per_unit(rate):
    return lambda unit: rate * unit


def noisy(amount, *, spread, seed):
    """`amount` with an independent error at each checkpoint, as sampling gives."""
    return lambda at: _value(amount, at) + random.Random(f"{seed} {at}").gauss(0, spread)


def wandering(start, *, seed, units=400):
    """A count that goes up or down by one in each unit, at random."""
    steps = random.Random(seed).choices([-1, 1], k=units)
    return list(accumulate(steps, initial=start)).__getitem__


EACH_UNIT = per_unit(1)


def recording(*, units=None, seconds=None, command=None, checkpoints=24, **run):
    """One process. With only `units` it was run by `check`. `run` sets further fields of `Run`."""
    command = command or ("check" if seconds is None else "run")
    program = "agent.py:step" if command == "check" else "agent.py"
    run = Run(command, run.pop("program", program), _FOLDER, f"{PACKAGES}/stanch", **run)
    return Process(run, units, seconds or units / _UNITS_PER_SECOND, checkpoints)


class _Builder:
    def analyse(self):
        with tempfile.TemporaryDirectory() as folder:
            return analyse_recording(self.write(Path(folder)))

    def report(self):
        return self.analyse().report

    def finding(self):
        """The report's only finding."""
        [finding] = self.report().findings
        return finding


@dataclass
class _Objects:
    """The objects at one path."""

    step: Step
    amounts: dict = field(default_factory=dict)
    children: dict = field(default_factory=dict)
    owns_resources: bool = False


class Process(_Builder):
    """Each method that describes the process returns the process, so that calls can be chained."""

    def __init__(self, run, units, seconds, checkpoints):
        self.run, self.units, self.seconds, self._checkpoints = run, units, seconds, checkpoints
        self._top = _Objects(Step(Edge.ROOT, "", _shape("")))
        self._links, self._descriptors, self._children = [], [], []
        self._tallies = defaultdict(list)
        self.extras = []
        """Functions that add further sections to the `_Tables` of each checkpoint."""
        self._vitals = dict(_VITALS)
        self._unexplained, self._driver_bytes, self._descriptor_limit = 0, None, 1024
        self._has_census, self._waited_seconds = True, 0

    def objects(self, path, type=None, *, count=1, each=_OBJECT_BYTES, site=None, **columns):
        """`count` objects of `each` bytes. `columns` are `entries`, `cap`, `folded` and `doomed`."""
        objects = self._find(path)
        if type:
            objects.step = objects.step._replace(shape=_shape(type))
        objects.amounts = {"count": count, "size": _product(count, each), **columns}
        return self.tally("sites", _product(count, each), path, site) if site else self

    def holder(self, path, type="list", *, holds="bytes", entries=EACH_UNIT, cap=0, **each_entry):
        """One container, and its entries at `path[*]`. By default it takes an entry in every unit."""
        self.objects(path, type, entries=entries, cap=cap)
        return self.objects(f"{path}[*]", holds, count=entries, **{"each": 10_000, **each_entry})

    def aged(self, path, seconds):
        """Give the sampled objects at `path` a mean age. They need a `site`."""
        size = self._find(path).amounts["size"]
        return self.tally("ages", lambda at: size(at) * _value(seconds, at) * 1000, path)

    def with_clock(self):
        """Record the clock from which ages count, in a recording without units. A backlog needs that."""
        self.extras.append(
            lambda tables: tables._sections.update(clock=[struct.pack("<Q", int(tables._at * 1e9))])
        )
        return self

    def link(self, source, target, *, through="[*]", count=EACH_UNIT):
        """References to objects that the walk has already given to the path `target`."""
        self._links.append((self._find(source), self._find(target), *_edge(through), count))
        return self

    def tally(self, section, amount, owner=None, site=None, library=None, rows=1, frames=()):
        """`rows` equal rows in one of the sections that join a path, a stack and an amount."""
        objects = self._find(owner, owns_resources=section not in ("sites", "ages"))
        self._tallies[section].append((objects, _stack(site, library, frames), amount, rows))
        return self

    def native(self, size, *, site="agent.py:3", library="leaky.so", owner=None, frames=()):
        """Memory from malloc. `owner` is the path of the objects that point to it.

        `frames` are native frames in the library, innermost first, such as `+0x1a2b:e8c1f0ff`.
        """
        return self.tally("native", size, owner, site, library, frames=frames)

    def gaps(self, size, *, heap="malloc", pinned_by=None):
        """Free memory that the allocator cannot return."""
        self._vitals[f"{heap}_free_bytes"] = size
        return self.tally("pinned", size, pinned_by) if pinned_by else self

    def unexplained(self, size):
        """Resident memory beyond the sum of everything else. It may be negative."""
        self._unexplained = size
        return self

    def descriptors(self, count, kind="file", *, site="agent.py:3", library="libc.so", owner=None):
        self._descriptors.append((self._find(owner, True), _stack(site, library), count, kind))
        return self

    def threads(self, runs, count=EACH_UNIT, *, site="agent.py:3", parked="agent.py:5"):
        """Python threads that wait in the function `runs`. Their path is `threads: RUNS`."""
        path = f"threads: {runs}"
        self.objects(path, f"frame {runs}", count=count, each=4096)
        self.tally("parked", count, path, f"{parked} in {runs}")
        return self.tally("threads", THREAD_STACK_BYTES, path, site, "libpython3.so", rows=count)

    def tasks(self, runs, count=EACH_UNIT, *, each=1000, site="agent.py:3", parked="agent.py:5"):
        """Tasks that wait in the coroutine `runs`. The path of their frames is `frames: RUNS`."""
        self.objects(f"frames: {runs}", f"frame {runs}", count=count, each=each, site=site)
        return self.tally("parked", count, f"frames: {runs}", f"{parked} in {runs}")

    def children(self, count, name="sleep", *, each=MIB, site="agent.py:3", is_orphan=False):
        self._children.append((_stack(site, "libc.so"), count, name, each, is_orphan))
        return self

    def census(self, *, descriptor_limit=1024, gpu_bytes=None, is_missing=False, waited=0):
        self._waited_seconds = waited
        self._descriptor_limit, self._driver_bytes = descriptor_limit, gpu_bytes
        self._has_census = not is_missing
        return self

    def vitals(self, **amounts):
        """Set fields of `Vitals`, such as `gc_enabled=0`."""
        self._vitals.update(amounts)
        return self

    def write(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / DESCRIPTION_FILE).write_text(self.run.to_json())
        self.write_checkpoints(folder)
        return folder

    def write_checkpoints(self, folder):
        shares = [number / self._checkpoints for number in range(1, self._checkpoints + 1)]
        moments = {
            round(self.units * share) if self.units else self.seconds * share for share in shares
        }
        for number, at in enumerate(sorted(moments - {0}), 1):
            tables, path = _Tables(at), checkpoint_path(folder, number)
            heap_bytes = tables.add_tree(self._top)
            for link in self._links:
                tables.add_link(*link)
            for section, tallies in self._tallies.items():
                for objects, stack, amount, rows in tallies:
                    for _ in range(_whole(rows, at)):
                        tables.add_tally(section, objects, stack, _whole(amount, at))
            for add in self.extras:
                add(tables)
            census = self._take_census(tables, at)
            path.write_bytes(tables.pack(self._read_vitals(tables, number, at, heap_bytes)))
            if self._has_census:
                census_path(path).write_text(census.to_json())

    def _take_census(self, tables, at):
        descriptors, children = [Descriptor(number, "pipe") for number in range(3)], []
        for objects, stack, count, kind in self._descriptors:
            for _ in range(_whole(count, at)):
                tables.add_tally("files", objects, stack, len(descriptors))
                descriptors.append(Descriptor(len(descriptors), kind))
        for stack, count, name, each, is_orphan in self._children:
            for _ in range(_whole(count, at)):
                started_ns = (len(children) + 1) * 10**9
                tables.add_tally("spawns", self._top, stack, started_ns)
                children.append(Child(name, started_ns, _whole(each, at), is_orphan))
        gpu_bytes = None if self._driver_bytes is None else _whole(self._driver_bytes, at)
        waited_ns = round(_value(self._waited_seconds, at) * 1e9)
        return Census(descriptors, self._descriptor_limit, children, gpu_bytes, waited_ns)

    def _read_vitals(self, tables, number, at, heap_bytes):
        given = {name: round(_value(amount, at)) for name, amount in self._vitals.items()}
        seconds = self.seconds * at / self.units if self.units else at
        native = (tables.totals[section] for section in ("native", "mappings", "threads"))
        free = given["malloc_free_bytes"] + given["pymalloc_free_bytes"]
        resident = STARTING_BYTES + heap_bytes + sum(native) + free + _value(self._unexplained, at)
        return Vitals(**given)._replace(
            number=number,
            units=at if self.units else given["units"],
            busy_ns=round(seconds * 1e9),
            resident_bytes=round(resident),
        )

    def _find(self, path, owns_resources=False):
        """The objects at `path`, which are made if they are new. None stands for no owner."""
        objects = self._top
        for label, step in _parse(path) if path else ():
            objects = objects.children.setdefault(label, _Objects(step))
            objects.owns_resources |= owns_resources
        return objects


class Service(_Builder):
    """Several processes and their journal, as `stanch run` records them. `journal` sets its fields."""

    def __init__(self, **journal):
        self._processes, self._journal = [], Journal(**{"is_closed": True, **journal})

    def process(self, role, process, *, began=0, **member):
        """Add a `recording(...)`. The first gives the `Run`. `member` sets its `ProcessEntry`."""
        journal, run, number = self._journal, process.run, len(self._processes) + 1
        identity = member_folder(number), 1000 + number, role, run.program, run.folder, began
        units = process.units or 0
        journal.members.append(ProcessEntry(*identity, units=units, unit_name="request", **member))
        journal.units += units
        journal.seconds = max(journal.seconds, began + process.seconds)
        self._processes.append(process)
        return self

    def cgroup(self, **parts):
        """Sample the cgroup each second. `parts` are fields of `Usage`, as amounts of seconds."""
        for second in range(round(self._journal.seconds) + 1):
            sizes = {name: _whole(parts.get(name, 0), second) for name in Usage._fields[1:-2]}
            used = sum(sizes.values()) - sizes["page_cache"]
            self._journal.usage.append(Usage(second, **sizes, working_set=used, unreclaimable=used))
        return self

    def write(self, folder):
        for member, process in zip(self._journal.members, self._processes, strict=True):
            (folder / member.folder).mkdir(parents=True, exist_ok=True)
            process.write_checkpoints(folder / member.folder)
        (folder / DESCRIPTION_FILE).write_text(self._processes[0].run.to_json())
        (folder / JOURNAL_FILE).write_text(self._journal.to_json())
        return folder


class _Tables:
    """The sections of the checkpoint that is taken at the unit or second `at`."""

    def __init__(self, at):
        self._at = at
        self._rows = {}
        self._numbers = defaultdict(dict)
        self._nodes = []
        self._sections = {name: [] for name in ("strings", "shapes", "links", "places", "stacks")}
        self.totals = defaultdict(int)

    def add_tree(self, objects, parent=0):
        """Add the rows of `objects` and all below them, depth first. Return their bytes."""
        row, amounts = len(self._nodes), {"count": 1, "size": 0, **objects.amounts}
        amount = defaultdict(int, {name: _whole(each, self._at) for name, each in amounts.items()})
        self._nodes.append(b"")
        own = total = amount["size"]
        for child in objects.children.values():
            before = len(self._nodes)
            size = self.add_tree(child, row)
            total += size
            own += size if len(self._nodes) == before else 0
        edge, name, shape = objects.step
        is_kept = (  # The C core has the same rule, and merges other paths into their parents.
            total >= _KEPT_BYTES
            or len(self._nodes) > row + 1
            or edge is Edge.ROOT
            or amount["doomed"]
            or amount["count"] >= (1 if objects.owns_resources else _KEPT_ENTRIES)
            or (amount["entries"] >= _KEPT_ENTRIES and total >= _KEPT_BYTES / 8)
        )
        if not is_kept:
            del self._nodes[row:]
            self._place(objects, parent)
            return total
        self._rows[id(objects)] = row
        tree = parent, len(self._nodes) - row, edge, self._string(name), self._shape(shape)
        counts = (amount[name] for name in ("count", "folded", "doomed", "entries", "cap"))
        self._nodes[row] = struct.pack("<8I4Q", *tree, *counts, own, total)
        return total

    def _place(self, objects, row):
        self._rows[id(objects)] = row
        for child in objects.children.values():
            self._place(child, row)

    def add_link(self, source, target, edge, name, count):
        ends = self._rows[id(source)], self._rows[id(target)]
        row = struct.pack("<4IQ", *ends, edge, self._string(name), _whole(count, self._at))
        self._sections["links"].append(row)

    def add_tally(self, section, objects, stack, amount):
        if amount:
            row = struct.pack("<2IQ", self._rows[id(objects)], self._stack(stack), amount)
            self._sections.setdefault(section, []).append(row)
            self.totals[section] += amount

    def pack(self, vitals):
        sections = {
            "stanchcp": struct.pack("<Q", FORMAT_VERSION),
            "vitals": struct.pack(f"<{len(vitals)}q", *vitals),
            "nodes": b"".join(self._nodes),
            **{tag: b"".join(rows) for tag, rows in self._sections.items()},
        }
        data = b"".join(_section(tag, payload) for tag, payload in sections.items())
        return data + _section("end", struct.pack("<I", zlib.adler32(data)))

    def _number(self, section, row):
        """The number of `row` in a section that stores each distinct row once."""
        numbers = self._numbers[section]
        if row not in numbers:
            numbers[row] = len(numbers)
            self._sections[section].append(row)
        return numbers[row]

    def _string(self, text):
        return self._number("strings", text.encode() + b"\0")

    def _shape(self, shape):
        names = self._string(shape.module), self._string(shape.name)
        return self._number("shapes", struct.pack("<4I", *names, shape.family, shape.is_user))

    def _stack(self, stack):
        rows = [struct.pack("<4I", *map(self._string, place[:2]), *place[2:]) for place in stack]
        places = [self._number("places", row) for row in rows]
        return self._number("stacks", struct.pack(f"<{len(places) + 1}I", len(places), *places))


def _section(tag, payload):
    return struct.pack("<8sQ", tag.ljust(8).encode(), len(payload)) + payload


def _value(amount, at):
    return amount(at) if callable(amount) else amount


def _whole(amount, at):
    return max(int(_value(amount, at)), 0)


def _product(count, each):
    return lambda at: _whole(count, at) * _value(each, at)


def _parse(path):
    """Yield each step of `path`, with the text that tells it from its siblings."""
    roots, _, rest = path.rpartition(":")
    for root in roots.split() or ["modules"]:
        yield root, Step(Edge.ROOT, root, _shape(""))
    if head := re.match(r"[\w -]*", rest.strip())[0]:
        edge = Edge.CONTEXT_VARIABLE if roots == "contextvars" else Edge.MEMBER_OF_ROOT
        name = head if roots in ("contextvars", "interpreter") else ""
        family = {"": "module ", "frames": "frame ", "threads": "frame "}.get(roots, "")
        yield head, Step(edge, name, _shape(family + head.replace(" ", "")))
    for text in _STEP.findall(rest):
        edge, name = _edge(text)
        yield text, Step(edge, name, _shape(name.strip("_").title() or "Item"))


def _edge(text):
    """The edge and the name that a step such as `.agent` or `[*]` stands for."""
    prefixes = {".<locals>.": Edge.LOCAL, ".<closure>.": Edge.CLOSURE, "['": Edge.NAMED_ITEM}
    for prefix, edge in prefixes.items():
        if text.startswith(prefix):
            return edge, text.removeprefix(prefix).removesuffix("']")
    if text.endswith("[*]"):
        return Edge.ITEM if text == "[*]" else Edge.KEY, ""
    return (Edge.UNNAMED, "") if text.startswith(".<") else (Edge.ATTRIBUTE, text[1:])


def _shape(type):
    if not type or type in _BUILT_INS:
        return Shape("", type, _BUILT_INS.get(type, Family.OTHER), False)
    family, _, name = type.rpartition(" ")
    module, _, name = (f"{name}:" if family == "module" else name).rpartition(":")
    module = module or "agent"
    return Shape(module, name, Family[family.upper() or "OTHER"], module in _USERS_MODULES)


def _stack(site, library=None, frames=()):
    stack = [Place(library, each, 0, False) for each in ("", *frames)] if library else []
    for frame in [site] if isinstance(site, str) else site or ():
        where, _, function = frame.partition(" in ")
        file, _, line = where.rpartition(":")
        is_user = not file.startswith(("/", "<"))
        stack.append(
            Place(
                str(Path(_FOLDER, file)) if is_user else file,
                function or "step",
                int(line),
                is_user,
            )
        )
    return stack
