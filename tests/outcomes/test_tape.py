from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reliax.errors import FeedError
from reliax.feeds.decisions import read_calibration
from reliax.feeds.sources import file_source
from reliax.methods.labels import Reports, from_snapshots
from reliax.outcomes.calibration import with_outcomes
from reliax.outcomes.check import has_news
from reliax.outcomes.loading import load_outcomes
from reliax.outcomes.loans import load_histories, read_loans
from reliax.outcomes.verify import replay_outcomes, verify_outcomes
from reliax.recalibration.simulate import Choices, simulate
from reliax.warehouse.database import reading, stored_schema
from tests.lender import query, run_cli, scalar, write_csv
from tests.outcomes.book import decided, said
from tests.outcomes.tape import DEFAULTING, TapeBook, month_end


def calibrated(folder, **settings):
    """On a file with labels, of loans that are not on the tape."""
    book = TapeBook(folder, **settings)
    book.configure(outcomes={"label": "bad"})
    book.calibrate(book.applicants(600, date(2020, 1, 15), odds=0.3))
    return book


def followed(book, loans, months):
    book.decide(loans)
    for month in range(months):
        book.send_tape(month)


def test_a_book_whose_loans_leave_the_tape_is_complete_and_equals_a_recount(tmp_path, each_database):
    book = calibrated(tmp_path)
    for month in range(15):
        if month < 3:
            book.decide(book.lend(month, 150))
        book.send_tape(month)
        if month % 4 == 0:
            book.check_after(month)
    result = book.check_after(14, days=20)
    assert sum(len(loan["statuses"]) < 12 and not loan["bad"] for loan in book.loans) > 50
    final = result.horizons[-1]
    assert (final.due, final.arrived, final.verdict) == (450, 450, "held")
    assert final.default_rate == np.mean([loan["bad"] for loan in book.loans])
    assert not said("outcomes")
    assert scalar("SELECT loans FROM validation_figures WHERE horizon_days = 365 ORDER BY 1 DESC") == 450

    january = book.loans[:150]
    stored = query("SELECT * FROM vintage_curves WHERE vintage = '2022-01-01' ORDER BY 3, 4")
    curve = [row for row in stored if row.check_date == stored[-1].check_date]
    assert len(stored) == 1 + 5 + 9 + 13
    assert [row.months_on_book for row in curve] == list(range(13))
    for row in curve:
        so_far = [loan["statuses"][: row.months_on_book + 1] for loan in january]
        ever = [sum(status in statuses for statuses in so_far) for status in DEFAULTING[:3]]
        gone = sum(len(loan["statuses"]) <= row.months_on_book and not loan["bad"] for loan in january)
        assert [row.loans, row.late_30, row.late_60, row.late_90, row.closed] == [150, *ever, gone]
    with reading() as connection:
        assert not [*verify_outcomes(connection, "cards"), *replay_outcomes(connection, book.monitor)]


