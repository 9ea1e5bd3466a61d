"""The child process of analysis.py: `python -m ... (report | pprof) FOLDER`."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from ..._model.errors import StanchError

_NICENESS = 5


def _answer(question: str, folder: Path) -> bytes:
    from ..judging import judge  # only now, at the lower priority
    from ..rendering import render

    judged = judge(folder)
    if question == "pprof":
        return render(judged, "pprof")
    return json.dumps([render(judged, form).decode() for form in ("json", "text")]).encode()


def _main() -> None:
    # The program comes first, for the CPU and for memory.
    os.nice(_NICENESS)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if os.getsid(0) == os.getpid():
        with suppress(OSError):  # where sessions are scheduled as groups, only this one counts
            Path("/proc/self/autogroup").write_text(str(_NICENESS))
    try:
        answer = _answer(sys.argv[1], Path(sys.argv[2]))
    except StanchError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(b"%d\n%b" % (len(answer), answer))


if __name__ == "__main__":
    _main()
