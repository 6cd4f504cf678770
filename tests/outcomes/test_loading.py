import os
import shutil

import numpy as np
import pyarrow as pa
import pytest

from reliax.audit.erasure import erase
from reliax.outcomes import judging, loading
from reliax.outcomes.loading import load_outcomes
from reliax.outcomes.loans import load_histories
from reliax.warehouse.database import reading
from tests.lender import day, query, run_cli, scalar
from tests.outcomes.book import SNAPSHOTS, Book, said


def load(book, offset=100):
    return load_outcomes(book.monitor, day(offset)).counts


def labels(book, ids, horizon=90, offset=200):
    with reading() as connection:
        days = np.full(len(ids), np.datetime64(day(0)))
        return (
            load_histories(connection, book.monitor, pa.array(list(ids)), days, day(offset))
            .labels(horizon)
            .tolist()
        )


def test_every_row_is_accounted_for(book, each_database):
    sound = [("007", 90, 0), ("7", 90, 1), ("7", 90, 1), ("1234567890123456789", 90, 0)]
    book.send_labels("a", [*sound, ("open", 90, ""), ("both", 90, 0), ("both", 90, 1), ("odd", "soon", 0)])
    counts = load(book)
    assert (counts.stored, counts.already_stored, counts.blank, counts.rejected) == (3, 1, 1, 3)
    assert scalar("SELECT rows_read FROM outcome_loads") == 8
    assert labels(book, ["007", "7", "1234567890123456789", "open", "both", "odd"]) == [0, 1, 0, -1, -1, -1]
    rejected = query("SELECT decision_id, source_row, reason FROM rejected_outcomes ORDER BY source_row")
    assert [(row.decision_id, row.source_row) for row in rejected] == [("both", 7), ("both", 8), ("odd", 9)]
    assert "two values" in rejected[0].reason
    assert "'days'" in rejected[2].reason
    assert scalar("SELECT count(*) FROM quarantine") == 0


def test_resends_add_nothing(book, each_database):
    rows = [("a", 90, 0), ("b", 90, 1), ("c", "soon", 0)]
    first = book.send_labels("first", rows)
    assert load(book).stored == 2
    shutil.copy(first, first.with_name("copy.csv"))
    book.send_labels("cumulative", [*rows, ("d", 90, 0)])
    counts = load(book)
    assert (counts.stored, counts.rejected, counts.already_stored) == (1, 0, 6)
    assert scalar("SELECT count(*) FROM outcomes") == 3
    assert scalar("SELECT count(*) FROM rejected_outcomes") == 1


def test_an_unchanged_file_is_not_read_again(book):
    book.send_labels("a", [("a", 90, 0)])
    assert load(book).rows_read == 1
    assert load(book).rows_read == 0


def test_an_old_file_never_undoes_a_restatement(book, each_database):
    old = book.send_labels("old", [("a", 90, 1), ("b", 90, 0)])
    load(book)
    book.send_labels("correction", [("a", 90, 0)])
    assert load(book).stored == 1
    old.touch()
    shutil.copy(old, old.with_name("old-again.csv"))
    assert load(book).stored == 0
    book.send_labels("old", [("a", 90, 1), ("b", 90, 0), ("c", 90, 0)])
    assert load(book).stored == 1
    assert labels(book, "abc") == [0, 0, 0]
    assert scalar("SELECT count(*) FROM outcomes WHERE decision_id = 'a'") == 2


@pytest.mark.parametrize("names", ["aaa", "abc"])
def test_a_label_can_be_restated_back(book, names):
    for sent, (name, label) in enumerate(zip(names, (0, 1, 0), strict=True)):
        book.send_labels(name, [("a", 90, label)] + [("b", 90, 0)] * (sent + 1))
        load(book)
        assert labels(book, "a") == [label]


def test_a_row_appended_to_a_growing_file_restates_the_earlier_one(book):
    book.configure(outcomes={"bad_value": "1"})
    book.send_labels("all", [("a", 90, 1)])
    load(book)
    for more in ([], [("b", 90, 0)]):
        book.send_labels("all", [("a", 90, 1), ("a", 90, 0), *more])
        assert load(book).rejected == 0
        assert labels(book, "a") == [0]


