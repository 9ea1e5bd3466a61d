"""What a platform does for a service: limit its memory, and start it again when it is killed."""

import http.client
import os
import resource
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

_LOOK_EVERY_SECONDS = 0.05
_START_SECONDS = 300


class HostingError(Exception):
    pass


@contextmanager
def _memory_cgroup(limit_bytes):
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
        with open(group / limit, "r+") as file:  # exists only if the controller is delegated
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

    Where no cgroup can be made, the service is killed when its resident memory passes the limit.
    """

    def __init__(self, command, *, environment, limit_bytes):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.restarts = 0
        self.resident_bytes = []
        """Sampled at even intervals, from when the service first answered."""
        self._command = [str(word).replace("{port}", str(self.port)) for word in command]
        self._environment = environment
        self._limit_bytes = limit_bytes
        self._cpu_seconds = {}
        self._stop = threading.Event()
        self._keeper = threading.Thread(target=self._keep_running)

    @property
    def cpu_seconds(self):
        """The CPU time that the service has used since it first answered, restarts included."""
        return sum(self._cpu_seconds.values()) - self._start_up_seconds

    def __enter__(self):
        # Raise the limit on descriptors, as containers do. With a shell's limit of 1,024, the leak
        # would run out of descriptors before it ran out of memory.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        with ExitStack() as undo:
            self.cgroup = undo.enter_context(_memory_cgroup(self._limit_bytes))
            self._start()
            undo.callback(self._end)
            self._wait_until_ready()
            self._start_up_seconds = sum(self._process.cpu_times()[:2])
            self._keeper.start()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._keeper.join()
        self._undo.close()

    def _start(self):
        join = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', self.cgroup]
        command = [*join, *self._command] if self.cgroup else self._command
        self._process = psutil.Popen(command, cwd=Path(__file__).parent, env=self._environment)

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
        raise HostingError("The service did not start. If it printed no error, raise --limit-mib.")

    def _keep_running(self):
        while not self._stop.wait(_LOOK_EVERY_SECONDS):
            if self._process.poll() is not None:
                self.restarts += 1
                self._start()
            with suppress(psutil.NoSuchProcess):
                self._cpu_seconds[self.restarts] = sum(self._process.cpu_times()[:2])
                self.resident_bytes.append(self._process.memory_info().rss)
                if not self.cgroup and self.resident_bytes[-1] > self._limit_bytes:
                    self._process.kill()
