"""Every row is accounted for, and running anything twice changes nothing."""

import json
import shutil

import pytest

from tests.lender import day, query, scalar, write_csv
from tests.scoring.snapshot import snapshot

pytestmark = pytest.mark.usefixtures("each_database")


def counts(result):
    return result.sealed.stored, result.sealed.quarantined, result.sealed.already_stored + result.unread


def test_rows_read_are_stored_quarantined_or_already_there(lender):
    lender.calibrate()
    rows = lender.applicants(100, day(0))
    rows[0]["pd"], rows[1]["pd"], rows[2]["income"], rows[3]["id"] = "", 1.5, "lots", ""
    rows[4]["at"], rows[5]["debt"] = "soon", "inf"
    lender.send([*rows, rows[50], rows[51] | {"age": 99}], "monday")

    assert counts(lender.score(day(0))) == (93, 8, 1)
    assert query("SELECT rows_read, stored, quarantined, already_stored FROM batches") == [(102, 93, 8, 1)]
    assert scalar("SELECT count(*) FROM evidence") == 93
    held = {row.source_row: row for row in query("SELECT * FROM quarantine")}
    assert sorted(held) == [2, 3, 4, 5, 6, 7, 53, 103]
    assert {row.source_file for row in held.values()} == {"decisions/monday.csv"}
    assert "income" in held[4].reason
    assert json.loads(held[4].raw_values)["income"] == "lots"
    assert all("conflict" in held[row].reason for row in (53, 103))


def test_an_unusual_but_valid_value_is_for_the_input_check(lender):
    lender.calibrate()
    rows = lender.applicants(50, day(0))
    rows[0]["income"], rows[1]["product"], rows[2]["age"] = -5e9, "yacht", ""
    lender.send(rows)
    assert counts(lender.score(day(0))) == (50, 0, 0)
    flagged = query("SELECT route, input_p_value FROM evidence ORDER BY decision_id LIMIT 3")
    assert all(route != "ALLOW" and p_value < 0.01 for route, p_value in flagged)


def test_a_rerun_and_the_same_file_under_another_name_change_nothing(lender):
    lender.calibrate()
    rows = lender.applicants(100, day(0))
    rows[0]["pd"], rows[1]["id"], rows[2]["at"] = "?", "", ""
    file = lender.send([*rows, rows[9] | {"debt": 1}], "first")
    lender.score(day(0))
    before = snapshot(everything=True)

    lender.calibrate(lender.calibration[::-1])
    assert counts(lender.score(day(0)))[:2] == (0, 0)
    shutil.copy(file, file.with_name("second.csv"))
    assert counts(lender.score(day(0)))[:2] == (0, 0)
    assert snapshot(everything=True) == before


def test_a_stored_id_with_other_content_is_a_conflict(lender):
    lender.calibrate()
    rows = lender.live(day(0), 20)
    before = snapshot()["evidence"]
    changes = [{"pd": 0.5}, {"income": 1}, {"product": ""}, {"at": f"{day(0)} 23:00:00"}, {}]
    lender.send([row | change for row, change in zip(rows, changes, strict=False)], "again")
    assert counts(lender.score(day(0)))[:2] == (0, 4)
    assert snapshot()["evidence"] == before


def test_a_column_added_to_the_monitor_does_not_turn_old_rows_into_conflicts(lender):
    lender.calibrate()
    rows = lender.live(day(0), 20)
    lender.configure(decisions={"segment": "region"}, audit=["version"])
    lender.send(rows, "again")
    assert counts(lender.score(day(0)))[:2] == (0, 0)


def test_late_rows_join_a_later_batch_and_other_days_wait_for_their_own(lender):
    lender.calibrate()
    lender.live(day(0), 30)
    late, early = lender.applicants(5, day(0), prefix="late"), lender.applicants(7, day(3))
    lender.send([*lender.applicants(10, day(2)), *late, *early, *lender.applicants(9, day(1))])

    result = lender.score(day(2))
    assert counts(result) == (15, 0, 0)
    assert f"--date {day(1)}" in result.notes[0]
    assert scalar("SELECT min(batch) FROM evidence WHERE decision_id LIKE 'late%'") == 2
    assert [counts(lender.score(day(offset)))[0] for offset in (1, 3)] == [9, 7]


def test_a_growing_file_gives_only_its_new_rows(lender):
    lender.calibrate()
    rows = []
    for offset in range(3):
        rows += lender.applicants(10, day(offset))
        lender.send(rows, "all")
        assert counts(lender.score(day(offset)))[:2] == (10, 0)


def test_a_days_run_does_not_open_the_files_that_it_has_read(lender, monkeypatch):
    from reliax.feeds import spool
    from reliax.scoring import intake

    lender.calibrate()
    lender.live(day(0), 10)
    opened = set()
    for module, name in ((spool, "read_decisions"), (intake, "decision_days")):
        reader = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda m, source, real=reader: opened.add(source.name) or real(m, source)
        )
    lender.live(day(1), 10)
    assert opened == {f"decisions/{day(1)}.csv"}


def test_two_monitors_keep_the_same_ids_apart(lender, tmp_path):
    other = type(lender)(tmp_path / "other", seed=1, name="loans")
    for each in (lender, other):
        each.calibrate(100)
        each.live(day(0), 20)
    assert query("SELECT monitor, count(*) FROM evidence GROUP BY 1 ORDER BY 1") == [
        ("cards", 20),
        ("loans", 20),
    ]


@pytest.mark.parametrize("resend", ["over the file", "beside it", "before the void"])
def test_a_voided_batch_stays_on_the_record_and_its_resend_is_the_next_revision(lender, resend):
    from reliax.scoring.interventions import void

    lender.calibrate()
    right = lender.applicants(40, day(0))
    lender.send([row | {"income": 1.0} for row in right[:2]] + right[2:])
    lender.score(day(0))
    if resend == "before the void":
        lender.send(right, "resend")
        assert counts(lender.score(day(0)))[:2] == (0, 2)
    void(lender.monitor, 1, "risk-lead", "wrong unit")
    assert scalar("SELECT count(*) FROM evidence") == 0
    if resend != "before the void":
        lender.send(right, "resend" if resend == "beside it" else None)

    assert counts(lender.score(day(0)))[:2] == (40, 0)
    assert query("SELECT revision, count(*) FROM evidence GROUP BY 1") == [(2, 40)]
    assert scalar("SELECT count(*) FROM evidence_history WHERE voided") == 40
    assert lender.status().bundles[0].decisions_tested == 40


def test_voided_rows_that_come_back_unchanged_stay_void(lender):
    from reliax.scoring.interventions import void

    lender.calibrate()
    rows = lender.live(day(0), 20)
    void(lender.monitor, day(0), "risk-lead", "test applications")
    write_csv(lender.folder / "decisions" / f"{day(0)}.csv", rows + lender.applicants(10, day(1)))
    assert counts(lender.score(day(1))) == (10, 0, 20)
    assert "batch 1 is void" in lender.score(day(0)).notes[0]
    lender.live(day(0), 20)
    assert lender.score(day(0)).notes == ()
