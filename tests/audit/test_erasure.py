import json
import sqlite3
from datetime import timedelta
from pathlib import Path

import pytest

from reliax.audit.erasure import Removed, apply_retention, erase
from reliax.audit.verify import verify
from reliax.bundle.tables import calibration_rows
from reliax.errors import ReliaxError, WarehouseError
from reliax.evidence.inputs import unpack_inputs
from reliax.evidence.tables import quarantine
from reliax.feeds import spool
from reliax.outcomes.loading import load_outcomes
from reliax.recalibration.promotion import approve, rollback
from reliax.recalibration.propose import recalibrate
from reliax.scoring import interventions
from reliax.scoring.shards import stage_shard
from reliax.warehouse import guards
from reliax.warehouse.database import warehouse_url, writing
from tests.audit.history import found
from tests.lender import day, query, run_cli, scalar, write_csv


def stored_inputs():
    runs = query("SELECT content FROM inputs ORDER BY batch_id, first_position")
    return [row for run in runs for row in unpack_inputs(run.content).to_pylist()]


def holds(row):
    """Whether the warehouse has this applicant's income anywhere."""
    raw = " ".join(held.raw_values or "" for held in query("SELECT raw_values FROM quarantine"))
    return (
        row["income"] in [stored["field:income"] for stored in stored_inputs()] or str(row["income"]) in raw
    )


def entries(action):
    return scalar("SELECT COUNT(*) FROM audit_log WHERE action = :action", action=action)


def forget(lender, *rows):
    return erase(lender.monitor, [row["id"] for row in rows], "privacy-officer", "a request")


@pytest.fixture
def rows(lender, each_database):
    """A scored day of 20, whose last row is in quarantine."""
    lender.calibrate(100)
    rows = lender.applicants(20, day(0))
    rows[-1]["pd"] = 7
    lender.send(rows)
    lender.score(day(0))
    return rows


def test_erasure_removes_those_inputs_alone_and_only_once(lender, rows):
    before = query("SELECT * FROM evidence ORDER BY position")
    with pytest.raises(ReliaxError, match=r"no record of a decision 'typo'.*nothing was erased"):
        forget(lender, rows[0], {"id": "typo"})
    assert all(map(holds, rows))

    assert forget(lender, rows[3], rows[-1], rows[3]) == Removed(1, 1)
    assert forget(lender, rows[3], rows[-1]) == Removed(0, 0)
    assert [at for at, row in enumerate(rows) if not holds(row)] == [3, 19]
    assert (entries("erase"), query("SELECT * FROM evidence ORDER BY position")) == (2, before)
    report = verify(lender.monitor, replay=True)
    assert (found(report), report.checked["inputs erased"], report.checked["quarantined rows erased"]) == (
        "",
        1,
        1,
    )


def test_no_way_of_sending_an_erased_row_again_brings_it_back(lender, rows):
    forget(lender, rows[3], rows[-1])

    def send_again(changed, name):
        lender.send([row | changed.get(at, {}) for at, row in enumerate(rows)], name)
        lender.score(day(0))
        assert not holds(rows[3]) and not holds(rows[-1])
        assert found(verify(lender.monitor)) == ""

    send_again({}, "copy")
    send_again({3: {"pd": 0.5}, 19: {"pd": 0.5}}, "conflicting-and-mended")
    interventions.void(lender.monitor, 1, "data-lead", "wrong scores")
    for file in (lender.folder / "decisions").iterdir():
        file.unlink()
    send_again({0: {"pd": 0.25}}, "resend")
    assert scalar("SELECT revision FROM evidence WHERE decision_id = :id", id=rows[3]["id"]) == 2


def test_erasure_leaves_another_monitors_decision_with_the_same_id(lender, rows):
    lender.configure(name="loans")
    lender.calibrate(100)
    lender.score(day(0))
    assert forget(lender, rows[3], rows[-1]) == Removed(1, 1)
    assert holds(rows[3]) and holds(rows[-1])


