"""A store opens where it was asked to. A bad location is explained, and its password is not shown."""

import os
import socket
import stat
import traceback
from pathlib import Path

import psycopg
import pytest

import stanch
from stanch.bounded._db import postgres_sources


def test_a_wrong_address_fails_at_once_without_showing_the_password():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        for url in [f"postgresql://me:hunter2@127.0.0.1:{port}/db", "postgres://me:hunter2%zz@["]:
            with pytest.raises(stanch.StoreError, match="address") as caught:
                stanch.open_store(url, timeout=600)
            assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("location", "words"),
    [
        ("notes.txt", "not a SQLite database"),
        (".", "is a folder"),
        ("notes.txt/a.db", "Choose another path"),
        (":memory:", "not a file"),
        ("", "not a file"),
        ("redis://user:hunter2@127.0.0.1", "cannot live at a redis:// address. Give"),
        ("host=127.0.0.1 dbname=a password=hunter2", "postgresql://"),
    ],
)
def test_a_bad_location_is_explained_and_left_alone(tmp_path, monkeypatch, location, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("my notes " * 100)

    with pytest.raises(stanch.StoreError, match=words):
        stanch.open_store(location)

    assert os.listdir(tmp_path) == ["notes.txt"]
    assert (tmp_path / "notes.txt").read_text() == "my notes " * 100


@pytest.mark.parametrize(
    "location",
    [
        Path("postgresql://me:hunter2@localhost/agent"),
        "'postgresql://me:hunter2@localhost/agent'",
        "jdbc:postgresql://localhost/agent?password=hunter2",
        "port=5432 password=hunter2",
        "postgresql://me:hunter2/x@localhost/agent",
        "postgresql://me:12/hunter2@localhost/agent",
        "postgresql://me:x@hunter2@localhost/agent",
        "postgresql://me:x@y/hunter2@localhost/agent",
        "postgresql://me:hunter2/agent",
    ],
)
def test_a_mistyped_address_makes_no_file_and_shows_no_password(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(psycopg, "connect", lambda **_: pytest.fail("It tried to connect."))

    with pytest.raises(stanch.StoreError, match="postgresql://") as caught:
        stanch.open_store(location)

    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "address", ["me:a%40b?c@localhost/agent", "localhost/agent?user=me@work", "localhost/agent"]
)
def test_an_at_sign_may_stand_where_postgres_allows_it(address):
    assert (
        postgres_sources.Address(f"postgresql://{address}").name == "postgresql://localhost/agent"
    )


@pytest.mark.parametrize("location", ["new/é ?#%41.db", "sqlite:///new/é ?#%41.db"])
def test_a_new_file_is_private_and_stays_put_when_the_folder_changes(
    tmp_path, monkeypatch, location
):
    monkeypatch.chdir(tmp_path)
    with stanch.open_store(location) as store:
        os.chdir("new")
        with store.execution("run"):
            modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in os.scandir()}

    assert modes == {f"é ?#%41.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm")}


def test_store_keeps_its_file_when_a_link_to_it_is_moved(tmp_path):
    link = tmp_path / "current"
    link.symlink_to(tmp_path / "old", target_is_directory=True)
    with stanch.open_store(link / "agent.db") as store:
        link.unlink()
        link.symlink_to(tmp_path / "new", target_is_directory=True)
        store.history("a").append("hi")

    with stanch.open_store(tmp_path / "old" / "agent.db") as store:
        assert list(store.history("a")) == ["hi"]
