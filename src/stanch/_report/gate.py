"""The gate, which decides whether a report stops a pipeline, and the loading of its settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._model.accepted import AcceptedLeak, find_accepted, read_accepted
from .._model.report import Report
from .gate_rules import decide, decide_on_fix, mark_accepted, without_doubtful_fixes


@dataclass(frozen=True)
class Gate:
    accepted: Sequence[AcceptedLeak] = ()
    max_leaked_bytes: int | None = None

    def apply(self, report: Report, *, require_fixed: bool = False) -> Report:
        report = mark_accepted(report, self.accepted)
        if require_fixed:
            return replace(without_doubtful_fixes(report), gate=decide_on_fix(report))
        return replace(report, gate=decide(report, self.max_leaked_bytes))


def load_gate(config: Path | None = None, max_leaked_bytes: int | None = None) -> Gate:
    """Read the accepted leaks from `config`, or else from the project's pyproject.toml.

    Call this before a run, so that a mistake in the settings does not waste the run.
    """
    if config:
        return Gate(read_accepted(config), max_leaked_bytes)
    try:
        folder = Path.cwd()
    except FileNotFoundError:
        return Gate((), max_leaked_bytes)
    return Gate(find_accepted(folder), max_leaked_bytes)
