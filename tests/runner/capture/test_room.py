"""Whatever a permit allows fits into the memory that is left."""

import random

from stanch._runner.capture.memory_needs import permit_in_place, permit_to_copy, room_in_place
from stanch._system.memory import Allowance

MIB = 1 << 20


def memory(limit, free):
    return Allowance(limit * MIB, free * MIB, is_cgroup=True)


def test_a_program_is_copied_only_where_all_of_it_fits_twice():
    assert permit_to_copy(memory(1024, 800), 200 * MIB, 0).in_place is False
    assert permit_to_copy(memory(1024, 500), 500 * MIB, 0) is None
    assert permit_in_place(memory(1024, 500), 0).in_place is True


def test_a_capture_in_place_needs_only_its_tables():
    assert permit_in_place(memory(1024, 40), 20 * MIB).table_bytes > 20 * MIB
    assert permit_in_place(memory(1024, 20), 20 * MIB) is None


def test_a_capture_that_costs_all_it_may_is_not_called_off_and_leaves_room():
    rng, kinds = random.Random(1), set()
    for _ in range(5000):
        limit = rng.choice([128, 512, 4096, 65536])
        free = rng.randrange(limit)
        resident = rng.randrange((limit - free) * MIB + 1)
        needed = rng.randrange(resident // 3 + 1)
        room = memory(limit, free)

        permit = permit_to_copy(room, resident, needed) or permit_in_place(room, needed)

        kinds.add(permit and permit.in_place)
        if permit is None:
            assert room.free_bytes < room_in_place(needed)
            continue
        assert permit.table_bytes > needed
        assert permit.cost_bytes >= permit.table_bytes + (0 if permit.in_place else resident)
        assert room.free_bytes - permit.cost_bytes > permit.floor_bytes > 0
    assert kinds == {None, True, False}
