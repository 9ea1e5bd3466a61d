"""A worker is watched even if it never idles, and allocates next to nothing."""

import os
import shutil
import signal
import subprocess

import pytest

from support.needs import require
from support.serving import wait_until

pytestmark = pytest.mark.slow

FLAGS = ["--out=recording", "--json=report.json", "--cpu-budget=100%"]

# Each worker leaks by the clock, so that its rate does not change with its share of the CPU.
FOREVER = """
    #include <stdlib.h>
    #include <string.h>
    #include <time.h>
    void *volatile last;
    void leak_forever(void)
    {
        struct timespec now;
        for (long due = 0;; due++) {
            do
                clock_gettime(CLOCK_MONOTONIC, &now);
            while (now.tv_sec * 100 + now.tv_nsec / 10000000 < due);
            due = due ? due : now.tv_sec * 100 + now.tv_nsec / 10000000;
            last = memset(malloc(20000), 1, 20000);
        }
    }
"""

WORKERS = """
    import ctypes, hashlib, time
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context
    sums, digests = [], []

    def warm_up():
        "A burst of allocations leaves the sampler's next sample far off."
        for _ in range(3000):
            bytes(10_000)

    def sizes():
        last = time.monotonic()
        while True:
            before, last = last, time.monotonic()
            yield int((last - before) * 20_000)

    def hold_the_gil():
        warm_up()
        for size in sizes():
            sums.append(bytes(size))
            sum(range(2_000_000))

    def release_the_gil():
        warm_up()
        for size in sizes():
            digests.append(bytes(size))
            hashlib.pbkdf2_hmac("sha256", b"a", b"b", 50_000)

    def never_return():
        ctypes.CDLL("./libforever.so").leak_forever()

    if __name__ == "__main__":
        get_context("fork").Process(target=never_return).start()
        pool = get_context("forkserver").Pool(1)
        pool.apply_async(hold_the_gil)
        ProcessPoolExecutor(1, get_context("spawn")).submit(release_the_gil).result()
"""


def stop(shop, process):
    os.killpg(process.pid, signal.SIGTERM)
    return shop.finish(process)


def test_leaks_of_workers_that_never_idle_are_named(shop):
    require(shutil.which("cc"), "the cc compiler")
    source = shop.write("forever.c", FOREVER)
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", source.with_name("libforever.so")])
    shop.write("agent.py", WORKERS)
    process = shop.start("run", *FLAGS, "agent.py", start_new_session=True)

    def counts():
        return [len(list(e.glob("*.checkpoint"))) for e in shop.folder.glob("recording/process-*")]

    wait_until(lambda: sum(each >= 12 for each in counts()) >= 3, counts)
    result = stop(shop, process)

    leaks = {each["holder"] for each in result.report["findings"] if each["verdict"] == "leak"}
    native = "memory allocated by libforever in never_return"
    assert leaks == {"agent.sums", "agent.digests", native}, result.stderr


def test_report_says_so_if_a_worker_never_lets_go_of_the_gil(shop):
    source = """
        import multiprocessing, time
        worker = multiprocessing.get_context("fork").Process(target=sum, args=[range(10**15)])
        worker.start()
        time.sleep(4.5)
        worker.kill()
    """

    result = shop.run(source)

    assert result.verdict == "inconclusive"
    assert "one call into C" in result.report["reason"]


def test_new_worker_has_one_thread_and_its_parent_gets_no_warning(shop):
    source = """
        import multiprocessing, os, warnings
        warnings.simplefilter("always")
        def count_threads():
            os._exit(len(os.listdir("/proc/self/task")))
        context = multiprocessing.get_context("fork")
        workers = [context.Process(target=count_threads) for _ in range(20)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        print(min(worker.exitcode for worker in workers), len(os.listdir("/proc/self/task")))
    """

    result = shop.run(source)

    assert result.stdout == "1 2\n"
    assert "multi-threaded" not in result.stderr
