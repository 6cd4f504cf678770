"""What a ranker's bundle is fitted on, and how another ranker goes live."""

import numpy as np
import pyarrow as pa
import pytest

from reliax.audit.verify import verify
from reliax.errors import FeedError
from reliax.outcomes.check import check_outcomes
from reliax.ranker.accounts import read_history
from reliax.ranker.scoring import Ranker, Scores
from reliax.ranker.training import split_history
from reliax.recalibration import promotion, trial
from reliax.recalibration.propose import recalibrate
from tests.lender import day, query, write_csv
from tests.ranker.book import FEATURES, Book


def accounts_in(ids):
    return [name.rpartition("@")[0] for name in ids]


def held_out(book):
    config = book.ranker.ranker.config
    history = read_history(config, book.folder / "training.csv")
    return split_history(config, history, 0).holdout, history.ids.to_pylist()


@pytest.mark.parametrize("disguise", ["none", "renumbered", "rounded", "no id"])
def test_of_the_training_file_only_the_holdout_is_fitted_on(book, disguise):
    book.train(id=None if disguise == "no id" else "id")
    places, ids = held_out(book)
    expected = {book.training[at]["id"] if disguise == "no id" else ids[at] for at in places}
    rows = book.training
    if disguise == "renumbered":
        rows, expected = [row | {"id": f"x{row['id']}"} for row in rows], {f"x{name}" for name in expected}
    elif disguise == "rounded":
        rows = [row | {"income": round(row["income"])} for row in rows]
    bundle = book.calibrate(rows).bundle
    assert (len(bundle.scores), bundle.ranker_id) == (len(expected), book.ranker.id)
    assert set(accounts_in(bundle.labelled.decision_ids)) == expected


def test_a_file_of_nothing_but_training_rows_is_refused(book):
    book.train()
    places, ids = held_out(book)
    unseen = {ids[at] for at in places}
    with pytest.raises(FeedError, match="was fitted on every one of these rows"):
        book.calibrate([row for row in book.training if row["id"] not in unseen])


def test_later_rows_of_trained_accounts_and_look_alikes_are_kept_once_each(book):
    def month(number):
        rows = book.accounts(400, "t", f"2024-{number:02}-01")
        return [row | {"arrears": 0, "income": 0} for row in rows[:60]] + rows[60:]

    book.train([row for number in range(1, 6) for row in month(number)], time="at")
    bundle = book.calibrate([row for number in (1, 2, 7, 8, 9) for row in month(number)]).bundle
    ids = bundle.labelled.decision_ids
    assert sorted(accounts_in(ids)) == sorted(f"t{row}" for row in range(400))
    assert {name[-10:] for name in ids} == {"2024-07-01", "2024-08-01", "2024-09-01"}


def test_a_retrained_ranker_scores_nothing_until_its_bundle_is_approved(book):
    book.configure(policy={"min_outcomes": 500})
    old_bundle, old = book.go_live().bundle, book.ranker
    accounts = book.accounts(50, "a")
    new = book.train(seed=1, features=FEATURES | {"balance": {"reason": "High balance"}})

    def scored_by(on, stored):
        result = book.every_day(on, 1, accounts)
        expected = book.queued_by_command(accounts, stored)["raw_score"].to_pylist()
        assert book.queue(on, "ranker_id, raw_score") == [(stored.id, raw) for raw in expected]
        return result

    assert f"now stands for {new.id}" in scored_by(day(0), old).notes[0]
    data = write_csv(book.folder / "new.csv", book.accounts(1_500, "n") + book.training)
    proposal = recalibrate(book.monitor, day(0), data)
    assert proposal.proposed, proposal.message
    assert ("Ranker", old.id, new.id) in [(r.label, r.incumbent, r.candidate) for r in proposal.comparison]
    scored_by(day(1), old)

    promotion.approve(book.monitor, proposal.candidate, "risk-lead")
    # Rows that come again were scored by the old ranker, which makes them no conflict.
    book.send_on(day(1), accounts, "again")
    result = scored_by(day(2), new)
    assert (result.notes, result.sealed.already_stored, result.sealed.quarantined) == ((), 50, 0)
    assert len(book.status().bundles) == 1

    promotion.rollback(book.monitor, old_bundle.id, "risk-lead")
    scored_by(day(3), old)
    versions = query("SELECT model_version FROM evidence GROUP BY batch, model_version ORDER BY batch")
    assert [row[0] for row in versions] == [old.id, old.id, new.id, old.id]
    assert verify(book.monitor, replay=True).findings == []


def test_replay_scores_the_stored_inputs_again(book, monkeypatch):
    book.go_live()
    score = Ranker.score
    with monkeypatch.context() as patch:
        patch.setattr(Ranker, "score", lambda *given: Scores((s := score(*given)).raw, s.probability / 2))
        book.every_day(day(0), 1, book.accounts(5, "a"))
    assert verify(book.monitor).findings == []
    [problem] = {finding.problem for finding in verify(book.monitor, replay=True).findings}
    assert problem.endswith("gives another score")


def test_a_candidate_from_the_warehouse_has_each_account_on_one_side_of_its_split(tmp_path, monkeypatch):
    book = Book(tmp_path, horizon=2, policy={"min_outcomes": 500})
    first = book.go_live().bundle
    places, ids = held_out(book)
    sent = [row for offset in range(4) for row in book.accounts(700, "a", day(offset))]
    sent += [row | {"at": str(day(1))} for row in book.training]
    book.send(sent)
    book.score(day(0), day(3))
    book.report("all", sent)
    check_outcomes(book.monitor, day(6))
    book.train(seed=1)

    seen, gates = {}, trial.outcome_gates

    def spy(candidate, rival, fitted, later):
        seen.update(bundle=candidate.bundle, fitted=fitted, later=later)
        return gates(candidate, rival, fitted, later)

    monkeypatch.setattr(trial, "outcome_gates", spy)
    recalibrate(book.monitor, day(6))
    used = pa.concat_tables([seen["fitted"], seen["later"]])["decision_id"].to_pylist()
    assert sorted(accounts_in(used)) == sorted(
        [f"a{row}" for row in range(700)] + np.take(ids, places).tolist()
    )
    assert set(used) <= {row[0] for row in query("SELECT decision_id FROM evidence WHERE counted")}
    assert seen["bundle"].ranker_id == first.ranker_id != book.ranker.id
