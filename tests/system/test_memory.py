import os

import pytest

from stanch._system.memory import Allowance, allowance, resident_bytes

MIB = 1 << 20


@pytest.fixture
def machine(shop):
    shop.write("proc/meminfo", "MemTotal: 8388608 kB\nMemAvailable: 4194304 kB\n")
    return shop


def test_v2_takes_the_tightest_ancestor_and_ignores_inactive_cache(machine):
    machine.write("proc/self/cgroup", "0::/pod/app\n")
    machine.write("proc/self/mountinfo", f"1 0 0:1 / {machine.folder}/cg rw - cgroup2 none rw\n")
    for group, limit in (("pod", 512 * MIB), ("pod/app", "max")):
        machine.write(f"cg/{group}/memory.max", f"{limit}\n")
        machine.write(f"cg/{group}/memory.current", f"{400 * MIB}\n")
        machine.write(f"cg/{group}/memory.stat", f"anon 1\ninactive_file {100 * MIB}\n")

    assert allowance(machine.folder / "proc") == Allowance(512 * MIB, 212 * MIB, is_cgroup=True)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (256 * MIB, Allowance(256 * MIB, 200 * MIB, is_cgroup=True)),
        (9223372036854771712, Allowance(8192 * MIB, 4096 * MIB, is_cgroup=False)),
    ],
)
def test_v1_in_a_container_on_a_hybrid_host(machine, limit, expected):
    machine.write("proc/self/cgroup", "4:memory:/docker/abc\n0::/\n")
    machine.write(
        "proc/self/mountinfo",
        f"1 0 0:1 /docker/abc {machine.folder}/cg rw - cgroup cgroup rw,memory\n",
    )
    machine.write("cg/memory.limit_in_bytes", str(limit))
    machine.write("cg/memory.usage_in_bytes", str(56 * MIB))
    machine.write("cg/memory.stat", "total_inactive_file 0\n")

    assert allowance(machine.folder / "proc") == expected


@pytest.mark.parametrize(("most", "high"), [("max", 300), (400, 300), (300, 400), (300, "max")])
def test_memory_high_is_a_limit_too(machine, most, high):
    machine.write("proc/self/cgroup", "0::/\n")
    machine.write("proc/self/mountinfo", f"1 0 0:1 / {machine.folder}/cg rw - cgroup2 none rw\n")
    for name, size in {"max": most, "high": high, "current": 100}.items():
        machine.write(f"cg/memory.{name}", f"{size if size == 'max' else size * MIB}\n")

    assert allowance(machine.folder / "proc") == Allowance(300 * MIB, 200 * MIB, is_cgroup=True)


def test_active_page_cache_is_free_unless_it_is_mapped(machine):
    machine.write("proc/self/cgroup", "0::/\n")
    machine.write("proc/self/mountinfo", f"1 0 0:1 / {machine.folder}/cg rw - cgroup2 none rw\n")
    machine.write("cg/memory.max", f"{512 * MIB}\n")
    machine.write("cg/memory.current", f"{512 * MIB}\n")
    machine.write("cg/memory.stat", f"active_file {300 * MIB}\nfile_mapped {50 * MIB}\n")

    assert allowance(machine.folder / "proc").free_bytes == 250 * MIB


def test_resident_bytes_follow_what_is_touched():
    before = resident_bytes(os.getpid())
    block = b"x" * (64 * MIB)

    assert resident_bytes(os.getpid()) - before == pytest.approx(len(block), rel=0.2)
    assert resident_bytes(2**22 + 1) is None
