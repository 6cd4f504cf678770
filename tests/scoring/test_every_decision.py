"""Every decision that was received is in a state that a person can see, whatever order things come in."""

import os
from itertools import count

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from reliax.audit.erasure import erase
from reliax.audit.verify import verify
from reliax.errors import ReliaxError
from reliax.scoring.interventions import DaySpan, void
from reliax.scoring.tables import deliveries, scored_days
from reliax.warehouse.database import writing
from tests.lender import Lender, day, query, scalar

pytestmark = pytest.mark.usefixtures("each_database")

GATE = {"decisions": {"decision": "decision"}, "policy": {"mode": "gate"}}
_stamps = count(1_700_000_000)


def send(lender, rows, name):
    """As an export that ended long ago, and at another time than the last."""
    os.utime(path := lender.send(rows, name), (stamp := next(_stamps), stamp))
    return path


def current():
    return scalar("SELECT count(*) FROM evidence")


def alerts():
    return query("SELECT topic, severity FROM alerts ORDER BY alert_id")


class Feed(RuleBasedStateMachine):
    """One file a day, which may be short, late, partly bad, mended, sent twice, voided and corrected."""

    days = st.integers(0, 2)

    def __init__(self, lender):
        super().__init__()
        self.lender, self.name = lender, lender.monitor.name
        self.rows = [lender.applicants(8, day(offset)) for offset in range(3)]
        for rows in self.rows:
            rows[0]["pd"] = "?"
        # The model. By day: the scores in its file, those that are current, and those that are void.
        self.sent, self.current, self.void = ([{}, {}, {}] for _ in range(3))
        self.asked, self.read, self.erased = set(), set(), set()
        for offset in range(3):
            self.send(offset, 0, False)

    @rule(offset=days, more=st.integers(0, 3), mend=st.booleans())
    def send(self, offset, more, mend):
        rows = self.rows[offset][: max(len(self.sent[offset]), 4) + more]
        if mend and rows[0]["pd"] == "?":
            rows[0]["pd"] = 0.01
        self.sent[offset] = {row["id"]: row["pd"] for row in rows}
        send(self.lender, rows, str(offset))

    @precondition(lambda self: any(self.void))
    @rule(data=st.data())
    def correct_a_void_day(self, data):
        offset = data.draw(st.sampled_from([offset for offset in range(3) if self.void[offset]]))
        self.rows[offset][1]["pd"] /= 2
        self.send(offset, 0, False)

    @rule(offset=days)
    def score(self, offset):
        self.lender.score(day(offset))
        self.asked.add(offset)
        for due in (due for due in self.asked if due <= offset):
            self.read |= self.sent[due].keys()
            sound = {name: score for name, score in self.sent[due].items() if score != "?"}
            if sound != self.void[due]:
                self.current[due], self.void[due] = sound, {}

    @precondition(lambda self: any(self.current))
    @rule(data=st.data())
    def void_a_day(self, data):
        offset = data.draw(st.sampled_from([offset for offset in range(3) if self.current[offset]]))
        self.score(max(self.asked))
        holding = self.ours("SELECT DISTINCT batch FROM evidence", f"decision_date = '{day(offset)}'")
        for (batch,) in sorted(holding):
            void(self.lender.monitor, batch, "risk-lead", "a bad day", DaySpan(day(offset), day(offset)))
        self.current[offset], self.void[offset] = {}, self.current[offset]

    @precondition(lambda self: self.read)
    @rule(data=st.data())
    def erase_a_person(self, data):
        self.erased.add(name := data.draw(st.sampled_from(sorted(self.read))))
        erase(self.lender.monitor, [name], "privacy", "they asked")

    @invariant()
    def each_decision_is_in_one_state(self):
        expected = {name: score for of_day in self.current for name, score in of_day.items()}
        assert sorted(self.ours("SELECT decision_id, score FROM evidence")) == sorted(expected.items())
        voided = {name for of_day in self.void for name in of_day}
        assert voided <= self.ids("evidence_history", "voided")
        assert self.read - expected.keys() - voided <= self.ids("quarantine")
        # A bad row of a void day is void with it.
        handled = [
            row[0]
            for view in ("released", "review_queue")
            for row in self.ours(f"SELECT decision_id FROM {view}")
        ]
        due = {
            name
            for offset in range(3)
            if not self.void[offset]
            for name in self.read & self.sent[offset].keys()
        }
        assert len(handled) == len(set(handled)) and due <= set(handled) <= self.read - voided
        assert not self.erased & self.ids("quarantine", "raw_values IS NOT NULL")

    def teardown(self):
        assert verify(self.lender.monitor, replay=True).findings == []

    def ours(self, select, condition="1 = 1"):
        return [tuple(row) for row in query(f"{select} WHERE monitor = :m AND {condition}", m=self.name)]

    def ids(self, table, condition="1 = 1"):
        return {name for (name,) in self.ours(f"SELECT decision_id FROM {table}", condition)}