@pytest.mark.parametrize("seed", range(2))
def test_after_any_run_of_mistakes_the_counts_equal_a_fresh_count(tmp_path, seed):
    book = calibrated(tmp_path, seed=seed, outcomes={"horizons": [30, 90], "bad_from": {30: 30, 90: 60}})
    unscored, random = [book.lend(month, 60, odds=2) for month in range(4)], book.random
    for _ in range(14):
        month = int(random.integers(0, 8))
        rows = book.tape(month)
        restated = [row | {"status": "Late 60"} if n % 9 == 0 else row for n, row in enumerate(rows)]
        book.send_tape(month, [rows, rows, rows[: len(rows) // 2], restated][random.integers(4)])
        if unscored and random.random() < 0.5:
            book.decide(unscored.pop(0))
        book.check_after(int(random.integers(0, 9)), int(random.integers(0, 25)))
        with reading() as connection:
            assert not [*verify_outcomes(connection, "cards"), *replay_outcomes(connection, book.monitor)]


def test_a_replay_checks_on_each_tapes_date_and_weekly_once_one_is_late(tmp_path):
    book = TapeBook(tmp_path)
    book.lend(0, 10)
    for month in range(2):
        book.send_tape(month)
    load_outcomes(book.monitor, month_end(0))
    checked = [date(2022, 1, 30)]
    for day in (checked[0] + timedelta(days) for days in range(1, 85)):
        checked += [day] * has_news(book.monitor, day, checked[-1])
    assert [f"{day:%m-%d}" for day in checked[1:]] == ["01-31", "02-28", "04-15", "04-22"]


def test_tapes_that_are_all_there_from_the_start_give_each_date_the_same_check(tmp_path, monkeypatch):
    checks = []
    for name, ahead in (("live", 0), ("replayed", 7)):
        monkeypatch.setenv("RELIAX_WAREHOUSE_URL", f"sqlite:///{tmp_path / name}.db")
        book = calibrated(tmp_path / name)
        followed(book, book.lend(0, 200), ahead)
        checks.append([])
        for month in range(7):
            if not ahead:
                book.send_tape(month)
            checks[-1].append(book.check_after(month, 20).horizons)
    assert checks[0] == checks[1]
    assert checks[0][-1][1].arrived == 200


@pytest.mark.parametrize(
    "cut", [lambda rows: rows[::2], lambda rows: rows[:-12]], ids=["half of the rows", "the last few"]
)
def test_a_tape_that_was_cut_short_closes_nothing_until_it_is_sent_whole(tmp_path, cut):
    book = calibrated(tmp_path, outcomes={"horizons": [90], "bad_from": {90: 90}})
    followed(book, book.lend(0, 300, odds=0), 3)
    book.send_tape(3, sent := cut(book.tape(3)))
    left_before = sum(len(loan["statuses"]) < 3 for loan in book.loans)
    result = book.check_after(3, days=40)
    assert (result.horizons[0].arrived, result.horizons[0].verdict) == (len(sent) + left_before, "overdue")
    assert result.short_tape.as_of == month_end(3)
    assert "cut short" in str(scalar("SELECT body FROM alerts WHERE topic = 'outcomes_overdue'"))
    book.send_tape(3)
    result = book.check_after(3, days=41)
    assert (result.horizons[0].arrived, result.short_tape) == (300, None)


def test_a_sale_of_half_the_book_closes_it_once_the_monitor_file_allows_that(tmp_path):
    book = calibrated(tmp_path, outcomes={"horizons": [90], "bad_from": {90: 90}})
    followed(book, book.lend(0, 200, odds=0), 3)
    book.send_tape(3, book.tape(3)[::2])
    assert book.check_after(3).horizons[0].arrived < 120
    book.configure(outcomes={"max_leaving": 0.6})
    [check] = book.check_after(3).horizons
    assert check.arrived + check.left_in_arrears == 200


@pytest.mark.parametrize(("setting", "due", "bad"), [("unknown", 97, 0), ("bad", 100, 3), ("good", 100, 0)])
def test_loans_that_leave_in_arrears_are_counted_and_never_overdue(tmp_path, setting, due, bad):
    book = calibrated(tmp_path, outcomes={"horizons": [90], "bad_from": {90: 90}, "left_in_arrears": setting})
    loans = book.lend(0, 100, odds=0)
    for place, loan in enumerate(loans):
        loan["statuses"] = ["Current", "Late 30"] if place in (5, 25, 45) else ["Current"] * 9
    followed(book, loans, 6)
    [check] = book.check_after(5).horizons
    assert (check.due, check.arrived, check.left_in_arrears) == (due, due, 3)
    assert check.default_rate == bad / due


def test_a_monthly_tape_needs_no_grace_days(tmp_path):
    book = calibrated(tmp_path, outcomes={"horizons": [90], "bad_from": {90: 30}})
    for month, on in ((0, 15), (1, 1)):
        book.decide(book.lend(month, 100, on=on))
    for month in range(4):
        book.send_tape(month)
    # February's loans reach 90 days on 2 May, so they wait for the tape of 31 May.
    verdicts = [book.check_after(3, days).horizons[0].verdict for days in (5, 40, 50)]
    assert verdicts == ["held", "held", "overdue"]
    shown = run_cli("outcomes", book.file, "--date", "2022-06-19").stdout
    assert "the oldest by 48 days" in shown


@pytest.mark.parametrize("decisions", [{"booked": "booked"}, {"decision": "decision"}])
def test_a_first_appearance_on_the_tape_books_a_loan(tmp_path, decisions):
    book = calibrated(tmp_path, decisions=decisions, outcomes={"horizons": [90], "bad_from": {90: 30}})
    loans = book.lend(0, 120)
    for place, loan in enumerate(loans):
        loan |= {"booked": 0, "decision": "approve"} | ({"statuses": []} if place % 3 == 0 else {})
    followed(book, loans, 6)
    [check] = book.check_after(5).horizons
    assert (check.due, check.arrived, check.population) == (80, 80, "booked loans")
    assert check.not_taken_up == (0 if "booked" in decisions else 40)


def test_a_tape_under_other_ids_is_announced_and_not_taken_for_approvals_that_lapsed(tmp_path):
    book = calibrated(tmp_path)
    book.decide(book.lend(0, 50))
    for month in range(4):
        book.send_tape(month, [row | {"id": f"7{row['id'][1:]}"} for row in book.tape(month)])
    assert "match no decision" in book.check_after(3).unmatched.words()
    assert said("outcomes_unmatched") == ["raised"]


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ([("Late 30", 35), ("Fully Paid", "")], [1, 0, 0]),  # an early indicator is no default
        ([("Current", 0), ("Charged Off", "")], [1, 1, 1]),
        ([("Current", 0), ("Current", 0), ("Current", 0), ("Current", 95), ("Fully Paid", 0)], [1, 1, 1]),
        ([("Current", ""), ("late 60", 0), ("", "")], [1, 1, -1]),
        ([("Fully Paid", "")], [0, 0, 0]),
    ],
)
def test_the_worse_of_a_status_and_the_days_past_due_counts(tmp_path, rows, labels):
    book = TapeBook(tmp_path, outcomes={"days_past_due": "dpd"})
    tape = [
        {"id": "a", "month_end": f"{month_end(month):%b-%Y}", "status": status, "dpd": arrears}
        for month, (status, arrears) in enumerate(rows)
    ]
    book.send_tape(0, tape)
    assert load_outcomes(book.monitor, month_end(20)).counts.stored == len(rows)
    with reading() as connection:
        days = np.array(["2022-01-15"], "datetime64[D]")
        histories = load_histories(connection, book.monitor, pa.array(["a"]), days, month_end(20))
    assert [histories.labels(horizon)[0] for horizon in (90, 180, 365)] == labels


def test_a_status_that_is_not_listed_refuses_the_tape_and_is_named(tmp_path):
    book = TapeBook(tmp_path)
    book.lend(0, 50)[7]["statuses"] = ["In Grace Period"]
    book.send_tape(0)
    [refusal] = load_outcomes(book.monitor, month_end(1)).refused
    assert "'In Grace Period'" in refusal and "`outcomes.statuses`" in refusal


@given(st.lists(st.integers(0, 1), min_size=15, max_size=15), st.integers(1, 30), st.sampled_from([30, 90]))
def test_a_label_from_month_ends_never_calls_a_sound_loan_bad(paid, first, bad_from):
    arrears = [0]
    for age in range(1, 451):
        arrears.append(0 if paid[(age - 1) // 30] and age % 30 == 0 else arrears[-1] + 1)
    ages = np.arange(first, 451, 30)
    never = np.zeros(len(ages), bool)
    reports = Reports(1, ages * 0, ages, np.array(arrears, float)[ages], never, never)
    [label] = from_snapshots(reports, 365, bad_from)
    worst = max(arrears[:366])
    assert label in ({0} if worst < bad_from else {1} if worst >= bad_from + 30 else {0, 1})


def test_a_tape_reads_no_loan_that_is_past_its_last_horizon(tmp_path, monkeypatch):
    book = calibrated(tmp_path, outcomes={"horizons": [90], "bad_from": {90: 30}})
    book.decide(book.lend(0, 60))
    book.decide(book.lend(4, 60))
    followed(book, young := book.lend(6, 60), 8)
    book.check_after(7)
    read = []

    def spy(connection, monitor, days, as_of):
        read.extend(days)
        return read_loans(connection, monitor, days, as_of)

    monkeypatch.setattr("reliax.outcomes.loans.read_loans", spy)
    book.send_tape(8)
    book.check_after(8)
    assert read == [decided(young[0])]


def labelled_by_the_tape(book, loans, month):
    file = write_csv(book.folder / "past.csv", [{k: v for k, v in r.items() if k != "bad"} for r in loans])
    rows = read_calibration(book.monitor, file_source(file))
    return with_outcomes(book.monitor, rows, file_source(file), month_end(month))["label"].to_pylist()


def test_calibration_takes_labels_only_for_loans_that_the_tape_followed_from_start_to_horizon(tmp_path):
    book = TapeBook(tmp_path)
    before, mature, young = book.lend(0, 60), book.lend(5, 200), book.lend(6, 200)
    for month in range(5, 18):
        book.send_tape(month)
    labels = labelled_by_the_tape(book, before + mature + young, 19)
    assert labels == [None] * 60 + [loan["bad"] for loan in mature] + [None] * 200
    with pytest.raises(FeedError, match="the tape runs from 2022-06-30 to 2023-06-30"):
        labelled_by_the_tape(book, young, 19)


def test_a_simulation_takes_its_labels_from_the_tape_and_stores_nothing(tmp_path):
    book = TapeBook(tmp_path)
    loans = book.lend(0, 300, odds=1)
    for month in range(13):
        book.send_tape(month)
    file = write_csv(tmp_path / "past.csv", [loan | {"statuses": ""} for loan in loans])
    [study] = simulate(book.monitor, file, Choices())
    assert (study.rows, study.default_rate) == (300, np.mean([loan["bad"] for loan in loans]))
    assert stored_schema() is None


def test_a_tape_alone_is_enough_to_calibrate_and_to_recalibrate(tmp_path):
    book = TapeBook(tmp_path, decisions={"booked": "booked"}, policy={"min_outcomes": 500})
    past = book.lend(0, 700)
    live = [book.lend(1, 150, on=on) for on in range(1, 21, 2)]
    for place, loan in enumerate(book.loans):
        loan |= {"booked": 0} | ({"statuses": []} if place % 10 == 0 else {})
    for month in range(15):
        book.send_tape(month)
    unlabelled = [{k: v for k, v in loan.items() if k not in ("bad", "statuses")} for loan in past]
    assert book.calibrate(unlabelled).bundle.labelled.labels.sum() == sum(
        loan["bad"] for loan in past if loan["statuses"]
    )
    for loans in live:
        book.decide(loans)
    assert [check.verdict for check in book.check_after(14).horizons] == ["held"] * 3
    ran = run_cli("recalibrate", book.file, "--date", "2023-04-05")
    assert "passed every gate" in ran.stdout
    lent = [loan for loans in live for loan in loans if loan["statuses"]]
    bad = sum(loan["bad"] for loan in lent)
    assert f"{bad} loans went bad and {len(lent) - bad:,} did not" in ran.stdout
