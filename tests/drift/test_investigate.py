"""Incidents through the real jobs: the alarm, the routes, and what `reliax investigate` says."""

import json
from datetime import date, timedelta

import numpy as np
import pytest
from typer.testing import CliRunner

from reliax.alerts.deliver import deliver
from reliax.audit.erasure import erase
from reliax.audit.verify import verify
from reliax.cli import build_app
from reliax.drift.queries import latest_investigation
from reliax.errors import ReliaxError
from reliax.governance.state import load_state
from reliax.scoring import interventions
from reliax.warehouse.database import reading
from tests.lender import CALIBRATION_DAY, Lender, day, query, scalar


class Bureau(Lender):
    """Its `bureau` and `arrears` go with debt and matter to the score. Brokers bring 15% of it."""

    def __init__(self, folder, good_odds=2.5):
        self.good_odds = good_odds
        numeric = ["income", "debt", "age", "bureau", "arrears"]
        super().__init__(folder, decisions={"segment": "region"}, features={"numeric": numeric})
        self.calibrate(self.rows(4_000, CALIBRATION_DAY))

    def rows(self, count, on, fault=lambda rows: rows):
        rows = self.applicants(count, on)
        for row, (a, b, c, d) in zip(rows, self.random.normal(size=(count, 4)), strict=True):
            risk = 0.7 * (row["debt"] - 9_000) / 2_000 - 0.4 * (row["income"] - 50_000) / 12_000 + 0.6 * a
            row |= {"bureau": round(700 - 50 * risk), "arrears": max(round(risk + 0.5 * b), 0)}
            row |= {
                "region": "broker" if c > 1.04 else "direct",
                "bad": int(self.score_of(row) > 1 / (1 + np.exp(1.7 * d))),
            }
        return [row | {"pd": self.score_of(row)} for row in fault(rows)]

    def score_of(self, row):
        odds = (700 - (row["bureau"] or 700)) / 55 + 0.4 * row["arrears"] + (row["debt"] - 9_000) / 5_000
        return round(1 / (1 + np.exp(self.good_odds - odds + (row["income"] - 50_000) / 30_000)), 6)

    def days(self, first, last, *fault):
        for offset in range(first, last + 1):
            self.send(self.rows(600, day(offset), *fault))
            self.score(day(offset))

    def investigate(self, first, last, *options):
        command = [
            "investigate",
            str(self.file),
            "--date",
            str(day(first)),
            "--until",
            str(day(last)),
            *options,
        ]
        done = CliRunner().invoke(build_app(), command, catch_exceptions=False)
        return json.loads(done.stdout) if options else done.stdout


def setting(where=lambda row: True, **values):
    return lambda rows: [row | values if where(row) else row for row in rows]


def wrong_join(rows):
    return [
        row | {name: rows[place - 1][name] for name in ("bureau", "arrears")}
        for place, row in enumerate(rows)
    ]


@pytest.fixture
def book(tmp_path):
    return Bureau(tmp_path)


def test_a_blank_for_brokers_stops_brokers_alone_until_it_spreads(each_database, book):
    book.days(0, 1)
    book.days(2, 3, setting(lambda row: row["region"] == "broker", bureau=""))
    (alarm,) = deliver(book.monitor).printed
    assert f"bureau has gone blank in segment “broker”, since {day(2)}." in alarm
    assert "bureau: missing in 100% of decisions" in alarm
    stopped = "SELECT DISTINCT segment FROM evidence WHERE reason = 'drift_alarm' ORDER BY segment"
    assert query(stopped) == [("broker",)]
    with reading() as connection:
        assert latest_investigation(connection, "cards", book.status().bundle)["headline"] in alarm
    found = book.investigate(0, 3, "--json")
    assert (found["fields"][0]["name"], found["segments"], found["start"]) == (
        "bureau",
        ["broker"],
        str(day(2)),
    )

    book.days(4, 4, setting(bureau=""))
    assert query(stopped) == [("broker",), ("direct",)]
    assert "every decision is routed BLOCK" in deliver(book.monitor).printed[0]


def test_a_wrong_join_alarms_as_a_feed_fault_and_names_its_fields(book):
    book.days(0, 1)
    book.days(2, 3, wrong_join)
    (alarm,) = deliver(book.monitor).printed
    assert f"bureau, arrears have been joined to the wrong person, since {day(2)}" in alarm
    assert json.loads(scalar("SELECT details FROM audit_log WHERE action = 'suspend'"))["feed_fault"]
    assert {field["name"] for field in book.investigate(3, 3, "--json")["fields"]} == {"bureau", "arrears"}
    assert "No field differs" in book.investigate(0, 1)


def test_a_field_that_the_score_ignores_warns_the_same_day_and_blocks_nothing(book):
    book.days(0, 0, setting(age=""))
    (warning,) = deliver(book.monitor).printed
    assert "[warning] cards: The feed looks broken in age" in warning
    book.days(1, 3, setting(age=""))
    assert (book.status().guarantee, deliver(book.monitor).printed) == ("active", [])
    assert scalar("SELECT count(*) FROM evidence WHERE route = 'BLOCK'") < 0.005 * 2_400
    assert "The score hardly uses it" in book.investigate(3, 3)