@pytest.mark.parametrize(
    ("older", "newer", "newer_age"),
    [("outcomes", "corrections", 10), ("a", "b", 100), ("2025-09-01", "2025-09-02", 1_000)],
)
def test_files_found_together_load_by_the_dates_in_their_names_or_else_their_times(
    book, older, newer, newer_age
):
    for name, label, age in ((older, 1, 100), (newer, 0, newer_age)):
        os.utime(book.send_labels(name, [("a", 90, label)]), (1_700_000_000 - age,) * 2)
    load(book)
    assert labels(book, "a") == [0]


def test_a_file_larger_than_one_piece_loads_the_same(book, monkeypatch):
    monkeypatch.setattr(loading, "IDS_PER_QUERY", 4)
    rows = [(name, days, 0) for name in "abcde" for days in (30, 60, 90)]
    book.send_labels("a", [*rows, ("b", 30, 1)])
    counts = load(book)
    assert (counts.stored, counts.rejected) == (14, 2)


def test_a_failure_part_way_leaves_nothing_and_a_rerun_takes_it_all(book, each_database, monkeypatch):
    book.send_labels("a", [("a", 90, 0)])
    book.send_labels("b", [("b", 90, 1)])
    finish, calls = loading.audit_log.append, iter([False, True])

    def fail_second(*arguments):
        finish(*arguments)
        if next(calls, False):
            raise KeyboardInterrupt

    monkeypatch.setattr(loading.audit_log, "append", fail_second)
    with pytest.raises(KeyboardInterrupt):
        load(book)
    assert scalar("SELECT count(*) FROM outcomes") == 0
    assert load(book).stored == 2


def test_a_broken_file_is_refused_with_one_alert_and_the_rest_is_checked(book):
    book.calibrate(300)
    book.report(book.days(0, 1, 50), "sound")
    broken = book.folder / "outcomes" / "broken.csv"
    broken.write_text("id,days,verdict\na,90,0\n")
    ran = run_cli("outcomes", book.file, "--date", day(90))
    assert ran.returncode == 1
    assert "broken.csv" in ran.stderr
    assert "outcomes.label" in ran.stderr
    assert "Traceback" not in ran.stderr
    assert scalar("SELECT arrived FROM outcome_checks WHERE horizon_days = 90") == 50
    assert book.check(91).refused
    broken.unlink()
    assert not book.check(92).refused
    assert said("outcomes_feed") == ["raised", "recovered"]


def test_a_last_number_that_was_half_written_gives_way_to_the_whole_one(tmp_path):
    book = Book(tmp_path, outcomes=SNAPSHOTS)
    july = tmp_path / "outcomes" / "july.csv"
    july.write_text(f"id,on,closed,dpd\na,{day(60)},0,3")
    os.utime(july, (1_700_000_000,) * 2)
    load(book)
    july.write_text(f"{july.read_text()}5\n")
    assert load(book).stored == 1
    assert labels(book, "a", 60) == [1]


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    "names", [("2025-09-01", "2025-09-02", "2025-09-03"), ("202509", "202510", "202511")]
)
def test_dated_files_that_say_bad_good_bad_end_bad(book, names, together):
    for name, label in zip(names, (1, 0, 1), strict=True):
        path = book.send_labels(name, [("a", 90, label), ("b", 90, 0)])
        if not together:
            load(book)
    load(book)
    assert labels(book, "a") == [1]
    shutil.copy(path.with_stem(names[1]), path.with_stem(f"{names[1]} copy"))
    assert load(book).stored == 0


def test_a_dated_file_that_comes_late_does_not_undo_a_later_one(book):
    book.send_labels("2025-09-02", [("a", 90, 0)])
    load(book)
    book.send_labels("2025-09-01", [("a", 90, 1), ("b", 90, 1)])
    load(book)
    assert labels(book, "ab") == [0, 1]


def test_snapshots_with_impossible_dates_are_rejected(tmp_path):
    book = Book(tmp_path, outcomes=SNAPSHOTS)
    dates = [day(30), day(60), day(90), "1970-01-01", "2142-01-31"]
    book.send_snapshots("a", [("a", on, 0, 0) for on in dates])
    counts = load(book)
    assert (counts.stored, counts.rejected) == (3, 2)


def test_a_file_of_mostly_bad_rows_is_refused_whole(book):
    book.send_labels("a", [("a", 90, 0), ("b", "x", 0), ("c", "x", 1)])
    [refusal] = load_outcomes(book.monitor, day(100)).refused
    assert "2 of its 3 rows" in refusal
    assert scalar("SELECT count(*) FROM outcomes") == 0


