"""`stanch heap` on real processes and core files."""

import contextlib
import gzip
import os
import pty
import shutil
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from stanch._report.formats import FORMATS
from stanch._runner.outside.identity import script_of
from support.needs import require
from support.recordings import recording
from support.snapshots import snapshot

# It runs each line of its input, and answers with the bytes that Python has allocated.
APP = """
    import sys, tracemalloc
    if "measure" in sys.argv:
        tracemalloc.start()
    class Index:
        def __init__(self):
            self.chunks = [b"SECRET" * 10_000 + bytes([n % 256]) for n in range(500)]
            self.titles = {f"SECRET-{n}": f"SECRET {n}" * 100 for n in range(5_000)}
    class Session:
        def __init__(self, n):
            self.messages = [f"SECRET {n} {turn}" * 200 for turn in range(5)]
    index = Index()
    first = [bytes([n % 256]) * 50_000 for n in range(400)]
    second = list(first)
    sessions = {f"SECRET_{n}": Session(n) for n in range(1_000)}
    recent = list(sessions.values())[:250]
    print(flush=True)
    for line in sys.stdin:
        exec(line)
        print(tracemalloc.get_traced_memory()[0], flush=True)
"""


@pytest.fixture
def start(shop):
    def start(*command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(command, cwd=shop.folder, text=True, **pipes)
        shop.started.append(process)
        process.stdout.readline()
        return process

    shop.write("app.py", APP)
    return start


def tell(process, statement):
    print(statement, file=process.stdin, flush=True)
    return int(process.stdout.readline())


def heap(shop, *arguments):
    result = shop.stanch("heap", *arguments, "--json", "report.json")
    assert (result.status, result.stderr) == (0, "")
    return result


def test_dropping_a_listed_holder_frees_its_retained_size(shop, start):
    app = start(sys.executable, "app.py", "measure")

    largest = heap(shop, app.pid).report["largest"][:5]

    assert [each["holder"] for each in largest] == [
        "app.index.chunks",
        "shared by app.first and app.second",
        "app.sessions",
        "app.index.titles",
        "shared by app.sessions and app.recent",
    ]
    for each in largest:
        before = tell(app, "pass")
        for name in each["shared_by"] or [each["holder"]]:
            after = tell(app, f"{name.removeprefix('app.')} = None")
        assert before - after == pytest.approx(each["retained_bytes"], rel=0.05), each


@pytest.mark.slow
def test_recordings_give_every_format_and_a_comparison_without_a_secret(shop, start):
    app = start(sys.executable, "-u", "app.py", "--token=SECRET")
    outputs = [heap(shop, app.pid, "--out", "before").stdout.encode()]
    tell(app, "index.chunks += [bytes([1]) * 10**7]; del index.titles")
    heap(shop, app.pid, "--out", "after")

    for form in FORMATS:
        against = [] if form == "pprof" else ["--against", "before"]
        assert shop.stanch("report", "after", *against, "--format", form, "-o", "out").status == 0
        data = (shop.folder / "out").read_bytes()
        outputs.append(gzip.decompress(data) if form == "pprof" else data)
    report = shop.stanch("report", "after", "--against", "before", "-o", "report.json").report

    assert all(b"chunks" in each for each in outputs)
    outputs += [path.read_bytes() for path in shop.folder.glob("*/*")]
    assert not any(b"SECRET" in each for each in outputs)
    assert [(each["status"], each["holder"]) for each in report["comparison"]["holders"]] == [
        ("grew", "app.index.chunks"),
        ("went", "app.index.titles"),
    ]


@pytest.mark.slow
def test_a_core_is_read_and_named_after_its_script(shop, start):
    gcore = require(shutil.which("gcore"), "gcore")
    app = start(sys.executable, "app.py", "SECRET")
    subprocess.run([gcore, str(app.pid)], cwd=shop.folder, check=True, capture_output=True)

    result = heap(shop, "--core", f"core.{app.pid}", "--out", "kept")

    assert result.stdout.startswith("Heap: the core of app.py has")
    assert result.report["largest"][0]["holder"] == "app.index.chunks"
    assert shop.stanch("report", "kept").stdout == result.stdout
    assert not any(b"SECRET" in path.read_bytes() for path in shop.folder.glob("kept/*"))


def test_a_snapshot_is_not_compared_with_a_run(shop):
    snapshot().write(shop.folder / "heap")
    recording(units=40).write(shop.folder / "check")

    result = shop.stanch("report", "heap", "--against", "check")

    result.assert_one_clear_message(2, "Give two snapshots")


def test_a_wrapper_is_told_from_the_python_that_it_started(shop, start):
    shell = start("sh", "-c", '"$0" app.py; true', sys.executable)
    [python] = psutil.Process(shell.pid).children()

    shop.stanch("heap", shell.pid).assert_one_clear_message(2, f"Run stanch heap {python.pid}.")


@pytest.mark.slow
def test_a_parent_points_to_its_larger_worker(shop, start):
    source = "import subprocess, sys; subprocess.run([sys.executable, 'app.py'])  # SECRET"
    parent = start(sys.executable, "-c", source)
    [worker] = psutil.Process(parent.pid).children()

    report = heap(shop, parent.pid).report

    assert report["program"] == f"process {parent.pid}"
    assert f"Run stanch heap {worker.pid}." in report["snapshot"]["warnings"][0]
    assert heap(shop, worker.pid).report["snapshot"]["warnings"] == []


@pytest.mark.slow
def test_a_terminal_shows_progress_and_ctrl_c_leaves_nothing_behind(shop, start):
    app = start(sys.executable, "app.py")
    tell(app, "many = [[] for _ in range(3_000_000)]")
    ours, theirs = pty.openpty()
    process = shop.start("heap", app.pid, "--out", "kept", stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)

    with open(ours, "rb", buffering=0) as terminal:
        seen = terminal.read(1000)
        with open(f"/proc/{process.pid}/oom_score_adj") as file:
            assert file.read() == "1000\n"
        process.send_signal(signal.SIGINT)
        status = shop.finish(process).status
        with contextlib.suppress(OSError):
            while more := terminal.read(1000):
                seen += more

    assert f"Reading process {app.pid}".encode() in seen
    assert (status, b"Traceback" in seen) == (130, False)
    assert list((shop.folder / "kept").iterdir()) == []
    assert tell(app, "pass") == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Give either a process"),
        ([4_194_305, "--core", "app.py"], "Give either a process"),
        (["app.py"], "give it with --core"),
        ([10**30], "There is no process"),
        ([4_194_305, "--root", "."], "only for --core"),
        (["--core", "missing"], "No such file"),
        (["--core", "app.py"], "not the core file"),
        (["--core", "app.py", "--root", "missing"], "not a folder"),
        (["--core", "app.py", "--json", "app.py"], "is the core file"),
    ],
)
def test_bad_input_gets_one_clear_message(shop, arguments, words):
    shop.write("app.py", APP)

    shop.stanch("heap", *arguments).assert_one_clear_message(2, words)


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("/venv/bin/python3.12 /srv/app.py SECRET", "/srv/app.py"),
        ("python -u -X dev -Wignore -W error app.py", "app.py"),
        ("python -um shop.server SECRET", "shop.server"),
        ("python -mshop", "shop"),
        ("python /venv/bin/uvicorn SECRET", "/venv/bin/uvicorn"),
        ("python -c SECRET SECRET", None),
        ("python -uc SECRET", None),
        ("python - SECRET", None),
        ("uwsgi SECRET", None),
        ("python", None),
    ],
)
def test_only_the_script_is_taken_from_a_command_line(command, script):
    assert script_of(command.split()) == script