def test_a_fault_outside_any_segment_is_found_by_a_rule(book):
    book.days(0, 0, setting(lambda row: row["product"] == "loan" and row["age"] > 42, bureau=""))
    assert set(book.investigate(0, 0, "--json")["rule"]) == {"product is “loan”", "age is above 42"}


def test_riskier_applicants_are_no_feed_fault_and_their_cost_is_the_records_own(book):
    book.days(0, 2, lambda rows: [row for row in rows if row["debt"] > 10_000])
    assert not json.loads(scalar("SELECT details FROM audit_log WHERE action = 'suspend'"))["feed_fault"]
    found = book.investigate(0, 2, "--json")
    assert found["fields"][0]["name"] == "debt"
    before, now = np.mean([row["pd"] for row in book.calibration]), scalar("SELECT avg(score) FROM evidence")
    assert found["cost"]["mean_pd"] == pytest.approx({"reference": before, "now": now}, abs=1e-5)
    chances = [
        high / (1 - low + high) for low, high in query("SELECT bracket_low, bracket_high FROM evidence")
    ]
    assert found["cost"]["expected_default_rate"]["now"] == pytest.approx(np.mean(chances), abs=1e-5)


def test_erased_and_voided_decisions_are_left_out(book):
    book.send(rows := book.rows(3, day(0)))
    book.score(day(0))
    erase(book.monitor, [row["id"] for row in rows], "ana", "they asked")
    assert "Only 0 decisions with stored inputs" in book.investigate(0, 0)
    book.days(1, 1)
    book.days(2, 2, setting(bureau=700))
    assert "bureau has collapsed to one value" in book.investigate(1, 2)
    interventions.void(book.monitor, 3, "ana", "a bad export")
    assert book.investigate(1, 2, "--json")["fields"] == []


def test_a_warning_gives_the_share_in_the_segment_that_has_the_fault(book):
    book.days(0, 0, setting(lambda row: row["region"] == "broker", age=""))
    (warning,) = deliver(book.monitor).printed
    assert "age has gone blank in segment “broker”" in warning
    assert "age: missing in 100% of decisions" in warning


def somewhat_riskier(rows):
    """Leaves out much of the safer half. Where few default, that costs coverage long before it alarms."""
    return [row for place, row in enumerate(rows) if row["bureau"] < 700 or place % 9 < 4]


def test_a_loss_of_coverage_ends_the_guarantee_blocks_nothing_and_lifts(each_database, tmp_path):
    book = Bureau(tmp_path, good_odds=4.6)
    book.days(0, 1)
    book.days(2, 7, somewhat_riskier)
    (warning,) = deliver(book.monitor).printed
    assert "[warning] cards: The scores have cost coverage" in warning and f"since {day(2)}" in warning
    assert (book.status().guarantee, book.status().drift) == ("none", "WATCH")
    last = f"SELECT DISTINCT guarantee FROM evidence WHERE decision_date = '{day(7)}'"
    assert query(last) == [("none",)]
    assert scalar("SELECT count(*) FROM evidence WHERE reason IN ('drift_alarm', 'coverage_loss')") == 0
    book.days(8, 14)
    assert book.status().guarantee == "active"
    assert "The guarantee is back" in deliver(book.monitor).printed[-1]
    assert verify(book.monitor, replay=True).findings == []


def test_a_loss_of_coverage_ends_with_a_void_and_gives_way_to_an_alarm(tmp_path):
    book = Bureau(tmp_path, good_odds=4.6)
    book.days(0, 9, somewhat_riskier)
    assert book.status().guarantee == "none"
    assert scalar("SELECT count(*) FROM alerts WHERE title LIKE 'The scores have cost%'") == 1
    interventions.void(book.monitor, interventions.DaySpan(day(0), day(9)), "ana", "a test file")
    assert book.status().guarantee == "active"
    book.days(10, 19, somewhat_riskier)
    assert book.status().guarantee == "none"
    book.days(20, 20, setting(bureau=""))
    with reading() as connection:
        assert load_state(connection, "cards").scopes(book.status().bundle) == {"drift_alarm": ()}
    assert verify(book.monitor, replay=True).findings == []


def test_the_state_is_stored_every_tenth_step_and_the_test_goes_on_from_it(book):
    for offset in range(12):
        book.send(book.rows(20, day(offset)))
        book.score(day(offset))
    steps = query("SELECT decisions, length(state) > 0 FROM drift_steps ORDER BY step_id")
    assert steps == [(20 * number, number == 10) for number in range(1, 13)]
    assert verify(book.monitor, replay=True).findings == []


@pytest.mark.parametrize("until", [date(1970, 1, 1), date.today() + timedelta(400)])
def test_a_waiver_with_a_slip_in_its_year_is_refused(book, until):
    with pytest.raises(ReliaxError, match="check the year"):
        interventions.waive(book.monitor, None, until, "ana", "a campaign")


def test_an_alarm_is_still_told_once_the_calibration_rows_are_erased(book):
    erase(book.monitor, [row["id"] for row in book.calibration], "ana", "they asked")
    book.days(0, 0, setting(bureau=""))
    assert "The calibration rows are erased" in deliver(book.monitor).printed[-1]
