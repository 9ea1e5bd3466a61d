"""A recording that is wrong in any way gives a report or one clear error, and gives it soon.

Checksums are repaired after each mutation, so that it gets past them. STANCH_FUZZ_SEED chooses
other mutations.
"""

import json
import os
import random
import struct
import tarfile
import tracemalloc
import zlib
from pathlib import Path

import pytest

from stanch._model.census import read_census
from stanch._model.checkpoint import Checkpoint
from stanch._model.errors import RecordingError
from stanch._recording.analyse_recording import analyse_recording
from stanch._report.formats import FORMATS, render

SEED = int(os.environ.get("STANCH_FUZZ_SEED", "1"))

WORDS = [0, 1, 2, 3, 7, 9, 17, 64, 1000, 2**16, 2**31, 2**32 - 1]
VALUES = [
    *[None, True, -1, 0, 1, 0.5, 2**63, 10**400, float("inf"), float("nan")],
    *["", "\0", "\ud800", "\x1b[2J", "/" * 5000, [], [[]], [[1, 2]], {}, {"": None}],
]

EVERY_KIND_OF_LEAK = """
    import asyncio, ctypes, functools, gc, itertools, mmap, os, subprocess, threading, weakref
    gc.disable()
    libc, turns, stop = ctypes.CDLL(None), itertools.count(), threading.Event()
    history, by_name, seen, latest = [], {}, weakref.WeakSet(), None
    class Turn:
        def __init__(self, previous):
            self.previous, self.text = previous, bytes(3000)
    @functools.lru_cache(1000)
    def embed(number):
        return bytes(2000)
    async def step():
        global latest
        number, latest, cycle = next(turns), Turn(latest), Turn(None)
        cycle.previous = cycle
        seen.add(latest)
        history.append((embed(number), bytes(5000), open(os.devnull), mmap.mmap(-1, 8192)))
        by_name[number] = history[-1]
        ctypes.memset(ctypes.c_void_p(ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(
            ("malloc", libc))(200_000)), 1, 200_000)
        threading.Thread(target=stop.wait, daemon=True).start()
        asyncio.create_task(asyncio.sleep(3600, bytes(2000)))
        history.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
"""


@pytest.fixture
def recording(tmp_path):
    with tarfile.open(Path(__file__).parent.parent / "fixtures" / "recording-v1.tar.xz") as archive:
        (tmp_path / "recording").mkdir()
        for member in archive:
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    return tmp_path / "recording"


def split(data):
    sections, offset = {}, 0
    while offset < len(data):
        tag, size = struct.unpack_from("<8sQ", data, offset)
        offset += 16 + size
        sections[tag.decode().strip()] = bytearray(data[offset - size : offset])
    del sections["end"]
    return sections


def sealed(sections):
    data = b"".join(
        struct.pack("<8sQ", tag.ljust(8).encode(), len(body)) + body
        for tag, body in sections.items()
    )
    return data + struct.pack("<8sQI", b"end     ", 4, zlib.adler32(data))


