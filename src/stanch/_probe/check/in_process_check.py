"""The probe under `assert_no_leak`: call a function here, while a helper process directs and judges."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..._native import _core
from ..core_setup import DENSE_SAMPLING, prepare
from ..environment import HELPER_SCRIPT
from . import check_loop
from .targets import Unusable

_under_way = threading.Lock()


class InProcessCheck:
    def __init__(
        self, name: str, units: int | None, tolerance: int | None, max_peak: int | None
    ) -> None:
        main = sys.argv[0] if sys.argv else "python"
        self._settings = {
            "main": main,
            "name": name,
            "units": units,
            "tolerance": tolerance,
            "max_peak": max_peak,
        }
        self._output = (b"", b"")

    def run(self, step: object, done: int) -> None:
        with self._with_helper():
            check_loop.call(step, done)

    async def run_on_this_loop(self, step: object, begun: list[object]) -> None:
        with self._with_helper():
            await check_loop.call_on_loop(step, begun)

    @contextmanager
    def _with_helper(self) -> Iterator[None]:
        if not _under_way.acquire(blocking=False):
            raise RuntimeError(
                "assert_no_leak is under way already; it cannot nest or run in parallel"
            )
        with ExitStack() as cleanup:
            cleanup.callback(_under_way.release)
            self._begin()
            cleanup.callback(self._reader.join)
            cleanup.callback(_core.sample, 0)
            try:
                yield
            except BaseException as error:
                _core.switch_off()
                if isinstance(error, Unusable):
                    raise TypeError(f"step must take no arguments, but {error.args[1]}.") from None
                raise

    def _begin(self) -> None:
        prepare()
        descriptor = _core.new_page()
        try:
            _core.map_control(descriptor)
            settings = json.dumps({**self._settings, "descriptor": descriptor})
            self._helper = subprocess.Popen(
                [sys.executable, "-P", HELPER_SCRIPT, "leak_test_helper", settings],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, "STANCH_HELPER": "1"},
                pass_fds=[descriptor],
            )
        finally:
            os.close(descriptor)
        self._reader = threading.Thread(target=self._read_answer, name="stanch", daemon=True)
        self._reader.start()
        _core.sample(DENSE_SAMPLING)

    def _read_answer(self) -> None:
        """Read the helper's answer. Then stop calling the function, even if the helper failed."""
        try:
            self._output = self._helper.communicate()
        finally:
            _core.switch_off()

    @property
    def outcome(self) -> dict[str, Any]:
        """The helper's answer: either "error", or "has_passed" and the report's "text"."""
        output, errors = self._output
        try:
            return dict(json.loads(output))
        except ValueError:
            last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
            return {
                "error": f"Its helper process ended with status {self._helper.returncode}. {last_line}"
            }
