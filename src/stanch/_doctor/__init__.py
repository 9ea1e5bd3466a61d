"""`stanch doctor`: check that an agent has room to run here, and that stanch can watch it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from subprocess import SubprocessError

from .._model.errors import StanchError
from .._model.health import Health, Result, Status
from .._system.memory import allowance
from .machine import check_gpus, check_headroom, check_limit
from .packages import check_packages
from .self_tests import try_attach, try_capture

CHECKS = ("limit", "headroom", "gpu", "capture", "attach", "packages")


@dataclass(frozen=True)
class DoctorOptions:
    python: str
    least_headroom_bytes: int
    gpu_threshold_percent: float
    skip: Collection[str] = ()
    is_strict: bool = False


def examine(options: DoctorOptions) -> Health:
    memory = allowance()
    checks: dict[str, Callable[[], Result]] = {
        "limit": lambda: check_limit(memory),
        "headroom": lambda: check_headroom(memory, options.least_headroom_bytes),
        "gpu": lambda: check_gpus(options.gpu_threshold_percent),
        "capture": lambda: try_capture(options.python),
        "attach": lambda: try_attach(options.python),
        "packages": lambda: check_packages(options.python),
    }
    left_out = Result(Status.SKIPPED, "Left out by --skip.")
    results = {name: left_out if name in options.skip else _run(checks[name]) for name in CHECKS}
    return Health(results, options.is_strict)


def _run(check: Callable[[], Result]) -> Result:
    """Run a check, and turn an error into a failed result so that the other checks still run."""
    try:
        return check()
    except StanchError as error:
        return Result(Status.FAILED, str(error))
    except (OSError, SubprocessError) as error:
        return Result(Status.FAILED, f"The check could not be made: {error}.")
