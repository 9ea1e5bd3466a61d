"""Using threads, fork, dlopen and torch all at once under the hooks neither crashes nor hangs."""

import pytest

pytestmark = pytest.mark.slow

STORM = """
    import _ctypes, ctypes, mmap, os, subprocess, sys, threading, time, warnings
    import leaky, torch
    warnings.simplefilter("ignore", DeprecationWarning)
    end, rounds = time.monotonic() + float(sys.argv[1]), {}

    def tensors():
        layer = torch.nn.Linear(64, 64)
        layer(torch.ones(600, 64)).sum().backward()

    def libraries():
        library = ctypes.CDLL("libplus.so")
        library.by_new(ctypes.c_long(200_000), 0)
        _ctypes.dlclose(library._handle)

    def forks():
        if not (child := os.fork()):
            os._exit(len([bytearray(5000) for _ in range(200)]))
        assert os.waitpid(child, 0)[1] == 200 << 8

    def spawns():
        assert subprocess.check_output(["echo", "hi"]) == b"hi\\n"

    def threads():
        thread = threading.Thread(target=lambda: (leaky.by_mmap(8192, False), leaky.a_thread(0, False)))
        thread.start(), thread.join()

    def mappings():
        with mmap.mmap(-1, 8192, mmap.MAP_PRIVATE) as pages:
            pages.resize(1 << 20)
            pages[-1] = 1

    def repeat(work):
        while time.monotonic() < end or not os.path.exists("recording/00000003.checkpoint"):
            work()
            rounds[work.__name__] = rounds.get(work.__name__, 0) + 1

    tensors()
    kinds = [tensors, tensors, libraries, forks, spawns, threads, mappings]
    workers = [threading.Thread(target=repeat, args=[work]) for work in kinds]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print(len(rounds), min(rounds.values()) > 1)
"""


@pytest.mark.parametrize("seconds", [8, pytest.param(60, marks=pytest.mark.soak)])
def test_storm(shop, built, seconds):
    result = shop.run(STORM, seconds, flags=["--out", "recording"], env=built)

    assert (result.status, result.stdout) == (0, "6 True\n"), result.stderr
    assert "Traceback" not in result.stderr
    about_growth = ("Within the tolerance", "Grew for a while")
    assert not [note for note in result.report["notes"] if not note.startswith(about_growth)]
