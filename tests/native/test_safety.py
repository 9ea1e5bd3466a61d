"""The probe must not harm the program, whatever the program does or its heap holds."""

import json
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.slow

# Gives a program `recorded(count)`, so that it can run until there are that many checkpoints.
UNTIL = """
import glob, time
def recorded(count):
    return len(glob.glob("recording/*.checkpoint")) >= count
"""


def run_until_recorded(shop, source, **options):
    return shop.run(UNTIL + textwrap.dedent(source), flags=["--out", "recording"], **options)


def test_chains_a_million_deep(shop):
    result = shop.check(
        """
        import atexit, os
        atexit.register(os._exit, 0)
        class Link:
            __slots__ = ("next",)
        linked = nested = None
        for _ in range(1_000_000):
            link = Link()
            link.next, linked, nested = linked, link, [nested]
        history = []
        def step():
            history.append(bytes(5000))
        """,
        units=24,
    )

    assert [each["holder"] for each in result.report["findings"]] == ["agent.history"]
    assert result.report["notes"] == []


# Once armed, every special method of these objects logs its name to the file "sprung".
TRAPS = """
    import gc, os, sys
    gc.disable()
    armed = []
    def spring(name):
        def method(*arguments):
            if armed:
                with open("sprung", "a") as file:
                    file.write(name + "\\n")
            return {"__hash__": 7, "__eq__": False}.get(name)
        return method
    NAMES = "getattr getattribute repr str sizeof eq hash del len iter dir instancecheck bool".split()
    METHODS = {f"__{name}__": spring(f"__{name}__") for name in NAMES}
    Meta = type("Meta", (type,), {k: v for k, v in METHODS.items() if k != "__getattribute__"})
    kinds = [Meta("Trap", (base,), dict(METHODS)) for base in (object, dict, list, str, int, Exception)]
    table = {kind(): kind() for kind in kinds}
    vars(sys.modules[__name__])[kinds[3]("odd key")] = kinds[0]()
    sys.modules["lazy"] = kinds[0]()
    sys.modules["lazier"] = Meta("Module", (type(sys),), dict(METHODS))("lazier")
    garbage = [kinds[0]()]
    garbage.append(garbage)
    del garbage
    import atexit, threading
    local = threading.local()
    local.trap = kinds[0]()
    atexit.register(os._exit, 0)
    kept = []
    armed.append(True)
    def step():
        kept.extend([kind() for kind in kinds])
"""


def test_no_method_of_the_users_objects_is_called_by_check(shop):
    result = shop.check(TRAPS)

    assert result.first["holder"] == "agent.kept"
    assert not (shop.folder / "sprung").exists(), (shop.folder / "sprung").read_text()


def test_no_method_of_the_users_objects_is_called_by_run(shop):
    loop = "    while not recorded(4):\n        step()\n        time.sleep(0.01)\n"

    assert run_until_recorded(shop, TRAPS + loop).status == 0
    assert not (shop.folder / "sprung").exists(), (shop.folder / "sprung").read_text()


def test_the_traps_do_spring(shop):
    shop.write("agent.py", TRAPS + "    sys.getsizeof(kinds[0](), 0)\n")

    subprocess.run([sys.executable, "agent.py"], cwd=shop.folder, check=True)

    assert "__sizeof__" in (shop.folder / "sprung").read_text()


def test_sixteen_allocating_threads(shop):
    result = run_until_recorded(
        shop,
        """
        import json, threading
        history, stop, wrong = [], threading.Event(), []
        def work(number):
            while not stop.is_set():
                value = {str(i): [i, "x" * (i * number)] for i in range(40)}
                if json.loads(json.dumps(value)) != value:
                    wrong.append(number)
                history.append(bytes(2000))
                time.sleep(0.002)
        threads = [threading.Thread(target=work, args=(n,)) for n in range(16)]
        for thread in threads:
            thread.start()
        while not recorded(14):
            time.sleep(0.05)
        stop.set()
        for thread in threads:
            thread.join()
        print(wrong)
        """,
    )

    assert (result.status, result.stdout) == (0, "[]\n")
    assert result.first["holder"] == "agent.history"
    assert result.report["notes"] == []


def test_program_that_forks_sees_only_its_own_children(shop):
    result = run_until_recorded(
        shop,
        """
        import os, signal, warnings
        warnings.simplefilter("error")
        hooks, signals, history, forks = [], [], [], 0
        os.register_at_fork(before=lambda: hooks.append(1))
        signal.signal(signal.SIGCHLD, lambda *_: signals.append(1))
        while not recorded(12):
            child = os.fork()
            if not child:
                os._exit(len([bytes(100) for _ in range(5000)]) % 97)
            forks += 1
            assert os.wait() == (child, 5000 % 97 << 8)
            for _ in range(20):
                history.append(bytes(2000))
                time.sleep(0.005)
                try:
                    print("stray", os.waitpid(-1, os.WNOHANG))
                except ChildProcessError:
                    pass
        print(len(hooks) == len(signals) == forks)
        """,
        env={"PYTHONWARNINGS": "always"},
    )

    assert (result.status, result.stdout) == (0, "True\n"), result.stderr
    assert "multi-threaded" not in result.stderr
    assert result.first["holder"] == "agent.history"


