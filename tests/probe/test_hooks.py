"""A program cannot tell a hooked function from the original, and a hook's failure is not its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HOOKS = """
    import sys
    hooks = sys.modules["_stanch._probe.hooks"]
"""


def bare(shop, *arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=shop.folder, capture_output=True, text=True, check=True
    ).stdout


def test_every_hook_is_applied_and_looks_like_its_original(shop):
    walk = Path(__file__).with_name("walk_hooks.py")

    # With this variable, the hooks of `stanch supervise` are installed too.
    result = shop.stanch("run", walk, env={"STANCH_LISTENER": "1"})

    assert (result.status, "unhooked" in result.stderr) == (0, False), result.stderr
    places = json.loads(result.stdout)
    assert {"socket:socket.accept", "flask.app:Flask.wsgi_app", "posix:execv"} < set(places)
    for place, (hooked, original) in places.items():
        assert hooked.pop("inside") != original.pop("inside"), f"{place} was not hooked"
        assert hooked == original, place


LIBRARY = """
    import types
    def plain(a, b=2, /, c=3, *rest, d, e=5, **more):
        "Its docstring."
        total = lambda: (a, b, c, rest, d, e, more)
        return total()
    def generator(start):
        try:
            return (yield start)
        except KeyError:
            yield "caught"
    @types.coroutine
    def pause():
        return (yield "paused")
    async def coroutine(value):
        return value, await pause()
    class Base:
        def method(self):
            return "base"
    class Derived(Base):
        def method(self):
            return super().method()
        @classmethod
        def made(cls):
            return cls.__name__
    def failing():
        raise LookupError("the program's own")
    def factory(value):
        return lambda: value
"""

CALLS = """
    import inspect, traceback, library
    def finish(running, *values):
        try:
            return [running.send(each) for each in values]
        except StopIteration as stop:
            return stop.value
    print(library.plain(1, d=4), library.plain(1, 2, 3, 4, d=5, a=6), library.plain.__doc__)
    library.plain.__defaults__ = (20, 30)
    print(library.plain(1, d=4), inspect.signature(library.plain))
    print(finish(library.generator(1), None, "sent"), finish(library.coroutine(1), None, "sent"))
    running = library.generator(1)
    print(next(running), running.throw(KeyError()), running.close(), running.__qualname__)
    print(library.Derived().method(), library.Derived.made(), library.factory(7)())
    for call in (library.failing, library.plain, lambda: library.coroutine(1, 2)):
        try:
            call()
        except Exception:
            print(traceback.format_exc())
