"""What the probe does from inside an allocation must not harm the program."""

import errno
import os
import platform
import shutil
import sys

import pytest

from support.libraries import compile_library
from support.limits import limited_to

pytestmark = pytest.mark.slow


def assert_prints(shop, source, expected, **options):
    result = shop.run(source, flags=["--out", "recording"], **options)

    assert (result.status, result.stdout) == (0, expected), result.stderr


def test_library_that_allocates_on_a_stack_of_its_own(shop):
    compile_library(shop.folder / "libodd.so", source="odd_places.c")

    assert_prints(shop, "import ctypes; ctypes.CDLL('./libodd.so').on_own_stack(); print(1)", "1\n")


def test_threads_that_end_without_telling_python(shop):
    source = """
        import ctypes, glob, stanch, threading, time
        together = threading.Barrier(13)
        def work():
            with stanch.unit():
                together.wait(); ctypes.CDLL(None).pthread_exit(None)
        threading.stack_size(8 << 20)
        for _ in range(12):
            threading.Thread(target=work, daemon=True).start()
        together.wait(); time.sleep(0.1)
        before = set(glob.glob("recording/*.checkpoint"))
        block = b"x" * (100 << 20)
        while set(glob.glob("recording/*.checkpoint")) <= before:
            time.sleep(0.02)
        print(1)
    """

    assert_prints(shop, source, "1\n")


def test_limit_on_the_size_of_files_sends_no_signal(shop):
    source = """
        import os, resource, signal, time
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        time.sleep(0.3); untouched = bytes(1 << 30), bytes(1 << 30)
        if not os.fork():
            os._exit(0)
        print(os.wait()[1])
    """

    with limited_to(400 << 20) as prefix:
        assert_prints(shop, source, "0\n", prefix=prefix)


KILL, REFUSE = 0x80000000, 0x50000 + errno.EPERM
GETPID, SEND_SIGNAL, GETRUSAGE, OPENAT = 39, 62, 98, 257


# The shim sees a call through `CDLL(None)`, as it does libseccomp's, but none through libc's own handle.
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the filters are for x86-64")
@pytest.mark.parametrize(
    ("library", "actions", "size"),
    [
        (None, {OPENAT: KILL, GETPID: KILL}, 200 << 20),
        ("libc.so.6", {OPENAT: REFUSE, SEND_SIGNAL: KILL, GETRUSAGE: KILL}, 200 << 20),
        ("libc.so.6", {OPENAT: KILL}, 0),
    ],
    ids=["seen by the shim", "hides /proc", "no peak"],
)
def test_filter_that_the_launcher_has_not_noticed_yet(shop, library, actions, size):
    rules = [(0x20, 0, 0, 0)]
    for call, action in actions.items():
        rules += [(0x15, 0, 1, call), (6, 0, 0, action)]
    rules.append((6, 0, 0, 0x7FFF0000))
    source = f"""
        import ctypes, glob, struct, time
        libc, long = ctypes.CDLL({library!r}), ctypes.c_long
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in {rules}))
        program = struct.pack("HP", {len(rules)}, ctypes.addressof(code))
        while not glob.glob("recording/*.checkpoint"):
            time.sleep(0.02)
        assert libc.prctl(38, long(1), long(0), long(0), long(0)) == 0
        assert libc.syscall(long(317), long(1), long(0), program) == 0
        print(len(bytes({size})))
    """

    assert_prints(shop, source, f"{size}\n")


def test_unit_that_never_ends_is_collected_and_is_no_longer_in_flight(shop):
    source = """
        import asyncio, contextvars, gc, stanch, time
        def abandoned():
            reply = asyncio.get_running_loop().create_future()
            @stanch.unit()
            async def handle():
                try: await reply
                finally: print("closed")
            return handle()
        async def main():
            asyncio.create_task(abandoned()); await asyncio.sleep(0); gc.collect(); print("after")
        asyncio.run(main())
        def stream():
            with stanch.unit(): yield
        chunks = stream()
        for _ in range(2):
            contextvars.copy_context().run(next, chunks, None)
        with stanch.unit():
            time.sleep(0.3); len(b"x" * (100 << 20)); time.sleep(0.2)
    """

    result = shop.run(source)

    assert (result.stdout, result.report["peak"]["in_flight"]) == ("closed\nafter\n", 1)


@pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind is not installed")
def test_program_under_valgrind_is_not_cloned(shop):
    source = """
        import pathlib, time
        while "clone() was refused" not in pathlib.Path("recording/journal.json").read_text():
            time.sleep(0.05)
        print(1)
    """
    command = ["valgrind", "--tool=none", sys.executable, shop.write("agent.py", source)]

    result = shop.stanch("run", "--out", "recording", "--", *command)

    assert (result.status, result.stdout) == (0, "1\n"), result.stderr


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="AddressSanitizer hides malloc")
def test_first_malloc_of_a_thread_is_sampled(shop):
    compile_library(shop.folder / "libodd.so", source="odd_places.c")
    source = """
        from ctypes import CDLL, c_long
        library = CDLL("./libodd.so")
        def step():
            library.in_a_new_thread(c_long(40_000))  # site
    """

    finding = shop.check(source, units=100).first

    assert (finding["library"], finding["site"]["line"]) == ("libodd", shop.line_of("# site"))
    assert finding["bytes_per_unit"] == pytest.approx(40_000, rel=0.15)
