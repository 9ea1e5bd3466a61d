"""What the probe does from inside an allocation must not harm the program."""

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
