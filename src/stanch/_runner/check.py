"""`stanch check`: call a function again and again, with checkpoints in between."""

from dataclasses import dataclass, replace
from pathlib import Path

from .._model.errors import StanchError, UsageError
from .._model.report import Report, Verdict
from .folders import describe
from .recorder import Recorder
from .rounds import Progress, Rounds
from .target import Target
from .worker import Worker


@dataclass(frozen=True)
class CheckOptions:
    python: str
    units: int | None = None
    tolerance_bytes: int | None = None
    timeout_seconds: float = 60
    out: Path | None = None
    show_output: bool = False


@dataclass(frozen=True)
class Outcome:
    """A report on whatever was recorded, and what cut the run short if something did."""

    report: Report
    failure: StanchError | KeyboardInterrupt | None = None


def check(target: Target, options: CheckOptions, progress: Progress) -> Outcome:
    run = describe("check", str(target), options.tolerance_bytes)
    with Recorder(run, options.out) as recorder:
        worker = Worker(
            target, options.python, recorder, options.timeout_seconds, options.show_output
        )
        failure: StanchError | KeyboardInterrupt
        try:
            worker.wait_until_imported()
            report = Rounds(worker, recorder, progress).measure(options.units)
        except (StanchError, KeyboardInterrupt) as error:
            failure = error
        except BaseException:
            worker.close(gently=False)
            raise
        else:
            worker.close(gently=True)
            return Outcome(report)
        worker.close(gently=recorder.control.message != b"ready" and bool(recorder.control.message))
        if isinstance(failure, UsageError):
            raise failure
        report = recorder.report()
        message = str(failure) or f"Interrupted after {recorder.control.units:,} calls."
        if report.verdict is Verdict.INCONCLUSIVE and not report.findings:
            verdict = Verdict.ERROR if isinstance(failure, StanchError) else report.verdict
            report = replace(report, verdict=verdict, reason="The run was cut short.")
        return Outcome(replace(report, error=message), failure)
