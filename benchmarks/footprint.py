"""Stanch's own memory when it is always on, for a server with four workers, beside a plain copy.

Both get the same light traffic. Memory is the PSS of all of a copy's processes, so shared pages count once.
Medians leave out the moments at which a capture runs. `--seconds 3600` is the soak.
"""

import argparse
import statistics
import time
from contextlib import suppress

import psutil
from chat_server import GUNICORN, Server, request
from figures import Figure, print_table, progress
from watchers import ALWAYS_ON, PLAIN

REQUESTS_PER_SECOND = 5
SAMPLE_SECONDS = 10


def pss_mib(server, *, only_launcher=False):
    root, total = psutil.Process(server.process.pid), 0
    for process in [root] if only_launcher else [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=240)
    seconds, own, launcher = parser.parse_args().seconds, [], []
    with Server(ALWAYS_ON, 1, server=GUNICORN) as ours, Server(PLAIN, 1, server=GUNICORN) as plain:
        for _ in range(seconds // SAMPLE_SECONDS):
            for _ in range(SAMPLE_SECONDS * REQUESTS_PER_SECOND):
                time.sleep(
                    max(1 / REQUESTS_PER_SECOND - request(ours.port) - request(plain.port), 0)
                )
            own.append(pss_mib(ours) - (whole := pss_mib(plain)))
            launcher.append(pss_mib(ours, only_launcher=True))
            progress(f"  {own[-1]:.1f} MiB, launcher {launcher[-1]:.1f}, plain copy {whole:.1f}")
    quarter = len(own) // 4
    second, last = (statistics.median(own[at * quarter :][:quarter]) for at in (1, 3))
    print_table(
        [
            Figure(
                f"Own memory in the last quarter of {seconds} s",
                f"{last:.0f} MiB, of which the launcher {launcher[-1]:.0f} MiB",
                f"the plain server {whole:.0f} MiB; the aim 40 MiB",
                last / 40,
                at_most=1,
            ),
            Figure(
                "The same",
                f"{last:.1f} MiB",
                f"the second quarter {second:.1f} MiB",
                last / second,
                1.1,
            ),
        ]
    )


if __name__ == "__main__":
    main()