def test_target_that_forks_and_uses_a_process_pool(shop):
    result = shop.check(
        """
        import multiprocessing, os
        history = []
        def step():
            if len(history) % 10 == 0:
                with multiprocessing.get_context("fork").Pool(1) as pool:
                    assert pool.apply(abs, [-1]) == 1
            if child := os.fork():
                os.waitpid(child, 0)
            history.append(bytes(5000))
        """,
        units=60,
    )

    assert (result.first["holder"], result.report["units"]) == ("agent.history", 60)


@pytest.mark.parametrize("traced_from_start", ["", "1"])
def test_program_that_starts_and_stops_tracemalloc(shop, traced_from_start):
    result = shop.check(
        """
        import tracemalloc
        history = []
        def step():
            if len(history) % 7 == 3:
                tracemalloc.start()
                assert tracemalloc.get_object_traceback(bytes(len(history) + 99))
            elif len(history) % 7 == 0:
                tracemalloc.stop()
            history.append(bytes(5000))  # site
        """,
        env={"PYTHONTRACEMALLOC": traced_from_start},
    )

    assert result.first["holder"] == "agent.history"
    assert result.first["site"]["line"] == shop.line_of("# site")


def test_program_that_toggles_tracemalloc_under_run(shop):
    source = (
        "import tracemalloc\nwhile not recorded(8):\n    tracemalloc.start(), tracemalloc.stop()"
    )

    assert run_until_recorded(shop, source).status == 0


@pytest.mark.parametrize("no_defer", [False, True], ids=["blocked", "SA_NODEFER"])
def test_signal_handler_that_opens_a_file(shop, built, no_defer):
    source = f"""
        import leaky
        leaky.reopen_on_a_timer(200, {no_defer})
        while not recorded(8):
            list(map(lambda number: number, range(10_000)))
        leaky.reopen_on_a_timer(0, False)
    """

    assert run_until_recorded(shop, source, env=built).status == 0


def test_fork_while_other_threads_allocate_under_libcs_locks(shop, built):
    source = """
        import leaky, os
        leaky.busy_streams(0, False)
        while not recorded(8):
            os.waitpid(os.fork() or os._exit(0), 0)
        os._exit(0)
    """

    result = run_until_recorded(shop, source, env=built)

    assert (result.status, result.report["notes"]) == (0, [])


def test_debug_allocator(shop):
    source = "history = []\ndef step(): history.append(bytes(5000))"

    result = shop.check(source, env={"PYTHONMALLOC": "debug", "PYTHONDEVMODE": "1"})

    assert (result.first["holder"], result.first["site"]["line"]) == ("agent.history", 2)


def test_no_secret_reaches_any_output(shop):
    result = shop.check(
        """
        import collections, contextvars, functools, itertools, logging, os, sys, threading, types
        SECRET = sys.intern(os.environ["PLANTED"])
        turns = itertools.count()
        class Bag:
            pass
        table, bag, space = {SECRET: []}, Bag(), types.SimpleNamespace()
        setattr(bag, SECRET, []), setattr(space, SECRET, []), setattr(Bag, SECRET, [])
        variable = contextvars.ContextVar("user " + SECRET)
        variable.set([])
        local = threading.local()
        setattr(local, SECRET, [])
        by_secret, errors = collections.OrderedDict(), []
        threading.Thread(target=threading.Event().wait, name=SECRET, daemon=True).start()
        @functools.cache
        def ask(prompt):
            return prompt * 50
        def step():
            text = f"{SECRET}{next(turns)}"
            for owner in (bag, space, Bag, local):
                getattr(owner, SECRET).append(text * 50)
            table[SECRET].append(text * 50), variable.get().append(text * 50)
            by_secret[text] = {SECRET: text * 500, "prompt": "You are Literal_hunter2, an agent"}
            ask(text), logging.getLogger(text), errors.append(ValueError(text * 50))
            print(text)
        """,
        "--out",
        "recording",
        env={"PLANTED": "sk_live_hunter2"},
    )

    assert len(result.report["findings"]) >= 9
    files = list((shop.folder / "recording").iterdir())
    outputs = [result.stdout, result.stderr, json.dumps(result.report)]
    for output in outputs + [path.read_text("latin-1") for path in files]:
        assert "hunter2" not in output
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


def test_key_that_only_a_library_uses_as_a_name_is_data(shop):
    source = """
        import logging, os
        sessions = {os.environ["PLANTED"]: []}
        def step():
            for messages in sessions.values():
                messages.append(bytes(5000))
    """

    assert shop.check(source, env={"PLANTED": "root"}).first["holder"] == "agent.sessions[*]"


def test_unreadable_object_costs_only_itself(shop):
    result = shop.check("""
        import atexit, ctypes, gc, os
        gc.disable()
        atexit.register(os._exit, 0)
        broken = [None]
        items = ctypes.c_void_p.from_address(id(broken) + 24).value
        ctypes.c_void_p.from_address(items).value = 0x1000
        history = []
        def step():
            history.append(bytes(5000))
    """)

    assert result.first["holder"] == "agent.history"
    assert result.report["notes"] == ["Some objects could not be read and were left out."]
