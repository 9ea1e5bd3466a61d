"""Which processes of a command are watched, and that the others cannot tell."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

LEAKER = """
    import time
    kept = []
    def work():
        while True:
            kept.append(bytes(20_000))
            time.sleep(0.01)
    if __name__ == "__main__":
        work()
"""

PARENTS = {
    "subprocess": "subprocess.run([sys.executable, 'leaker.py'])",
    "own environment": "subprocess.run([sys.executable, '-u', '-m', 'leaker'], env={'A': 'b'})",
    "posix_spawn": "os.waitpid(os.posix_spawn(sys.executable, ['python', 'leaker.py'], {}), 0)",
    "exec": "os.execv(sys.executable, [sys.executable, 'leaker.py'])",
    "fork": "import leaker; os.wait() if os.fork() else leaker.work()",
    "forkserver": "import leaker; get_context('forkserver').Process(target=leaker.work).start()",
}


def run_until_recorded(shop, *arguments, **options):
    process = shop.start(
        "run",
        "--out=recording",
        "--json=report.json",
        *arguments,
        start_new_session=True,
        **options,
    )
    shop.wait_for("recording/process-*/*.checkpoint", 14)
    os.killpg(process.pid, 15)
    return shop.finish(process)


@pytest.mark.parametrize("way", PARENTS)
def test_python_subprocess_is_diagnosed(shop, way):
    shop.write("leaker.py", LEAKER)
    imports = "import os, subprocess, sys\nfrom multiprocessing import get_context"
    shop.write("agent.py", f"{imports}\nif __name__ == '__main__':\n {PARENTS[way]}")

    result = run_until_recorded(shop, "agent.py")

    assert (result.verdict, result.first["holder"]) == ("leak", "leaker.kept")
    assert result.first["site"]["file"] == "leaker.py"


def test_worker_that_drops_its_privileges_is_still_recorded(shop):
    if os.geteuid():
        pytest.skip("only root can change its user")
    shop.write("leaker.py", LEAKER)
    shop.write(
        "agent.py",
        "import os, leaker\nos.wait() if os.fork() else (os.setuid(65534), leaker.work())",
    )

    result = run_until_recorded(shop, "agent.py")

    assert result.first["holder"] == "leaker.kept"
    files = list(shop.folder.glob("recording/process-*/*"))
    assert {(each.stat().st_uid, each.stat().st_mode & 0o777) for each in files} == {(0, 0o600)}


TOOLS = """
    import os, subprocess, sys
    show = "import os, sys; print(sorted(os.environ.items()), sys.path, flush=True)"
    os.putenv("BEHIND", "os.environ's back")
    subprocess.run(["env"])
    subprocess.run("env | sort", shell=True)
    for flags in ([], ["-I"], ["-uS"], ["-W", "ignore", "-E"]):
        subprocess.run([sys.executable, *flags, "-c", show])
    subprocess.run([sys.executable, "-c", show], env={"PYTHONPATH": "theirs", "LD_PRELOAD": ""})
    for call in (
        lambda: subprocess.run(["no such program"]),
        lambda: os.execv("/", []),
        lambda: os.execve(sys.executable, ["x"], {"A=": "b"}),
    ):
        try:
            call()
        except Exception as error:
            print(repr(error), flush=True)
    import pickle
    print(pickle.loads(pickle.dumps(os.execv)) is os.execv, flush=True)
    if not os.fork():
        print(len(os.listdir("/proc/self/task")), os.listdir("/proc/self/fd"), flush=True)
        os._exit(0)
    os.wait()
"""


def test_tools_that_the_program_runs_see_no_trace(shop):
    shop.write("agent.py", TOOLS)
    plain = subprocess.run(
        [sys.executable, "agent.py"],
        cwd=shop.folder,
        env=os.environ,
        capture_output=True,
        text=True,
    )

    assert shop.stanch("run", "agent.py").stdout == plain.stdout != ""


CHILDREN = """
    import os, subprocess, sys
    show = "import os, sys; print(sorted(os.environ.items()), flush=True);"
    show += "print('probe', '_stanch' in sys.modules, file=sys.stderr)"
    os.environ.update(TOKEN="planted", PYTHONPATH="first")
    def prepare():
        del os.environ["TOKEN"]
        os.environ.update(FRUIT="apple", PYTHONPATH="second")
    for options in (
        {"preexec_fn": prepare},
        {"preexec_fn": prepare, "env": {"GIVEN": "1"}},
        {"preexec_fn": os.environ.clear},
        {"close_fds": False},  # through posix_spawn
        {},
    ):
        subprocess.run([sys.executable, "-c", show], **options)
    subprocess.run(["env"], preexec_fn=prepare)
