"""A broken batch is refused whole, and an empty day is told apart from a quiet one."""

import pytest

from tests.lender import day, query, run_cli, scalar

pytestmark = pytest.mark.usefixtures("each_database")

BREAKAGES = {
    "income": lambda row: {name: value for name, value in row.items() if name != "income"},
    "debt": lambda row: row | {"debt": "see notes"} if row["id"][-1] not in "01" else row,
    "pd": lambda row: row | {"pd": 300 + round(550 * row["pd"])},
}


def alerts():
    return [tuple(row) for row in query("SELECT topic, kind FROM alerts ORDER BY alert_id")]


@pytest.mark.parametrize("column", BREAKAGES)
def test_a_broken_day_is_refused_whole_until_it_is_mended(lender, column):
    lender.calibrate(100)
    rows = lender.applicants(60, day(0))
    lender.send(rows[50:], "sound")
    lender.send([BREAKAGES[column](row) for row in rows[:50]], "broken")
    for _ in range(2):
        result = lender.score(day(0))
        assert result.state == "refused"
        assert "broken.csv" in result.faults[0]
        assert column in result.faults[0]
    assert scalar("SELECT count(*) FROM evidence") + scalar("SELECT count(*) FROM quarantine") == 0

    lender.live(day(1), 10)
    assert scalar("SELECT count(*) FROM evidence") == 10
    assert alerts() == [("refused", "raised")]

    lender.send(rows[:50], "broken")
    lender.live(day(2), 10)
    assert scalar("SELECT count(*) FROM evidence") == 80
    assert alerts() == [("refused", "raised"), ("refused", "recovered")]


def test_a_resend_beside_the_broken_file_is_scored_and_a_rerun_leaves_it_so(lender):
    lender.calibrate(100)
    rows = lender.applicants(30, day(0))
    lender.send([BREAKAGES["debt"](row) for row in rows], "broken")
    lender.score(day(0))
    lender.send(rows, "resend")
    for _ in range(2):
        assert lender.score(day(0)).state == "scored"
        assert query("SELECT stored, quarantined FROM batches") == [(30, 0)]


def test_one_bad_late_row_is_quarantined_and_refuses_nothing(lender):
    lender.calibrate(100)
    lender.live(day(0), 20)
    late = lender.applicants(1, day(0), prefix="late")[0] | {"pd": ""}
    lender.send([*lender.applicants(30, day(1)), late])
    result = lender.score(day(1))
    assert (result.sealed.stored, result.sealed.quarantined, result.faults) == (30, 1, ())


def test_a_file_with_no_readable_day_does_not_hold_up_the_others(lender):
    lender.calibrate(100)
    lender.send([{"unrelated": 1}], "stray")
    lender.send(lender.applicants(10, day(0)))
    result = lender.score(day(0))
    assert (result.state, result.sealed.stored) == ("scored", 10)
    assert "stray.csv" in result.faults[0]
    assert lender.score(day(1)).state == "refused"


def test_silence_gets_one_alert_slow_reminders_and_word_of_recovery(lender):
    lender.calibrate(100)
    assert lender.score(day(0), day(1)).state == lender.status().data == "no_data"
    assert alerts() == []
    lender.score(day(2), day(10))
    assert alerts() == [("no_data", "raised"), ("no_data", "reminder")]

    lender.send(lender.applicants(10, day(4)))
    lender.live(day(11), 10)
    assert scalar("SELECT count(*) FROM evidence") == 20
    assert alerts()[2:] == [("no_data", "recovered")]
    assert lender.status().data == "scored"


def test_a_day_with_no_valid_row_is_refused(lender):
    lender.calibrate(100)
    lender.send([row | {"pd": "high"} for row in lender.applicants(5, day(0))])
    assert lender.score(day(0)).state == "refused"


def test_a_day_whose_file_has_been_archived_says_that_it_was_scored(lender):
    lender.calibrate(300)
    lender.live(day(0))
    next((lender.folder / "decisions").iterdir()).unlink()
    assert "scored earlier" in run_cli("score", lender.file, "--date", day(0)).stdout
