"""An account that comes back counts once in a label horizon."""

import re
from collections import defaultdict
from datetime import date
from itertools import pairwise

import numpy as np
import pyarrow as pa

from reliax.audit.verify import verify
from reliax.drift.weekly import check_week
from reliax.outcomes.check import check_outcomes
from reliax.scoring import daily, interventions
from tests.lender import Lender, day, query, scalar, write_csv
from tests.ranker.book import Book


def counted_days():
    days = defaultdict(list)
    for (name,) in query("SELECT decision_id FROM evidence WHERE counted ORDER BY decision_date"):
        account, _, on = name.rpartition("@")
        days[account].append(date.fromisoformat(on))
    return days


def gaps():
    return {(b - a).days for days in counted_days().values() for a, b in pairwise(days)}


def test_a_fixed_book_counts_once_a_horizon_with_some_accounts_every_day(tmp_path, each_database):
    book = Book(tmp_path, horizon=3)
    book.go_live()
    accounts = book.accounts(90, "a")
    book.every_day(day(0), 4, accounts)
    book.every_day(day(4), 2, [*accounts, *book.accounts(5, "new")])
    counted = counted_days()
    assert all(len(counted[row["id"]]) == 2 for row in accounts)
    assert gaps() == {3}
    assert {on for days in counted.values() for on in days} == {day(offset) for offset in range(6)}
    assert counted["new0"] == [day(4)]
    assert book.status().bundles[0].decisions_tested == 2 * 90 + 5
    assert verify(book.monitor, replay=True).findings == []


def test_days_out_of_order_and_a_run_beside_another_never_count_an_account_twice(book, monkeypatch):
    book.go_live()
    book.every_day(day(0), 1, book.accounts(30, "first"))
    accounts = book.accounts(40, "a")
    for offset in (2, 5, 7):
        book.send_on(day(offset), accounts)
    check = daily.check_mostly_sound

    def overtaken(plan, tallies):
        monkeypatch.setattr(daily, "check_mostly_sound", check)
        book.score(day(7))

    monkeypatch.setattr(daily, "check_mostly_sound", overtaken)
    book.score(day(5))
    book.score(day(2))
    assert all(counted_days()[row["id"]] == [day(7)] for row in accounts)

    interventions.void(book.monitor, day(7), "risk-lead", "a bad export")
    book.every_day(day(8), 1, accounts)
    assert all(counted_days()[row["id"]] == [day(8)] for row in accounts)


def test_one_unlucky_sample_resent_daily_proves_nothing_though_as_fresh_rows_it_would(tmp_path):
    book = Book(tmp_path / "ranked", horizon=30)
    book.go_live()
    # Three of 25 are far out, and four defaulted against the odds. So few accounts prove nothing.
    accounts = book.accounts(25, "a")
    for row in accounts[:3]:
        row["income"] = 5_900
    for row in accounts[3:8]:
        row |= {"arrears": 15, "bad": int(row["id"] < "a7")}
    sent = [row | {"at": str(day(offset))} for offset in range(20) for row in accounts]
    book.send(sent)
    book.score(day(0), day(19))
    book.report("all", sent)
    [checked] = check_outcomes(book.monitor, day(50)).horizons
    assert book.status().bundles[0].decisions_tested == checked.due == checked.arrived == len(counted_days())
    assert 0 < checked.due <= 25
    assert (book.status().drift, checked.verdict, book.status().guarantee) == ("OK", "held", "active")

    def as_decisions(rows):
        scores = book.ranker.ranker.score(pa.Table.from_pylist(rows)).probability
        return [row | {"id": row["id"] + row["at"], "pd": p} for row, p in zip(rows, scores, strict=True)]

    fields = {"numeric": ["arrears", "income"], "categorical": ["product"]}
    naive = Lender(tmp_path / "naive", name="naive", features=fields, outcomes={"horizons": [30]})
    naive.calibrate(as_decisions(book.calibration))
    naive.send([row | {"at": str(day(0))} for row in as_decisions(sent)])
    naive.score(day(0))
    write_csv(naive.folder / "outcomes" / "all.csv", [row | {"days": 30} for row in as_decisions(sent)])
    assert (naive.status().drift, check_outcomes(naive.monitor, day(50)).horizons[0].verdict) == (
        "ALARM",
        "breach",
    )


def test_a_shift_in_the_same_accounts_alarms_within_days_and_shows_in_the_weekly_psi(book):
    book.go_live()
    book.every_day(day(0), 3, book.accounts(600, "a"))
    quiet = check_week(book.monitor, day(2))
    assert (book.status().drift, quiet.moved) == ("OK", [])
    # Three days of the same accounts are still 600 accounts.
    assert {field.decisions for field in quiet.week.fields} == {600}

    shifted = book.accounts(600, "a", shift=1.5)
    book.every_day(day(3), 4, shifted)
    assert (book.status().drift, book.status().guarantee) == ("ALARM", "suspended")
    assert {row[0] for row in book.queue(day(6), "route")} == {"BLOCK"}
    [alert] = query("SELECT * FROM alerts WHERE topic LIKE 'drift:%'")
    assert 0 < int(re.search(r"Of the (\d+) accounts counted", str(alert._asdict()))[1]) < 600
    week = check_week(book.monitor, day(6))
    assert {"arrears", "raw score against development"} <= set(week.moved)

    ranker = book.ranker.ranker
    raw = ranker.score(pa.Table.from_pylist(shifted)).raw
    counts = np.bincount([sum(score > edge for edge in ranker.score_bins.edges) for score in raw])
    [stored] = (f for f in week.week.fields if "development" in f.field)
    assert (stored.bins["counts"], stored.bins["reference"]) == (
        counts.tolist(),
        list(ranker.score_bins.counts),
    )
    assert (
        scalar("SELECT psi FROM psi_checks WHERE field LIKE '%development' ORDER BY check_date DESC") > 0.25
    )


def test_a_true_rise_in_defaults_is_still_a_breach(tmp_path):
    book = Book(tmp_path, horizon=2)
    book.go_live()
    accounts = book.accounts(800, "a", odds=4)
    book.every_day(day(0), 2, accounts)
    book.report("all", [row | {"at": str(day(offset))} for offset in (0, 1) for row in accounts])
    [checked] = check_outcomes(book.monitor, day(3)).horizons
    assert (checked.due, checked.arrived, checked.verdict) == (800, 800, "breach")


def test_snapshots_of_an_account_label_each_of_its_records_from_its_own_date(tmp_path, each_database):
    book = Book(tmp_path, horizon=2)
    snapshots = {"scored_on": None, "as_of": "on", "days_past_due": "late", "bad_from": {2: 30}}
    book.configure(outcomes=snapshots)
    book.go_live()
    book.every_day(day(0), 1, book.accounts(4, "first"))
    accounts = book.accounts(10, "a")
    for offset in (1, 5):
        book.every_day(day(offset), 1, accounts)

    def checked_after(offset, late):
        rows = [{"id": row["id"], "on": day(offset), "late": 31 * (row["id"] in late)} for row in accounts]
        write_csv(book.folder / "outcomes" / f"{day(offset)}.csv", rows)
        return check_outcomes(book.monitor, day(9)).horizons[0]

    assert checked_after(3, late={"a0", "a1"}).arrived == 10
    assert checked_after(7, late={"a2"}).arrived == 20
    bad = query("SELECT bad FROM outcome_cohorts WHERE arrived > 0 ORDER BY decision_date")
    assert bad == [(2,), (1,)]
