"""A user may have accepted a leak inside a SessionMap or Pool, so its holder path must not change."""

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import stanch
parts = {}
with parts.lease("a"):
    pass
def step():
    with parts.lease("a") as messages:
        messages.append(bytes(5000))
"""


@pytest.mark.parametrize(
    "made", ["stanch.SessionMap(list, max_items=10)", "stanch.Pool(lambda key: [], max_items=10)"]
)
def test_an_entry_that_grows_keeps_its_holder_path_and_gets_its_advice(shop, made):
    finding = shop.check(PROGRAM.format(made), units=200).first

    assert finding["holder"] == "agent.parts._shelf.ledger._slots[*].value"
    assert "max_bytes" in finding["advice"]