"""


def test_child_is_watched_and_gets_the_environment_that_preexec_fn_left(shop):
    shop.write("agent.py", CHILDREN)
    plain = subprocess.check_output(
        [sys.executable, "agent.py"], cwd=shop.folder, env=os.environ, text=True
    )

    result = shop.stanch("run", "agent.py")

    first = result.stdout.splitlines()[0]
    assert ("('FRUIT', 'apple')" in first, "planted" in first) == (True, False)
    assert (result.stdout, result.stderr.count("probe True")) == (plain, 5)


@pytest.mark.parametrize(
    "command", [["agent.py"], ["--", "sh", "-c", f"'{sys.executable}' daemon.py &"]]
)
def test_daemon_outlives_the_run(shop, command):
    shop.write(
        "agent.py",
        "import os, sys, time\n"
        "if os.fork(): time.sleep(1); sys.exit()\n"
        "if not os.fork(): time.sleep(0.2); os.execv(sys.executable, [sys.executable, 'daemon.py'])",
    )
    reader, writer = os.pipe()
    shop.write("daemon.py", f"import os; os.write(1, os.read({reader}, 5))")
    process = shop.start("run", *command, pass_fds=[reader])

    process.wait()
    os.write(writer, b"alive")

    assert shop.finish(process).stdout == "alive"
    os.close(reader)
    os.close(writer)


def test_status_gets_through_when_the_recording_has_gone(shop):
    result = shop.run(
        "import os\nos.remove('out/recording.json')\nos._exit(7)", flags=["--out=out"]
    )

    result.assert_one_clear_message(7, "There is no report")


def test_paths_that_a_shell_adds_are_kept(shop):
    script = (
        'PYTHONPATH="$PYTHONPATH:mine" exec "$0" -c "import os; print(os.environ[\'PYTHONPATH\'])"'
    )

    result = shop.stanch(
        "run", "--", "sh", "-c", script, sys.executable, env={"PYTHONPATH": "first"}
    )

    assert result.stdout == "first:mine\n"


def test_many_short_lived_processes_leave_nothing_behind(shop):
    source = "import os\nfor _ in range(400): os.wait() if os.fork() else os._exit(0)"

    assert shop.run(source, flags=["--out", "recording"]).status == 0

    assert not list(shop.folder.glob("recording/process-*"))
    assert len(json.loads((shop.folder / "recording/journal.json").read_text())["members"]) == 1


def test_flags_that_bound_the_disk_reach_the_watcher(shop):
    shop.write("leaker.py", LEAKER)
    shop.run("", flags=["--out=recording"])
    flags = ["--out=recording", "--json=report.json", "--max-disk=1", "--keep-earlier=1"]
    process = shop.start("run", *flags, "leaker.py")
    shop.wait_for("recording/00000002.checkpoint")
    process.terminate()

    assert any("over its cap of 1 B" in note for note in shop.finish(process).report["notes"])
    assert shop.stanch("report", "recording/earlier-1").status == 0


def test_command_without_python_runs_and_says_so(shop):
    result = shop.stanch("run", "--", "sh", "-c", "echo hello; exit 5")

    assert result.stdout == "hello\n"
    result.assert_one_clear_message(5, "No Python loaded the probe")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--", "gunicron", "app:app"], "There is no command gunicron on PATH"),
        (["--", "uvicorn app:app"], "without quotes"),
        (["--", "./broken"], "check its #! line"),
        (["--", "./plain.sh"], "Make it executable"),
        (["--cpu-budget", "1", "agent.py"], "Write it like 1%"),
        (["--max-disk", "lots", "agent.py"], "is not a size"),
    ],
)
def test_wrong_usage(shop, arguments, words):
    shop.write("plain.sh", "#!/bin/sh\n")
    shop.write("broken", "#!/no/such/python\n").chmod(0o755)

    shop.stanch("run", *arguments).assert_one_clear_message(2, words)
