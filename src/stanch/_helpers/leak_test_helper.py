"""The process that directs and judges `assert_no_leak`, so that the test's heap shows none of it."""

import json
import sys

from .._model.errors import StanchError
from .._model.report import Verdict
from .._report.gate import load_gate
from .._report.text import TextStyle, render_text
from .._runner.check.in_process_target import judge_parent


def main(argument: str) -> None:
    """Run the check that the JSON `argument` describes, and print the answer as JSON."""
    try:
        report = load_gate().apply(judge_parent(**json.loads(argument)))
    except StanchError as error:
        json.dump({"error": str(error)}, sys.stdout)
        return
    has_passed = not report.fails and report.verdict not in (Verdict.INCONCLUSIVE, Verdict.ERROR)
    json.dump({"has_passed": has_passed, "text": render_text(report, TextStyle())}, sys.stdout)
