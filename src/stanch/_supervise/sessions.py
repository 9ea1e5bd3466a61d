"""Start a process in a session of its own, on any build of Python."""

import os
import signal
import subprocess
from collections.abc import Collection, Mapping, Sequence
from functools import partial

NULL = subprocess.DEVNULL

Streams = tuple[int | None, int | None, int | None]
"""For each of stdin, stdout and stderr: a descriptor, NULL, or None to pass on our own."""


def spawn_in_session(
    command: Sequence[str], environment: Mapping[str, str], streams: Streams, mask: Collection[int]
) -> int:
    """Return the pid of a child that blocks the signals in `mask`. The caller must reap it."""
    actions = [
        (os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0)
        if source == NULL
        else (os.POSIX_SPAWN_DUP2, source, number)
        for number, source in enumerate(streams)
        if source is not None
    ]
    try:
        return os.posix_spawnp(
            command[0],
            list(command),
            environment,
            file_actions=actions,
            setsid=True,
            setsigmask=mask,
            setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],
        )
    except NotImplementedError:
        # A Python that was compiled for glibc before 2.26, as conda-forge's are, lacks `setsid`.
        return _fork_in_session(command, environment, streams, mask)


def _fork_in_session(
    command: Sequence[str], environment: Mapping[str, str], streams: Streams, mask: Collection[int]
) -> int:
    process = subprocess.Popen(
        command,
        env=environment,
        stdin=streams[0],
        stdout=streams[1],
        stderr=streams[2],
        close_fds=False,
        start_new_session=True,
        # This takes no lock, so it is safe although the supervisor has threads.
        preexec_fn=partial(signal.pthread_sigmask, signal.SIG_SETMASK, mask),
    )
    process.returncode = 0  # keeps `subprocess` from reaping the child before the caller does
    return process.pid