def mutate_checkpoint(data, rng):
    sections = split(data)
    tag = rng.choice([*(tag for tag in sections if sections[tag]), "nodes", "nodes", "vitals"])
    body = sections[tag]
    words = memoryview(body)[: len(body) // 4 * 4].cast("I")
    row = {"nodes": 16, "links": 6}.get(tag, 4)
    how = rng.choice(["words", "words", "column", "column", "swap", "cut", "empty", "drop"])
    if how == "words":
        for at in rng.choices(range(len(words)), k=rng.choice([1, 1, 3, 30])):
            words[at] = rng.choice([*WORDS, (words[at] + 1) % 2**32, rng.choice(words)])
    elif how == "column":
        value, share = rng.choice(WORDS[: rng.choice([4, None])]), rng.choice([0.1, 0.5, 1])
        for at in range(rng.randrange(row), len(words), row):
            words[at] = value if rng.random() < share else words[at]
    elif how == "swap":
        column = words[rng.randrange(row) :: row]
        for at, value in enumerate(rng.sample(column.tolist(), len(column))):
            column[at] = value
    elif how == "drop":
        del sections[tag]
    else:
        sections[tag] = body[: rng.randrange(len(body)) if how == "cut" else 0]
    return sealed(sections)


def mutate_value(value, rng):
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice(VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = mutate_value(value[key], rng)
    return value


def mutate_json(data, rng):
    return json.dumps(mutate_value(json.loads(data), rng)).encode()


def report_of(folder, form="text"):
    judged = analyse_recording(folder)
    assert render(judged, form)
    json.loads(render(judged, "json"), parse_constant=pytest.fail)
    return judged.report


def fuzz(folder, trials):
    """Damage one file, or all of a kind in the same way. Return how many reports came of it."""
    holder, reports = report_of(folder).findings[0].holder, 0
    for trial in trials:
        rng = random.Random(f"{SEED} {trial}")
        pattern = rng.choice(["*.checkpoint"] * 8 + ["*.census", "recording.json"])
        paths = sorted(folder.rglob(pattern))
        paths = rng.choice([paths, paths[-1:], [rng.choice(paths)]])
        mutate = mutate_checkpoint if pattern == "*.checkpoint" else mutate_json
        wholes = {path: path.read_bytes() for path in paths}
        for path, whole in wholes.items():
            path.write_bytes(mutate(whole, random.Random(f"{SEED} {trial} how")))
        try:
            report = report_of(folder, rng.choice(FORMATS))
            reports += 1
            skipped = [note for note in report.notes if note.startswith("Skipped")]
            if skipped and len(paths) == 1:
                assert len(skipped) == 1
                assert paths[0].stem in skipped[0]
                assert holder in [finding.holder for finding in report.findings]
        except RecordingError:
            assert len(paths) > 1 or pattern == "recording.json"
        except Exception as error:
            error.add_note(f"in trial {trial} of seed {SEED}")
            raise
        finally:
            for path, whole in wholes.items():
                path.write_bytes(whole)
    return reports


def test_mutated_recording_gives_a_report_or_a_clear_error(recording):
    assert 50 < fuzz(recording, range(100)) < 100


@pytest.mark.soak
def test_many_mutations_of_every_kind_of_leak(shop):
    result = shop.check(EVERY_KIND_OF_LEAK, "--out", "recording", units=48)
    assert len(result.report["findings"]) > 4

    assert fuzz(shop.folder / "recording", range(1000)) > 500


def chain_of(depth):
    return b"".join(
        struct.pack("<8I4Q", max(row - 1, 0), depth - row, *[0] * 10) for row in range(depth)
    )


@pytest.mark.parametrize(
    ("tag", "make", "words"),
    [
        ("nodes", lambda: chain_of(5000), "too deep"),
        ("nodes", lambda: b"", "does not fill"),
        ("strings", lambda: bytes(20 << 20), "too many strings"),
        ("strings", lambda: b"x" * (1 << 20), "too long"),
        ("stacks", lambda: struct.pack("<I", 2**32 - 1), "too deep"),
        ("stacks", lambda: bytes(20 << 20), "too many stacks"),
        ("sites", lambda: struct.pack("<2IQ", 2**31, 0, 1), "node is out of range"),
        ("links", lambda: bytes(25), "wrong size"),
    ],
)
def test_monstrous_checkpoint_is_refused_in_little_memory(recording, tag, make, words):
    sections = split(max(recording.glob("*.checkpoint")).read_bytes())
    data = sealed({**sections, tag: make()})

    tracemalloc.start()
    try:
        with pytest.raises(RecordingError, match=words):
            Checkpoint(data)
        assert tracemalloc.get_traced_memory()[1] < len(data) + (8 << 20)
    finally:
        tracemalloc.stop()


def test_fullest_table_of_stacks_that_the_core_can_write_is_read(recording):
    sections = split(max(recording.glob("*.checkpoint")).read_bytes())
    sections["stacks"] = struct.pack("<65I", 64, *[0] * 64) * 2**16

    assert len(Checkpoint(sealed(sections)).stack(2**16 - 1)) == 64


def test_checkpoint_whose_blocks_read_back_as_zeros_is_refused(recording):
    head = max(recording.glob("*.checkpoint")).read_bytes()[:248]

    with pytest.raises(RecordingError, match="damaged"):
        Checkpoint(head + bytes(1 << 20))


@pytest.mark.parametrize(
    "make", [lambda: b"[" * 100_000, lambda: b" " * (65 << 20), lambda: b"\xff"]
)
def test_monstrous_census_is_refused(make):
    with pytest.raises(RecordingError, match="census is damaged"):
        read_census(make())


def test_command_reports_around_a_tangled_checkpoint(shop, recording):
    last = max(recording.glob("*.checkpoint"))
    sections = split(last.read_bytes())
    sections["nodes"][64:68] = struct.pack("<I", 1)  # its own parent
    last.write_bytes(sealed(sections))

    result = shop.stanch("report", recording)

    assert (result.status, result.stderr) == (0, "")
    assert "agent.history" in result.stdout
    assert f"Skipped {last.name}: it is damaged (the tree is tangled)" in result.stdout
