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


def start_watching() -> None:
    original = os.environ.pop("STANCH_PYTHONPATH", None)
    if original is None:
        os.environ.pop("PYTHONPATH", None)
    else:
        os.environ["PYTHONPATH"] = original
    try:
        load("_stanch._probe.watch").start()  # type: ignore[attr-defined]
    except Exception as error:
        print(
            f"stanch: the probe is off, and the program runs without it: {error}", file=sys.stderr
        )


if __name__ == "__main__":
    leave_path()
    load("_stanch._probe.calls").main()  # type: ignore[attr-defined]
elif __name__ == "sitecustomize":
    leave_path()
    start_watching()
    # Hand over to the environment's own sitecustomize. If there is none, `site` expects this error.
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")
