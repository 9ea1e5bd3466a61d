"""What is seen of a process tree, and of its sockets, from outside."""

import os
import selectors
import socket
import subprocess

import psutil

from stanch._system.sockets import InetSocket, is_awaited, tcp_sockets
from stanch._system.tree import ProcessTree
from support.serving import wait_until
from support.supervised import PYTHON

FORKS = """
import os, sys
shared = b"x" * 50_000_000
for _ in range(3):
    if not os.fork():
        own = b"y" * 10_000_000
        os.write(1, b".")
        break
sys.stdin.read()
"""


def test_pages_that_forks_share_count_once():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([PYTHON, "-S", "-c", FORKS], **pipes) as root:
        root.stdout.read(3)
        tree = ProcessTree(root.pid)
        tree.refresh()

        assert (len(tree.pids), tree.threads, tree.descriptors()) == (4, 4, 12)
        assert sum(psutil.Process(pid).memory_info().rss for pid in tree.pids) > 230_000_000
        assert 80_000_000 < tree.resident_bytes() < 100_000_000
    wait_until(lambda: tree.refresh() or not tree.pids, "the dead are still counted")


def test_holding_a_listener_is_not_waiting_for_it():
    with socket.create_server(("127.0.0.1", 0)) as listener, selectors.EpollSelector() as loop:
        inode, us = os.fstat(listener.fileno()).st_ino, [os.getpid()]
        assert InetSocket(listener.getsockname()[1], True, inode, None) in tcp_sockets(us)
        assert not is_awaited(inode, us)

        loop.register(listener, selectors.EVENT_READ)

        assert is_awaited(inode, us)
