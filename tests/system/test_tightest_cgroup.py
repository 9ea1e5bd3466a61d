import pytest

from stanch._system.memory import tightest_cgroup


@pytest.mark.parametrize(("limit", "expected"), [(1000, (300, 1000)), ("max", None)])
def test_v2_leaves_out_all_that_the_kernel_can_reclaim(shop, limit, expected):
    shop.write("proc/self/cgroup", "0::/pod/app\n")
    shop.write("proc/self/mountinfo", f"1 0 0:1 / {shop.folder}/cg rw - cgroup2 none rw\n")
    for group, its_limit in (("pod", limit), ("pod/app", "max")):
        shop.write(f"cg/{group}/memory.max", f"{its_limit}\n")
        shop.write(f"cg/{group}/memory.current", "990\n")
        shop.write(
            f"cg/{group}/memory.stat", "inactive_file 90\nactive_file 500\nslab_reclaimable 100\n"
        )

    assert tightest_cgroup(shop.folder / "proc") == expected
