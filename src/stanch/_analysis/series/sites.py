"""Find the line that allocated a holder's growth, and where its tasks or threads wait."""

import os
import re
from collections import Counter
from collections.abc import Callable

from ..._model.checkpoint import Checkpoint, Place, Stack, Tally
from ..._model.recording import Run
from ..._model.report import Site
from .timeline import Timeline

ReadLine = Callable[[str, int], str | None]
NameFunction = Callable[[str, str], str | None]
"""Takes the `file` and `function` of a native frame's place, and returns the function's name."""
Rows = Callable[[int], set[int]]

_NOTABLE_SHARE = 0.02
_COMPREHENSION = re.compile(r"\.<locals>\.<(listcomp|dictcomp|setcomp|genexpr)>")
# The names of functions that only pass a request for memory on, and so say nothing of its purpose.
_ALLOCATOR = re.compile(
    r"""
    (?i: (m|c|z|re|de|x)alloc(?!at) | memalign | str(n?)dup | memdup | mmap(64)?$ )
    | (?i: (^|::|_)(aligned_?)?alloc(ate)?(_(aligned|zeroed|cpu|impl|array|bytes|memory))*$ )
    | Allocator(::|$) | (^|::)operator\ new | ^_Zn[wa] | ^PyDataMem_
    | ^(_rjem_|je_|_?mi_|tcmalloc::)
    | ^<?(std|__gnu_cxx|alloc|core|hashbrown):: | ^_ZN?K?(S[tsa]|9__gnu_cxx) | __rust_ | __rdl_
    """,
    re.VERBOSE,
)
_UNNAMED = re.compile(r"\+0x[0-9a-f]+$")
_FOREIGN_CALL = re.compile(r"ffi_call|libffi[-.]")


def total_by_stack(checkpoint: Checkpoint, rows: set[int], section: Tally) -> Counter[Stack]:
    by_number: Counter[int] = Counter()
    for row, number, amount in checkpoint.tallies(section):
        if row in rows:
            by_number[number] += amount
    totals: Counter[Stack] = Counter()
    for number, amount in by_number.items():
        totals[checkpoint.stack(number)] += amount
    return totals


def gain_by_stack(timeline: Timeline, rows: Rows, start: int, section: Tally) -> Counter[Stack]:
    gains = total_by_stack(timeline.checkpoints[-1], rows(-1), section)
    gains.subtract(total_by_stack(timeline.checkpoints[start], rows(start), section))
    return gains


def innermost_own(stack: Stack) -> Place:
    """Return the innermost frame in the user's code or, failing that, in any real file."""
    in_a_file = next((place for place in stack if not place.file.startswith("<")), stack[0])
    return next((place for place in stack if place.is_user), in_a_file)


def leading_stack(gains: Counter[Stack]) -> Stack | None:
    """Return the heaviest stack of the heaviest site, since many stacks can reach one line."""
    by_site = gain_by_site(gains)
    if not by_site:
        return None
    # Prefer a lighter site in the user's code to a heavier one in, say, a library's thread pool.
    notable = [site for site in by_site if by_site[site] >= _NOTABLE_SHARE * by_site.total()]
    site = max(notable or by_site, key=lambda each: (each.is_user and bool(notable), by_site[each]))
    return max((stack for stack in gains if innermost_own(stack) == site), key=gains.__getitem__)


def gain_by_site(gains: Counter[Stack]) -> Counter[Place]:
    sites: Counter[Place] = Counter()
    for stack, amount in gains.items():
        sites[innermost_own(stack)] += amount
    return +sites


def python_stacks(timeline: Timeline, locator: "Locator", rows: Rows, start: int) -> Counter[Stack]:
    """Return the bytes of Python objects that `rows` gained since `start`, by allocating stack."""
    return locator.without_probe(gain_by_stack(timeline, rows, start, Tally.SITES))


def native_frames(stack: Stack) -> Stack:
    return tuple(place for place in stack if not place.line and place.function)


def without_native_frames(stack: Stack) -> Stack:
    return tuple(place for place in stack if place.line or not place.function)


def is_named(call: str) -> bool:
    return not _UNNAMED.search(call)


def leading_function(calls: list[str]) -> str | None:
    """Return the innermost of `Locator.native_calls` that has a name and is not a mere allocator."""
    for call in calls:
        if _FOREIGN_CALL.match(call):  # The rest is the machinery of ctypes or cffi.
            break
        if is_named(call) and not _ALLOCATOR.search(call):
            return call
    return None


def no_name(path: str, frame: str) -> None:
    """The `NameFunction` for a caller that needs no names."""


class Locator:
    """Turns recorded places into sites that a user can open."""

    def __init__(
        self, run: Run, read_line: ReadLine, name_function: NameFunction = no_name
    ) -> None:
        self._folder = os.path.join(run.folder, "")
        self._probe = os.path.join(run.probe_folder, "")
        self._read_line = read_line
        self._name_function = name_function

    def native_calls(self, stack: Stack) -> list[str]:
        """Return each native frame's function, or else `libfoo.so+0x1a2b`, innermost first."""
        return [
            self._name_function(place.file, place.function)
            or os.path.basename(place.file) + place.function.partition(":")[0]
            for place in native_frames(stack)
        ]

    def python_frames(self, stack: Stack) -> Stack:
        return tuple(
            place for place in stack if place.line and not place.file.startswith(self._probe)
        )

    def without_probe(self, gains: Counter[Stack]) -> Counter[Stack]:
        cleaned: Counter[Stack] = Counter()
        for stack, amount in gains.items():
            if theirs := self.python_frames(stack):
                cleaned[theirs] += amount
        return cleaned

    def site(self, place: Place) -> Site:
        path = place.file if place.file.startswith("<") else os.path.join(self._folder, place.file)
        path = os.path.normpath(path)
        function = _COMPREHENSION.sub("", place.function).rpartition("<locals>.")[2]
        code = self._read_line(path, place.line)
        return Site(path.removeprefix(self._folder), place.line, function, code)

    def brief(self, place: Place) -> str:
        *_, folder, name = ["", *place.file.split(os.sep)]
        is_plain = place.is_user or not folder or folder.startswith("python3")
        return f"{name if is_plain else f'{folder}/{name}'}:{place.line}"
