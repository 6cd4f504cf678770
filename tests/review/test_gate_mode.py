import csv
import json

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from reliax.audit.explain import explain
from reliax.cli import build_app
from reliax.errors import ReliaxError
from reliax.review import queue as reviews
from reliax.review.decisions import Review, read_reviews, record_reviews, write_queue
from reliax.scoring.interventions import void
from reliax.warehouse.database import reading, writing
from tests.lender import CALIBRATION_DAY, Lender, day, query, scalar, write_csv

REVEALING = "model_answer, lender_decision, score, prediction_set, bracket_low, bracket_high, priority"


@pytest.fixture
def gate(tmp_path, each_database):
    lender = Lender(tmp_path, decisions={"decision": "decision"}, policy={"mode": "gate"})
    lender.calibrate(600)
    return lender


def ids(source):
    return [row[0] for row in query(f"SELECT decision_id FROM {source}")]


def decide(lender, reference, answer, by="underwriter", **options):
    return record_reviews(lender.monitor, [Review(reference, answer, by)], by, **options)


def answered_queue(lender, sheet):
    with reading() as connection:
        write_queue(reviews.queue(connection, lender.monitor.name), sheet)
    with sheet.open(newline="") as file:
        rows = list(csv.DictReader(file))
    return write_csv(sheet, [row | {"answer": "decline"} for row in rows])


def messy_day(lender):
    """Row 0 is far, 1 unreadable, 2 sent twice with different content, and 3 has no id."""
    rows = lender.applicants(80, day(0))
    rows[0]["debt"], rows[1]["income"], rows[3]["id"] = 1e9, "lots", ""
    rows[0]["id"] = "=1+1"
    lender.send([*rows, rows[2] | {"age": 99}])
    lender.score(day(0))
    return rows


def test_every_decision_is_either_released_or_queued_once(gate):
    rows = messy_day(gate)
    assert sorted(ids("released")) == sorted(ids("evidence WHERE route = 'ALLOW'")) != []
    assert sorted(name or "" for name in ids("released") + ids("review_queue")) == sorted(
        row["id"] for row in rows
    )
    decided = {row["id"]: row["decision"] for row in rows}
    assert all(decided[name] == answer for name, answer in query("SELECT decision_id, answer FROM released"))

    queue = query("SELECT route, score, model_answer FROM review_queue ORDER BY place")
    assert [row.route for row in queue[:4]] == ["QUARANTINE"] * 3 + ["BLOCK"]
    shown = [row for row in queue if row.route == "REVIEW"]
    assert [row.score for row in shown] == sorted((row.score for row in shown), key=lambda p: abs(p - 0.5))
    assert all(row.model_answer == ("approve" if row.score < 0.5 else "decline") for row in shown)


def test_a_block_row_gives_nothing_of_the_model_away_not_even_by_its_place(gate):
    gate.live(day(0), 150, shift=3)
    assert set(query(f"SELECT route, {REVEALING} FROM review_queue")) == {("BLOCK", *[None] * 7)}
    assert ids("review_queue ORDER BY place") == ids("evidence ORDER BY decided_at, decision_id")
    assert ids("released") == []


def test_observed_and_retrospective_rows_are_neither_released_nor_queued(gate):
    backfill = gate.applicants(20, CALIBRATION_DAY, prefix="old")
    backfill[0]["pd"] = "?"
    gate.send([row | {"at": f"{CALIBRATION_DAY} 07:00:00"} for row in backfill])
    gate.score(CALIBRATION_DAY)
    gate.configure(policy={"mode": "observe"})
    rows = messy_day(gate)
    assert ids("released") == ids("review_queue") == []
    with pytest.raises(ReliaxError, match="not a current gate-mode decision"):
        decide(gate, rows[0]["id"], "approve")

    gate.configure(policy={"mode": "gate", "rule": "bracket", "margin": 600, "loss": 5000})
    rows = gate.live(day(1), 100)
    assert sorted(ids("released") + ids("review_queue")) == [row["id"] for row in rows]
    answers = query("SELECT score, model_answer FROM review_queue WHERE route = 'REVIEW'")
    assert answers and all((answer == "approve") == (score < 6 / 56) for score, answer in answers)


