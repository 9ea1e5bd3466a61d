"""Where all the memory is, as opposed to what leaks: the matter of pprof files and flame graphs."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .checkpoint import Checkpoint


class Frame(NamedTuple):
    """A call in a stack, or a step in a path."""

    name: str
    """Enough to tell it from others when it stands alone."""
    label: str
    """Enough when it stands under its parent."""
    what: str = ""
    file: str = ""
    line: int = 0
    is_user: bool = False


@dataclass
class Branch:
    """A frame and everything under it. Its figures include its children's."""

    held_bytes: int = 0
    grown_bytes: int = 0
    """Since warm-up. It may be negative."""
    objects: int = 0
    """At this frame alone, and only for paths."""
    children: dict[Frame, "Branch"] = field(default_factory=dict)

    def child(self, frame: Frame) -> "Branch":
        return self.children.get(frame) or self.children.setdefault(frame, Branch())


@dataclass(frozen=True)
class Profile:
    by_holder: Branch
    by_stack: Branch
    """Estimated from sampled allocations."""
    starts: list[Checkpoint | None]
    """For each process, the checkpoint that its growth is counted from."""
    seconds: float
    """The time over which growth was measured."""
    is_latest: bool
    """If not, the worst process let go of its memory, and this is of its fullest checkpoint."""
