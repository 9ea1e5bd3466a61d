"""Reading core files: whole ones, incomplete ones, and ones that are damaged on purpose."""

import os
import random
import resource
import shutil
import signal
import struct
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from stanch._model.checkpoint import Source
from stanch._model.errors import StanchError, UsageError
from stanch._runner.outside.core_source import CoreSource
from stanch._runner.outside.source import Flags, UnreadableError
from support.needs import require
from support.outside import read, retention_of, running

pytestmark = pytest.mark.slow

# .ci/full sets this, for a long run under the sanitizers.
FUZZ_ROUNDS = int(os.environ.get("TEST_FUZZ_ROUNDS", 60))

APP = """
    import _thread, array, collections, contextvars, functools, io, os, time, weakref
    secret = os.environ["SECRET"]
    class Turn:
        __slots__ = ("text", "__dict__", "__weakref__")
    turns = [Turn() for _ in range(200)]
    for number, turn in enumerate(turns):
        turn.text, turn.parts = f"{secret} {number} " * 1000, {secret + str(number): {number, "é"}}
    others = [collections.deque(range(300)), collections.OrderedDict(a=[]), array.array("d", [1])]
    others += [io.StringIO(), io.BytesIO(b"x"), weakref.ref(turn), (each for each in turns)]
    others[3].write(secret)
    functools.lru_cache(others.append)(1)
    contextvars.ContextVar("variable").set([others])
    try:
        1 / 0
    except Exception as error:
        others.append(error)
    _thread.start_new_thread(lambda kept: time.sleep(1000), ([],))
"""


@contextmanager
def the_app(folder, **options):
    """Run it on a copy of Python, which a test may then remove or replace."""
    python = folder / "python3"
    shutil.copy(os.path.realpath(sys.executable), python)
    for library in Path(sys.base_prefix, "lib").glob("libpython3.*.so.1*"):
        shutil.copy(library, folder)
    # A core would include all the shadow memory of AddressSanitizer.
    env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    env |= {"SECRET": "hunter2", "PYTHONHOME": sys.base_prefix, "LD_LIBRARY_PATH": str(folder)}
    env["MALLOC_ARENA_MAX"] = "1"
    with running(folder, APP, [python, "-S"], env=env, **options) as program:
        yield program


def dump_with_gcore(folder):
    gcore = require(shutil.which("gcore"), "gdb")
    env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    with the_app(folder) as program:
        live = read(program.pid, folder)
        command = [gcore, "-o", folder / "core", str(program.pid)]
        done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    if "ptrace" in done.stderr:
        pytest.skip("no right to trace")
    return folder / f"core.{program.pid}", live


def dump_by_the_kernel(folder):
    if Path("/proc/sys/kernel/core_pattern").read_text().strip() != "core":
        pytest.skip("the kernel does not write a core into the working folder here")
    with the_app(folder) as program:
        live = read(program.pid, folder)
        resource.prlimit(program.pid, resource.RLIMIT_CORE, [resource.RLIM_INFINITY] * 2)
        program.send_signal(signal.SIGQUIT)
        program.wait()
    [core] = folder.glob("core*")
    return core, live


@pytest.fixture(params=[dump_with_gcore, dump_by_the_kernel], ids=["gcore", "kernel"])
def dumped(request, tmp_path):
    return request.param(tmp_path)


def python_files(folder):
    return [folder / "python3", *folder.glob("libpython*")]


def test_a_core_gives_what_the_live_process_did_and_no_value(dumped, tmp_path):
    core, live = dumped
    source = CoreSource(core)

    checkpoint = read(source, tmp_path)

    assert (checkpoint.source, checkpoint.torn_references, source.notes) == (
        Source.CORE_FILE,
        0,
        [],
    )
    assert checkpoint.heap_bytes == pytest.approx(live.heap_bytes, rel=0.001)
    assert retention_of(checkpoint, "__main__.turns") == retention_of(live, "__main__.turns")
    assert checkpoint.vitals.resident_bytes == pytest.approx(live.vitals.resident_bytes, rel=0.25)
    assert checkpoint.vitals.native_interval == live.vitals.native_interval
    assert b"hunter2" not in (tmp_path / "00000001.checkpoint").read_bytes()


