from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reliax.errors import ConfigError, FeedError
from reliax.feeds.numbers import parse_numbers
from reliax.feeds.rules import first_broken_rule
from reliax.feeds.times import business_days, parse_times

NUMBERS = {
    "5e+05": 500_000,
    "12.3%": 0.123,
    "1 234,50": 1234.5,
    "1\u00a0234\u00a0567": 1_234_567,
    "1,234.50": 1234.5,
    "1.234,50": 1234.5,
    "1.234.567": 1_234_567,
    "12,34,567": 1_234_567,
    "1'234.5": 1234.5,
    "12,5": 12.5,
    "0,125": 0.125,
    " +7 ": 7,
    "−3": -3,
    "(250.75)": -250.75,
    "250-": -250,
    "-$1,200.10": -1200.1,
    "99,95 €": 99.95,
    "": None,
    "NaN": None,
    "NA": None,
    " NULL ": None,
    "#N/A": None,
}


@pytest.mark.parametrize(("text", "number"), NUMBERS.items())
def test_a_number_is_read_as_people_write_it(lender, text, number):
    rows = lender.read_column("income", [text, "1"])
    assert rows["field:income"].to_pylist() == [number, 1]
    assert rows["problem"].null_count == 2


@pytest.mark.parametrize(
    "text", ["unknown", "#DIV/0!", "about 5", "1,2,3", "1.2.3", "12 5", "0x10", "--5", "5k", "10²"]
)
def test_a_cell_that_is_no_number_is_a_problem_that_names_the_setting_but_not_the_value(lender, text):
    bad, good = lender.read_column("income", [text, "1"]).to_pylist()
    assert "'income'" in bad["problem"] and "`decisions.missing`" in bad["problem"]
    assert text not in bad["problem"] and text in bad["raw"]
    assert (good["problem"], good["raw"], good["field:income"]) == (None, None, 1)


def test_declared_missing_texts_are_null(lender):
    rows = lender.read_column("income", ["?", "-999.0", "5"], missing=["?", "-999"])
    assert rows["field:income"].to_pylist() == [None, None, 5]
    assert rows["problem"].null_count == 3


def test_a_text_for_missing_in_one_column_stays_a_category_in_another(lender):
    rows = lender.read(
        lender.header + "1,2025-03-04,0.1,NA,NA\n2,2025-03-04,0.1,None,None\n",
        missing_in={"income": ["None"]},
    )
    assert rows["field:income"].to_pylist() == [None, None]
    assert rows["field:product"].to_pylist() == ["NA", "None"]
    assert rows["problem"].null_count == 2


@pytest.mark.parametrize(
    ("cells", "settings", "first"),
    [
        (["1,234", "0.5"], {}, 1234),
        (["1,234", "0,5"], {}, 1.234),
        (["1.234", "0,5"], {}, 1234),
        (["1.234", "7"], {}, 1.234),
        (["1,234", "7"], {"decimal": "."}, 1234),
        (["1,234", "7"], {"decimal": ","}, 1.234),
        (["1.234", "7"], {"decimal": ","}, 1234),
    ],
)
def test_a_number_that_reads_two_ways_follows_the_file_or_the_setting(lender, cells, settings, first):
    assert lender.read_column("income", cells, **settings)["field:income"][0].as_py() == first


@pytest.mark.parametrize("cells", [["1,234", "7"], ["1,234", "0,5", "0.5"]])
def test_a_number_that_nothing_settles_refuses_the_file(lender, cells):
    with pytest.raises(FeedError, match=r"'income'.*`decisions.decimal`"):
        lender.read_column("income", cells)


def test_a_late_chunk_settles_the_decimal_mark_of_the_first(lender, small_chunks):
    rows = lender.read_column("income", ["1,234"] * 200 + ["0,5"])
    assert rows["field:income"].num_chunks > 3
    assert rows["field:income"].to_pylist() == [1.234] * 200 + [0.5]


def test_a_late_decimal_comma_refuses_a_file_whose_points_were_read_as_decimal(lender, small_chunks):
    with pytest.raises(FeedError, match=r"decisions\.decimal"):
        lender.read_column("income", ["1.234"] * 200 + ["1.234,5"])


@given(st.lists(st.floats(-1e12, 1e12), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]), st.booleans())
def test_formatted_numbers_equal_pythons_reading_of_their_digits(numbers, marks, grouped):
    texts = [
        format(number, ",.3f" if grouped else ".3f").translate(str.maketrans(",.", marks))
        for number in numbers
    ]
    parsed = parse_numbers(pa.array(["0", *texts])[1:], mark=marks[1])
    assert parsed.values.to_pylist() == [float(f"{number:.3f}") for number in numbers]


