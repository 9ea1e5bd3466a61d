import pytest

from stanch._analysis.verdict.forecast import Ceiling, with_nearer_limit
from stanch._model.report import Forecast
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