def test_a_mended_row_takes_the_place_of_its_quarantined_one_unless_a_person_decided_it(gate):
    rows = messy_day(gate)
    decide(gate, rows[2]["id"], "decline")
    decide(gate, scalar("SELECT reference FROM review_queue WHERE decision_id IS NULL"), "decline")
    conflict = rows[5] | {"age": 77}
    gate.send([rows[1] | {"income": 50_000}, rows[2], conflict, *gate.applicants(9, day(0), prefix="n")], "b")
    gate.score(day(0))

    everything = ids("released") + ids("review_queue")
    assert len(everything) == len(set(everything)) == 89
    assert ids("review_queue WHERE route = 'QUARANTINE'") == []
    released = query("SELECT answer, reviewer FROM released WHERE decision_id = :id", id=rows[2]["id"])
    assert released == [("decline", "underwriter")]


def test_a_review_is_recorded_once_and_changed_only_on_purpose(gate):
    gate.live(day(0), 60)
    waiting, allowed = ids("review_queue")[0], ids("released WHERE answer = 'approve'")[0]
    assert [decide(gate, waiting, "approve").new for _ in range(2)] == [1, 0]
    assert waiting not in ids("review_queue")
    for name in (waiting, allowed):
        with pytest.raises(ReliaxError, match="already released"):
            decide(gate, name, "decline")
        decide(gate, name, "decline", "risk-lead", reason="fraud", correct=True)
        final = query("SELECT answer, reviewer FROM released WHERE decision_id = :id", id=name)
        assert final == [("decline", "risk-lead")]
    assert scalar("SELECT COUNT(*) FROM reviews") == 3
    said = [account.lines["Answer"] for account in explain(gate.monitor, waiting)[1:]]
    assert said == ["approve, by underwriter", "decline, by risk-lead"]


def test_voiding_a_batch_withdraws_its_reviews_and_an_old_file_cannot_decide_the_resend(gate, tmp_path):
    rows = gate.live(day(0), 60)
    waiting = ids("review_queue")[0]
    file = write_csv(tmp_path / "reviews.csv", [{"decision_id": waiting, "answer": "Approve"}])
    record_reviews(gate.monitor, read_reviews(file, "underwriter"), "underwriter")
    void(gate.monitor, 1, "risk-lead", "wrong ages")
    assert ids("released") == ids("review_queue") == []

    gate.send([row | {"age": row["age"] + 1} for row in rows])
    gate.score(day(0))
    assert query("SELECT revision FROM review_queue WHERE decision_id = :id", id=waiting) == [(2,)]
    with pytest.raises(ReliaxError, match="was resent"):
        record_reviews(gate.monitor, read_reviews(file, "underwriter"), "underwriter")
    with pytest.raises(ReliaxError, match="no longer at revision 1"):
        record_reviews(gate.monitor, [Review(waiting, "approve", "underwriter", 1)], "underwriter")
    assert decide(gate, waiting, "decline").new == 1


def test_one_bad_row_refuses_the_whole_request(gate):
    gate.live(day(0), 60)
    sound = Review(ids("review_queue")[0], "approve", "underwriter")
    for bad, message in [
        (Review("'; drop table reviews", "approve", "underwriter"), "not a current"),
        (Review(sound.reference, "decline", "underwriter"), "both approved and declined"),
        (Review(sound.reference, "maybe", "underwriter"), "`approve` or `decline`"),
    ]:
        with pytest.raises(ReliaxError, match=message):
            record_reviews(gate.monitor, [sound, bad], "underwriter")
    assert scalar("SELECT COUNT(*) FROM reviews") == 0


