"""Files that a real program leaves in /dev/shm."""

import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from support.needs import require

SIZE = 16_384
slow = pytest.mark.slow


@pytest.fixture
def shm():
    require(Path("/dev/shm").is_dir(), "/dev/shm")
    folder = tempfile.mkdtemp(prefix="stanch-test-", dir="/dev/shm")
    yield folder
    shutil.rmtree(folder)
    for block in Path("/dev/shm").glob(f"{Path(folder).name}-*"):
        block.unlink()


def program(shm, step, *, leak=True):
    head = f"""
        import ctypes, itertools, os, subprocess, tempfile
        from multiprocessing.shared_memory import SharedMemory
        LEAK, FOLDER, DATA, numbers = {leak}, {shm!r}, b"x" * {SIZE}, itertools.count()
        libc = ctypes.CDLL(None)
        def step():
            path = f"{{FOLDER}}/payslip-{{next(numbers)}}"
    """
    return textwrap.dedent(head) + textwrap.indent(textwrap.dedent(step), "    ")


WRITES = """
    with open(path, "wb") as file:  # site
        file.write(DATA)
"""
MAKERS = {
    "open": WRITES + "    LEAK or os.unlink(path)",
    "renamed": WRITES + "    os.replace(path, path + '.done' if LEAK else FOLDER + '/latest')",
    "linked": WRITES
    + """
    os.link(path, path + ".done")
    os.unlink(path)
    LEAK or os.unlink(path + ".done")
    """,
    "in a renamed folder": """
        os.chdir(FOLDER)
        os.mkdir("draft")
        with open("draft/part", "wb") as file:  # site
            file.write(DATA)
        os.rename("./draft/", os.path.basename(path))
        LEAK or (os.unlink(path + "/part"), os.rmdir(path))
    """,
    "mkstemp in C": """
        name = ctypes.create_string_buffer(os.fsencode(path + "XXXXXX"))
        descriptor = libc.mkstemp(name)  # site
        os.write(descriptor, DATA)
        os.close(descriptor)
        LEAK or os.unlink(name.value)
    """,
    "memfd": """
        descriptor = libc.memfd_create(b"payslip", 0)  # site
        os.write(descriptor, DATA)
        LEAK or os.close(descriptor)
    """,
    "deleted but open": """
        descriptor = os.open(path, os.O_CREAT | os.O_WRONLY)  # site
        os.write(descriptor, DATA)
        os.unlink(path)
        LEAK or os.close(descriptor)
    """,
}
EACH_MAKER = [pytest.param(name, marks=[] if name == "open" else slow) for name in MAKERS]


@pytest.mark.parametrize("maker", EACH_MAKER)
def test_files_that_are_left_are_a_leak_and_their_paths_stay_private(shop, shm, maker):
    result = shop.check(program(shm, MAKERS[maker]), "--out", "recording", units=120)

    [finding] = result.report["findings"]
    assert result.verdict == "leak"
    assert finding["site"]["line"] == shop.line_of("# site")
    assert finding["bytes_per_unit"] == pytest.approx(SIZE, rel=0.05)
    stored = b"".join(path.read_bytes() for path in (shop.folder / "recording").iterdir())
    assert b"payslip" not in stored
    assert Path(shm).name.encode() not in stored


@slow
@pytest.mark.parametrize("maker", MAKERS)
def test_the_twin_that_deletes_them_is_steady(shop, shm, maker):
    assert shop.check(program(shm, MAKERS[maker], leak=False), units=120).verdict == "steady"


@slow
def test_shared_memory_that_is_closed_but_not_unlinked(shop, shm):
    step = """
        name = f"{os.path.basename(FOLDER)}-{os.path.basename(path)}"
        block = SharedMemory(name, create=True, size=len(DATA))  # site
        block.buf[:] = DATA
        block.close()
    """

    finding = shop.check(program(shm, step), units=120).first

    assert finding["holder"] == "files in /dev/shm made in step"
    assert finding["site"]["line"] == shop.line_of("# site")
    assert finding["bytes_per_unit"] == pytest.approx(SIZE, rel=0.05)
    assert "unlink()" in finding["advice"]


@slow
def test_files_of_another_program_are_not_blamed_even_if_they_are_opened(shop, shm):
    step = """
        while not os.path.exists(path + ".ready"):
            open(FOLDER + "/wanted", "w").close()
        open(path, "ab").close()
    """
    other = f"""
        import itertools, os, time
        os.chdir({shm!r})
        for number in itertools.count():
            while not os.path.exists("wanted"):
                time.sleep(0.001)
            os.unlink("wanted")
            open(f"payslip-{{number}}", "wb").write(bytes({SIZE}))
            open(f"payslip-{{number}}.ready", "wb").close()
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(other)]) as writer:
        try:
            result = shop.check(program(shm, step), units=120)
        finally:
            writer.kill()

    assert result.verdict == "steady", result.stdout


@slow
def test_more_files_than_the_table_holds_keep_their_rate(shop, shm):
    step = """
        for part in range(200):
            with open(f"{path}-{part}", "wb") as file:
                file.write(b"x" * (part % 10 == 0))
            part % 2 and os.unlink(file.name)
        with open(FOLDER + "/log", "ab") as log:
            log.write(DATA)
    """

    many, log = shop.check(program(shm, step), units=200).report["findings"]

    assert many["bytes_per_unit"] == pytest.approx(20 * 4096, rel=0.25)
    assert log["bytes_per_unit"] == pytest.approx(SIZE, rel=0.01)


@slow
def test_under_run(shop, shm):
    loop = """
        import stanch, time
        for _ in range(300):
            with stanch.unit():
                step()
            time.sleep(0.02)
    """

    finding = shop.run(program(shm, MAKERS["open"]) + textwrap.dedent(loop)).first

    assert (finding["verdict"], finding["kind"]) == ("leak", "file")
    assert finding["bytes_per_unit"] == pytest.approx(SIZE, rel=0.05)


def test_the_wrapped_calls_return_what_they_do_without_stanch(shop, shm):
    source = f"""
        import ctypes, os, tempfile
        libc = ctypes.CDLL(None, use_errno=True)
        os.chdir(tempfile.mkdtemp(dir={shm!r}))
        def call(name, *arguments):
            ctypes.set_errno(77)
            result = getattr(libc, name)(*arguments)
            print(name, min(result, 0), ctypes.get_errno(), sorted(os.listdir()))
        call("creat", b"gone", 0o600)
        call("unlink", b"gone")
        call("open", b"a", os.O_CREAT | os.O_EXCL, 0o640)
        call("open", b"a", os.O_CREAT | os.O_EXCL, 0o640)
        call("rename", b"a", b"b")
        call("rename", b"a", b"b")
        call("rename", ctypes.c_void_p(8), ctypes.c_void_p(8))
        call("link", b"b", b"c")
        call("renameat", -100, b"c", 999, b"d")
        call("linkat", -100, b"c", -100, b"./" * 400 + b"d", 0)
        call("mkstemp", ctypes.create_string_buffer(b"no pattern"))
        call("shm_open", b"/stanch-test-absent", os.O_RDONLY, 0)
        print(oct(os.stat("b").st_mode))
    """

    watched = shop.run(source)

    plain = subprocess.run([sys.executable, "agent.py"], cwd=shop.folder, capture_output=True)
    assert (watched.status, watched.stdout) == (0, plain.stdout.decode())
