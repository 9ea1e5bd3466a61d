"""Load the probe and leave no trace on sys.path or in the environment.

`stanch run` puts this folder on PYTHONPATH, so Python itself runs the user's script as it always
would. A command may start any Python, so the syntax here is that of the oldest. `stanch check` runs
this file as the main script, and `stanch.start()` and `stanch attach` borrow its functions.
"""

# mypy: allow-untyped-defs, allow-untyped-calls

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGE = os.path.dirname(os.path.dirname(HERE))


def load(name):
    if "_stanch" not in sys.modules:
        package = sys.modules["_stanch"] = type(sys)("_stanch")
        package.__path__ = [PACKAGE]
    __import__(name)
    return sys.modules[name]


def leave_path():
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(HERE)]
    sys.path_importer_cache.pop(HERE, None)


def restore_environment():
    """A shell between the launcher and us may have added entries of its own, which stay."""
    for name in ("PYTHONPATH", "LD_PRELOAD"):
        change = os.environ.pop("STANCH_" + name, None)
        if change and name in os.environ:
            entries = [each for each in os.environ[name].split(os.pathsep) if each != change[1:]]
            if entries or change[0] == "+":
                os.environ[name] = os.pathsep.join(entries)
            else:
                del os.environ[name]


def has_core():
    if sys.version_info[:2] < (3, 11) or sys.implementation.name != "cpython":
        return False
    import _imp

    return os.path.exists(os.path.join(PACKAGE, "_native", "_core" + _imp.extension_suffixes()[0]))


def report_unsupported(address):
    """Tell the launcher that it was built for another Python."""
    import _socket

    line = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        line.setblocking(False)
        line.connect("\0" + address)
        line.send(("unfit " + ".".join(map(str, sys.version_info[:2]))).encode())
    finally:
        line.close()


def connect(address, *details):
    """Report to the launcher at `address`, if this Python can."""
    if has_core():
        invitation = load("_stanch._probe.environment").LauncherAddress(address, *details)
        load("_stanch._probe.watch").start(invitation)
    else:
        report_unsupported(address)


def join(address, *details):
    """As `connect`, but it never raises."""
    try:
        connect(address, *details)
    except EnvironmentError:  # noqa: UP024
        pass  # the launcher is gone, or has too many callers
    except Exception as error:
        sys.stderr.write("stanch: the probe is off, and the program runs without it: ")
        sys.stderr.write(str(error) + "\n")


def start_watching():
    text = os.environ["STANCH_WATCH"]
    if (
        has_core()
    ):  # another Python passes the variables on: it may be a tool that starts the real one
        del os.environ["STANCH_WATCH"]
        restore_environment()
    join(*text.split("\n", 3))


if __name__ == "__main__":
    leave_path()
    restore_environment()
    load("_stanch._probe.check.check_loop").main()
elif __name__ == "sitecustomize":
    leave_path()
    if "STANCH_WATCH" in os.environ:  # not so in a subinterpreter
        start_watching()
    # Hand over to the environment's own sitecustomize. If there is none, `site` expects this error.
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")