def sizes_in_mebibytes(shop, start, source):
    shop.write("app.py", textwrap.dedent(source) + "print(flush=True); input()")
    largest = heap(shop, start(sys.executable, "app.py").pid).report["largest"]
    sizes = {each["holder"]: round(each["retained_bytes"] / (1 << 20)) for each in largest}
    return {holder: size for holder, size in sizes.items() if "app." in holder and size}


@pytest.mark.slow
def test_views_of_an_array_share_it_and_a_stale_pointer_owns_nothing(shop, start):
    source = """
        import ctypes, numpy
        test, train = numpy.split(numpy.ones(8 << 17), [1000])
        stale = ctypes.c_void_p()
        table = numpy.ones(4 << 17)
        stale.value = table.ctypes.data + 100_000
    """

    sizes = sizes_in_mebibytes(shop, start, source)

    assert sizes == {"shared by app.test and app.train": 8, "app.table": 4}


@pytest.mark.slow
def test_tensors_own_or_share_their_storage(shop, start):
    pytest.importorskip("torch")
    source = """
        import torch
        weights = torch.ones(25 << 20)
        left, right = torch.ones(10 << 20).split(5 << 20)
        corner = torch.ones(5 << 20)[:5]
        pieces = list(torch.ones(3 << 20).split(1 << 20))
    """

    assert sizes_in_mebibytes(shop, start, source) == {
        "app.weights": 100,
        "shared by app.left and app.right": 40,
        "app.corner": 20,
        "app.pieces": 12,
    }
