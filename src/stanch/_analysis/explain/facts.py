"""What is known of one finding, for the sentences on its cause and its fix."""

from dataclasses import dataclass

from ..._model.checkpoint import Shape
from ..._model.report import Cause, Kind
from ..attribute.groups import GrowthGroup
from ..causes.choose import Evidence
from ..detect.holders import Growth
from .contents import Workers


@dataclass(frozen=True)
class Facts:
    evidence: Evidence
    cause: Cause
    kind: Kind
    holders: list[str]
    piling_up: list[Shape]
    workers: Workers | None
    cap_fits: bool
    units_per_entry: float | None
    bytes_per_second: int | None
    """None under `check`, whose calls come faster than real traffic would."""
    has_sites: bool
    """False for a look from outside, which knows no allocating lines."""
    made_at: str | None
    """The line that makes the holder's entries, where that is not the site."""
    extension: str | None
    maker: str | None
    """The library whose own code makes the entries, or runs in the tasks, if the user's code does not."""

    @property
    def group(self) -> GrowthGroup:
        return self.evidence.group

    @property
    def growth(self) -> Growth:
        return self.group.main

    @property
    def workers_name(self) -> str:
        return self.workers.name if self.workers else "calls"
