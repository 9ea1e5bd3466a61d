"""A child starts in the same state whether or not this Python's posix_spawn can start a session."""

import os
import signal
import sys

import pytest

from stanch._supervise.sessions import NULL, spawn_in_session

SHOW = """
import os, signal
blocked = [each.name for each in signal.pthread_sigmask(signal.SIG_BLOCK, [])]
print(os.getsid(0) == os.getpid(), blocked, os.readlink("/proc/self/fd/0"), os.environ["FRUIT"])
"""


@pytest.fixture(params=["as built", "without setsid"], autouse=True)
def _build_of_python(request, monkeypatch):
    def refuse(*arguments, **options):
        raise NotImplementedError("posix_spawnp: setsid unavailable on this platform")

    if request.param == "without setsid":
        monkeypatch.setattr(os, "posix_spawnp", refuse)


def test_child_gets_its_session_mask_streams_and_environment():
    reader, writer = os.pipe()
    environment = {**os.environ, "FRUIT": "apple"}

    pid = spawn_in_session(
        [sys.executable, "-c", SHOW], environment, (NULL, writer, None), [signal.SIGUSR1]
    )

    os.close(writer)
    with open(reader) as output:
        assert output.read() == "True ['SIGUSR1'] /dev/null apple\n"
    assert os.waitpid(pid, 0) == (pid, 0)


def test_missing_command_raises():
    with pytest.raises(FileNotFoundError):
        spawn_in_session(["no-such-command"], os.environ, (None, None, None), [])
