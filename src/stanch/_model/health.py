"""What `stanch doctor` finds. docs/doctor.md lists the fields."""

from dataclasses import dataclass, field
from enum import StrEnum

SCHEMA_VERSION = 1


class Status(StrEnum):
    """The outcomes of a check, worst first."""

    FAILED = "failed"
    WARNING = "warning"
    OK = "ok"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Result:
    status: Status
    summary: str
    advice: str | None = None
    details: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Health:
    checks: dict[str, Result]
    is_strict: bool = False

    def with_status(self, status: Status) -> list[str]:
        return [name for name, result in self.checks.items() if result.status is status]

    @property
    def status(self) -> Status:
        has_warnings = bool(self.with_status(Status.WARNING))
        if self.with_status(Status.FAILED) or (has_warnings and self.is_strict):
            return Status.FAILED
        return Status.WARNING if has_warnings else Status.OK
