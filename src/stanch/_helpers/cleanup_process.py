"""Kill what the supervisor leaves behind if it is itself killed.

A script for a bare interpreter. It reads `+PID` and `-PID` lines until its input ends.
"""

import os
import sys

_SIGKILL = 9  # importing `signal` would cost a megabyte


def _main() -> None:
    pids: set[int] = set()
    for line in sys.stdin:
        (pids.add if line[0] == "+" else pids.discard)(int(line[1:]))
    for target in (*pids, *(-pid for pid in pids)):  # and the groups that they lead
        try:
            os.kill(target, _SIGKILL)
        except OSError:
            continue


if __name__ == "__main__":
    _main()