def test_erasure_reaches_rejected_outcomes_and_staged_parts(lender):
    lender.calibrate(100)
    rows = lender.live(day(0), 5)
    labels = [{"id": row["id"], "days": 30 if at else "soon", "bad": 0} for at, row in enumerate(rows)]
    write_csv(lender.folder / "outcomes" / "all.csv", labels)
    load_outcomes(lender.monitor, day(40))
    lender.send([rows[0] | {"at": f"{day(1)} 09:00:00"}, *lender.applicants(5, day(1))])
    assert stage_shard(lender.monitor, day(1), 0, 1) and scalar("SELECT raw_values FROM rejected_outcomes")
    forget(lender, rows[0])
    assert (query("SELECT raw_values FROM rejected_outcomes"), query("SELECT 1 FROM staged_parts")) == (
        [(None,)],
        [],
    )


def test_an_id_that_is_only_in_a_bundle_is_erased_there(lender, each_database):
    lender.calibrate(100)
    person = lender.calibration[7]

    def is_held():
        rows = unpack_inputs(scalar("SELECT content FROM calibration_rows"))
        return person["id"] in rows["decision_id"].to_pylist()

    assert is_held()
    assert (forget(lender, person), forget(lender, person)) == (Removed(calibration_rows=1), Removed())
    assert (is_held(), entries("erase"), found(verify(lender.monitor))) == (False, 1, "")


def test_erasure_reaches_a_whole_line_that_was_filed_under_another_id(lender, rows):
    """As release 0.2.0 stored a line with a stray comma."""
    line = json.dumps({"line": f"Smith, John,{rows[3]['id']},0.2,diabetic"})
    with writing() as connection:
        guards.drop_guards(connection)
        connection.execute(quarantine.update().values(decision_id="John", raw_values=line))
        guards.create_guards(connection)
    assert forget(lender, rows[4]) == Removed(1, 0)
    assert forget(lender, rows[3]) == Removed(1, 1)
    assert scalar("SELECT raw_values FROM quarantine") is None


def test_retention_reaches_rejected_outcomes(lender):
    lender.configure(retention_days=30)
    lender.calibrate(100)
    labels = [{"id": row["id"], "days": 30, "bad": at % 2} for at, row in enumerate(lender.live(day(0), 5))]
    write_csv(lender.folder / "outcomes" / "all.csv", [*labels, {"id": "", "days": 30, "bad": 1}])
    load_outcomes(lender.monitor, day(40))
    apply_retention(lender.monitor, day(69))
    assert scalar("SELECT raw_values FROM rejected_outcomes")
    apply_retention(lender.monitor, day(70))
    assert scalar("SELECT raw_values FROM rejected_outcomes") is None


def test_damaged_inputs_stop_an_erasure_with_a_message(lender):
    lender.calibrate(100)
    rows = lender.live(day(0), 5)
    with writing() as connection:
        connection.exec_driver_sql("UPDATE inputs SET content = substr(content, 1, 99)")
    with pytest.raises(WarehouseError, match="batch 1 of cards are damaged"):
        forget(lender, rows[0])
    assert entries("erase") == 0


def test_retention_removes_each_day_as_it_comes_of_age(lender, rows):
    assert apply_retention(lender.monitor, day(999)) == Removed()
    lender.configure(retention_days=30)
    late = lender.applicants(3, day(0), prefix="late")
    lender.send(late, "late")
    next_day = lender.live(day(1), 10)

    assert apply_retention(lender.monitor, day(29)) == Removed()
    assert apply_retention(lender.monitor, day(30)) == Removed(19 + 3, 1)
    assert apply_retention(lender.monitor, day(30)) == apply_retention(lender.monitor, day(5)) == Removed()
    assert not any(map(holds, rows + late)) and all(map(holds, next_day))
    assert entries("retention") == 1

    later = lender.applicants(2, day(0), prefix="later")
    lender.send(later, "later")
    lender.score(day(0))
    assert found(verify(lender.monitor)) == ""
    assert apply_retention(lender.monitor, day(30)) == Removed(2, 0)
    assert apply_retention(lender.monitor, day(31)) == Removed(10, 0)
    report = verify(lender.monitor, replay=True)
    assert (found(report), report.checked["inputs past retention"]) == ("", 34)


