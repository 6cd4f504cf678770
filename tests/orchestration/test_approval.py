"""The approval task's own steps. test_up.py takes it through Airflow's REST API."""

from datetime import UTC, datetime, timedelta
from itertools import chain
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from reliax.governance import conditions
from reliax.orchestration.markdown import table
from reliax.recalibration import promotion
from reliax.recalibration.propose import recalibrate
from tests.lender import day, query, write_csv
from tests.orchestration.cohorts import alike_days

SILENCE = {"error": "The response timeout has passed.", "error_type": "timeout"}


def answered(choice, user=("risk-lead", "risk-lead"), reason=None):
    who = user and dict(zip(("id", "name"), user, strict=True))
    return {"chosen_options": [choice], "params_input": {"reason": reason}, "responded_by_user": who}


def decisions():
    return query(
        "SELECT action, actor, reason FROM audit_log WHERE action IN ('promote', 'reject', 'lapse')"
    )[1:]


class Approval:
    """The real operator, with the one call that would reach Airflow's server caught."""

    def __init__(self, lender, monkeypatch):
        self.lender, self.requests = lender, []
        task = SimpleNamespace(id=0, dag_id="cards_recalibrate", task_id="approval")
        self.context = {"ti": task, "task_instance": task}
        monkeypatch.setattr("reliax.orchestration.running.get_current_context", lambda: self.context)
        monkeypatch.setattr(
            "airflow.providers.standard.operators.hitl.upsert_hitl_detail",
            lambda **request: self.requests.append(request),
        )

    def operator(self):
        from reliax.orchestration.dags import recalibrate_dag

        return recalibrate_dag(self.lender.monitor).get_task("approval")

    def ask(self):
        from airflow.sdk.exceptions import TaskAwaitingInput

        with pytest.raises(TaskAwaitingInput) as waiting:
            self.operator().execute(self.context)
        self.waiting = waiting.value

    def resume(self, event):
        kwargs = self.waiting.kwargs | {"event": event}
        return self.operator().resume_execution(self.waiting.method_name, kwargs, self.context)

    def propose(self, offset):
        rows = list(chain(*alike_days(self.lender, map(day, range(offset, offset + 3)))))
        file = write_csv(self.lender.folder / "fresh.csv", rows)
        result = recalibrate(self.lender.monitor, day(offset + 100), file)
        assert result.proposed, result.message
        return result.candidate


@pytest.fixture
def approval(lender, monkeypatch):
    approval = Approval(lender, monkeypatch)
    approval.incumbent = lender.calibrate().bundle.id
    approval.candidate = approval.propose(0)
    approval.ask()
    return approval


@pytest.fixture
def exceptions():
    from airflow.sdk import exceptions

    return exceptions


@pytest.mark.usefixtures("each_database")
def test_an_approval_promotes_the_candidate_that_was_shown_under_the_approvers_name(approval, lender):
    (request,) = approval.requests
    assert approval.candidate in request["subject"]
    assert f"| {approval.incumbent} | {approval.candidate} |" in request["body"]
    approval.resume(answered("Approve", ("7", "Risk Lead"), "sound"))
    assert decisions() == [("promote", "Risk Lead (Airflow user 7)", "sound")]
    assert lender.status().bundle == approval.candidate


def test_a_rejection_is_recorded(approval, lender):
    approval.resume(answered("Reject", reason="too early"))
    assert decisions() == [("reject", "risk-lead", "too early")]
    assert (lender.status().bundle, lender.status().pending_bundle) == (approval.incumbent, None)


def test_silence_renews_the_request_until_the_candidate_lapses(approval, exceptions, lender, monkeypatch):
    with pytest.raises(exceptions.TaskAwaitingInput):
        approval.resume(SILENCE)
    assert (len(approval.requests), decisions()) == (2, [])

    later = datetime.now(UTC) + timedelta(14, seconds=1)
    monkeypatch.setattr(conditions, "datetime", SimpleNamespace(now=lambda zone: later))
    with pytest.raises(exceptions.AirflowSkipException):
        approval.resume(SILENCE)
    assert [action for action, *_ in decisions()] == ["lapse"]
    assert lender.status().bundle == approval.incumbent


def test_an_answer_that_names_nobody_approves_nothing(approval, exceptions):
    with pytest.raises(exceptions.AirflowFailException, match="names nobody"):
        approval.resume(answered("Approve", user=None))
    assert not decisions()


def test_a_decision_on_the_command_line_stands_and_ends_the_wait(approval, exceptions, lender):
    promotion.approve(lender.monitor, approval.candidate, "credit-head")
    with pytest.raises(exceptions.AirflowSkipException):
        approval.resume(SILENCE)
    approval.resume(answered("Approve"))
    with pytest.raises(exceptions.AirflowFailException, match=r"approved by credit-head.*reliax rollback"):
        approval.resume(answered("Reject"))
    assert decisions() == [("promote", "credit-head", None)]


def test_a_late_answer_never_applies_to_the_next_candidate(approval, exceptions, lender):
    promotion.reject(lender.monitor, approval.candidate, "credit-head")
    successor = approval.propose(1)
    with pytest.raises(exceptions.AirflowFailException, match="already rejected by credit-head"):
        approval.resume(answered("Approve"))
    assert (lender.status().bundle, lender.status().pending_bundle) == (approval.incumbent, successor)


def test_a_candidate_that_went_stale_is_not_promoted(approval, exceptions, lender):
    lender.configure(policy={"coverage": 0.9})
    with pytest.raises(exceptions.AirflowFailException, match="the policy has changed"):
        approval.resume(answered("Approve"))
    assert lender.status().bundle == approval.incumbent


MARKUP = ["[a](http://x.test)", "![a](b)", "<script>", "`", "``", "|", "\\", "\n# ", "**", "_", "&amp;", "a"]


@given(st.lists(st.sampled_from([*MARKUP, "www.x.test", "~~", " "]), min_size=1, max_size=6).map("".join))
def test_a_name_from_the_data_stays_text_in_its_own_cell(name):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(table("AB", [(name, "end")]))
    *_, cell, last = (token for token in tokens if token.type == "inline")
    assert last.content == "end"
    assert {child.type for child in cell.children} <= {"text", "code_inline"}
    assert "".join(child.content for child in cell.children).split() == name.replace("|", "¦").split()
    assert "www." not in "".join(child.content for child in cell.children if child.type == "text")
