"""Load the probe and leave no trace on sys.path or in the environment.

`stanch run` puts this folder on PYTHONPATH, so Python itself runs the user's script as it always
would. `stanch check` runs this file as the main script.
"""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def load(name: str) -> "object":
    package = type(sys)("_stanch")
    package.__path__ = [os.path.dirname(os.path.dirname(HERE))]
    sys.modules["_stanch"] = package
    __import__(name)
    return sys.modules[name]


def leave_path() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(HERE)]
    sys.path_importer_cache.pop(HERE, None)


def restore_environment() -> None:
    for name in ("PYTHONPATH", "LD_PRELOAD"):
        original = os.environ.pop(f"STANCH_{name}", None)
        if original:  # marked with a leading "=", to tell an empty value from none
            os.environ[name] = original[1:]
        elif original is not None:
            del os.environ[name]
    if shim := os.environ.pop("STANCH_SHIM", None):
        os.close(int(shim))


def start_watching() -> None:
    try:
        load("_stanch._probe.watch").start()  # type: ignore[attr-defined]
    except Exception as error:
        print(
            f"stanch: the probe is off, and the program runs without it: {error}", file=sys.stderr
        )


if __name__ == "__main__":
    leave_path()
    restore_environment()
    load("_stanch._probe.calls").main()  # type: ignore[attr-defined]
elif __name__ == "sitecustomize":
    leave_path()
    if "STANCH_CONTROL" in os.environ:  # not so in a subinterpreter
        restore_environment()
        start_watching()
    # Hand over to the environment's own sitecustomize. If there is none, `site` expects this error.
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")
