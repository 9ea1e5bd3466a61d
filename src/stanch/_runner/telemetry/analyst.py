"""The child process of analysis.py: `python -m ... (report | pprof) FOLDER`."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from ..._model.errors import StanchError
from ..judging import judge
from ..rendering import render


def _answer(question: str, folder: Path) -> bytes:
    judged = judge(folder)
    if question == "pprof":
        return render(judged, "pprof")
    return json.dumps([render(judged, form).decode() for form in ("json", "text")]).encode()


def _main() -> None:
    # The program comes first, for the CPU and for memory.
    os.nice(5)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        answer = _answer(sys.argv[1], Path(sys.argv[2]))
    except StanchError as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(b"%d\n%b" % (len(answer), answer))


if __name__ == "__main__":
    _main()
