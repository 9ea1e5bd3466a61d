"""Under a real cgroup limit, stanch must not be what gets the program killed."""

from support.limits import limited_to

LIMIT = 256 << 20


def test_check_stops_short_of_the_limit_and_forecasts_it(shop):
    source = "history = []\ndef step(): history.append(b'x' * 800_000)"

    with limited_to(LIMIT) as prefix:
        result = shop.check(source, prefix=prefix)

    assert (result.status, result.first["holder"]) == (1, "agent.history")
    assert result.report["units"] < 400
    assert "before memory ran out" in result.report["notes"][-1]
    assert result.report["memory_forecast"]["limit"] == LIMIT
    assert "reaches its 256 MiB limit" in " ".join(result.stdout.split())
