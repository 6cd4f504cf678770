"""A monitor that names a ranker: its records, its queue, and what erasure leaves of them."""

import pytest

from reliax.api import Engine
from reliax.audit.erasure import apply_retention, erase
from reliax.audit.explain import explain
from reliax.audit.verify import verify
from reliax.errors import ConfigError, ReliaxError
from reliax.feeds import spool
from reliax.onboarding.check import check_monitor
from reliax.scoring import daily, interventions
from reliax.scoring.shards import stage_shard
from tests.lender import day, query, scalar
from tests.ranker.book import CAPACITY

EXACT = ["rank", "account_id", "probability", "decile", "raw_score", *(f"reason_{n}" for n in range(1, 5))]
CODES = [" 07;  A3 ", "007", "1e3", "NA", "=1+1", 'say "no", twice', "Überfällig", "1.50"]


def assert_queue_is_the_top_of(book, on, accounts):
    expected = book.queued_by_command(accounts)
    assert book.queue(on, ", ".join(EXACT)) == [
        tuple(row.values()) for row in expected.select(EXACT).to_pylist()
    ]
    for name in ("queue_value", "reason_1_log_odds"):
        assert [row[0] for row in book.queue(on, name)] == pytest.approx(expected[name].to_pylist())


def test_the_queue_is_the_days_top_through_reruns_late_rows_and_voids(book, each_database):
    book.go_live()
    early, late, next_day = book.accounts(200, "a"), book.accounts(60, "b", shift=1), book.accounts(90, "a")
    book.send_on(day(0), early)
    book.score(day(0))
    book.score(day(0))
    assert len(book.queue(day(0))) == CAPACITY
    assert_queue_is_the_top_of(book, day(0), early)

    book.send_on(day(0), late, "late")
    book.send_on(day(1), next_day)
    book.score(day(1))
    assert_queue_is_the_top_of(book, day(0), early + late)
    assert_queue_is_the_top_of(book, day(1), next_day)
    beside = query(
        """SELECT COUNT(*) FROM work_queue q JOIN evidence e ON e.decision_id = q.decision_id
        AND e.score = q.probability AND e.route = q.route AND e.model_version = q.ranker_id
        WHERE q.decision_id = q.account_id || '@' || q.queue_date AND q.ranker_id = :ranker""",
        ranker=book.ranker.id,
    )
    assert beside == [(2 * CAPACITY,)]
    name, reason = book.queue(day(0), "decision_id, reason_1")[2]
    assert explain(book.monitor, name)[0].lines["Queue"].startswith(f"Rank 3. {reason}")

    interventions.void(book.monitor, 2, "risk-lead", "a bad export")
    assert_queue_is_the_top_of(book, day(0), early)
    assert book.queue(day(1)) == []
    assert verify(book.monitor, replay=True).findings == []
    assert scalar("SELECT COUNT(*) FROM alerts") == 0


def test_chunks_and_shards_change_neither_the_queue_nor_the_turns(book, monkeypatch):
    book.go_live()
    book.every_day(day(0), 1, book.accounts(30, "first"))
    book.score(day(1), day(2))
    monkeypatch.setattr(spool, "chunk_rows", lambda schema: 64)
    accounts = book.accounts(100, "a")
    for offset in (1, 2, 3):
        book.send_on(day(offset), accounts)
    assert all(stage_shard(book.monitor, day(3), shard, 2) for shard in (0, 1))
    book.score(day(3))
    for offset in (1, 2, 3):
        assert_queue_is_the_top_of(book, day(offset), accounts)
    assert query("SELECT decision_date, COUNT(*) FROM evidence WHERE counted AND batch = 2 GROUP BY 1") == [
        (str(day(1)), 100)
    ]
    assert verify(book.monitor, replay=True).findings == []


def test_days_staged_before_earlier_ones_are_sealed_count_as_in_one_process(book):
    book.go_live()
    first, joined, later = (book.accounts(30, prefix) for prefix in "abc")
    for offset, accounts in enumerate((first, joined)):
        book.send_on(day(offset), accounts)
        stage_shard(book.monitor, day(offset), 0, 1)
    book.score(day(0), day(1))
    for offset in (2, 3):
        book.send_on(day(offset), later)
        stage_shard(book.monitor, day(offset), 0, 1)
    book.score(day(2), day(3))
    counted = query("SELECT SUM(counted) FROM evidence WHERE batch > 1 GROUP BY batch ORDER BY batch")
    assert counted == [(30,), (30,), (0,)]