def test_a_filled_in_queue_is_recorded_and_its_overrides_are_counted(gate, tmp_path):
    def run(command, *arguments):
        result = CliRunner().invoke(build_app(), [command, str(gate.file), *map(str, arguments)])
        assert result.exit_code == 0, result.exception
        return result.output

    messy_day(gate)
    run("queue", "--out", sheet := tmp_path / "queue.csv")
    with sheet.open() as file:
        rows = list(csv.DictReader(file))
    write_csv(sheet, [row | {"answer": "decline"} for row in rows[:-1]] + rows[-1:])
    assert f"{len(rows) - 1} recorded" in run("review", "--data", sheet, "--by", "underwriter")
    assert rows[-1]["decision_id"] in run("queue")
    assert len(ids("review_queue")) == 1

    seen = [row for row in rows[:-1] if row["route"] == "REVIEW"]
    counts = {row["group"]: row for row in json.loads(run("overrides", "--json"))}
    assert counts["REVIEW"]["model_rate"] == sum(row["model_answer"] == "approve" for row in seen) / len(seen)
    assert counts["REVIEW"]["against_lender"] == sum(row["lender_decision"] == "approve" for row in seen)
    assert (counts["QUARANTINE"]["reviewed"], counts["QUARANTINE"]["model_rate"]) == (3, None)
    assert "underwriter" in run("overrides", "--per", "reviewer")
    assert "No reviews" in run("overrides", "--since", day(1))


def test_every_id_comes_back_from_a_written_queue_as_itself(gate, tmp_path):
    awkward = ["=1", "'=1", "''=1", "'", "'a", "a", "-1", "'-1", "' +1", "@a", "007", "NaN", 'a "b",\nc;']
    rows = gate.applicants(len(awkward), day(0))
    gate.send([row | {"id": name, "debt": 1e9} for row, name in zip(rows, awkward, strict=True)])
    gate.score(day(0))
    sheet = answered_queue(gate, tmp_path / "queue.csv")
    record_reviews(gate.monitor, read_reviews(sheet, "underwriter"), "underwriter")
    assert sorted(ids("released")) == sorted(awkward)


def test_an_old_file_cannot_decide_a_resend_that_is_quarantined_again(gate, tmp_path):
    def send(income):
        rows = gate.applicants(40, day(0))
        gate.send([rows[0] | {"income": income}, *rows[1:]])
        gate.score(day(0))
        return read_reviews(answered_queue(gate, tmp_path / f"{income}.csv"), "underwriter")[:1]

    record_reviews(gate.monitor, old := send("lots"), "underwriter")
    void(gate.monitor, 1, "risk-lead", "wrong incomes")
    new = send("little")
    with pytest.raises(ReliaxError, match="must give its new `batch`"):
        record_reviews(gate.monitor, old, "underwriter")
    assert record_reviews(gate.monitor, new, "underwriter").new == 1


def test_a_review_that_the_chain_did_not_record_is_found(gate):
    gate.live(day(0), 60)
    decide(gate, ids("review_queue")[0], "decline")
    with reading() as connection:
        assert list(reviews.altered(connection, "cards")) == []
        [recorded] = connection.execute(reviews.reviews.select()).mappings()
    with writing("cards") as connection:
        forged = [dict(recorded, position=1, answer="approve"), dict(recorded, sequence=1)]
        connection.execute(sa.insert(reviews.reviews), forged)
        assert list(reviews.altered(connection, "cards")) == [1, recorded["sequence"]]


def test_a_batch_stays_in_the_queue_until_its_last_row_is_answered(gate):
    messy_day(gate)
    gate.live(day(1), 40)
    *answered, last = ids("review_queue WHERE batch = 1 AND route <> 'QUARANTINE'")
    others = ids("review_queue WHERE batch = 2")
    record_reviews(gate.monitor, [Review(name, "approve", "underwriter") for name in answered], "underwriter")
    # None of these answers one more of the batch's records.
    quarantined = ids("review_queue WHERE route = 'QUARANTINE' AND decision_id IS NOT NULL")[0]
    for name in (answered[0], ids("evidence WHERE batch = 1 AND answer = 'approve'")[0], quarantined):
        decide(gate, name, "decline", reason="fraud", correct=True)
        assert ids("review_queue WHERE batch = 1 AND route <> 'QUARANTINE'") == [last]
    decide(gate, last, "decline")
    assert ids("review_queue WHERE route <> 'QUARANTINE'") == others != []
