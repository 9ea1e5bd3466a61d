"""A disk that the store fills can be freed, and a huge value is neither kept nor copied much."""

import subprocess
import sys

import pytest

import stanch
from stanch.bounded._codec import values

pytestmark = pytest.mark.slow

FILL_AND_PRUNE = """
import os, subprocess, sys, stanch
size, path = int(sys.argv[1]), "disk/store.db"
fill = '''
import os, sys, stanch
store = stanch.open_store(sys.argv[1], timeout=0.2)
try:
    while True:
        with store.execution("run") as run:
            run.tool_call("tool", result=os.urandom(int(sys.argv[2])))
except stanch.StoreError as error:
    print(error, flush=True)
    os._exit(0)
'''
subprocess.run([sys.executable, "-c", fill, path, str(size)], check=True)
with stanch.open_store(path) as store:
    print(store.prune(max_executions=2).freed_bytes > 4 << 20)
    with store.execution("later") as run:
        run.tool_call("tool", result=os.urandom(size))
    print([len(call.result) == size for run in store.executions() for call in run.tool_calls()][:2])
"""


@pytest.mark.parametrize("size", [10_000, 300_000, 2_000_000])
def test_prune_frees_a_disk_that_the_store_has_filled(tmp_path, size):
    (tmp_path / "disk").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=16m t disk && exec "$@"', "sh"]
    if subprocess.run([*mounted, "true"], cwd=tmp_path, check=False).returncode:
        pytest.skip("cannot mount a tmpfs")

    command = [*mounted, sys.executable, "-c", FILL_AND_PRUNE, str(size)]
    refusal, *rest = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()

    assert "the disk is full" in refusal
    assert "prune" in refusal
    assert rest == ["True", "[True, True]"]


HUGE_VALUE = """
import os, sys, psutil, stanch
resident = lambda: psutil.Process().memory_info().rss
with stanch.open_store(sys.argv[1]) as store:
    before, size = resident(), 64 << 20
    with store.execution("run") as run:
        run.tool_call("download", result=os.urandom(size))
    store.history("a").append(os.urandom(size))
    print((resident() - before) / size)
    [call] = store.load_execution(run.id).tool_calls()
    assert len(call.result) == len(store.history("a").pop()) == size
    del call
    print((resident() - before) / size)
"""


def test_huge_value_is_let_go_once_it_is_written_or_read(store_url):
    printed = subprocess.check_output([sys.executable, "-c", HUGE_VALUE, store_url], text=True)

    assert [float(copies) < 0.5 for copies in printed.split()] == [True, True], printed


def test_text_past_the_limit_is_refused_and_the_log_goes_on(store, monkeypatch):
    monkeypatch.setattr(values, "LARGEST_VALUE_BYTES", 1000)
    with store.execution("run") as run:
        with pytest.raises(stanch.UnsupportedValue, match="at least 1,001 bytes"):
            run.tool_call("tool", result=b"x" * 1001)
        run.tool_call("tool", result="small")

    assert [call.result for call in store.load_execution(run.id).tool_calls()] == ["small"]
