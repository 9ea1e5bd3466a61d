"""`stanch run` behaves as Python does, and still finds the leak."""

import os
import select
import shutil
import signal
import subprocess
import sys

import pytest

import stanch

IDENTITY = """
    import os, signal, sys, threading
    print(__name__, __file__, __spec__ and __spec__.name, sys.argv, sys.orig_argv[1:], sys.path)
    print(sorted((k, v) for k, v in os.environ.items() if k.startswith(("PYTHON", "STANCH", "LD_"))))
    print(sys.stdin.read(), threading.enumerate()[0].name, threading.active_count())
    print(sorted(os.listdir("/proc/self/fd")), len(sys._current_frames()))
    print([str(signal.getsignal(n)) for n in range(1, 32)], signal.pthread_sigmask(0, []))
    print(getattr(sys.modules.get("sitecustomize"), "MARK", None))
    raise LookupError("as it would")
"""


@pytest.mark.slow
@pytest.mark.parametrize("form", [["agent.py"], ["-m", "agent"], ["-m", "package"]], ids=" ".join)
@pytest.mark.parametrize("path", [None, "", "extra"])
def test_program_cannot_tell_the_difference(shop, form, path, monkeypatch):
    for name in ("agent.py", "package/__main__.py"):
        shop.write(name, IDENTITY)
    shop.write("extra/sitecustomize.py", "MARK = 'their own'")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if path is not None:
        monkeypatch.setenv("PYTHONPATH", path)
    arguments = [*form, "--json", "two words", "", "--", "-m", "é"]

    plain = subprocess.run(
        [sys.executable, *arguments], cwd=shop.folder, input="in", capture_output=True, text=True
    )
    watched = shop.stanch("run", *arguments, stdin="in")

    assert (watched.status, watched.stdout) == (plain.returncode, plain.stdout)
    assert "as it would" in plain.stderr
    assert watched.stderr.startswith(plain.stderr)


def test_probe_imports_nothing_that_could_shadow_the_users_modules(shop):
    shop.write("agent.py", "import sys; print(*sorted(sys.modules))")
    plain = subprocess.run(
        [sys.executable, "agent.py"], cwd=shop.folder, capture_output=True, text=True
    )

    added = set(shop.stanch("run", "agent.py").stdout.split()) - set(plain.stdout.split())

    assert {name for name in added if not name.startswith("_stanch")} <= {
        *sys.builtin_module_names,
        "_contextvars",
        "__future__",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "status"),
    [("sys.exit(7)", 7), ("os._exit(9)", 9), ("os.kill(os.getpid(), 15)", -15), ("os.abort()", -6)],
)
def test_exit_status_is_the_programs(shop, ending, status):
    result = shop.run(f"import os, sys\n{ending}", flags=["--fail-on-leak"])

    assert (result.status, result.verdict) == (status, "inconclusive")


def test_status_survives_an_ignored_sigchld(shop):
    assert shop.run("raise SystemExit(7)", prefix=["env", "--ignore-signal=CHLD"]).status == 7


def test_closed_stdout_stays_closed(shop):
    source = "with open('data', 'w') as file:\n    print('log line', flush=True)"

    assert shop.run(source, prefix=["sh", "-c", 'exec "$@" >&-', "sh"]).status == 0
    assert (shop.folder / "data").read_text() == ""


def test_launcher_keeps_no_copy_of_an_inherited_pipe(shop):
    reader, writer = os.pipe()
    shop.write("agent.py", f"import os\nos.close({writer})\ninput()")
    process = shop.start("run", "agent.py", pass_fds=[writer])
    os.close(writer)

    assert select.select([reader], [], [], 60)[0]
    assert shop.finish(process, "\n").status == 0
    os.close(reader)


def test_exec_is_noticed(shop):
    shop.write("agent.py", "import os\nos.execvp('cat', ['cat'])")
    process = shop.start("run", "agent.py")

    assert "replaced itself with exec()" in process.stderr.readline()
    assert shop.finish(process).status == 0


def test_install_path_that_ld_preload_cannot_spell(shop):
    shutil.copytree(os.path.dirname(stanch.__file__), shop.folder / "my packages" / "stanch")
    source = "import os\nprint(os.listdir('/proc/self/fd'), 'my packages' in open('/proc/self/maps').read())"

    result = shop.run(source, env={"PYTHONPATH": "my packages"})

    assert result.stdout == "['0', '1', '2', '3'] True\n"
    assert "preloaded" not in result.stderr


def test_killing_the_launcher_kills_the_program(shop):
    shop.write("agent.py", "import time\nprint('ready', flush=True)\ntime.sleep(600)")
    process = shop.start("run", "--out", "recording", "agent.py")
    process.stdout.readline()

    process.kill()

    assert shop.finish(process).status == -9  # returns only once nobody holds the pipes


LOCAL_LIST = """
    import time
    def main():
        results = []
        end = time.monotonic() + {seconds}
        while time.monotonic() < end:
            results.append(bytes(10_000))  # site
            {then}
            time.sleep(0.01)
        print(len(results))
    main()
    time.sleep({afterwards})
"""


