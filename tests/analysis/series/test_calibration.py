"""How often the growth test is wrong on generated series. docs/verdicts.md has the figures."""

import pytest

from support.calibration import HEALTHY, LEAKS, SCHEDULES, score

pytestmark = pytest.mark.soak


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("kind", HEALTHY)
def test_healthy_series_are_hardly_ever_leaks_and_their_bound_holds(kind, schedule):
    scores = score(kind, schedule)

    assert scores.called_leak <= 0.005
    assert scores.hides_twice_the_bound <= 0.05


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("kind", LEAKS)
def test_leaks_are_found_and_forecast(kind, schedule):
    scores = score(kind, schedule)

    assert scores.called_flat <= 0.01
    assert scores.forecasts_near >= 0.9
