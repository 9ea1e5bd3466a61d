"""The databases that a store can live in. A test that takes `store` or `store_url` runs on both."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

import stanch
from stanch.bounded._db import expiry, sqlite
from support.needs import require
from support.serving import free_port


def _wait_for(url, server, log):
    import psycopg

    deadline = time.monotonic() + 120
    while True:
        try:
            return psycopg.connect(url).close()
        except psycopg.OperationalError:
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, "the server did not start"
            time.sleep(0.05)


class Cluster:
    """A private PostgreSQL server on loopback."""

    def __init__(self):
        found = shutil.which("initdb") or max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
        )
        self._programs = Path(require(found, "PostgreSQL")).resolve().parent
        # Not under pytest's folder, which another user cannot enter.
        self._folder = Path(tempfile.mkdtemp(prefix="stanch-postgres-"))
        self._as_user = {"cwd": self._folder}
        if os.geteuid() == 0:  # which the server refuses to be
            user = pwd.getpwnam("nobody")
            os.chown(self._folder, user.pw_uid, user.pw_gid)
            self._as_user |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        self.port = free_port()
        self.url = f"postgresql://stanch@127.0.0.1:{self.port}/postgres"
        self._schemas = itertools.count()
        self._server = None
        flags = ["-U", "stanch", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [self._programs / "initdb", "-D", "data", *flags],
            check=True,
            capture_output=True,
            **self._as_user,
        )

    def start(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off"]
        with open(self._folder / "log", "ab") as log:
            self._server = subprocess.Popen(
                [self._programs / "postgres", "-D", "data", "-p", str(self.port)]
                + [f"--{each}" for each in [*settings, "shared_buffers=16MB"]],
                stdout=log,
                stderr=log,
                **self._as_user,
            )
        _wait_for(self.url, self._server, self._folder / "log")

    def stop(self, *, crash=False):
        if self._server:
            self._server.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._server.wait(120)

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def remove(self):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def new_url(self):
        """The address of an empty schema, which is far quicker to make than a database."""
        import psycopg

        schema = f"test_{next(self._schemas)}"
        with psycopg.connect(self.url) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"

    def new_role(self):
        """The address of a new role that has an empty schema of its own name."""
        import psycopg

        role = f"role_{next(self._schemas)}"
        with psycopg.connect(self.url) as connection:
            connection.execute(f"CREATE ROLE {role} LOGIN; CREATE SCHEMA AUTHORIZATION {role}")
        return self.url.replace("stanch@", f"{role}@")

    @contextmanager
    def pooled(self, url, *settings):
        """Put PgBouncer in transaction mode before `url`, and yield the address to use instead."""
        program = require(shutil.which("pgbouncer", path="/usr/sbin:/usr/bin"), "PgBouncer")
        port, log = free_port(), self._folder / "pgbouncer.log"
        (self._folder / "users").write_text(f'"{urlsplit(url).username}" ""\n')
        lines = [
            *("[databases]", f"* = host=127.0.0.1 port={self.port}", "[pgbouncer]"),
            *("listen_addr = 127.0.0.1", f"listen_port = {port}", "unix_socket_dir ="),
            *("auth_type = trust", "auth_file = users", "pool_mode = transaction", *settings),
        ]
        (self._folder / "pgbouncer.ini").write_text("\n".join(lines))
        with (
            open(log, "wb") as output,
            subprocess.Popen([program, "pgbouncer.ini"], stderr=output, **self._as_user) as pooler,
        ):
            try:
                _wait_for(url := url.replace(f":{self.port}/", f":{port}/"), pooler, log)
                yield url
            finally:
                pooler.kill()


@pytest.fixture(scope="session")
def postgres():
    """A test that stops it must start it again."""
    cluster = Cluster()
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.remove()


@pytest.fixture(params=["sqlite", "postgres"])
def new_store_url(request, tmp_path):
    """Call it for each empty store, as a property test must."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_url
    numbers = itertools.count()
    return lambda: str(tmp_path / f"store-{next(numbers)}.db")


@pytest.fixture
def pass_time(monkeypatch):
    """Call it to move the clock of every store in this process on by some seconds."""
    from stanch.bounded._db import postgres

    server_now, passed = postgres._NOW, [0]
    clock = SimpleNamespace(
        time=lambda: time.time() + sum(passed), monotonic=lambda: time.monotonic() + sum(passed)
    )
    for module in (sqlite, expiry):
        monkeypatch.setattr(module, "time", clock)

    def move(seconds):
        passed.append(seconds)
        monkeypatch.setattr(postgres, "_NOW", f"({server_now} + {sum(passed)})")

    return move


@pytest.fixture
def store_url(new_store_url):
    return new_store_url()


@pytest.fixture
def store(store_url):
    with stanch.open_store(store_url) as opened:
        yield opened
