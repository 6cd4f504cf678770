import pytest

from reliax.feeds import spool
from reliax.scoring import daily
from reliax.scoring.shards import count_shards, stage_shard
from tests.lender import Lender, day, query, scalar


@pytest.fixture
def twins(each_database, tmp_path, monkeypatch):
    """Two monitors with the same rows, cut into chunks of 50."""
    monkeypatch.setattr(spool, "chunk_rows", lambda schema: 50)
    lenders = [Lender(tmp_path / name, name=name) for name in ("alone", "shared")]
    for lender in lenders:
        lender.calibrate(300)
        rows = lender.applicants(240, day(0))
        rows[7]["pd"] = ""
        lender.send([*rows[::2], rows[48] | {"age": 1}], "even")
        lender.send(rows[1::2], "odd")
    return lenders


def evidence(name):
    return [
        row[1:]
        for row in query("SELECT * FROM evidence WHERE monitor = :name ORDER BY decision_id", name=name)
    ]


def test_workers_parts_give_the_evidence_of_one_process(twins, monkeypatch):
    alone, shared = twins
    alone.score(day(0))
    assert [count_shards(shared.monitor, day(0), rows, 8) for rows in (100, 241)] == [3, 0]
    assert [stage_shard(shared.monitor, day(0), shard, 3) for shard in (2, 0, 1, 0)] == [1, 2, 2, 2]

    monkeypatch.setattr(daily, "measure_batch", None)
    assert shared.score(day(0)).sealed.quarantined == 3
    assert len(evidence("alone")) == 238
    assert evidence("shared") == evidence("alone")
    assert scalar("SELECT count(*) FROM staged_parts") == 0


@pytest.mark.parametrize("mishap", ["a shard is lost", "the policy changes", "another run takes an id"])
def test_parts_that_no_longer_fit_are_measured_again(twins, mishap):
    shared = twins[1]
    for shard in range(1 if mishap == "a shard is lost" else 2):
        stage_shard(shared.monitor, day(0), shard, 2)
    for lender in twins:
        if mishap == "the policy changes":
            lender.configure(policy={"coverage": 0.8})
        if mishap == "another run takes an id":
            lender.send([lender.applicants(1, day(-1))[0] | {"id": "20250601-00100"}])
            lender.score(day(-1))
        lender.score(day(0))
    assert len(evidence("alone")) == 238
    assert evidence("shared") == evidence("alone")
