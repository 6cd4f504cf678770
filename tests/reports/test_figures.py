import re
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import date, timedelta

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from reliax import formatting
from reliax.charts import day_axis, round_axis
from reliax.drift.weekly import check_week
from reliax.errors import ReliaxError
from reliax.methods.intervals import wilson_interval
from reliax.reports.build import write_report
from tests.lender import Lender, day, query, run_cli
from tests.reports.pages import FIELD, FORMULA, LAST_DAY, SCRIPT, SQL, AwkwardLender, Page


def test_the_figures_equal_those_counted_from_the_evidence(each_database, tmp_path):
    lender = AwkwardLender(tmp_path).live_through_an_alarm()
    page = Page.of(lender)
    evidence = query("SELECT decision_id, decision_date, route, prediction_set, segment FROM evidence")

    routes = Counter()
    for row in page.downloads["cards-routes.csv"]:
        routes[row["day"], row["route"]] += int(row["decisions"])
    assert routes == Counter((str(row.decision_date), row.route) for row in evidence)

    bad = {row["id"]: row["bad"] for row in lender.rows if row["booked"]}

    def coverage(rows):
        held = [
            row.prediction_set in ("both", "default" if bad[row.decision_id] else "repay")
            for row in rows
            if row.decision_id in bad
        ]
        interval = binomtest(sum(held), len(held)).proportion_ci()
        return [
            f"{len(held):,}",
            f"{sum(held) / len(held):.1%}",
            f"{interval.low:.1%}",
            f"{interval.high:.1%}",
        ]

    outcomes, share, *interval = coverage(evidence)
    assert page.row("All")[2:6] == [outcomes, share, *interval]
    assert page.row("Segment", SQL)[2:6] == coverage([row for row in evidence if row.segment == SQL])
    assert share in page["tile#coverage"]
    defaulters = coverage([row for row in evidence if bad.get(row.decision_id)])
    assert f"Among defaulters {defaulters[1]} Of {defaulters[0]} defaults" in page["tile#coverage"]
    assert f"{outcomes} booked loans" in page["tile#coverage"]
    assert f"90 days {outcomes} {outcomes}" in page["arrival"]
    assert page.row("Jun 2025") == ["Jun 2025", "0.0%", "0.0%", f"{sum(bad.values()) / len(bad):.1%}"]
    assert page.row("Sep 2025") == ["Sep 2025", "–", "–", "–"]
    assert page.row("Drift ALARM")[1] == "8 Jun 2025"


def test_a_field_opens_to_its_bins_before_and_after(eventful):
    page = Page.of(eventful)
    edge = sorted(row["debt"] for row in eventful.calibration)[1_799]
    last_week = (eventful.folder / "decisions" / f"{LAST_DAY}.csv").read_text().splitlines()[1:]
    above = sum(float(line.split(",")[4]) > edge for line in last_week) / len(last_week)
    assert page.row(f"above {edge:,.0f}")[1:3] == ["10.0%", f"{above:.1%}"]
    assert "Likeliest cause: debt" in page["tile#drift"]
    assert "Likeliest cause: debt" in page["fields"]


def test_estimates_and_booked_loans_are_labelled(eventful):
    page = Page.of(eventful)
    assert "Estimated default rate" in page["estimates"]
    assert "Estimated coverage" in page["estimates"]
    for heading in (
        "The guarantee",
        "Arrival of outcomes",
        "Vintages",
    ):
        assert f"{heading}, booked loans" in page.html


def test_an_outcome_check_that_has_stopped_vouches_for_nothing(eventful, tmp_path, monkeypatch):
    with closing(sqlite3.connect(eventful.folder / "warehouse.db")) as shared:
        shared.execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])
    monkeypatch.setenv("RELIAX_WAREHOUSE_URL", f"sqlite:///{tmp_path / 'copy.db'}")
    assert "None is overdue" in Page.of(eventful)["tile#arrival"]
    eventful.score(LAST_DAY + timedelta(8))
    assert "Not known Outcomes were last checked on 9 Sep 2025" in Page.of(eventful)["tile#arrival"]