@pytest.mark.slow
@pytest.mark.parametrize("afterwards", [0, 2])
def test_ten_seconds_find_a_list_that_is_gone_by_exit(shop, afterwards):
    source = LOCAL_LIST.format(seconds=10, then="pass", afterwards=afterwards)

    result = shop.run(source, flags=["--fail-on-leak"])

    assert (result.status, result.verdict) == (1, "leak")
    assert result.first["holder"] == "agent.main.<locals>.results"
    assert result.first["site"]["line"] == shop.line_of("# site")
    assert result.first["bytes_per_second"] == pytest.approx(int(result.stdout) * 1000, rel=0.25)
    assert result.first["bytes_per_unit"] is result.report["units"] is None
    assert "per second" in result.stderr


@pytest.mark.slow
def test_server_that_idles_before_it_is_stopped(shop):
    result = shop.run("""
        import time
        history = []
        for _ in range(600):
            history.append(bytes(10_000))
            time.sleep(0.01)
        time.sleep(4)
    """)

    assert (result.verdict, result.first["holder"]) == ("leak", "agent.history")


@pytest.mark.slow
def test_cache_that_filled_while_work_went_on_is_steady(shop):
    result = shop.run("""
        import time
        history = []
        for _ in range(1000):
            history.append(bytes(10_000))
            del history[:-500]
            time.sleep(0.01)
    """)

    assert result.verdict == "steady"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("load", "burst", "verdict"),
    [("__import__(name)", 10, "inconclusive"), ("sys.modules[name] = type(sys)(name)", 1, "leak")],
    ids=["slow imports", "modules made by the program"],
)
def test_start_up_is_no_leak_however_slow(shop, load, burst, verdict):
    for number in range(130):
        shop.write(f"part{number}.py", "table = bytes(20_000)")
    source = f"""
        import sys, time
        for number in range(130):
            name = f"part{{number}}"
            {load}
            sys.modules[name].table = bytes(20_000)
            time.sleep(0.06 * {burst} * (number % {burst} == 0))
    """

    assert shop.run(source).verdict == verdict


@pytest.mark.slow
def test_its_twin_is_steady(shop):
    source = LOCAL_LIST.format(seconds=8, then="del results[:-5]", afterwards=0)

    result = shop.run(source, flags=["--fail-on-leak"])

    assert (result.status, result.verdict) == (0, "steady")


@pytest.mark.slow
def test_comprehension_in_progress_is_charged_to_its_function(shop):
    result = shop.run("""
        import time
        def call(number):
            time.sleep(0.01)
            return bytes(10_000)
        def main():
            return [call(number) for number in range(700)]
        main()
    """)

    assert result.first["holder"].startswith("agent.main.")


def test_rates_are_per_unit_where_units_are_marked(shop):
    source = """
        import asyncio, os, stanch
        @stanch.unit()
        async def answer(transcript):
            with stanch.unit():
                await asyncio.sleep(0.02)
            transcript.append(bytes(10_000))
        async def main():
            transcript = []
            while len(transcript) < 800 or not os.path.exists("recording/00000012.checkpoint"):
                await asyncio.gather(*(answer(transcript) for _ in range(4)))
            print(len(transcript))
        asyncio.run(main())
    """

    result = shop.run(source, flags=["--out=recording"])

    assert (result.status, result.report["units"]) == (0, int(result.stdout))
    assert result.first["holder"] == "agent.main.<locals>.transcript"
    assert result.first["bytes_per_unit"] == pytest.approx(10_000, rel=0.1)


@pytest.mark.slow
def test_report_survives_sigkill_and_can_be_read_again(shop):
    shop.write(
        "agent.py",
        "import os; print(os.getpid(), flush=True)\nif 1:"
        + LOCAL_LIST.format(seconds=600, then="pass", afterwards=0),
    )
    process = shop.start("run", "--out", "recording", "--json", "report.json", "agent.py")
    pid = int(process.stdout.readline())
    shop.wait_for("recording/*.checkpoint", 14)

    os.kill(pid, signal.SIGKILL)

    result = shop.finish(process)
    assert (result.status, result.first["holder"]) == (-9, "agent.main.<locals>.results")
    again = shop.stanch("report", "recording", "--format", "JSON", "--output", "report.json")
    assert again.report["findings"] == result.report["findings"]


@pytest.mark.slow
def test_probe_that_cannot_write_switches_off_and_the_program_goes_on(shop):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))"
    shop.write("agent.py", f"{limit}\nprint('ready', flush=True)\nprint(input())")
    process = shop.start("run", "--json", "report.json", "agent.py")

    assert "The probe is now off" in process.stderr.readline()

    result = shop.finish(process, "still here\n")
    assert (result.status, result.stdout) == (0, "ready\nstill here\n")
    assert "File too large" in result.report["notes"][0]


def test_limit_on_files_that_leaves_no_room_for_the_probe_is_named(shop):
    result = shop.run("print('fine')", prefix=["prlimit", "--fsize=8192"])

    assert (result.status, result.stdout) == (0, "fine\n")
    assert "Raise ulimit -f" in result.stderr


def test_missing_script(shop):
    shop.write("agent.py", "")

    shop.stanch("run", "agnet.py").assert_one_clear_message(2, "Did you mean agent.py?")


def test_earlier_recording_is_never_overwritten(shop):
    assert shop.run("", flags=["--out", "recording"]).status == 0

    shop.run("", flags=["--out", "recording"]).assert_one_clear_message(2, "holds a recording")
