"""Analyse a recording for _metrics/analysis_client.py, and print the answer after its size.

The arguments are `FOLDER pprof`, or `FOLDER report [LIMIT_BYTES USED_BYTES]`.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from .._model.errors import StanchError, UsageError
from .._system.this_process import lower_priority

_NICENESS = 5


def _answer(folder: str, question: str, *ceiling: str) -> bytes:
    # These imports are slow, so they come after the priority has been lowered.
    from .._analysis.verdict.forecast import Ceiling
    from .._recording.analyse_recording import analyse_recording
    from .._report.formats import render
    from .._report.gate import load_gate

    analysed = analyse_recording(Path(folder), Ceiling(*map(int, ceiling)) if ceiling else None)
    if question == "pprof":
        return render(analysed, "pprof")
    try:
        report = load_gate().apply(analysed.report)
    except UsageError as error:  # The configuration has been broken since the launcher started.
        report = replace(analysed.report, notes=[*analysed.report.notes, str(error)])
    analysed = replace(analysed, report=report)
    return json.dumps([render(analysed, form).decode() for form in ("json", "text")]).encode()


def _main() -> None:
    lower_priority(_NICENESS)
    try:
        answer = _answer(*sys.argv[1:])
    except StanchError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(b"%d\n%b" % (len(answer), answer))


if __name__ == "__main__":
    _main()
