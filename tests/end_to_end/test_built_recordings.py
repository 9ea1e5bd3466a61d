"""The tools that other tests rely on: the builder of recordings, and `assert_explained`."""

import pytest

from support.recordings import per_unit, recording


def report_on(shop, built_recording):
    built_recording.write(shop.folder / "built")
    return shop.stanch("report", "built", "-o", "report.json")


def test_built_leak_is_reported_as_a_real_one_is(shop):
    real = shop.check("history = []\ndef step(): history.append(bytes(10_000))")

    built = report_on(shop, recording(units=400).holder("agent.history", site="agent.py:2"))

    for name in ("verdict", "kind", "holder", "holds", "fingerprint", "advice"):
        assert built.first[name] == real.first[name]
    assert built.first["site"] == {**real.first["site"], "code": None}
    assert built.first["bytes_per_unit"] == pytest.approx(real.first["bytes_per_unit"], rel=0.01)
    assert [hop["name"] for hop in built.first["path"]] == [
        hop["name"] for hop in real.first["path"]
    ]


@pytest.mark.parametrize("sign", [1, -1], ids=["missed", "counted twice"])
def test_assert_explained_allows_only_a_small_remainder(shop, sign):
    run = recording(units=400).holder("agent.history", each=10_000)

    report_on(shop, run.unexplained(per_unit(sign * 1000))).assert_explained()
    large = report_on(shop, run.unexplained(per_unit(sign * 2000)))

    with pytest.raises(AssertionError, match="resident"):
        large.assert_explained()
