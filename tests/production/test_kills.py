"""SIGKILL leaves a job whole or not begun, and a rerun ends where a clean run does."""

import random
from functools import partial

import pytest

from reliax.feeds import spool
from reliax.outcomes.loading import load_outcomes
from reliax.recalibration import promotion
from reliax.scoring.intake import list_files
from reliax.scoring.shards import stage_shard
from tests.lender import day, scalar, write_csv
from tests.production.faults import assert_intact, count_steps, killed_at, state


@pytest.fixture
def both(lender, elsewhere, monkeypatch):
    """Does a thing in the warehouse under test, and in the clean one."""
    # So that a kill can land between two parts of a batch.
    monkeypatch.setattr(spool, "chunk_rows", lambda schema: 64)
    monkeypatch.setattr("reliax.scratch.BYTES_IN_MEMORY", 0)

    def do(work):
        with elsewhere():
            work()
        return work()

    do(lender.begin)
    return do


@pytest.fixture
def survives_kills(lender, elsewhere):
    chance = random.Random(0)

    def check(job, kills):
        """Kills it at random steps, just before its commit, and just after."""
        before = state()
        with elsewhere():
            steps, clean = count_steps(job), state()
        assert clean != before
        for step in [*chance.sample(range(1, steps - 1), kills), steps - 1]:
            assert killed_at(step, job) == "killed"
            assert state() == before, step
        assert killed_at(steps, job) == "killed"
        assert state() == clean
        job()
        assert_intact(lender, clean)

    return check


def test_killed_while_scoring(lender, both, survives_kills):
    both(partial(list_files, lender.monitor))
    survives_kills(partial(lender.score, day(0)), kills=3)
    survives_kills(partial(lender.score, day(2)), kills=6)
    assert lender.status().drift == "ALARM"


def test_killed_while_it_notes_new_files_or_stages_a_shard(lender, both, elsewhere):
    job = partial(stage_shard, lender.monitor, day(0), 0, 1)
    with elsewhere():
        steps = count_steps(job), count_steps(job)
        lender.score(day(0))
        clean = state()
    for step in sorted(random.Random(0).sample(range(1, min(steps)), 4)):
        assert killed_at(step, job) == "killed"
    assert killed_at(min(steps) - 2, job) == "killed"
    lender.score(day(0))
    assert_intact(lender, clean)
    assert scalar("SELECT count(*) FROM staged_parts") == 0


def test_killed_while_loading_outcomes(lender, both, survives_kills):
    both(partial(lender.score, day(0), day(1)))
    for at in (0, 1):
        labels = [{"id": row["id"], "days": 90, "bad": row["bad"]} for row in lender.days[at]]
        labels[3]["days"] = "soon"
        write_csv(lender.folder / "outcomes" / f"{day(at)}.csv", labels)
    survives_kills(partial(load_outcomes, lender.monitor, day(100)), kills=8)


def test_killed_while_promoting(lender, both, survives_kills, elsewhere):
    candidate = both(lender.propose)
    survives_kills(partial(promotion.approve, lender.monitor, candidate, "risk-lead"), kills=8)
    both(partial(lender.score, day(0)))
    with elsewhere():
        clean = state()
    assert_intact(lender, clean)
    assert {row.bundle_id for row in clean["evidence"]} == {candidate}
