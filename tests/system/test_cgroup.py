from stanch._system.cgroup import Breakdown, own_and_limiting_cgroup


def test_v2_reads_the_limiting_ancestor_and_its_own_kills(shop):
    shop.write("proc/7/cgroup", "0::/pod/app\n")
    shop.write("proc/self/mountinfo", f"1 0 0:1 / {shop.folder}/cg rw - cgroup2 none rw\n")
    for group, limit, scale in (("pod", 5000, 10), ("pod/app", "max", 1)):
        stat = {"anon": 100, "file": 80, "shmem": 30, "inactive_file": 20, "kernel": 7, "sock": 3}
        shop.write(f"cg/{group}/memory.max", f"{limit}\n")
        shop.write(f"cg/{group}/memory.current", f"{190 * scale}\n")
        shop.write(
            f"cg/{group}/memory.stat", "".join(f"{k} {v * scale}\n" for k, v in stat.items())
        )
        shop.write(f"cg/{group}/memory.events", f"max 9\noom 5\noom_kill {2 * scale}\n")

    own, limiting = own_and_limiting_cgroup(7, shop.folder / "proc")

    assert limiting.breakdown() == Breakdown(
        1000, page_cache=500, tmpfs=300, kernel=100, working_set=1700
    )
    assert own.oom_kills() == 2


def test_machine_without_a_memory_controller(shop):
    assert own_and_limiting_cgroup(7, shop.folder) == (None, None)
