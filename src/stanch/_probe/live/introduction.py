"""What the probe tells the launcher about its process, in the control page's message.

The fields are the role, the script or module, the working folder, the server's app, and the name of
the units that the page counts as requests. None is taken from an argument, which may be a secret:
the app is named only once a server has loaded it.
"""

import os

from ..._native import _core
from ..core_setup import pack
from ..hooks import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ..hooks import After, Arguments, Before

_ROLE, _PROGRAM, _FOLDER, _APP, _REQUEST_NAME = range(5)

# A script that starts a server itself keeps its own name. These commands are named for their app.
_SERVER_COMMANDS = ("daphne", "fastapi", "granian", "gunicorn", "hypercorn", "uvicorn")

_APP_LOADERS: "dict[str, Callable[[Arguments], object]]" = {
    "daphne.utils:import_by_path": lambda call: call[0],
    "granian._internal:load_target": lambda call: call[0],
    "gunicorn.util:import_app": lambda call: call[0],
    "hypercorn.utils:load_application": lambda call: call[0],
    "uvicorn.config:Config.load": lambda call: call[0].app,
}

_fields = [""] * 5


def introduce(program: str, *, is_worker: bool) -> bytes:
    """Return the first message for a new control page. A forked worker keeps its parent's app."""
    try:
        folder = os.getcwd()
    except OSError:
        folder = ""
    _fields[:] = ["worker" if is_worker else "", program, folder, _fields[_APP], ""]
    return pack(*_fields)


def install() -> None:
    for place, read in _APP_LOADERS.items():
        wrap(place, _naming_app(read), may_be_missing=True)


def name_requests(name: str) -> None:
    _update(_REQUEST_NAME, name)


def _naming_app(read: "Callable[[Arguments], object]") -> "Before":
    def before(call: "Arguments") -> "After | None":
        app = read(call)
        if type(app) is not str or os.path.basename(_fields[_PROGRAM]) not in _SERVER_COMMANDS:
            return None
        name = app.partition("(")[0].strip()  # gunicorn passes arguments to a factory
        return lambda error: _update(_APP, name) if error is None else None

    return before


def _update(field: int, text: str) -> None:
    if _fields[field] != text and _core.is_watched():
        _fields[field] = text
        _core.set_message(pack(*_fields))
