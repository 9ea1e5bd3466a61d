"""What the user asked of the supervisor."""

from dataclasses import dataclass
from pathlib import Path

from .._model.errors import UsageError
from .._model.quantities import parse_size
from .._model.shares import parse_share
from .._runner.launch.programs import Program
from .._runner.watch.watcher import RecordingLimits
from .._system.addresses import Address
from .._system.memory import allowance
from .policy import RecycleLimits

LISTENER_PLACEHOLDER = "{fd}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    program: Program
    recording: RecordingLimits
    limits: RecycleLimits
    listen: Address | None
    ready_command: str | None
    ready_seconds: float
    drain_seconds: float
    stop_first: bool
    retries: int | None
    """How many times a failed job is tried again. None for a service."""
    out: Path | None
    keep: int

    @property
    def is_service(self) -> bool:
        return self.retries is None

    @property
    def passes_listener(self) -> bool:
        return any(LISTENER_PLACEHOLDER in word for word in self.program.arguments)

    def __post_init__(self) -> None:
        if not self.is_service and (self.listen or self.ready_command or self.stop_first):
            raise UsageError(
                "--retries is for jobs, and --listen, --ready-cmd and --stop-first are for "
                "services, which are always restarted. Leave one kind out."
            )
        if not self.listen and self.passes_listener:
            raise UsageError(
                f"The command has {LISTENER_PLACEHOLDER}, which stands for the socket of --listen. "
                "Add --listen HOST:PORT."
            )


def parse_memory_limit(text: str) -> int:
    """Parse a size, or a share of the cgroup's limit such as `80%`, into bytes."""
    if not text.strip().endswith("%"):
        return parse_size(text)
    try:
        share = parse_share(text)
    except UsageError:
        raise UsageError(
            f"{text!r} is not a share of memory. Write it like 80%, or give a size like 512MiB."
        ) from None
    memory = allowance()
    if not memory or not memory.is_cgroup:
        raise UsageError(
            f"{text.strip()} is a share of the cgroup's memory limit, and there is none here. "
            "Give a size like 512MiB, or set a limit on the container."
        )
    return round(memory.limit_bytes * share)
