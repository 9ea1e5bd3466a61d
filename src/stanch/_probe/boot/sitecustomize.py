"""Load the probe and leave no trace on sys.path or in the environment.

`stanch run` puts this folder on PYTHONPATH, so Python itself runs the user's script as it always
would. A command may start any Python, so this file must parse on very old ones. `stanch check` runs
this file as the main script, and `stanch.start()` and `stanch attach` call its functions. With the
argument --identify, it says whether the probe can run in this Python.
"""

# mypy: allow-untyped-defs, allow-untyped-calls

import os
import sys

EFBIG = 27  # The errno module is not loaded yet.
HERE = os.path.dirname(os.path.abspath(__file__))
PACKAGE = os.path.dirname(os.path.dirname(HERE))


def load(name):
    """Import a module of `_stanch`, the private name under which the probe loads this package."""
    if "_stanch" not in sys.modules:
        package = sys.modules["_stanch"] = type(sys)("_stanch")
        package.__path__ = [PACKAGE]
    __import__(name)
    return sys.modules[name]


def restore_path():
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(HERE)]
    sys.path_importer_cache.pop(HERE, None)


def restore_environment():
    """Remove what environment.py added to these variables. Entries that a shell added stay."""
    for name in ("PYTHONPATH", "LD_PRELOAD"):
        change = os.environ.pop("STANCH_" + name, None)
        if change and name in os.environ:
            entries = [each for each in os.environ[name].split(os.pathsep) if each != change[1:]]
            if entries or change[0] == "+":
                os.environ[name] = os.pathsep.join(entries)
            else:
                del os.environ[name]


def unsupported_kind():
    """Describe this Python, such as "Python 3.9", if the probe cannot run in it. Otherwise return ""."""
    version = ".".join(map(str, sys.version_info[:2]))
    name = sys.implementation.name if hasattr(sys, "implementation") else "cpython"
    if "__pypy__" in sys.builtin_module_names:
        return "PyPy " + version
    if name != "cpython":
        return name + " " + version
    if not (3, 11) <= sys.version_info[:2] <= (3, 15):
        return "Python " + version
    if "t" in getattr(sys, "abiflags", ""):
        return "free-threaded Python " + version
    if hasattr(sys, "getobjects"):  # this build's objects have a larger header
        return "Python " + version + " with Py_TRACE_REFS"
    return "" if sys.maxsize > 2**32 else "32-bit Python " + version


def has_core():
    core = os.path.join(PACKAGE, "_native", "_core.abi3.so")
    return not unsupported_kind() and os.path.exists(core)


def tell_launcher(address, text):
    """Say why this process has no probe."""
    import _socket

    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        connection.setblocking(False)
        connection.connect("\0" + address)
        connection.send(text.encode())
    finally:
        connection.close()


def connect(address, *details):
    if has_core():
        launcher = load("_stanch._probe.environment").LauncherAddress(address, *details)
        try:
            load("_stanch._probe.watch").start(launcher)
        except OSError as error:
            if error.errno == EFBIG:
                tell_launcher(address, "no_page")
            raise
    else:
        kind = unsupported_kind() or "a Python that cannot read stanch's C core"
        tell_launcher(address, "unfit " + kind)


def start_watching():
    fields = os.environ["STANCH_WATCH"].split("\n", 3)
    # An unsupported Python keeps the variables, since it may be a tool that starts the real program.
    # The subprocess of a watched program never keeps them, since its own tools must not see them.
    if has_core() or "spawned" in fields[2:3]:
        del os.environ["STANCH_WATCH"]
        restore_environment()
    try:
        connect(*fields)
    except EnvironmentError:  # noqa: UP024
        pass  # the launcher is gone, or its queue of connections is full
    except Exception as error:
        sys.stderr.write("stanch: the probe is off, and the program runs without it: ")
        sys.stderr.write(str(error) + "\n")


if __name__ == "__main__" and sys.argv[1:] == ["--identify"]:
    sys.stdout.write("stanch:" + unsupported_kind() + "\n")
elif __name__ == "__main__":
    restore_path()
    restore_environment()
    load("_stanch._probe.check.check_loop").main()
elif __name__ == "sitecustomize":
    restore_path()
    if "STANCH_WATCH" in os.environ:  # in a subinterpreter, it has been removed already
        start_watching()
    # Import the sitecustomize that this file hid. If there is none, `site` ignores the ImportError.
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")
