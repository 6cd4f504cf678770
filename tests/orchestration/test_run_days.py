from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reliax.errors import ReliaxError
from reliax.orchestration.run_days import resolve_days

NEW_YORK = ZoneInfo("America/New_York")
# It is the evening of 9 June in New York.
NOW = datetime(2025, 6, 10, 2, 30, tzinfo=UTC)


def window(zone=NEW_YORK, params=None, own_assets=True, **run):
    defaults = {"run_type": "manual", "run_after": NOW, "logical_date": None, "data_interval_end": None}
    run = SimpleNamespace(**defaults | {"consumed_asset_events": []} | run)
    return resolve_days(zone, run, params or {}, own_assets)


def days(window):
    return str(window.first), str(window.last)


@pytest.mark.parametrize("logical_date", [None, NOW, NOW + timedelta(3)])
def test_a_manual_run_that_names_no_past_day_is_for_the_last_one_that_is_over(logical_date):
    found = window(logical_date=logical_date)
    assert days(found) == ("2025-06-08", "2025-06-08")
    assert found.catches_up


@pytest.mark.parametrize(
    "logical_date", [datetime(2025, 6, 3, tzinfo=UTC), datetime(2025, 6, 3, 23, 59, tzinfo=NEW_YORK)]
)
def test_a_manual_run_is_for_its_logical_date_whether_that_is_bare_or_local(logical_date):
    found = window(logical_date=logical_date)
    assert days(found) == ("2025-06-03", "2025-06-03")
    assert not found.catches_up


def test_a_person_may_name_a_range_that_ends_today():
    found = window(params={"first_day": "2025-05-25", "last_day": "2025-06-09"})
    assert days(found) == ("2025-05-25", "2025-06-09")
    assert found.every(7) == [date(2025, 5, 26), date(2025, 6, 2), date(2025, 6, 9)]


@pytest.mark.parametrize("name", ["first_day", "last_day"])
def test_one_named_day_is_the_whole_window(name):
    assert days(window(params={name: "2025-06-01"})) == ("2025-06-01", "2025-06-01")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"last_day": "2025-06-10"}, "`last_day` 2025-06-10 has not begun"),
        ({"first_day": "2025-06-02", "last_day": "2025-06-01"}, "is before `first_day`"),
        ({"first_day": "0026-12-20", "last_day": "2025-06-01"}, "check the year"),
        ({"first_day": "03/04/2025"}, "`first_day` is '03/04/2025'"),
    ],
)
def test_days_that_make_no_sense_are_refused_by_name(params, message):
    with pytest.raises(ReliaxError, match=message):
        window(params=params)


@pytest.mark.parametrize(
    ("extras", "expected"),
    [
        ([{"day": "2025-06-05"}, {"day": "2025-06-02"}], "2025-06-05"),
        ([{}], "2025-06-08"),
        ([{"day": "2025-06-09"}], "2025-06-08"),
    ],
)
def test_an_asset_triggered_run_is_for_the_latest_finished_day_that_its_events_name(extras, expected):
    events = [SimpleNamespace(extra=extra) for extra in extras]
    assert str(window(run_type="asset_triggered", consumed_asset_events=events).last) == expected


def test_an_upstream_assets_own_extras_choose_no_day():
    events = [SimpleNamespace(extra={"day": "Tuesday"})]
    found = window(run_type="asset_triggered", consumed_asset_events=events, own_assets=False)
    assert (str(found.last), found.catches_up) == ("2025-06-08", True)


def timetabled_days(zone, cron, first, count):
    from airflow.timetables.base import TimeRestriction
    from airflow.timetables.interval import CronDataIntervalTimetable
    from pendulum import instance

    timetable, interval = CronDataIntervalTimetable(cron, zone), None
    start = instance(datetime(*first.timetuple()[:3], tzinfo=ZoneInfo(zone)).astimezone(UTC))
    for _ in range(count):
        run = timetable.next_dagrun_info(
            last_automated_data_interval=interval, restriction=TimeRestriction(start, None, catchup=True)
        )
        interval = run.data_interval
        yield window(
            ZoneInfo(zone),
            run_type="scheduled",
            run_after=run.run_after,
            logical_date=run.logical_date,
            data_interval_end=interval.end,
        ).last


@given(
    hour=st.sampled_from([0, 1, 2, 6, 23]),
    night=st.sampled_from(
        [
            ("Europe/London", date(2025, 3, 30)),
            ("Europe/London", date(2025, 10, 26)),
            ("America/New_York", date(2025, 3, 9)),
            ("America/New_York", date(2025, 11, 2)),
            ("America/Santiago", date(2025, 9, 7)),  # midnight does not exist
            ("America/Santiago", date(2025, 4, 6)),
            ("Pacific/Auckland", date(2025, 9, 28)),
        ]
    ),
)
def test_airflows_own_timetable_gives_each_day_once_across_a_clock_change(hour, night):
    zone, change = night
    first = change - timedelta(3)
    assert list(timetabled_days(zone, f"0 {hour} * * *", first, 6)) == [
        first + timedelta(n) for n in range(6)
    ]


def test_a_weekly_run_is_for_the_week_that_ended_on_sunday():
    sundays = list(timetabled_days("Europe/London", "0 6 * * MON", date(2025, 3, 17), 2))
    assert sundays == [date(2025, 3, 23), date(2025, 3, 30)]