def test_a_python_that_has_moved_is_asked_for_and_then_found(dumped, tmp_path):
    core, live = dumped
    root = tmp_path / "root"
    moved = root / tmp_path.relative_to("/")
    moved.mkdir(parents=True)
    for path in python_files(tmp_path):
        path.rename(moved / path.name)

    with pytest.raises(UnreadableError, match=r"python\S* is missing. Give --root"):
        CoreSource(core)
    assert read(CoreSource(core, root), tmp_path).heap_bytes > 0.99 * live.heap_bytes


def test_another_build_of_python_is_refused(dumped, tmp_path):
    for path in python_files(tmp_path):
        path.unlink()
        shutil.copy(shutil.which("ls"), path)

    with pytest.raises(UnreadableError, match="another build"):
        CoreSource(dumped[0])


def test_a_core_that_was_cut_short_says_so(dumped, tmp_path):
    core, _ = dumped
    size = core.stat().st_size
    for share in (0.999, 0.9, 0.5, 0.1, 0.001):
        os.truncate(core, int(size * share))
        try:
            source = CoreSource(core)
            read(source, tmp_path)
            message = " ".join(source.notes)
        except UnreadableError as error:
            message = str(error)
        assert "cut short" in message


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "not the core file"), (b"\x28\xb5\x2f\xfd....", "compressed"), (None, "No such file")],
)
def test_a_file_that_is_no_core(tmp_path, content, words):
    if content is not None:
        (tmp_path / "core").write_bytes(content)

    with pytest.raises(UsageError, match=words):
        CoreSource(tmp_path / "core")


def test_a_program_or_a_pipe_is_no_core(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, words in {
        sys.executable: "not the core file",
        tmp_path / "pipe": "plain file",
    }.items():
        with pytest.raises(UsageError, match=words):
            CoreSource(Path(path))


def places_worth_damaging(core):
    """Return the offsets of the core's words of memory that are not 0, and those of its headers and notes."""
    data = core.read_bytes()
    with closing(CoreSource(core)) as source:
        dumped = [each for each in source.segments() if each.descriptor == source.descriptors[0]]
    in_memory = [
        offset
        for each in dumped
        if each.flags & Flags.DATA or each.end - each.start > 100_000
        for offset in range(each.offset, each.offset + each.end - each.start, 8)
        if data[offset + 7] == 0 and any(data[offset : offset + 7])
    ]
    notes = data.index(b"ELIFCORE")
    return data, in_memory, [*range(16, 4096, 4), *range(notes - 8, notes + 2000, 4)]


def test_damage_ends_in_an_answer_or_a_message_soon_and_never_in_a_crash(tmp_path):
    core, _ = dump_with_gcore(tmp_path)
    data, in_memory, in_headers = places_worth_damaging(core)
    answers = 0
    for seed in range(FUZZ_ROUNDS):
        chance, damaged = random.Random(seed), bytearray(data)
        places = in_headers if seed % 4 == 0 else in_memory
        for at in chance.sample(
            places, chance.choice([1, 8] if seed % 4 == 0 else [30, 300, 3000])
        ):
            own, other = (struct.unpack_from("<Q", data, e)[0] for e in (at, chance.choice(places)))
            words = [0, 1, -1, 1 << 31, 1 << 39, 1 << 63, other, other, own + 8, own + 1, own * 64]
            struct.pack_into("<Q", damaged, at, chance.choice(words) % (1 << 64))
        core.write_bytes(damaged)
        began = time.monotonic()
        try:
            answers += read(CoreSource(core), tmp_path).heap_bytes > 0
            message = ""
        except StanchError as error:
            message = str(error)
        # The reader's watchdog would end it later. This is far beyond the usual tenth of a second.
        assert time.monotonic() - began < 50, seed
        assert not any(words in message for words in ("was ended by", "is damaged (")), seed

    assert answers > FUZZ_ROUNDS / 4
