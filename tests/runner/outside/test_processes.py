"""Reading a process from outside: what is found, what it does to the process, and what is refused."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from stanch._model.checkpoint import Source, Tally
from stanch._runner.outside import process_source
from stanch._runner.outside.identity import identify
from stanch._runner.outside.process_source import ProcessSource
from stanch._runner.outside.reader import HeapReader
from stanch._runner.outside.source import EndedError, NotPythonError, UnreadableError
from stanch._system.memory import Allowance, Gauge
from support.limits import limited_to
from support.needs import require
from support.outside import read, retention_of, rows_by_name, running

MB = 1_000_000

APP = """
    import asyncio, gc, threading
    class Index:
        def __init__(self):
            self.chunks = [b"%d" % n * (10_000 // len(str(n))) for n in range(300)]
    index = Index()

    def work():
        drafts = [bytearray(b"x" * 200_000) for _ in range(10)]
        started.set()
        threading.Event().wait()
    started = threading.Event()
    threading.Thread(target=work, daemon=True).start()
    started.wait()

    async def wait():
        reply = "x" * 1_000_000 + str(index)
        await asyncio.Future()
    loop = asyncio.new_event_loop()
    task = loop.create_task(wait())
    loop.run_until_complete(asyncio.sleep(0))

    gc.disable()
    cycle = [b"x" * 500_000 + b"y"]
    cycle.append(cycle)
    del cycle
"""


def assert_has_the_apps_holders(checkpoint):
    for name, megabytes in {
        "__main__.index.chunks": 3,
        "__main__.work.<locals>.drafts": 2,
        "__main__.wait.<locals>.reply": 1,
        "garbage": 0.5,
    }.items():
        assert retention_of(checkpoint, name).retained_bytes / MB == pytest.approx(
            megabytes, rel=0.1
        )


def test_globals_locals_tasks_and_garbage_are_found_and_add_up(tmp_path):
    with running(tmp_path, APP) as program:
        checkpoint = read(program.pid, tmp_path)

    assert_has_the_apps_holders(checkpoint)
    assert (checkpoint.source, checkpoint.torn_references) == (Source.PROCESS, 0)
    if "ASAN_OPTIONS" not in os.environ:
        native = sum(amount for _, _, amount in checkpoint.tallies(Tally.NATIVE))
        explained = checkpoint.heap_bytes + native + checkpoint.free_bytes
        assert explained == pytest.approx(checkpoint.vitals.resident_bytes, rel=0.15)


@pytest.mark.slow
def test_native_memory_goes_to_its_owner_as_far_as_it_is_resident(tmp_path):
    source = """
        import numpy
        filled = [numpy.ones(size) for size in [1000] * 1000 + [1_000_000]]
        views, untouched = [numpy.ones(1_000_000)[:1]], [numpy.zeros(10_000_000)]
    """
    with running(tmp_path, source) as program:
        checkpoint = read(program.pid, tmp_path)

    native = {
        name: retention_of(checkpoint, f"__main__.{name}").native_bytes / MB
        for name in ("filled", "views", "untouched")
    }
    assert native.pop("untouched") < 5  # of 80, as a huge page may be resident at either end
    assert native == pytest.approx({"filled": 16, "views": 8}, abs=0.5)


def test_objects_from_malloc_are_not_also_native(tmp_path):
    source = "rows = [{'number': str(n)} for n in range(50_000)]"
    with running(tmp_path, source, env={**os.environ, "PYTHONMALLOC": "malloc"}) as program:
        checkpoint = read(program.pid, tmp_path)

    native = sum(amount for _, _, amount in checkpoint.tallies(Tally.NATIVE))
    assert retention_of(checkpoint, "__main__.rows").retained_bytes > 10 * MB > 5 * native


def test_no_value_reaches_the_checkpoint(tmp_path):
    source = """
        import os, types
        secrets = [os.environ["SECRET"] + str(n) for n in range(20)]
        by_key = {each: bytes(5000) + each.encode() for each in secrets}
        by_attribute = types.SimpleNamespace(**by_key)
        error = ValueError(secrets[0], [bytes(5000)])
    """
    with running(tmp_path, source, env={**os.environ, "SECRET": "hunter2_"}) as program:
        checkpoint = read(program.pid, tmp_path)

    assert "__main__.by_key" in rows_by_name(checkpoint)
    assert b"hunter2" not in (tmp_path / "00000001.checkpoint").read_bytes()


def status_of(pid, *names):
    rows = map(str.split, Path(f"/proc/{pid}/status").read_text().splitlines())
    return [row[1] for row in rows if row[0].rstrip(":") in names]


def test_a_sleeping_process_is_not_even_woken(tmp_path):
    with running(tmp_path, "rows = [[n] for n in range(100_000)]") as program:
        while psutil.Process(program.pid).status() != psutil.STATUS_SLEEPING:
            continue
        names = "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches", "RssAnon"
        before = status_of(program.pid, *names)

        read(program.pid, tmp_path)

        assert status_of(program.pid, *names) == before


def test_a_forked_worker_goes_on_sharing_its_pages(tmp_path):
    source = """
        import gc, os
        rows = [[n] for n in range(300_000)]
        gc.freeze()
        if os.fork():
            os._exit(os.wait()[1])
    """
    with running(tmp_path, source) as program:
        [worker] = psutil.Process(program.pid).children()
        before = worker.memory_full_info().uss

        checkpoint = read(worker.pid, tmp_path)

        assert worker.memory_full_info().uss < before + MB
        assert identify(worker.pid) == ("app.py", str(tmp_path), True)
        assert not identify(program.pid).is_worker
    assert retention_of(checkpoint, "__main__.rows").retained_bytes > 25 * MB


def test_a_fork_servers_worker_has_the_programs_script(tmp_path):
    source = """
        import multiprocessing, sys, time
        if __name__ != "__main__":
            time.sleep(20), sys.exit()
        multiprocessing.set_forkserver_preload([])
        worker = multiprocessing.get_context("forkserver").Process()
        worker.start()
    """
    with running(tmp_path, source) as program:
        pid = int(program.do("print(worker.pid)"))
        identity = identify(pid)
        for each in psutil.Process(program.pid).children(recursive=True):
            each.kill()

    assert identity == ("app.py", str(tmp_path), True)


def test_an_exception_that_is_being_handled_does_not_rename_a_local(tmp_path):
    source = """
        def fail(same):
            raise ValueError
        def serve():
            cache = [bytes(100_000) for _ in range(10)]
            try:
                fail(cache)
            except ValueError:
                print(flush=True), input()
        serve()
    """
    with running(tmp_path, source) as program:
        names = rows_by_name(read(program.pid, tmp_path))

    assert any("serve" in each and each.endswith("cache[*]") for each in names), names
    assert not any("same" in each for each in names)


def test_native_memory_that_resembles_a_string_has_no_size(tmp_path):
    source = """
        import ctypes
        malloc = ctypes.CDLL(None).malloc
        malloc.restype = ctypes.c_void_p
        fake = ctypes.c_void_p(malloc(128))
        words = (ctypes.c_size_t * 16).from_address(fake.value)
        words[:] = [1, id(str), id(ctypes), 0, 1 << 2, 0, 0, 8, 0, 8, *[0] * 6]
    """
    with running(tmp_path, source) as program:
        assert read(program.pid, tmp_path).heap_bytes < 20 * MB


def test_a_stopped_process_can_be_read(tmp_path):
    with running(tmp_path, APP) as program:
        program.send_signal(signal.SIGSTOP)

        assert_has_the_apps_holders(read(program.pid, tmp_path))


def test_a_python_whose_files_were_deleted_can_be_read(tmp_path):
    folder = tmp_path / "upgraded"
    folder.mkdir()
    shutil.copy(os.path.realpath(sys.executable), folder / "python")
    for library in Path(sysconfig.get_config_var("LIBDIR")).glob("libpython3.*.so.1*"):
        shutil.copy(library, folder)
    env = {**os.environ, "PYTHONHOME": sys.base_prefix, "LD_LIBRARY_PATH": str(folder)}
    with running(tmp_path, APP, [folder / "python"], env=env) as program:
        shutil.rmtree(folder)

        assert_has_the_apps_holders(read(program.pid, tmp_path))


def test_a_python_in_other_mount_and_pid_namespaces_can_be_read(tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("no right to make namespaces")
    inside = tmp_path / "only-inside"
    inside.mkdir()
    script = f'mount -t tmpfs none {inside} && cp "$0" {inside}/python && exec {inside}/python "$1"'
    command = [*unshare, "sh", "-c", script, os.path.realpath(sys.executable)]
    env = {**os.environ, "PYTHONHOME": sys.base_prefix, "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib"}
    with running(tmp_path, APP, command, env=env) as program:
        [python] = psutil.Process(program.pid).children()
        assert program.do("import os; print(os.getpid())") == "1"
        assert not os.path.exists(python.exe())

        assert_has_the_apps_holders(read(python.pid, tmp_path))


def test_debians_stripped_python_can_be_read(tmp_path):
    python = require(shutil.which("python3", path="/usr/bin"), "the system's Python")
    if subprocess.run([python, "-c", "import tomllib"], check=False).returncode:
        pytest.skip("the system's Python is older than 3.11")
    with running(tmp_path, APP, [python]) as program:
        checkpoint = read(program.pid, tmp_path)

    assert_has_the_apps_holders(checkpoint)
    assert checkpoint.torn_references == 0


def test_a_program_that_is_no_python():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat, pytest.raises(NotPythonError):
        ProcessSource(cat.pid)


FAKE_PYTHON = """
    #include <unistd.h>
    const char *Py_GetVersion(void) { return ""; }
    int main(void) { char byte = '\\n'; return write(1, &byte, 1) + read(0, &byte, 1); }
"""


@pytest.mark.parametrize(
    ("exports", "flags", "words"),
    [
        ("", [], "runs Python 3.9"),
        ("", ["-Wl,--hash-style=sysv"], "runs Python 3.9"),
        ("long Py_Version = 0x031000F0;", [], "runs Python 3.16.* Upgrade stanch"),
        ("long Py_Version = 0x030E00F0, _Py_DecRefShared;", [], "free-threaded Python 3.14"),
        ("long Py_Version = 0x030C00F0, _PyRuntime[9999];", [], "no interpreter was found"),
    ],
)
def test_a_python_that_cannot_be_read_is_named(tmp_path, exports, flags, words):
    compiler, python = require(shutil.which("cc"), "a C compiler"), tmp_path / "python3.9"
    command = [compiler, "-xc", "-", "-rdynamic", *flags, "-o", python]
    subprocess.run(command, input=FAKE_PYTHON + exports, text=True, check=True)
    with subprocess.Popen([python], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as fake:
        fake.stdout.readline()

        with pytest.raises(UnreadableError, match=words):
            read(fake.pid, tmp_path)


@pytest.mark.parametrize(
    ("user", "owner", "scope", "words"),
    [
        (1000, 1001, 0, "another user's"),
        (1000, 1000, 1, "ptrace_scope is 1, so that takes CAP_SYS_PTRACE"),
        (0, 1000, 1, "docker exec --privileged"),
        (0, 0, 3, "until the next boot"),
    ],
)
def test_a_missing_right_is_named(monkeypatch, user, owner, scope, words):
    def refuse(pid):
        raise PermissionError

    monkeypatch.setattr(process_source, "open_memory", refuse)
    monkeypatch.setattr(process_source, "owner_of", lambda pid: owner)
    monkeypatch.setattr(process_source, "ptrace_scope", lambda: scope)
    monkeypatch.setattr(os, "geteuid", lambda: user)

    with pytest.raises(UnreadableError, match=words):
        ProcessSource(1)


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.execvp('cat', ['cat'])"])
def test_a_process_that_ends_during_the_read(tmp_path, ending):
    with running(tmp_path, "import os; rows = [[n] for n in range(500_000)]") as program:

        def end_it(found_bytes):
            if not program.stdin.closed:
                program.stdin.write(ending + "\n")
                program.stdin.close()

        with closing(HeapReader(ProcessSource(program.pid))) as reader, pytest.raises(EndedError):
            reader.read(tmp_path / "1.checkpoint", end_it)

    assert not list(tmp_path.glob("1.*"))


def test_a_read_is_called_off_when_something_else_takes_the_memory(tmp_path, monkeypatch):
    free = iter([400 * MB, 300 * MB])
    monkeypatch.setattr(Gauge, "read", lambda _: Allowance(500 * MB, next(free, 50 * MB), True))

    with (
        running(tmp_path, "rows = [[n] for n in range(500_000)]") as program,
        pytest.raises(UnreadableError, match="must keep room to work"),
    ):
        read(program.pid, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("spare", "is_read"), [(100, True), (36, False)])
def test_a_reader_in_the_targets_cgroup_never_pushes_it_over(shop, spare, is_read):
    source = "rows = [{'text': [str(n)]} for n in range(700_000)]"
    with running(shop.folder, source) as trial:
        size = psutil.Process(trial.pid).memory_full_info().uss
    with (
        limited_to(size + spare * MB) as inside,
        running(shop.folder, source, [*inside, sys.executable]) as program,
    ):
        result = shop.stanch("heap", program.pid, prefix=inside)

        assert program.do("print(len(rows))") == "700000"
    assert ("app.rows" in result.stdout) is is_read, result.stderr
    assert is_read or "must keep room to work" in result.stderr