def test_a_label_is_unknown_until_the_decision_is_old_enough(book):
    book.send_labels("a", [("a", 90, 1), ("b", 90, 0)])
    load(book)
    assert labels(book, "a", offset=89) + labels(book, "a", offset=90) == [-1, 1]


def test_a_loan_that_closed_early_keeps_its_last_label(tmp_path):
    book = Book(tmp_path, outcomes={"closed": "closed"})
    rows = [("a", 30, 0, 1), ("b", 30, 1, 0), ("b", 60, "", 1), ("c", 30, 0, 0), ("d", 30, "", 1)]
    book.send_labels("a", rows)
    load(book)
    assert labels(book, "abcd") == [0, 1, -1, -1]


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([(30, 0, 0), (60, 0, 0), (90, 0, 0)], [0, 0, 0]),
        ([(30, 0, 0), (60, 30, 0), (90, 60, 0)], [0, 1, 1]),
        ([(30, 29, 0), (60, 59, 0), (90, 59, 0)], [0, 1, 0]),
        ([(70, 60, 0), (100, 0, 0)], [0, 1, 1]),  # cured, but it had gone bad
        ([(45, 30, 0), (105, 70, 0)], [0, 1, 0]),  # it reached each mark just after the horizon
        ([(30, 0, 0), (89, 0, 0)], [0, 0, -1]),
        ([(20, 0, 1)], [0, 0, 0]),
        ([(60, 40, 0), (65, "", 1)], [0, 1, 0]),  # closed before it was 60 days late
        ([(30, 30, 0), (40, 0, 1)], [1, 1, 0]),  # paid off
        ([(90, "", 0)], [-1, -1, -1]),
        ([(-5, 90, 0), (90, 0, 0)], [0, 0, 0]),
        ([(190, 0, 0)], [-1, -1, -1]),
        ([(30, 0, 0), (201, 200, 0)], [0, -1, -1]),  # after the date of the check
    ],
)
def test_snapshots_give_each_horizon_its_label(tmp_path, history, expected):
    book = Book(tmp_path, outcomes=SNAPSHOTS | {"bad_from": {30: 30, 60: 30, 90: 60}})
    book.send_snapshots("a", [("a", day(age), arrears, closed) for age, arrears, closed in history])
    load(book)
    assert [labels(book, "a", horizon)[0] for horizon in (30, 60, 90)] == expected


def test_only_bad_labels_that_are_taken_back_later_count_as_a_habit(book, each_database):
    book.send_labels("a", [(n, 90, int(n < 10)) for n in range(100)])
    book.send_labels("b", [(0, 90, 0)])
    load(book, 100)
    book.send_labels("c", [(1, 90, 0), (2, 90, 0), (50, 90, 1)])
    load(book, 110)
    with reading() as connection:
        habits = [judging.restating(connection, "cards", day(on)) for on in (109, 110, 201)]
    assert [(habit.share, habit.days) for habit in habits] == [(0, 0), (0.02, 10), (0, 0)]


def test_a_rejected_outcome_that_comes_after_an_erasure_keeps_no_values(book):
    book.calibrate(300)
    gone, kept, *others = (row["id"] for row in book.days(0, 1, 10))
    assert run_cli("erase", book.file, gone, "--by", "dpo", "--reason", "asked").returncode == 0
    book.send_labels("a", [(gone, "soon", 0), (kept, "soon", 0), *((name, 90, 0) for name in others)])
    load(book)
    assert query("SELECT decision_id FROM rejected_outcomes WHERE raw_values IS NOT NULL") == [(kept,)]


def test_no_digest_of_a_rejected_row_outlives_its_values(book, each_database):
    book.calibrate(300)
    gone, *others = (row["id"] for row in book.days(0, 1, 10))
    rows = [(gone, "soon", 0), *((name, 90, 0) for name in others)]
    book.send_labels("a", rows)
    load(book)
    digest = scalar("SELECT fingerprint FROM rejected_outcomes")
    erase(book.monitor, [gone], "dpo", "asked")
    for name in "bc":
        book.send_labels(name, [*rows, (name, 90, 0)])
        load(book)
    held = query("SELECT fingerprint, raw_values FROM rejected_outcomes")
    assert [(row.fingerprint == digest, row.raw_values) for row in held] == [(False, None)] * 2
