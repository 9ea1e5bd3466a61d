"""Find the boxes of the flame graph that stand for each finding.

A finding that has a holder is looked up by holder. Native memory that no object owns is looked up
by stack, at its line. Descriptors, child processes and GPU memory have no box of their own.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from ..._model.profile import Branch, Frame, Profile
from ..._model.report import Finding, Kind

_WORKERS = (Kind.THREAD, Kind.TASK)


class Trail(NamedTuple):
    """The way from the top of a tree to one box, which comes last."""

    frames: tuple[Frame, ...]
    branches: tuple[Branch, ...]


class Boxes(NamedTuple):
    tree: Literal["holder", "stack"]
    trails: list[Trail]
    """No box here lies under another, so their sizes can be added."""

    @property
    def held_bytes(self) -> int:
        return sum(each.branches[-1].held_bytes for each in self.trails)


def find_boxes(findings: Sequence[Finding], profile: Profile) -> list[Boxes | None]:
    holders = {each.holder for each in findings}
    return [_boxes_of(each, holders, profile) for each in findings]


def _boxes_of(finding: Finding, holders: set[str], profile: Profile) -> Boxes | None:
    # A holder that has a finding of its own keeps that finding's verdict.
    names = {finding.holder, *(each for each in finding.also_held_by if each not in holders)}
    depth = next((i for i, hop in enumerate(finding.path, 1) if hop.is_holder), 0)
    hops = [(hop.name, hop.what) for hop in finding.path[:depth]]
    function = finding.holder.partition(" running ")[2].rpartition("<locals>.")[2]

    def is_holder(trail: Trail) -> bool:
        last = trail.frames[-1]
        if last.name in names:
            return True
        # The graph puts a library's modules under a box for their package, which no path has.
        if hops and (last.label, last.what) == hops[-1]:
            rest = trail.frames[2:] if len(trail.frames) > len(hops) else trail.frames[1:]
            if [(each.label, each.what) for each in (trail.frames[0], *rest)] == hops:
                return True
        # Threads and tasks keep most of their memory in the frames of the function that they run.
        is_call = len(trail.frames) == 2 and last.what == f"frame of {function}"
        return finding.kind in _WORKERS and is_call and trail.branches[-1].grown_bytes > 0

    def is_site(trail: Trail) -> bool:
        last, site = trail.frames[-1], finding.site
        return site is not None and (last.file, last.line) == (site.file, site.line)

    if trails := list(_outermost(profile.by_holder, is_holder)):
        return Boxes("holder", trails)
    if finding.kind in (Kind.NATIVE, Kind.CYCLE, *_WORKERS) and (
        trails := list(_outermost(profile.by_stack, is_site))
    ):
        return Boxes("stack", trails)
    return None


def _outermost(top: Branch, is_wanted: Callable[[Trail], bool]) -> Iterator[Trail]:
    waiting = [(Trail((), ()), top)]
    while waiting:
        above, branch = waiting.pop()
        for frame, child in branch.children.items():
            trail = Trail((*above.frames, frame), (*above.branches, child))
            if child.held_bytes and is_wanted(trail):
                yield trail
            else:
                waiting.append((trail, child))
