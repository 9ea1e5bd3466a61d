"""Kill the supervisor's descendants if the supervisor itself is killed.

This script runs without stanch on its path. It reads `+PID` and `-PID` lines, which add and remove
processes. When the supervisor dies, the input ends and the listed processes are killed.
"""

import os
import sys

_SIGKILL = 9  # Importing `signal` would cost a megabyte.


def _main() -> None:
    pids: set[int] = set()
    for line in sys.stdin:
        (pids.add if line[0] == "+" else pids.discard)(int(line[1:]))
    for target in (*pids, *(-pid for pid in pids)):  # A negative PID names a process group.
        try:
            os.kill(target, _SIGKILL)
        except OSError:
            continue


if __name__ == "__main__":
    _main()