def test_any_sequence_of_sends_voids_erasures_and_reruns_accounts_for_every_decision(tmp_path, each_database):
    names = count()

    def feed():
        lender = Lender(tmp_path / (name := f"m{next(names)}"), name=name, **GATE)
        lender.calibrate(60)
        return Feed(lender)

    # Shrinking would run hundreds of examples, each on a warehouse.
    examples = 6 if each_database == "sqlite" else 3
    limits = settings(max_examples=examples, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(feed, settings=limits)


@pytest.fixture
def rows(lender):
    lender.calibrate(100)
    return lender.applicants(100, day(0))


@pytest.mark.parametrize("first", ["short", "partly bad"])
def test_a_resend_after_a_void_stores_the_rows_that_did_not_change_too(lender, rows, first):
    send(lender, rows[:60] if first == "short" else [r | {"pd": ""} for r in rows[:3]] + rows[3:], "day")
    lender.score(day(0))
    void(lender.monitor, 1, "risk-lead", "the export broke")
    assert "are resent" in lender.score(day(0)).notes[0]
    send(lender, rows, "day")
    lender.score(day(0))
    assert current() == 100


def test_a_person_is_told_when_a_late_row_brings_a_void_day_back(lender, rows):
    send(lender, rows[:99], "all")
    lender.score(day(0))
    void(lender.monitor, 1, "risk-lead", "wrong unit")
    send(lender, rows + lender.applicants(10, day(1)), "all")
    lender.score(day(1))
    assert (current(), alerts()) == (110, [("unvoided:1", "warning")])
    void(lender.monitor, 2, "risk-lead", "still wrong", DaySpan(day(0), day(0)))
    lender.score(day(2))
    assert current() == 10


def test_a_resend_that_leaves_rows_out_leaves_them_void(lender, rows):
    send(lender, rows, "day")
    lender.score(day(0))
    void(lender.monitor, day(0), "risk-lead", "test applications")
    send(lender, rows[10:], "resend")
    for _ in range(2):
        assert any("10 decisions" in note for note in lender.score(day(0)).notes)
        assert current() == 90


def test_a_rerun_does_not_undo_a_void_when_one_of_the_days_files_has_been_archived(lender, rows):
    send(lender, rows[:50], "first")
    archived = send(lender, rows[50:], "second")
    lender.score(day(0))
    void(lender.monitor, 1, "risk-lead", "wrong unit")
    archived.unlink()
    lender.score(day(0))
    assert current() == 0


@pytest.mark.parametrize("named_by", ["day", "number"])
def test_voiding_a_day_keeps_the_sound_late_rows_of_its_batch(lender, rows, named_by):
    send(lender, rows[:80], "monday")
    lender.score(day(0))
    send(lender, rows[80:], "late")
    tuesday = lender.live(day(1), 30)
    void(lender.monitor, day(1) if named_by == "day" else 2, "risk-lead", "wrong ages")
    assert current() == (100 if named_by == "day" else 80)
    lender.send([row | {"age": row["age"] + 1} for row in tuesday])
    lender.score(day(1))
    assert current() == 130


def test_a_range_of_days_is_voided_at_once_and_can_be_scored_again_as_it_was(lender, rows):
    for offset in range(4):
        lender.live(day(offset), 10)
    days = DaySpan(day(1), day(2))
    assert "batches 2, 3, of 20 decisions" in void(lender.monitor, days, "risk-lead", "wrong unit")
    assert "already void" in void(lender.monitor, days, "risk-lead", "wrong unit")
    assert [str(row[0]) for row in query("SELECT DISTINCT decision_date FROM evidence ORDER BY 1")] == [
        str(day(0)),
        str(day(3)),
    ]
    void(lender.monitor, days, "risk-lead", "they were right after all", rescore=True)
    assert current() == 40
    assert verify(lender.monitor, replay=True).findings == []


def test_rows_that_the_last_release_lost_come_back_when_the_day_is_scored_again(lender, rows):
    send(lender, rows[:60], "day")
    lender.score(day(0))
    void(lender.monitor, 1, "risk-lead", "a short file")
    send(lender, rows[60:], "rest")
    lender.score(day(0))
    # That release took the whole file, and stored only its new rows.
    (lender.folder / "decisions" / "rest.csv").unlink()
    send(lender, rows, "day")
    lender.score(day(-1))
    with writing() as connection:
        taken = deliveries.update().filter_by(state="waiting")
        connection.execute(taken.values(state="taken", batch=2, read_with=None))
    assert current() == 40
    lender.score(day(0))
    assert current() == 100


def test_rows_are_stored_once_the_monitor_lists_their_word_as_missing(lender, rows):
    send(lender, [row | {"income": "refused"} for row in rows[:10]] + rows[10:], "day")
    assert "decisions.missing" in "".join(lender.score(day(0)).lines())
    lender.configure(decisions={"missing": ["refused"]})
    assert lender.score(day(0)).sealed.stored == 10
    assert lender.score(day(0)).sealed.rows_read == 0


def test_rows_of_impossible_days_are_quarantined_and_those_of_last_year_are_announced(lender, rows):
    for row, year in zip(rows, ("1970", "2142", "2024", "2024"), strict=False):
        row["at"] = year + row["at"][4:]
    send(lender, rows, "day")
    result = lender.score(day(0))
    assert (result.sealed.stored, result.sealed.quarantined) == (96, 2)
    assert "2 rows of 1 day" in result.notes[-1] and "--date 2024-06-01" in result.notes[-1]
    assert [topic.split(":")[0] for topic, _ in alerts()] == ["strays"]


def test_rows_that_do_not_split_into_columns_are_each_quarantined_once(lender, rows):
    path = send(lender, [{"note": "ok"} | row for row in rows], "day")
    path.write_text(path.read_text().replace("ok,", "Smith, John,", 2))
    assert lender.score(day(0)).sealed.quarantined == 2
    os.utime(path, (1, 1))
    assert lender.score(day(0)).sealed.quarantined == 0
    assert query("SELECT decision_id FROM quarantine") == [(None,), (None,)]


def test_a_person_is_told_when_a_released_approval_is_sent_again_as_a_decline(tmp_path):
    lender = Lender(tmp_path, **GATE)
    lender.calibrate(300)
    rows = lender.live(day(0), 100)
    name = scalar("SELECT decision_id FROM released WHERE answer = 'approve'")
    send(lender, [row | {"decision": "decline"} for row in rows if row["id"] == name], "changed")
    lender.live(day(1), 100)
    assert ("changed:2", "critical") in alerts()
    assert "opposite decision" in scalar("SELECT reason FROM quarantine")


def test_a_later_booking_is_no_conflict(tmp_path):
    lender = Lender(tmp_path, decisions={"booked": "booked"})
    lender.calibrate(100)
    rows = [row | {"booked": 0} for row in lender.applicants(20, day(0))]
    send(lender, [*rows, rows[0] | {"booked": 1}], "day")
    lender.score(day(0))
    for name, booked in (("booked", 1), ("booked again", 1), ("old", 0)):
        send(lender, [row | {"booked": booked} for row in rows[:5]], name)
        lender.score(day(3))
    assert query("SELECT stored, quarantined FROM batches") == [(20, 0)]
    assert scalar("SELECT count(*) FROM evidence WHERE booked") == 1
    assert [name for (name,) in query("SELECT decision_id FROM bookings ORDER BY 1")] == [
        r["id"] for r in rows[1:5]
    ]
    assert scalar("SELECT count(*) FROM audit_log WHERE action = 'book'") == 1


def test_a_day_that_cannot_be_is_refused_and_one_that_was_stored_pins_nothing(lender, rows):
    future = day(0).replace(year=2142)
    with pytest.raises(ReliaxError, match="in the future"):
        lender.score(future)
    with pytest.raises(ReliaxError, match="before 1980"):
        lender.score(day(0).replace(year=26), day(0))
    with writing() as connection:
        connection.execute(scored_days.insert().values(monitor="cards", day=future, state="scored"))
    lender.live(day(0), 10)
    lender.score(day(1), day(4))
    assert (lender.status().last_day, alerts()) == (day(4), [("no_data", "warning")])


def test_status_claims_no_guarantee_where_the_records_claim_none(lender):
    past = lender.applicants(400, day(-100))
    lender.calibrate(
        [row | {"bad": int(at < 12)} for at, row in enumerate(sorted(past, key=lambda r: -r["pd"]))]
    )
    assert lender.status().guarantee == "active"
    lender.configure(policy={"per_class": True})
    for offset in range(2):
        assert lender.status().guarantee == "none"
        lender.live(day(offset), 20)
    assert query("SELECT DISTINCT guarantee FROM evidence") == [("none",)]


def test_exposure_is_stored_and_on_the_chain(tmp_path):
    lender = Lender(tmp_path, decisions={"exposure": "amount"})
    lender.calibrate(100)
    rows = [row | {"amount": 100 * at or ""} for at, row in enumerate(lender.applicants(5, day(0)))]
    send(lender, rows, "day")
    lender.score(day(0))
    assert query("SELECT sum(exposure), count(exposure) FROM evidence") == [(1000, 4)]
    assert verify(lender.monitor, replay=True).findings == []
    send(lender, [rows[1] | {"amount": 7}], "changed")
    assert lender.score(day(0)).sealed.quarantined == 1