def test_a_crash_while_sealing_leaves_no_queue_and_uses_no_turn(book, monkeypatch):
    book.go_live()
    book.send_on(day(0), accounts := book.accounts(50, "a"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(daily.intake, "mark_taken", lambda *_: 1 / 0)
        book.score(day(0))
    assert scalar("SELECT COUNT(*) FROM queued_accounts") == scalar("SELECT COUNT(*) FROM account_turns") == 0
    book.score(day(0))
    assert_queue_is_the_top_of(book, day(0), accounts)


def test_bad_rows_go_to_quarantine_and_a_lost_column_refuses_the_day(book):
    book.go_live()
    sound = book.accounts(40, "a", day(0))
    worst = sound[0] | {"arrears": 500}
    bad = [worst | {"id": "x", "income": "inf"}, worst | {"id": "y", "at": "soon"}]
    book.send([*sound, *bad, worst | {"id": "z"}, worst | {"id": "z", "income": 1}])
    book.send_on(day(1), [row | {"arrears": ""} for row in sound])
    refused = book.score(day(0), day(1))
    assert_queue_is_the_top_of(book, day(0), sound)
    held = query("SELECT decision_id, raw_values FROM quarantine ORDER BY 1")
    assert [name for name, _ in held] == [f"x@{day(0)}", "y@unreadable", f"z@{day(0)}", f"z@{day(0)}"]
    assert '"id": "z"' in held[-1].raw_values
    assert (refused.state, book.queue(day(1))) == ("refused", [])
    assert "no account has a value in 'arrears'" in refused.faults[0]


def test_the_lenders_reason_codes_reach_the_evidence_and_the_queue_untouched(book):
    book.go_live()
    accounts = [row | {"codes": codes} for row, codes in zip(book.accounts(8, "a"), CODES, strict=True)]
    book.every_day(day(0), 1, accounts)
    assert dict(book.queue(day(0), "account_id, reason_codes")) == {
        row["id"]: row["codes"] for row in accounts
    }
    assert [row[0] for row in query("SELECT reason_codes FROM evidence ORDER BY decision_id")] == CODES


def test_an_ordinary_monitor_carries_reason_codes_untouched_and_has_no_queue(lender, each_database):
    lender.configure(decisions={"reason_codes": "codes"})
    lender.calibrate(300)
    rows = zip(lender.applicants(9, day(0)), [*CODES, ""], strict=True)
    lender.send([row | {"codes": codes} for row, codes in rows])
    lender.score(day(0))
    stored = query("SELECT reason_codes, counted FROM evidence ORDER BY decision_id")
    assert stored == [(codes, None) for codes in [*CODES, None]]
    assert scalar("SELECT COUNT(*) FROM work_queue") == 0


def test_erasing_an_account_covers_all_its_days_and_retention_the_old_reasons(book, each_database):
    book.go_live()
    accounts = book.accounts(40, "a")
    # Ids that begin alike, or hold the separator, are other accounts.
    for row, name in zip(accounts, ("p", "p1", "p@q"), strict=False):
        row |= {"id": name, "arrears": 60}
    book.every_day(day(0), 3, accounts)
    book.send_on(day(3), [*accounts[1:], accounts[0] | {"income": "lots"}])
    book.score(day(3))

    removed = erase(book.monitor, ["p"], "privacy-lead", "on request")
    assert (removed.records, removed.quarantined) == (3, 1)
    unexplained = "SELECT account_id FROM work_queue WHERE COALESCE(reason_1, reason_2, '') = '' AND rank < 6"
    assert query(f"{unexplained} AND reason_1_log_odds IS NULL") == [("p",)] * 3
    with pytest.raises(ReliaxError, match="no record of a decision 'nobody'"):
        erase(book.monitor, ["nobody"], "privacy-lead", "on request")

    book.configure(retention_days=2)
    apply_retention(book.monitor, day(3))
    explained = query("SELECT DISTINCT queue_date FROM queued_accounts WHERE reason_1 IS NOT NULL ORDER BY 1")
    assert [str(row[0]) for row in explained] == [str(day(2)), str(day(3))]
    assert verify(book.monitor, replay=True).findings == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"decisions": {"score": "pd"}}, "either `score`"),
        ({"decisions": {"ranker": None}}, "either `score`"),
        ({"decisions": {"capacity": None}}, "`capacity`"),
        ({"decisions": {"model_version": "version"}}, "leave out `model_version`"),
        ({"policy": {"mode": "gate"}}, "not for approvals"),
        ({"outcomes": {"scored_on": None}}, "set `outcomes.scored_on`"),
        ({"decisions": {"ranker": None, "capacity": None, "score": "pd"}}, "`features` is required"),
    ],
)
def test_settings_that_cannot_work_with_a_ranker_are_named(book, settings, message):
    with pytest.raises(ConfigError, match=message):
        book.configure(**settings)


def test_check_finds_a_missing_ranker_or_input_and_the_engine_refuses(book):
    book.send_on(day(0), [{"id": "a", "arrears": 1, "product": "card"}])
    assert "reliax ranker train" in check_monitor(book.monitor)["decisions"].text
    assert not (book.folder / "warehouse.db").exists()
    book.train()
    assert "'income'" in check_monitor(book.monitor)["decisions"].text
    with pytest.raises(ReliaxError, match="reliax score"):
        Engine(book.file)


def test_a_monitor_cannot_change_from_a_column_to_a_ranker(lender, book):
    book.train()
    lender.calibrate(300)
    with pytest.raises(ConfigError, match="another `name`"):
        book.score(day(0))
