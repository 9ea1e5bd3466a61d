import pytest

from stanch._analysis.verdict.forecast import Ceiling, with_nearer_limit
from stanch._model.report import Forecast
from stanch._report import wording
from support.recordings import MIB, STARTING_BYTES, per_unit, recording
from support.reports import leak, report_of

CGROUP = Forecast(10**9, 9_000, 900)


@pytest.mark.parametrize(
    ("ceiling", "forecast"),
    [
        pytest.param(
            Ceiling(50_000_000, 20_000_000), Forecast(50_000_000, 3_000, 300), id="nearer"
        ),
        pytest.param(Ceiling(50_000_000, 60_000_000), Forecast(50_000_000, 0, 0), id="passed"),
        pytest.param(Ceiling(500_000_000, 20_000_000), CGROUP, id="the cgroup fills first"),
    ],
)
def test_the_limit_that_comes_first_is_forecast(ceiling, forecast):
    report = report_of(leak(rate=10_000), memory_forecast=CGROUP, units_per_second=10)

    assert with_nearer_limit(report, ceiling).memory_forecast == forecast


def test_a_steady_copy_reaches_no_limit():
    assert with_nearer_limit(report_of(), Ceiling(100, 99)).memory_forecast is None


def leaking(entries, **run):
    run = recording(units=400, memory_limit_bytes=STARTING_BYTES + 10**9, **run)
    return run.holder("agent.history", entries=entries, each=1000)


def test_growth_that_speeds_up_is_said_to_and_forecast_so():
    report = leaking(lambda unit: unit**2 / 10).report()

    assert report.findings[0].pace.shape == "accelerating"
    assert report.memory_forecast.units == pytest.approx((10**9 / 100) ** 0.5 - 400, rel=0.02)
    assert "It grows ever faster. If that goes on, it reaches" in wording.answer(report)


def test_forecast_follows_the_printed_rate_whatever_was_loaded_on_the_way():
    run = leaking(per_unit(10)).unexplained(lambda unit: 100 * MIB * (unit > 150))

    report = run.report()

    room = report.memory_limit_bytes - report.resident_bytes
    assert report.memory_forecast.units == round(room / report.findings[0].bytes_per_unit)
    assert report.memory_forecast.units_range is None


def test_resident_memory_that_outgrows_the_findings_sets_the_near_end_of_the_range():
    report = leaking(per_unit(10)).unexplained(per_unit(20_000)).report()

    forecast = report.memory_forecast
    assert forecast.units_range[0] == pytest.approx(forecast.units / 3, rel=0.01)
    assert "calls (perhaps 33,000, perhaps 99,000)." in wording.answer(report)


def test_few_steps_give_a_range_around_the_forecast():
    report = leaking(lambda unit: 1000 * sum(unit > at for at in (40, 130, 170, 290, 380))).report()

    soonest, latest = report.memory_forecast.units_range
    assert soonest < report.memory_forecast.units / 1.5 < latest / 2


def test_without_units_the_far_end_of_the_range_is_growth_at_the_present_pace():
    run = recording(seconds=240, memory_limit_bytes=STARTING_BYTES + 10**10)

    report = run.holder("agent.history", entries=lambda second: second**2, each=1000).report()

    forecast, rate = report.memory_forecast, report.findings[0].bytes_per_second
    assert forecast.seconds == pytest.approx(10**3.5 - 240, rel=0.02)
    assert forecast.seconds_range[1] == pytest.approx(10**10 / rate, rel=0.05)
