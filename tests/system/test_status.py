import mmap
import os
import sys

from stanch._system import status

NO_SUCH_PID = 2**22 + 1


def test_mapped_file_is_named_with_its_spaces_even_after_deletion(tmp_path):
    path = tmp_path / "two words"
    path.write_text("data")

    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0):
        path.unlink()

        assert str(path) in status.mapped_files(os.getpid())


def test_process_shares_its_own_executable_files_and_network(tmp_path):
    pid = os.getpid()

    assert status.runs_executable(pid, sys.executable)
    assert not status.runs_executable(pid, __file__)
    assert status.sees_same_file(pid, str(tmp_path))
    assert not status.is_in_other_network_namespace(pid)


def test_nothing_is_claimed_of_a_process_that_is_gone():
    assert status.mapped_files(NO_SUCH_PID) == []
    assert not status.runs_executable(NO_SUCH_PID, sys.executable)
    assert not status.sees_same_file(NO_SUCH_PID, "/")
    assert not status.is_in_other_network_namespace(NO_SUCH_PID)
