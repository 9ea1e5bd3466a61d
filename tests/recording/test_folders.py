from contextlib import closing

import pytest

from stanch._model.errors import UsageError
from stanch._model.journal import member_folder
from stanch._model.recording import read_run
from stanch._recording.folders import LONGEST_PATH_BYTES, Folder, copy_recording, describe
from stanch._runner.capture.control_page import Control


def record(out, program="agent.py", earlier_kept=None):
    return closing(Folder(describe("run", program, None), out, earlier_kept))


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def test_restarts_keep_the_latest_recordings_and_the_users_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")

    for number in range(1, 5):
        with record(tmp_path, f"run {number}", earlier_kept=2):
            (tmp_path / "journal.json").touch()
            (tmp_path / f"{number:08}.checkpoint").touch()

    own = {"journal.json", "recording.json"}
    kept = {"earlier-2", "earlier-3", "notes.txt", "00000004.checkpoint"}
    assert names_in(tmp_path) == own | kept
    assert names_in(tmp_path / "earlier-3") == own | {"00000003.checkpoint"}
    assert read_run(tmp_path / "earlier-3").program == "run 3"


def test_recording_in_use_is_never_moved(tmp_path):
    with record(tmp_path), pytest.raises(UsageError, match="holds a recording"):
        record(tmp_path, earlier_kept=2)

    assert names_in(tmp_path) == {"recording.json"}


def test_longest_path_of_a_workers_folder_fits_the_control_page():
    assert LONGEST_PATH_BYTES + len(f"/{member_folder(10**9)}\0") <= Control.folder.size


def test_copy_follows_thinning_and_outlasts_the_original(tmp_path):
    with record(None) as source:
        for number in range(4):
            (source.path / f"{number}.checkpoint").write_text("data")
        copy_recording(source.path, tmp_path)
        (source.path / "1.checkpoint").unlink()
        copy_recording(source.path, tmp_path)
    copy_recording(source.path, tmp_path)

    assert names_in(tmp_path) == {"0.checkpoint", "2.checkpoint", "3.checkpoint"}
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
