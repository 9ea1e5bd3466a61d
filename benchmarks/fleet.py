"""Merging the recordings of a fleet, beside the report on one of them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from chat_server import Server, request
from figures import Figure, print_table
from watchers import DEFAULT

REPLICAS = 100


def report(folder):
    """Return the report, the seconds that it took, and the most memory of any one of its processes."""
    began = time.monotonic()
    command = [sys.executable, "-m", "stanch", "report", folder, "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        fields = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return fields, time.monotonic() - began, usage.ru_maxrss / 1024


def main():
    with tempfile.TemporaryDirectory() as name:
        first = Path(name, "pod-0")
        with Server(DEFAULT, 1, options=["--out", first], leak_bytes=10_000) as server:
            request(server.port)
            end = time.monotonic() + 20
            while time.monotonic() < end:
                request(server.port)
        for number in range(1, REPLICAS):
            shutil.copytree(first, Path(name, f"pod-{number}"), copy_function=os.link)
        (one, one_seconds, one_mib), (fleet, seconds, mib) = report(first), report(name)
    assert fleet["findings"][0]["replicas"] == REPLICAS
    title = f"{REPLICAS} recordings of {one['checkpoints']} checkpoints"
    print_table(
        [
            Figure(
                f"{title}: time",
                f"{seconds:.1f} s",
                f"one {one_seconds:.1f} s",
                seconds / one_seconds,
            ),
            Figure(
                "Memory of the largest process",
                f"{mib:.0f} MiB",
                f"one {one_mib:.0f} MiB",
                mib / one_mib,
            ),
        ]
    )


if __name__ == "__main__":
    main()