"""

PLACES = ["plain", "generator", "pause", "coroutine", "Derived.method", "Derived.made", "failing"]


@pytest.mark.parametrize(
    ("action", "failures"),
    [("lambda call: lambda error: None", 0), ("lambda call: 1 / 0", 1), ("lambda call: abs", 1)],
    ids=["sound", "fails before the call", "fails after the call"],
)
def test_calls_end_the_same_and_a_failing_hook_says_so_once(shop, action, failures):
    shop.write("library.py", LIBRARY)
    shop.write("calls.py", CALLS)
    source = f"""
    for name in {PLACES}:
        hooks.wrap("library:" + name, {action})
    hooks.wrap_product("library:factory", {action})
    import calls
    """

    result = shop.run(HOOKS + source)

    assert (result.status, result.stdout) == (0, bare(shop, "-c", "import calls")), result.stderr
    for name in [*PLACES, "factory"]:
        assert result.stderr.count(f"stanch: library:{name} is left unhooked") == failures


def test_failure_in_a_hook_of_a_builtin_leaves_the_call_as_it_was(shop):
    source = """
    import subprocess
    sys.modules["_stanch._probe.live.spawning"].Child = None
    for word in "ab":
        subprocess.run(["echo", word], cwd=".")
    """

    result = shop.run(HOOKS + source)

    assert (result.status, result.stdout) == (0, "a\nb\n")
    assert result.stderr.count("_posixsubprocess:fork_exec is left unhooked") == 1


def test_exception_from_a_signal_handler_reaches_the_program_through_a_hook(shop):
    shop.write("library.py", LIBRARY)
    source = """
    import signal, library
    def time_is_up(number, frame):
        raise TimeoutError
    signal.signal(signal.SIGALRM, time_is_up)
    hooks.wrap("library:failing", lambda call: signal.raise_signal(signal.SIGALRM))
    try:
        library.failing()
    except TimeoutError:
        print("interrupted")
    """

    result = shop.run(HOOKS + source)

    assert (result.stdout, "unhooked" in result.stderr) == ("interrupted\n", False), result.stderr


def test_no_time_limit_is_lost_in_the_hook_that_follows_subprocesses(shop):
    source = """
    import os, random, signal, time
    def time_is_up(number, frame):
        fired.append(number)
        raise TimeoutError
    signal.signal(signal.SIGALRM, time_is_up)
    random.seed(1)
    for _ in range(200):
        fired = []
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-4))
            os.posix_spawn("/bin/true", ["true"], {})
            while not fired:
                time.sleep(0.001)
            print("lost")
        except TimeoutError:
            pass
    """

    result = shop.run(source)

    assert (result.status, result.stdout, "unhooked" in result.stderr) == (0, "", False)


@pytest.mark.parametrize(
    "action",
    ["interrupt", "sys.modules['_stanch._probe.live.frameworks']._counting(interrupt)"],
    ids=["in hooks.py", "in a subpackage"],
)
def test_exception_that_a_thread_is_sent_reaches_the_program_through_a_hook(shop, action):
    """As `stopit` sets a time limit. The action is no Python function, so it lands in the probe."""
    shop.write("library.py", "def work(): pass")
    source = f"""
    import ctypes, functools, library, threading
    class TimeIsUp(Exception): pass
    send = ctypes.pythonapi["PyThreadState_SetAsyncExc"]
    send.argtypes = ctypes.c_ulong, ctypes.py_object, ctypes.py_object
    interrupt = functools.partial(send, threading.get_ident(), TimeIsUp)
    hooks.wrap("library:work", {action})
    try:
        library.work()
    except TimeIsUp:
        print("interrupted")
    """

    result = shop.run(HOOKS + source)

    assert (result.stdout, "unhooked" in result.stderr) == ("interrupted\n", False), result.stderr


def test_package_of_the_programs_own_that_is_named_agents_draws_no_warning(shop):
    shop.write("agents/__init__.py", "")
    shop.write("agents/run.py", "print('mine')")

    result = shop.run("import agents.run")

    assert (result.stdout, "unhooked" in result.stderr) == ("mine\n", False)


def test_program_that_recovers_from_endless_recursion_keeps_its_hooks(shop):
    shop.write("library.py", "def descend(): descend()")
    source = """
    import library
    calls = []
    hooks.wrap("library:descend", lambda call: (lambda: (lambda: calls.append(1))())())
    for _ in range(2):
        calls.clear()
        try:
            library.descend()
        except RecursionError:
            print(bool(calls))
    """

    result = shop.run(HOOKS + source)

    assert (result.stdout, "unhooked" in result.stderr) == ("True\nTrue\n", False), result.stderr


IMPORTS = """
    import builtins, importlib, importlib.util, re, sys
    import flask.app, wsgiref.handlers, subprocess
    seen = [sys.meta_path, sys.path_hooks, sys.path, builtins.__import__, sys.gettrace()]
    for module in (flask.app, importlib.reload(wsgiref.handlers), subprocess):
        seen += [vars(module.__spec__), vars(module.__loader__), sorted(vars(module))]
    seen.append(importlib.util.find_spec("starlette.middleware.errors"))
    print(re.sub("0x[0-9a-f]+", "", repr(seen)))
"""


def test_import_system_is_the_programs_own(shop):
    assert shop.run(IMPORTS).stdout == bare(shop, "agent.py")


@pytest.mark.parametrize(
    "load",
    [
        "import library",
        "import importlib, library; importlib.reload(library)",
        "import library; del sys.modules['library']; import library",
        "import importlib.util as u; spec = u.find_spec('library');"
        "spec.loader = u.LazyLoader(spec.loader);"
        "library = sys.modules['library'] = u.module_from_spec(spec);"
        "spec.loader.exec_module(library)",
    ],
    ids=["import", "reload", "import anew", "lazy"],
)
def test_module_is_hooked_once_however_it_is_loaded(shop, load):
    shop.write("library.py", "def work(value): pass")

    result = shop.run(f"{HOOKS}\n    hooks.wrap('library:work', print); {load}; library.work(1)")

    assert result.stdout == "(1,)\n", result.stderr


TOOLS = """
    import inspect, os, sys
    from unittest import mock
    from flask import Flask
    app = Flask("shop")
    app.get("/")(lambda: "ok")
    lines = set()
    def trace(frame, event, argument):
        if frame.f_code.co_name == "wsgi_app":
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            return trace
    sys.settrace(trace)
    print(app.test_client().get("/").text)
    sys.settrace(None)
    print(sorted(lines))
    with mock.patch.object(Flask, "wsgi_app", autospec=True, side_effect=Flask.wsgi_app) as spy:
        print(app.test_client().get("/").text, spy.call_count, inspect.signature(spy))
    with mock.patch("os.execv", autospec=True) as execv:
        os.execl("a", "b")
        print(execv.call_args)
    print(app.test_client().get("/").text)
"""


def test_tracers_and_mocks_see_the_same(shop):
    result = shop.run(TOOLS)

    assert (result.stdout, result.report["units"]) == (bare(shop, "agent.py"), 3), result.stderr