def test_names_stay_text_in_the_page_and_in_its_downloads(eventful):
    page = Page.of(eventful)
    assert not page.tags & {"script", "img"}
    assert FIELD in page["fields"]
    assert all(name in page["fields"] and name in page["groups"] for name in (SCRIPT, FORMULA, SQL))
    cells = {cell for rows in page.downloads.values() for row in rows for cell in row.values()}
    assert {f"'{FORMULA}", "'@True", SCRIPT, f"'{SQL}", FIELD} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]


@pytest.mark.parametrize("period", [None, (date(2025, 4, 1), date(2025, 6, 30))])
def test_the_page_is_made_without_reading_any_decision(eventful, period):
    statements = []

    def note(connection, cursor, statement, *_):
        statements.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        page = Page.of(eventful, period=period, as_of=period and LAST_DAY)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)
    tables = set(re.findall(r"(?:FROM|JOIN) (\w+)", " ".join(statements)))
    assert "route_totals" in tables
    assert not tables & {"records", "verdicts", "evidence", "inputs", "quarantine", "outcomes"}
    assert not re.search(r"2025\d{4}-\d{5}", page.html + str(page.downloads))


def test_of_many_fields_those_that_moved_are_drawn_and_all_are_listed(tmp_path):
    names = [f"x{place:02d}" for place in range(50)]

    class Wide(Lender):
        def applicants(self, count, on, moved=0.0):
            extra = self.random.normal(size=(count, len(names)))
            extra[:, -1] += moved
            rows = super().applicants(count, on)
            return [
                row | dict(zip(names, values, strict=True)) for row, values in zip(rows, extra, strict=True)
            ]

    lender = Wide(tmp_path, features={"numeric": names})
    lender.calibrate()
    lender.live(day(0), 1_000, moved=2.0)
    check_week(lender.monitor, day(0))
    page = Page.of(lender)
    assert "1 of 52 fields" in page["fields"]
    assert re.findall(r"Bins of (\w+)", page.html)[:2] == ["pd", "x49"]
    assert page.html.count("Bins of ") == 30
    assert all(name in page["fields"] for name in names)
    assert {row["field"] for row in page.downloads["cards-psi.csv"]} == {*names, "pd", "product"}


def test_the_command_writes_the_file_without_the_slow_libraries(eventful, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = run_cli("report", eventful.file, "--out", tmp_path / "new" / "cards.html")
    assert done.returncode == 0
    assert "The guarantee is suspended" in (tmp_path / "new" / "cards.html").read_text()
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "jinja2" in imported
    assert not imported & {"airflow", "great_expectations", "matplotlib", "numba", "pandas", "scipy"}


def test_a_wrong_destination_is_refused_and_nothing_is_overwritten(eventful):
    lender = eventful
    settings = lender.file.read_text()
    with pytest.raises(ReliaxError, match=r"must end in \.html"):
        write_report(lender.monitor, lender.file)
    with pytest.raises(ReliaxError, match="cannot write"):
        write_report(lender.monitor, lender.file / "cards.html")
    assert lender.file.read_text() == settings


@given(st.integers(1, 10**7), st.floats(0, 1))
def test_the_weekly_interval_equals_scipys(trials, share):
    hits = round(share * trials)
    expected = binomtest(hits, trials, p=hits / trials).proportion_ci(method="wilson")
    assert wilson_interval(hits, trials) == pytest.approx(tuple(expected), abs=1e-9)


@given(st.integers(0, 10**8), st.integers(0, 10**8), st.sampled_from([1, 1e-8]))
def test_an_axis_holds_its_values_with_a_few_ticks(low, span, unit):
    axis = round_axis(low * unit, (low + span) * unit, str)
    assert axis.low - 1e-6 * unit <= low * unit <= (low + span) * unit <= axis.high + unit
    assert 2 <= len(axis.ticks) <= 7


@given(st.dates(date(2000, 1, 1), date(2040, 1, 1)), st.integers(0, 4_000), st.sampled_from([4, 6, 10]))
def test_a_calendar_of_any_length_has_a_readable_number_of_ticks(first, days, most):
    axis = day_axis(first, first + timedelta(days), most)
    assert axis.low < first.toordinal() <= first.toordinal() + days == axis.high - 0.5
    assert 1 <= len(axis.ticks) <= most


@given(st.floats(0, 1, exclude_min=True, exclude_max=True))
def test_rounding_never_turns_some_into_none_or_all(share):
    assert not {formatting.percent(share), formatting.rough_percent(share)} & {"0%", "0.0%", "100%", "100.0%"}
