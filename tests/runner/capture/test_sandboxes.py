"""Under seccomp and resource limits the program runs as it does bare, and the report says what failed."""

import errno
import json
import platform
import shutil
import subprocess
import sys

import pytest

from support.limits import processes_limited_to
from support.needs import require

pytestmark = pytest.mark.slow

KILL = 0x80000000
SOCKET, CLONE, OPENAT, CLONE3, CLOSE_RANGE = 41, 56, 257, 435, 436

# `forbid(CLONE, ...)` spares threads, as sandboxes do.
SECCOMP = f"""
import ctypes, struct
def forbid(call, action, every_thread=True, spare=0x10000):
    rules = [(0x20, 0, 0, 0), (0x15, 0, 1, {CLONE3}), (6, 0, 0, {0x50000 + errno.ENOSYS})]
    rules += [(0x15, 0, 3, call), (0x20, 0, 0, 16), (0x45, 1, 0, spare * (call == {CLONE}))]
    rules += [(6, 0, 0, action), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    libc, long = ctypes.CDLL(None), ctypes.c_long
    assert libc.prctl(38, long(1), long(0), long(0), long(0)) == 0
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    assert libc.syscall(long(317), long(1), long(every_thread), program) == 0
"""

# It leaks until the recording has enough checkpoints, or its journal says that none will come.
LEAK = """
import glob, stanch, time
kept = []
def leak(until="no longer reads"):
    while len(glob.glob("recording/*.checkpoint")) < 14 or len(kept) < 400:
        with stanch.unit():
            kept.append(bytes(5000))
        time.sleep(0.005)
        if any(until in open(path).read() for path in glob.glob("recording/journal.json")):
            break
"""

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the filters are for x86-64")


def run(shop, source, **options):
    return shop.run(SECCOMP + LEAK + source, flags=["--out=recording"], **options)


def under_filter(call, action):
    """A command prefix, as a container's runtime is."""
    code = (
        f"{SECCOMP}\nimport os, sys\nforbid({call}, {action})\nos.execv(sys.argv[1], sys.argv[1:])"
    )
    return [sys.executable, "-c", code]


def assert_cause(result, words):
    assert (result.status, result.verdict) == (0, "inconclusive"), result.stderr
    assert words in result.report["reason"]
    assert "too short" not in result.stderr


def assert_read_from_outside(result, words):
    assert (result.status, result.first["holder"]) == (0, "agent.kept"), result.stderr
    [note] = [each for each in result.report["notes"] if "reads the program from outside" in each]
    assert words in note


@on_x86
@pytest.mark.parametrize(
    "source",
    [
        f"forbid({CLONE}, {KILL}); leak()",
        "import threading\n"
        f"work = lambda: (forbid({CLONE}, {KILL}, every_thread=False), leak())\n"
        "threading.Thread(target=work).start()",
    ],
    ids=["the process", "one thread"],
)
def test_own_filter_that_kills_on_clone(shop, source):
    assert_read_from_outside(run(shop, source), "seccomp filter")


@on_x86
@pytest.mark.parametrize(
    "start",
    [
        f"status = subprocess.call(WORK, preexec_fn=lambda: forbid({SOCKET}, {KILL}))",
        f"forbid({SOCKET}, {KILL}); status = subprocess.call(WORK)",
        f"forbid({SOCKET}, {KILL}); status = fork(lambda: None)",
        f"status = fork(lambda: forbid({CLONE}, {KILL}, spare=0))",
        f"status = fork(lambda: (forbid({OPENAT}, {KILL}), wait_until_seen()))",
    ],
    ids=[
        "preexec_fn",
        "inherited by a subprocess",
        "inherited by a fork",
        "no threads",
        "no files",
    ],
)
def test_sandboxed_child_is_left_alone(shop, start):
    source = (
        "import os, subprocess, sys\n"
        "WORK = sys.executable, '-c', 'import time\\nfor _ in range(60): time.sleep(0.01); [0] * 99_999'\n"
        "def wait_until_seen(): time.sleep(1.5)\n"
        "def fork(confine):\n"
        "    if not os.fork():\n"
        "        confine(); exec(WORK[2]); os._exit(0)\n"
        "    return os.wait()[1]\n"
        f"{start}\nprint(status)"
    )

    assert run(shop, source).stdout == "0\n"


@on_x86
def test_own_filter_under_check(shop):
    result = shop.check(f"{SECCOMP}\nforbid({CLONE}, {KILL})\ndef step(): pass")

    result.assert_one_clear_message(4, "seccomp filter")


@on_x86
def test_trusted_filter_that_refuses_clone(shop):
    source = f"forbid({CLONE}, {0x50000 + errno.EPERM}); leak()"

    result = run(shop, source, env={"STANCH_TRUST_SECCOMP": "1"})

    assert_read_from_outside(result, "clone() was refused (Operation not permitted)")