@pytest.mark.parametrize(
    "text",
    [
        "2025-03-14T15:30:00Z",
        "2025-03-14 16:30:00+01:00",
        "2025-03-14T10:30-0500",
        "2025-03-14 15:30:00.000000000 UTC",
        "2025-03-14 11:30:00",
        "2025/03/14 11:30",
        "14/03/2025 11:30",
        "3/14/2025 11:30 AM",
        "14.03.2025 11:30:00",
        "14 Mar 2025 11:30",
        "March 14, 2025 11:30 am",
        "14MAR2025:11:30:00",
        "1741966200",
        "1741966200000",
    ],
)
def test_offsets_are_honoured_and_other_times_are_in_the_monitors_zone(lender, text):
    rows = lender.read_column("at", [text, "2025-03-14T15:30Z"], timezone="America/New_York")
    assert rows["decided_at"].to_pylist() == [datetime(2025, 3, 14, 15, 30, tzinfo=UTC)] * 2


@pytest.mark.parametrize(
    "text",
    ["", "soon", "2025-02-30", "2025-03-04 25:00", "0001-01-01", "9999-12-31", "03/04/2025", "2025-03"],
)
def test_a_stray_unreadable_time_is_a_problem_with_no_day(lender, text):
    rows = lender.read_column("at", [text, "2025-03-04", "2025-03-04"])
    assert rows["day"].to_pylist() == [None, date(2025, 3, 4), date(2025, 3, 4)]
    assert "`decisions.date_format`" in rows["problem"][0].as_py()


@pytest.mark.parametrize("cells", [["03/04/2025"] * 3, ["03/04/2025"] * 200 + ["03/14/2025"]])
def test_dates_that_read_two_ways_refuse_the_file(lender, cells):
    with pytest.raises(FeedError, match=r"`decisions.date_format`"):
        lender.read_column("at", cells)


@pytest.mark.parametrize(
    ("text", "date_format", "day"),
    [
        ("03/04/2025", "%d/%m/%Y", date(2025, 4, 3)),
        ("03/04/2025 10:00", "%m/%d/%Y", date(2025, 3, 4)),
        ("03-04-25 10h", "%d-%m-%y %Hh", date(2025, 4, 3)),
        ("31/02/25", "%d/%m/%y", None),
        ("45720.5", "serial", date(2025, 3, 4)),
        ("23804", "sas", date(2025, 3, 4)),
        ("2056701600", "sas", date(2025, 3, 4)),
        ("Mar-25", "%b-%y", date(2025, 3, 1)),
    ],
)
def test_the_date_format_settles_a_date(lender, text, date_format, day):
    assert lender.read_column("at", [text], date_format=date_format)["day"].to_pylist() == [day]


@pytest.mark.parametrize(
    ("text", "date_format"),
    [
        *(
            (text, None)
            for text in ("Feb-2024", "FEB2024", "February 2024", "2024-02", "202402", "022024", "2/2024")
        ),
        ("Feb-24", "%b-%y"),
        ("22024", "%m%Y"),
    ],
)
def test_a_month_is_its_first_day_or_on_request_its_last(text, date_format):
    zone = ZoneInfo("America/New_York")
    for month_end, day in ((False, 1), (True, 29)):
        parsed = parse_times(pa.array([text]), zone, lambda: None, date_format, month_end=month_end)
        assert business_days(parsed.values, zone).to_pylist() == [date(2024, 2, day)]


@pytest.mark.parametrize(
    ("text", "date_format"), [("2024-02-10", None), ("10 2 24", "%d %m %y"), ("23416", "sas")]
)
def test_a_whole_date_is_never_moved_to_its_months_end(text, date_format):
    parsed = parse_times(pa.array([text]), ZoneInfo("UTC"), lambda: None, date_format, month_end=True)
    assert parsed.values.to_pylist() == [datetime(2024, 2, 10, tzinfo=UTC)]


@pytest.mark.parametrize("text", ["1970-01-01", "2142-01-02"])
def test_an_impossible_date_is_a_problem_with_no_day(lender, text):
    [row, _] = lender.read_column("at", [text, "2025-03-04"]).to_pylist()
    assert (row["day"], row["problem"]) == (None, "'at' is before 1980 or in the future")


@pytest.mark.parametrize("date_format", ["DD/MM/YYYY", "%d/%M/%Y", "%d/%d/%Y"])
def test_a_date_format_that_spells_no_date_is_refused(lender, date_format):
    with pytest.raises(ConfigError, match="date_format"):
        lender.monitor(date_format=date_format)


def test_late_chunks_settle_the_date_order_of_the_first(lender, small_chunks):
    rows = lender.read_column("at", ["03/04/2025"] * 200 + ["03/14/2025"] * 20)
    assert rows["day"].to_pylist() == [date(2025, 3, 4)] * 200 + [date(2025, 3, 14)] * 20


def test_each_time_is_in_one_day_around_midnight_and_a_change_of_the_clocks(lender):
    cells = ["2025-10-25 23:59:59.999999", "2025-10-26 00:00", "2025-10-26 01:30", "2025-03-30 01:30"]
    rows = lender.read_column("at", cells, timezone="Europe/London")
    assert [str(day) for day in rows["day"]] == ["2025-10-25", "2025-10-26", "2025-10-26", "2025-03-30"]
    assert [f"{time:%d %H:%M}" for time in rows["decided_at"].to_pylist()[1:]] == [
        "25 23:00",
        "26 00:30",
        "30 01:30",
    ]


