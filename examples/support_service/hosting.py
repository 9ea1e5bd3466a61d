"""What a platform does for a service: limit its memory, and start it again when it is killed."""

import http.client
import os
import resource
import socket
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_LOOK_EVERY_SECONDS = 0.05
_START_SECONDS = 300


class HostingError(Exception):
    pass


@contextmanager
def memory_cgroup(limit_bytes):
    """Yields a new cgroup below our own, without swap, or None where this user may not make one."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    ours = dict(line.split(":", 2)[1:] for line in lines)
    if "memory" in ours:
        parent = "/sys/fs/cgroup/memory" + ours["memory"]
        limit, swap = "memory.limit_in_bytes", "memory.swappiness"
    else:
        parent, limit, swap = "/sys/fs/cgroup" + ours.get("", ""), "memory.max", "memory.swap.max"
    group = Path(parent, f"support-service-{os.getpid()}")
    try:
        group.mkdir()
        with open(group / limit, "r+") as file:  # not there unless the controller is delegated
            file.write(str(limit_bytes))
        is_usable = True
    except OSError:
        is_usable = False
    with suppress(OSError), open(group / swap, "r+") as file:
        file.write("0")
    try:
        yield group if is_usable else None
    finally:
        with suppress(OSError):
            group.rmdir()


class Service:
    """Runs `command`, in which `{port}` is the port to listen on, for the length of a `with`.

    Without a cgroup, it is killed when its resident memory passes the limit.
    """

    def __init__(self, command, *, environment, limit_bytes, cgroup):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.restarts = 0
        self.resident_bytes = []
        """Sampled evenly, from when it first answered."""
        self._command = [str(word).replace("{port}", str(self.port)) for word in command]
        if cgroup:
            join = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', cgroup / "cgroup.procs"]
            self._command[:0] = join
        self._environment = environment
        self._kill_above = None if cgroup else limit_bytes
        self._cpu_seconds = {}
        self._stop = threading.Event()
        self._keeper = threading.Thread(target=self._keep_running)

    @property
    def cpu_seconds(self):
        """Since it first answered, so with the cost of its restarts."""
        return sum(self._cpu_seconds.values())

    def __enter__(self):
        # Containers allow this many, and the leak would use up a shell's 1,024 before its memory.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._start()
        try:
            self._wait_until_ready()
        except BaseException:
            self._end()
            raise
        self._cpu_seconds["start-up"] = -sum(self._process.cpu_times()[:2])
        self._keeper.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._keeper.join()
        self._end()

    def _start(self):
        self._process = psutil.Popen(
            self._command, cwd=Path(__file__).parent, env=self._environment
        )

    def _end(self):
        with suppress(psutil.NoSuchProcess):
            self._process.terminate()
        self._process.wait()

    def _wait_until_ready(self):
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=_START_SECONDS)
            try:
                connection.request("GET", "/health")
                connection.getresponse().read()
                return
            except OSError:
                time.sleep(_LOOK_EVERY_SECONDS)
            finally:
                connection.close()
        raise HostingError("The service did not start. Its imports alone need about 400 MiB.")

    def _keep_running(self):
        while not self._stop.wait(_LOOK_EVERY_SECONDS):
            if self._process.poll() is not None:
                self.restarts += 1
                self._start()
            with suppress(psutil.NoSuchProcess):
                self._cpu_seconds[self.restarts] = sum(self._process.cpu_times()[:2])
                self.resident_bytes.append(self._process.memory_info().rss)
                if self._kill_above and self.resident_bytes[-1] > self._kill_above:
                    self._process.kill()
