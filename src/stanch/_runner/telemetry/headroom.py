"""How much more memory can be had before the OOM killer strikes."""

from dataclasses import replace
from functools import cache

from ..._system.cgroup import Cgroup
from ..._system.memory import Allowance, allowance


@cache
def own_cgroup() -> Cgroup | None:
    return Cgroup.around()


def headroom() -> Allowance | None:
    """Page cache counts as free even while it is active, since the kernel drops it before it kills.

    A program that reads many files keeps its cgroup's working set at the limit, in perfect health.
    """
    memory, cgroup = allowance(), own_cgroup()
    parts = cgroup.breakdown() if cgroup and memory and memory.is_cgroup else None
    if memory is None or parts is None:
        return memory
    active_cache = max(parts.working_set - parts.anonymous - parts.tmpfs - parts.kernel, 0)
    return replace(memory, free_bytes=memory.free_bytes + min(active_cache, parts.page_cache))
