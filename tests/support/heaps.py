"""Programs that fill most of a memory limit, and write to all of it as fast as they can."""

import json

from support.serving import wait_until

# It runs until there is a file named `stop`, and `{leak}` is a statement of its loop.
REWRITING = """
    import ctypes, os, threading, time
    for _ in range({workers} - 1):
        if not os.fork():
            break
    size = {size} // {workers}
    objects = [[] for _ in range(size // 1500)]
    state = bytearray(size - 72 * len(objects))
    ones, kept = b"1" * len(state[::4096]), []

    def rewrite_without_the_gil(view=(ctypes.c_char * len(state)).from_buffer(state)):
        while True:
            ctypes.memset(view, 2, len(view))

    if {native}:
        threading.Thread(target=rewrite_without_the_gil, daemon=True).start()
    while not os.path.exists("stop"):
        state[::4096] = ones
        {leak}
        time.sleep(0.005)
    while {workers} > 1:
        try:
            os.wait()
        except ChildProcessError:
            break
"""


def rewriting(size, *, workers=1, native=False, leak="pass"):
    return REWRITING.format(size=size, workers=workers, native=native, leak=leak)


def stop_after(shop, process, pattern, count):
    """End the program once there are that many files, unless something else has ended it."""

    def notes():
        journals = shop.folder.glob("*/journal.json")
        return str([json.loads(path.read_text())["notes"] for path in journals])

    def is_over():
        has_enough = len(list(shop.folder.glob(pattern))) >= count
        return has_enough or process.poll() is not None or "probe is now off" in notes()

    wait_until(is_over, notes, seconds=300)
    (shop.folder / "stop").touch()
    return shop.finish(process)