@on_x86
def test_inherited_filter_without_close_range(shop):
    """As under gVisor. Closing a million possible descriptors one by one took minutes there."""
    prefix = under_filter(CLOSE_RANGE, 0x50000 + errno.ENOSYS)
    source = (
        "import os, resource\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)\n"
        "leak()"
    )

    result = run(shop, source, prefix=prefix)

    assert (result.status, result.first["holder"]) == (0, "agent.kept")


@on_x86
def test_sandbox_before_python_that_kills_on_close_range(shop):
    shop.write("agent.py", "print('done')")
    python, *rest = under_filter(CLOSE_RANGE, KILL)

    result = shop.stanch("run", "--", python, "-I", *rest, python, "agent.py")

    assert (result.status, result.stdout) == (0, "done\n"), result.stderr


@pytest.fixture
def gvisor():
    sandbox = require(shutil.which("runsc"), "gVisor"), "--network=none", "--ignore-cgroups", "do"
    if subprocess.run([*sandbox, "true"], check=False).returncode:
        pytest.skip("gVisor needs root and the right to use ptrace")
    return sandbox


def test_under_gvisor(shop, gvisor):
    shop.write("agent.py", LEAK + "leak()")
    # What is written in the sandbox stays there.
    script = 'cd "$0" && "$@" --json=report.json agent.py && cat report.json'
    prefix = *gvisor, "sh", "-c", script, shop.folder

    report = json.loads(shop.stanch("run", "--out=recording", prefix=prefix).stdout)

    assert report["findings"][0]["holder"] == "agent.kept"
    assert report["growth"]["children"]["bytes_per_unit"] == 0


def test_stanch_start_reports_before_a_gvisor_sandbox_ends(shop, gvisor):
    program = shop.write("agent.py", f"import stanch; stanch.start('recording')\n{LEAK}leak()")

    command = [*gvisor, "sh", "-c", 'cd "$0" && "$@"', shop.folder, sys.executable, program]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert "1. agent.kept" in ended.stderr


def test_limit_on_processes(shop):
    with processes_limited_to(64) as prefix:
        source = (
            f"folder = {prefix[-1].removesuffix('cgroup.procs')!r}\n"
            "open(folder + 'pids.max', 'w').write('1')\n"
            "leak()"
        )
        result = run(shop, source, prefix=prefix)

    assert_cause(result, "a limit on processes is reached")


def test_limit_on_the_size_of_files(shop):
    source = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))\nleak()"

    assert_read_from_outside(run(shop, source), "Could not write a checkpoint")


def test_full_disk(shop):
    """The journal cannot be written either, so the cause must reach the report without it."""
    if subprocess.run(["unshare", "-m", "true"], check=False).returncode:
        pytest.skip("cannot make a mount namespace")
    mount = 'mkdir recording && mount -t tmpfs -o size=32k none recording && exec "$@"'
    source = (
        "import contextlib, os, sys\n"
        "with contextlib.suppress(OSError), open('recording/filler', 'wb', 0) as file:\n"
        "    while True: file.write(bytes(4096))\n"
        "while not os.path.getsize('log'): time.sleep(0.02)"
    )

    with (shop.folder / "log").open("w") as log:
        result = run(shop, source, prefix=["unshare", "-m", "sh", "-c", mount, "sh"], stderr=log)

    result.stderr = (shop.folder / "log").read_text()
    assert_cause(result, "No space left on device")


def test_probe_takes_little_address_space_and_works_within_the_rest(shop):
    size = "int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()"
    imports = f"{SECCOMP}{LEAK}import resource, pydantic_core\n"
    bare = int(subprocess.check_output([sys.executable, "-c", f"{imports}print({size})"]))
    source = (
        f"import resource, pydantic_core\nresource.setrlimit(resource.RLIMIT_AS, [{bare} + (60 << 20)] * 2)\n"
        f"leak()\nprint({size})"
    )

    result = run(shop, source)

    assert (result.status, result.first["holder"]) == (0, "agent.kept"), result.stderr
    assert int(result.stdout) - bare < 16 << 20


def test_address_space_that_is_short_for_a_while_only_postpones_captures(shop):
    source = (
        "import json, resource\n"
        "with stanch.unit(): time.sleep(0.5)\n"
        "size = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
        "resource.setrlimit(resource.RLIMIT_AS, (size + (1 << 20), -1))\n"
        "leak(until='refused a capture more memory')\n"
        "for _ in range(400):\n"
        "    with stanch.unit(): time.sleep(0.005)\n"
        "resource.setrlimit(resource.RLIMIT_AS, (-1, -1))\n"
        "leak()"
    )

    result = run(shop, source)

    assert "refused a capture more memory" in result.stderr
    assert "probe is now off" not in result.stderr
    assert result.report["checkpoints"] >= 8
