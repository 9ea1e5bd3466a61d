"""All of a program's memory, leaking or not, as trees for pprof files and flame graphs."""

from dataclasses import dataclass, field
from typing import NamedTuple

from .checkpoint import Checkpoint


class Frame(NamedTuple):
    """A call in a stack, or a step in a path."""

    name: str
    """The full name, which tells the frame from all others."""
    label: str
    """The short name, for showing the frame under its parent."""
    what: str = ""
    file: str = ""
    line: int = 0
    is_user: bool = False


@dataclass
class Branch:
    """A frame and everything under it. Its figures include its children's."""

    held_bytes: int = 0
    grown_bytes: int = 0
    """The change since warm-up, which may be negative."""
    objects: int = 0
    """The objects at this frame, without its children's. It stays 0 in a tree of stacks."""
    children: dict[Frame, "Branch"] = field(default_factory=dict)

    def child(self, frame: Frame) -> "Branch":
        return self.children.get(frame) or self.children.setdefault(frame, Branch())


@dataclass(frozen=True)
class Profile:
    by_holder: Branch
    by_stack: Branch
    """This tree is estimated from sampled allocations."""
    starts: list[Checkpoint | None]
    """For each process, the checkpoint that its growth is counted from."""
    seconds: float
    """The time over which growth was measured."""
    is_latest: bool
    """False if the worst process freed its memory late, so that its fullest checkpoint is shown."""
