"""The folders of a supervisor that is killed, as it is when an OOM kill ends a whole container."""

import errno
import fcntl
import os
import shutil

import pytest

from stanch._supervise.archive.index import folder_to_report
from stanch._supervise.archive.writer import Archive
from support.serving import wait_until


def names(root):
    return sorted(each.name for each in root.iterdir())


def start(root, keep):
    return Archive(root, keep, print, print)


def begin_instance(archive):
    """Nothing holds the lock on its recording, so it looks as it does after a kill."""
    folder = archive.new_folder()
    (folder / "recording.json").write_text("{}")
    return folder


def test_the_folders_of_killed_supervisors_are_bounded_and_the_last_is_reported(shop, launch):
    shop.write("worker.py", "import time\ntime.sleep(600)")
    root = shop.folder / "kept"

    for number in range(1, 5):
        service = launch("supervise", "--out", "kept", "--keep", "1", "worker.py")
        wait_until(lambda at=root / f"{number:04}": any(at.glob("*.checkpoint")), "no checkpoint")
        if number < 4:
            service.kill()

    assert names(root) == ["0003", "0004"]
    result = shop.stanch("report", "kept")
    assert (result.status, "This is kept/0003." in result.stderr) == (0, True)
    assert service.stop() == 0
    assert not (root / "0004/unfinished").exists()


def test_a_kill_during_a_handover_keeps_and_reports_the_older_instance(tmp_path):
    begin_instance(start(tmp_path, 9))
    killed = start(tmp_path, 9)
    old, _ = begin_instance(killed), begin_instance(killed)
    assert folder_to_report(tmp_path) == old

    start(tmp_path, 1)

    assert names(tmp_path) == [old.name]


def test_later_crashes_push_out_neither_the_kill_nor_the_last_limit(tmp_path):
    archive = start(tmp_path, 9)
    for ending in ['{"trigger": "memory"}', None, "{}", "{}", "{}"]:
        folder = begin_instance(archive)
        if ending:
            (folder / "ending.json").write_text(ending)

    start(tmp_path, 3)

    assert names(tmp_path) == ["0001", "0002", "0005"]
    assert folder_to_report(tmp_path).name == "0002"


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_neighbours_live_folder_and_a_users_recording_stay(tmp_path, monkeypatch, has_locks):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    live = begin_instance(start(tmp_path, 9))
    shutil.copytree(live, tmp_path / "2025", ignore=shutil.ignore_patterns("unfinished"))
    with (live / "recording.json").open() as held:
        if has_locks:
            fcntl.flock(held, fcntl.LOCK_EX)
        else:
            monkeypatch.setattr(fcntl, "flock", refuse)

        start(tmp_path, 0)

    assert names(tmp_path) == ["0001", "2025"]
