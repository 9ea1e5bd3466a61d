import re
import subprocess
import sys

import pytest

# Each message is larger than a pipe, so the first one stalls the writer.
TALKER = """
from stanch._cli.stderr_queue import StderrQueue
messages = StderrQueue()
for number in range(100):
    messages.say(f"Message {number}.", "x" * 70_000)
print("said", flush=True)
input()
messages.close()
"""


def start_talker():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    talker = subprocess.Popen([sys.executable, "-c", TALKER], text=True, **pipes)
    assert talker.stdout.readline() == "said\n"
    return talker


def test_what_a_stalled_reader_misses_is_counted():
    with start_talker() as talker:
        heard = []
        for line in talker.stderr:
            heard += re.findall(r"Message (\d+)", line)
            if lost := re.search(r"(\d+) messages are lost", line):
                break
        talker.communicate("\n")

    assert heard[:64] == [str(number) for number in range(64)]
    assert len(heard) + int(lost[1]) == 100


@pytest.mark.slow
def test_a_reader_that_never_returns_does_not_keep_stanch_from_exiting():
    with start_talker() as talker:
        print(file=talker.stdin, flush=True)

        assert talker.wait(120) == 0
