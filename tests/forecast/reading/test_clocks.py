"""UTC offsets and daylight saving."""

import pandas as pd
import pytest

from informer_fast.forecast.errors import UserError
from informer_fast.forecast.reading import ReadOptions, read_table
from tests.forecast.reading.samples import assert_holds, frame_of, noted, stamped


def local(zone, step="h", start="2024-03-01", end="2024-11-20"):
    return pd.date_range(start, end, freq=step, tz=zone)


def steady(times):
    """The same instants at the first one's offset."""
    return pd.date_range(times[0].tz_localize(None), periods=len(times), freq=times.freq)


@pytest.mark.parametrize(
    ("pattern", "options"),
    [
        ("%Y-%m-%dT%H:%M:%S%z", {}),
        ("%d/%m/%Y %H:%M %z", {}),
        ("%d/%m/%Y %H:%M%z", {"date_format": "%d/%m/%Y %H:%M%z"}),
        ("%a %b %d %Y %H:%M:%S GMT%z (%Z)", {}),
    ],
)
def test_offsets_are_taken_at_that_of_the_first_row(read, pattern, options):
    times = local("Europe/Paris", start="2024-03-30", end="2024-04-02")
    table = read(stamped(times.strftime(pattern)), **options)
    assert_holds(table, steady(times))
    (future,) = table.as_written(table.future_times(table.series[0], 1))
    assert future.isoformat() == "2024-04-02T01:00:00+02:00"


@pytest.mark.parametrize("zone", ["Europe/Paris", "Europe/Lisbon", "America/Chicago", "NZ"])
@pytest.mark.parametrize("step", ["h", "30min"])
def test_daylight_saving_shows_in_bare_times(zone, step):
    times = local(zone, step)
    table = read_table(frame_of(times.tz_localize(None)))
    assert_holds(table, steady(times))
    assert noted(table, "daylight saving")
    assert list(table.as_written(table.series[0].times)) == list(times.tz_localize(None))


def test_the_repeated_hour_is_ordered_in_a_file_that_runs_backwards():
    times = local("Europe/Paris", "15min", "2024-10-26", "2024-10-28")
    assert_holds(read_table(frame_of(times.tz_localize(None))[::-1]), steady(times))


def test_a_later_file_keeps_the_clock_and_its_forecast_follows_its_own():
    times = local("Europe/Paris", end="2024-07-01").tz_localize(None)
    earlier = read_table(frame_of(times), ReadOptions(timezone="Europe/Paris"))
    later = read_table(frame_of(times[-5:]), hints=earlier.conventions)
    assert list(later.series[0].times) == list(earlier.series[0].times[-5:])
    assert later.describe()["end"] == "2024-07-01T00:00:00"
    assert str(later.as_written(later.future_times(later.series[0], 1))[0]) == "2024-07-01 01:00:00"


def test_times_that_ignore_daylight_saving_are_left_alone(read):
    times = local(None, start="2024-03-29", end="2024-04-02")
    table = read_table(frame_of(times).drop(5))
    assert (table.clock, table.describe()["missing"]) == (None, {"x": 1})
    with pytest.raises(UserError, match=r"'2024-03-31 02:00:00'.* does not exist in Europe/Paris"):
        read(stamped(times), timezone="Europe/Paris")


def test_a_zone_can_be_given(read):
    times = local("Africa/Cairo", start="2024-04-24", end="2024-04-28")
    bare = stamped(times.tz_localize(None))
    assert read(bare).describe()["missing"] == {"x": 1}
    assert_holds(read(bare, timezone="Africa/Cairo"), steady(times))
    assert_holds(read(stamped(times.tz_convert("UTC")), timezone="Africa/Cairo"), steady(times))
    with pytest.raises(UserError, match="--timezone must be"):
        read(bare, timezone="Mars/Olympus")


@pytest.mark.parametrize("step", ["D", "B", "MS"])
def test_days_follow_the_local_clock(read, step):
    times = local("America/New_York", step)
    for table in (read(stamped(times)), read_table(frame_of(times))):
        assert table.step == step
        assert_holds(table, times.tz_localize(None))


def test_a_frame_keeps_its_zone_for_the_future():
    times = local("Europe/Paris", start="2024-03-29", end="2024-03-31 01:00")
    table = read_table(frame_of(times))
    (future,) = table.as_written(table.future_times(table.series[0], 1))
    assert future.isoformat() == "2024-03-31T03:00:00+02:00"


def test_an_offset_on_some_rows_only_is_refused(read):
    with pytest.raises(UserError, match=r"line 3: .* has no UTC offset"):
        read(stamped(["2024-01-01 00:00+01:00", "2024-01-01 01:00", "2024-01-01 02:00+01:00"]))


def test_one_missing_hour_is_not_taken_for_daylight_saving(read):
    times = local("Europe/Paris", start="2024-03-29", end="2024-04-02")
    content = stamped(times.tz_localize(None))
    with pytest.raises(UserError, match=r"--timezone Europe/Berlin.*--timezone UTC"):
        read(content)
    assert_holds(read(content, timezone="Europe/Paris"), steady(times))
    assert read(content, timezone="UTC").describe()["missing"] == {"x": 1}