def test_retention_takes_a_bundles_rows_once_nothing_needs_them(lender, each_database):
    lender.configure(retention_days=30)
    first = lender.calibrate().bundle.id
    lender.live(day(0))

    def holding():
        stored = query("SELECT bundle_id, content FROM calibration_rows")
        return {name for name, content in stored if unpack_inputs(content)["decision_id"].drop_null()}

    def candidates():
        """Each file repeats the earlier rows, which shows that the model is the same."""
        rows = list(lender.calibration)
        for offset in range(-140, -100):
            rows += lender.applicants(3_000, day(offset))
            tried = recalibrate(lender.monitor, day(0), write_csv(lender.folder / "new.csv", rows))
            if tried.proposed:
                yield tried.candidate

    proposed = candidates()
    approve(lender.monitor, second := next(proposed), "risk-lead")
    lender.live(day(1))
    approve(lender.monitor, third := next(proposed), "risk-lead")
    [(content,)] = query("SELECT content FROM calibration_rows WHERE bundle_id = :name", name=second)
    waiting = next(proposed)
    apply_retention(lender.monitor, day(91))
    assert second in holding()
    assert apply_retention(lender.monitor, day(92)).calibration_rows >= len(unpack_inputs(content))
    assert holding() == {first, third, waiting}
    assert (apply_retention(lender.monitor, day(93)), found(verify(lender.monitor, replay=True))) == (
        Removed(),
        "",
    )

    rollback(lender.monitor, third, "risk-lead", "it was a mistake")
    lender.live(day(93), shift=3)
    assert (lender.status().bundle, lender.status().drift) == (second, "ALARM")
    with writing() as connection:
        connection.execute(calibration_rows.update().filter_by(bundle_id=second).values(content=content))
    assert f"rows of bundle {second}: were erased, and have been put back" in found(verify(lender.monitor))


def test_retention_never_runs_ahead_of_today(lender):
    lender.configure(retention_days=2)
    lender.calibrate(100)
    today = lender.monitor.today()
    lender.live(today - timedelta(3), 5)
    lender.live(today, 7)
    assert apply_retention(lender.monitor, today + timedelta(400)) == Removed(5, 0)


def test_a_batch_of_several_runs_is_erased_in_the_right_places(lender, monkeypatch):
    monkeypatch.setattr(spool, "_CELLS_PER_CHUNK", 1)
    lender.calibrate(100)
    rows = lender.live(day(0), 2_500)
    starts = [run.first_position for run in query("SELECT first_position FROM inputs ORDER BY 1")]
    places = [0, starts[1] - 1, starts[1], 2_499]
    forget(lender, *(rows[at] for at in places))
    assert [at for at, row in enumerate(stored_inputs()) if row["salt"] is None] == places
    assert found(verify(lender.monitor, replay=True)) == ""


def file_bytes():
    file = warehouse_url().database
    return b"".join(path.read_bytes() for path in Path(file).parent.glob(f"{Path(file).name}*"))


def test_the_bytes_leave_a_sqlite_file_and_its_log(lender, monkeypatch):
    lender.calibrate(100)
    # While a connection is open, SQLite keeps its write-ahead log.
    other = sqlite3.connect(warehouse_url().database, isolation_level=None)
    other.execute("SELECT * FROM batches").fetchall()
    rows = lender.applicants(20, day(0))
    rows[-1] |= {"pd": 7, "product": "a-private-product"}
    lender.send(rows)
    lender.score(day(0))
    traces = [scalar("SELECT content FROM inputs")[:300], b"a-private-product"]
    assert all(trace in file_bytes() for trace in traces)

    monkeypatch.setattr("reliax.warehouse.dialects.sqlite._READER_WAIT_MILLISECONDS", 10)
    other.execute("BEGIN").execute("SELECT * FROM inputs").fetchall()
    with pytest.raises(WarehouseError, match="run the same command again"):
        forget(lender, rows[0], rows[-1])
    other.execute("COMMIT")
    forget(lender, rows[0], rows[-1])
    assert not any(trace in file_bytes() for trace in traces)
    other.close()


def test_the_command_erases_and_says_what_stays(lender):
    lender.calibrate(100)
    rows = lender.live(day(0), 5)
    done = run_cli(
        "erase", lender.file, rows[0]["id"], rows[1]["id"], "--by", "privacy-officer", "--reason", "asked"
    )
    assert (done.returncode, done.stdout.splitlines()[0]) == (
        0,
        "Inputs erased. Records: 2. Quarantined rows: 0.",
    )
    assert query("SELECT DISTINCT actor, reason FROM audit_log WHERE action = 'erase'") == [
        ("privacy-officer", "asked")
    ]
