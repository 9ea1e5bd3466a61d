"""Captures that share a limit never count on the same memory."""

import os
import time

import pytest

from stanch._runner.capture import captures as captures_module
from stanch._runner.capture.captures import Captures
from stanch._runner.capture.control_page import Control
from stanch._runner.capture.permits import Permits
from stanch._system.memory import Allowance

MIB = 1 << 20


@pytest.fixture
def pod(tmp_path, monkeypatch):
    """Processes of 300 MiB under 2 GiB, with room for a copy of one of them."""

    class Pod:
        free = 800 * MIB

        def wanting(self):
            captures = Captures(Control(), tmp_path, os.getpid(), is_live=True)
            captures.memory = lambda: Allowance(2048 * MIB, self.free, True, tmp_path)
            captures.request(None)
            captures.control.waiting_ns = time.monotonic_ns()
            return captures

    monkeypatch.setattr(captures_module, "resident_bytes", lambda pid: 300 * MIB)
    return Pod()


def terms(captures):
    control = captures.control
    return control.permit_until_ns and ("in place" if control.in_place else "copy")


def begin(captures):
    control = captures.control
    control.started, control.was_in_place = control.requested, control.in_place


def test_the_second_worker_waits_until_the_first_ones_copy_has_ended(pod):
    first, second, permits = pod.wanting(), pod.wanting(), Permits()

    permits.renew([first, second])
    assert (terms(first), terms(second)) == ("copy", 0)
    begin(first)
    permits.renew([second, first])
    assert (terms(second), second.shortage) == (0, None)
    first.control.finished = 1
    permits.renew([first, second])
    assert terms(second) == "copy"
    permits.close()


def test_launchers_in_one_cgroup_take_turns_but_not_for_ever(pod):
    ours, theirs, our_permits, their_permits = pod.wanting(), pod.wanting(), Permits(), Permits()

    their_permits.renew([theirs])
    our_permits.renew([ours])
    assert (terms(theirs), terms(ours)) == ("copy", 0)
    ours.deferred_at -= 60
    our_permits.renew([ours])
    assert terms(ours) == "in place"
    theirs.control.finished = 1
    their_permits.renew([theirs])
    our_permits.renew([ours])
    assert terms(ours) == "copy"
    our_permits.close()


def test_captures_in_place_take_turns_too(pod):
    pod.free = 100 * MIB
    first, second, theirs = pod.wanting(), pod.wanting(), pod.wanting()
    our_permits, their_permits = Permits(), Permits()

    our_permits.renew([first, second])
    their_permits.renew([theirs])

    assert [terms(each) for each in (first, second, theirs)] == ["in place", 0, 0]
    our_permits.close()


@pytest.mark.parametrize("free", [100 * MIB, 800 * MIB])
def test_a_sleeping_worker_holds_neither_room_nor_the_turn(pod, free):
    pod.free = free
    sleeper, permits, their_permits = pod.wanting(), Permits(), Permits()
    sleeper.requested_at, sleeper.control.waiting_ns = time.monotonic() - 1, 0
    worker, theirs = pod.wanting(), pod.wanting()

    permits.renew([sleeper, worker])
    assert not terms(sleeper)
    assert terms(worker)
    permits.renew([sleeper])
    their_permits.renew([theirs])
    assert terms(theirs)
    their_permits.close()
    sleeper.control.waiting_ns = time.monotonic_ns()
    permits.renew([sleeper])
    assert terms(sleeper)
    permits.close()


def test_the_terms_follow_memory_until_the_capture_begins(pod):
    captures, permits = pod.wanting(), Permits()

    seen = []
    for pod.free in (800 * MIB, 100 * MIB, MIB):
        permits.renew([captures])
        seen.append(terms(captures))
        assert captures.control.permit_until_ns < time.monotonic_ns() + 10**9

    assert seen == ["copy", "in place", 0]
    assert "only 1.0 MiB of memory was left" in captures.shortage


def test_a_capture_is_called_off_when_something_else_takes_the_room(pod):
    captures, permits = pod.wanting(), Permits()
    permits.renew([captures])
    begin(captures)

    pod.free -= 350 * MIB  # The copy itself may cost this much.
    permits.renew([captures])
    assert captures.control.allowed_bytes > 0
    pod.free -= 300 * MIB
    permits.renew([captures])
    assert captures.control.allowed_bytes == -1
    permits.close()