@given(
    st.sampled_from(["Europe/London", "America/Santiago", "Asia/Kathmandu", "Australia/Lord_Howe"]),
    st.sampled_from(["2025-03-29", "2025-04-05", "2025-09-06", "2025-10-04", "2025-10-25", "2050-06-01"]),
    st.lists(st.timedeltas(timedelta(0), timedelta(2)), min_size=1),
    st.sampled_from(["%Y-%m-%d %H:%M:%S.%f", "%d/%m/%Y %I:%M:%S.%f %p"]),
)
def test_instants_and_days_equal_those_of_the_standard_library(name, start, steps, form):
    zone, clocks = ZoneInfo(name), [datetime.fromisoformat(start) + step for step in steps]
    instants = parse_times(pa.array([clock.strftime(form) for clock in clocks]), zone, lambda: True).values
    expected = [clock.replace(tzinfo=zone).astimezone(UTC) for clock in clocks]
    assert instants.to_pylist() == expected
    assert business_days(instants, zone).to_pylist() == [each.astimezone(zone).date() for each in expected]


def test_ids_are_text_and_keep_their_zeros_and_digits(lender):
    ids = ["007", "7", "1234567890123456789", "1234567890123456788", "1e5", "12.10"]
    assert lender.read_column("id", ids)["decision_id"].to_pylist() == ids


@pytest.mark.parametrize("text", ["1.23457E+18", "a" * 201, "a\0b"])
def test_an_id_that_was_rounded_or_cannot_be_stored_is_a_problem(lender, text):
    assert "is not an id" in lender.read_column("id", [text])["problem"][0].as_py()


def test_a_category_has_one_spelling_and_stays_text(lender):
    cells = [
        "cafe\u0301",
        " café ",
        "1.0",
        "01",
        "TRUE",
        "NA",
        "<!channel>",
        "=1+1",
        " ",
        "Old\u00a0To\u200bwn",
    ]
    expected = ["café", "café", "1", "01", "true", "NA", "<!channel>", "=1+1", None, "Old Town"]
    assert lender.read_column("product", cells)["field:product"].to_pylist() == expected


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["Approved", "DECLINE", "refer", ""], {}, ["approve", "decline", None, None]),
        (["0", "1.0"], {"approve_value": "0"}, ["approve", "decline"]),
        (["D"], {"approve_value": "A"}, ["decline"]),
        (["A", "D", "R"], {"approve_value": "A", "decline_value": "D"}, ["approve", "decline", None]),
    ],
)
def test_a_decision_is_approve_or_decline_or_a_problem(lender, cells, settings, expected):
    rows = lender.read_column("verdict", cells, decision="verdict", **settings)
    assert rows["decision"].to_pylist() == expected
    assert rows["problem"].is_valid().to_pylist() == [each is None for each in expected]


@pytest.mark.parametrize(
    ("cells", "settings", "setting"),
    [
        (["1", "0"], {}, "approve_value"),
        (["Approved"], {"approve_value": "A"}, "approve_value"),
        (["A", "D", "R"], {"approve_value": "A"}, "decline_value"),
    ],
)
def test_unclear_decisions_refuse_the_file(lender, cells, settings, setting):
    with pytest.raises(FeedError, match=setting):
        lender.read_column("verdict", cells, decision="verdict", **settings)


def test_booked_is_yes_no_blank_or_a_problem(lender):
    rows = lender.read_column("taken", ["Y", "0", "", "maybe"], booked="taken")
    assert rows["booked"].to_pylist() == [True, False, None, None]
    assert rows["problem"].is_valid().to_pylist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("scores", "cause"),
    [
        (["12.5", "3", "0.4"], "0 to 100"),
        (["0.4"] * 20 + ["2"] * 6, "0 to 100"),
        (["640", "720"], "300 to 850"),
    ],
)
def test_scores_on_another_scale_refuse_the_file(lender, scores, cause):
    with pytest.raises(FeedError, match=f"{cause}.*`decisions.score`"):
        lender.read_column("pd", scores)


def test_points_and_grades_are_read_in_their_own_unit(lender):
    scale = {"points": 600, "odds": 10, "double_every": 40}
    rows = lender.read_column("pd", ["640", "9999", ""], scale=scale)
    problems = first_broken_rule(lender.monitor(scale=scale), rows).to_pylist()
    assert rows["points"].to_pylist() == [640, 9999, None]
    assert problems == [None, "'pd' is not a plausible score on `decisions.scale`", "'pd' is blank"]
    rows = lender.read_column("pd", [" a ", "2.0", "Z"], scale={"grades": {"A": 0.01, "2": 0.05}})
    assert rows["grade"].to_pylist() == ["A", "2", None]
    assert rows["problem"].to_pylist() == [None, None, "'pd' is not a grade of `decisions.scale.grades`"]
