"""The probe under `stanch check`: call the target for as long as the launcher asks."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import faulthandler
import os
import sys

from ..._native import _core
from ..core_setup import DENSE_SAMPLING, GENTLE_SAMPLING, pack, prepare
from ..environment import PACKAGE
from . import targets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STACK_SIGNAL = _signal.SIGRTMAX - 1


def main() -> None:
    kind, location, function_name = sys.argv[1:]
    sys.argv[:] = [location]
    name, home = targets.prepare(location, kind == "file")
    prepare(home)
    descriptor = int(os.environ.pop("STANCH_CONTROL"))
    _core.map_control(descriptor)
    os.close(descriptor)
    _core.sample(GENTLE_SAMPLING)
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL, all_threads=False)
    stage = "import"
    try:
        module = targets.import_target(name, home if kind == "file" else None)
        function = targets.find_function(module, function_name)
        stage = "call"
        _core.mark_ready()
        _core.sample(DENSE_SAMPLING)
        call(function)
    except targets.Unusable as problem:
        _report_failure(*problem.args)
    except SystemExit as exit_:
        _report_failure("exited", stage, str(exit_.code or 0), *_where(exit_))
    except BaseException as error:
        _report_failure("raised", stage, type(error).__name__, _message(error), *_where(error))
    _core.sample(0)


def call(function: Any, done: int = 0) -> None:
    """Call `function` until the launcher says to stop. `done` calls have been made already."""
    while _core.next_call(done):
        result = _call_once(function)
        if _is_async(result):
            import asyncio

            calls = call_on_loop(function, [result], done)
            del result
            asyncio.run(calls)
            return
        _finish(result)
        del result
        done += 1


async def call_on_loop(function: Any, begun: list[Any], done: int = 0) -> None:
    """Like `call`, on the running event loop. `begun` holds the result of a first call, to await."""
    from asyncio import sleep

    while True:
        await _finish_async(begun.pop() if begun else _call_once(function))
        # Let the loop run, as a server's does between requests, so that cancelled tasks can end.
        await sleep(0)
        await sleep(0)
        done += 1
        if not _core.next_call(done):
            return


def _call_once(function: Any) -> Any:
    try:
        return function()
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next is None and "argument" in str(error):
            raise targets.Unusable("needs arguments", str(error)) from None
        raise


def _is_async(result: object) -> bool:
    return any(
        "__await__" in vars(base) or "__anext__" in vars(base) for base in type(result).__mro__
    )


def _finish(result: Any) -> None:
    """Consume a generator, such as a streaming reply, since its code runs only when consumed."""
    if type(result).__name__ == "generator":
        for _ in result:
            pass


async def _finish_async(result: Any) -> None:
    if not _is_async(result):
        _finish(result)
    elif hasattr(type(result), "__await__"):
        await result
    else:
        async for _ in result:
            pass


def _message(error: BaseException) -> str:
    try:
        return str(error)[:400]
    except Exception:
        return ""


def _where(error: BaseException) -> tuple[str, str]:
    """Return the file and line of the innermost frame in the user's code, or else in a library."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return error.filename, str(error.lineno)
    frames = []
    traceback = error.__traceback__
    while traceback is not None:
        file = traceback.tb_frame.f_code.co_filename
        if not file.startswith((PACKAGE + os.sep, "<")):
            frames.append((file, str(traceback.tb_lineno)))
        traceback = traceback.tb_next
    standard = os.path.dirname(os.__file__) + os.sep
    own = [at for at in frames if "-packages/" not in at[0] and not at[0].startswith(standard)]
    return (own or frames or [("", "")])[-1]


def _report_failure(*fields: str) -> None:
    _core.set_message(pack(*fields))
