"""`stanch check`: call a function again and again, with checkpoints in between."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..._model.errors import StanchError, UsageError
from ..._model.recording import DESCRIPTION_FILE, LONGEST_FIELD
from ..._model.report import Report
from ..._recording.analyse_recording import with_failure
from ..._recording.folders import describe
from ..._recording.private_files import write_private
from .check_plan import CheckPlan, Progress
from .recorder import Recorder
from .target import Target
from .target_process import IF_OUT_OF_MEMORY, TargetProcess


@dataclass(frozen=True)
class CheckOptions:
    python: str
    units: int | None = None
    tolerance_bytes: int | None = None
    timeout_seconds: float = 60
    out: Path | None = None
    show_output: bool = False
    max_peak_bytes: int | None = None


@dataclass(frozen=True)
class CheckOutcome:
    """A report on whatever was recorded, and what cut the run short if something did."""

    report: Report
    failure: StanchError | KeyboardInterrupt | None = None


def check(target: Target, options: CheckOptions, progress: Progress) -> CheckOutcome:
    run = describe("check", str(target), options.tolerance_bytes)
    run = replace(run, max_peak_bytes=options.max_peak_bytes)
    with Recorder(run, options.out) as recorder:
        process = TargetProcess(
            target, options.python, recorder, options.timeout_seconds, options.show_output
        )
        failure: StanchError | KeyboardInterrupt
        try:
            process.wait_until_imported()
            report = CheckPlan(process, recorder, progress).measure(options.units)
        except (StanchError, KeyboardInterrupt) as error:
            failure = error
        except BaseException:
            process.close(gently=False)
            raise
        else:
            report = recorder.with_peak(report)
            process.close(gently=True)
            return CheckOutcome(report)
        process.close(gently=bool(recorder.control.message))
        if isinstance(failure, UsageError):
            raise failure
        message = str(failure) or f"Interrupted after {recorder.control.units:,} calls."
        was_interrupted = isinstance(failure, KeyboardInterrupt)
        report = recorder.with_peak(recorder.report(), has_failed=not was_interrupted)
        if report.peak and report.peak.was_fatal:  # One call did it, so fewer calls would not help.
            message = message.removesuffix(IF_OUT_OF_MEMORY)
        run = replace(run, failure=message[:LONGEST_FIELD], was_interrupted=was_interrupted)
        if options.out:
            with suppress(StanchError):  # the failure itself may be a full disk
                write_private(options.out / DESCRIPTION_FILE, run.to_json())
        return CheckOutcome(with_failure(report, run), failure)
