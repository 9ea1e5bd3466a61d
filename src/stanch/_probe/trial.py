"""Call a function in this very process while a referee process takes checkpoints and judges them."""

import json
import os
import subprocess
import sys
import threading
from typing import Any

from .._native import _core
from .attach import DENSE_SAMPLING, PACKAGE, prepare

_REFEREE = """
import sys
sys.path.append(sys.argv[1])
from stanch._cli.referee import main
main(sys.argv[2])
"""

_under_way = threading.Lock()


class Trial:
    """Inside `with`, make calls for as long as `_core.next_call` says. Then read `outcome`."""

    def __init__(self, name: str, units: int | None, tolerance: int | None) -> None:
        main = sys.argv[0] if sys.argv else "python"
        self._settings = {"main": main, "name": name, "units": units, "tolerance": tolerance}
        self._output = (b"", b"")

    def __enter__(self) -> "Trial":
        if not _under_way.acquire(blocking=False):
            raise RuntimeError(
                "assert_no_leak is under way already; it cannot nest or run in parallel"
            )
        try:
            self._begin()
        except BaseException:
            _under_way.release()
            raise
        return self

    def _begin(self) -> None:
        prepare()
        descriptor = _core.new_page()
        try:
            _core.obey(descriptor)
            settings = json.dumps({**self._settings, "descriptor": descriptor})
            self._referee = subprocess.Popen(
                [sys.executable, "-P", "-c", _REFEREE, os.path.dirname(PACKAGE), settings],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, "STANCH_HELPER": "1"},
                pass_fds=[descriptor],
            )
        finally:
            os.close(descriptor)
        self._listener = threading.Thread(target=self._listen, name="stanch", daemon=True)
        self._listener.start()
        _core.sample(DENSE_SAMPLING)

    def _listen(self) -> None:
        """However the referee ends, the calls must end too."""
        try:
            self._output = self._referee.communicate()
        finally:
            _core.stand_down()

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        try:
            _core.sample(0)
            if kind is not None:
                self._referee.send_signal(2)  # SIGINT, on which it removes its recording
            self._listener.join()
        finally:
            _under_way.release()

    @property
    def outcome(self) -> dict[str, Any]:
        output, complaint = self._output
        try:
            return dict(json.loads(output))
        except ValueError:
            last_words = complaint.decode(errors="replace").strip().rpartition("\n")[2]
            return {
                "error": f"Its referee ended with status {self._referee.returncode}. {last_words}"
            }
