"""The approval task's own steps. test_up.py takes it through Airflow's REST API."""

from datetime import UTC, datetime, timedelta
from itertools import chain
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from reliax.governance import conditions
from reliax.orchestration.onscreen import table
from reliax.recalibration import promotion
from reliax.recalibration.propose import recalibrate
from tests.lender import day, query, write_csv
from tests.orchestration.cohorts import alike_days

SILENCE = {"error": "The response timeout has passed.", "error_type": "timeout"}


def answered(choice, user=("risk-lead", "risk-lead"), reason="sound"):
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
        from reliax.orchestration.dags import build_airflow_dags

        dags = {dag.dag_id: dag for dag in build_airflow_dags(self.lender.file)}
        return dags["cards_recalibrate"].get_task("approval")

    def ask(self):
        self.goes_on_waiting(None)

    def goes_on_waiting(self, event):
        from reliax.orchestration.compat import Waiting

        with pytest.raises(Waiting) as waiting:
            self.resume(event) if event else self.operator().execute(self.context)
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
    from reliax.orchestration import compat

    return compat


@pytest.mark.usefixtures("each_database")
def test_an_approval_promotes_the_candidate_that_was_shown_under_the_approvers_name(approval, lender):
    (request,) = approval.requests
    assert approval.candidate in request["subject"]
    assert f"| {approval.incumbent} | {approval.candidate} |" in request["body"]
    assert "fresh.csv" in request["body"]
    approval.resume(answered("Approve", ("7", "Risk Lead"), "sound"))
    assert decisions() == [("promote", "Risk Lead (Airflow user 7)", "sound")]
    assert lender.status().bundle == approval.candidate


def test_a_rejection_is_recorded(approval, lender):
    approval.resume(answered("Reject", reason="too early"))
    assert decisions() == [("reject", "risk-lead", "too early")]
    assert (lender.status().bundle, lender.status().pending_bundle) == (approval.incumbent, None)


def test_silence_leaves_the_request_open_until_the_candidate_lapses(
    approval, exceptions, lender, monkeypatch
):
    approval.goes_on_waiting(SILENCE)
    assert (len(approval.requests), decisions()) == (1, [])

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


def test_todays_approvers_decide_who_may_answer(approval, exceptions, lender):
    lender.configure(schedule={"approvers": ["successor"]})
    approval.goes_on_waiting(SILENCE)
    assert "Only successor may answer" in approval.requests[-1]["body"]
    if exceptions.REQUESTS_CAN_CHANGE:
        assert approval.requests[-1]["assigned_users"] == [{"id": "successor", "name": "successor"}]
    # A display name is not an id.
    approval.goes_on_waiting(answered("Approve", ("risk-lead", "successor")))
    assert "was not counted" in approval.requests[-1]["body"]
    assert not decisions()
    approval.resume(answered("Approve", ("successor", "successor")))
    assert decisions() == [("promote", "successor", "sound")]


@pytest.mark.parametrize("reason", [None, " "])
def test_an_answer_with_no_reason_is_asked_for_again(approval, reason):
    approval.goes_on_waiting(answered("Approve", reason=reason))
    assert "gave no reason" in approval.requests[-1]["body"]
    assert not decisions()


@pytest.mark.parametrize("fault", ["file", "warehouse"])
def test_an_answer_that_cannot_be_recorded_is_kept_until_it_can(
    approval, lender, monkeypatch, tmp_path, fault
):
    sound = lender.file.read_text()
    with monkeypatch.context() as outage:
        if fault == "file":
            lender.file.write_text(f"{sound}\npolicy: [unclosed")
        else:
            outage.setenv("RELIAX_WAREHOUSE_URL", "postgresql://reliax@127.0.0.1:9/evidence")
        approval.goes_on_waiting(answered("Approve"))
        assert "| risk-lead | Approve |" in approval.requests[-1]["body"]
        approval.goes_on_waiting(SILENCE)
        approval.goes_on_waiting(answered("Reject"))
    lender.file.write_text(sound)
    assert not decisions()
    approval.resume(SILENCE)
    assert decisions() == [("promote", "risk-lead", "sound")]


def test_an_answer_to_a_page_that_showed_another_candidate_is_not_recorded(approval, exceptions):
    event = answered("Approve") | {"params_input": {"reason": "sound", "candidate": "an-earlier-one"}}
    with pytest.raises(exceptions.AirflowFailException, match="showed another candidate"):
        approval.resume(event)
    assert not decisions()


MARKUP = ["[a](http://x.test)", "![a](b)", "<script>", "`", "``", "|", "\\", "\n# ", "**", "_", "&amp;", "a"]


@given(st.lists(st.sampled_from([*MARKUP, "www.x.test", "~~", " "]), min_size=1, max_size=6).map("".join))
def test_a_name_from_the_data_stays_text_in_its_own_cell(name):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(table("AB", [(name, "end")]))
    *_, cell, last = (token for token in tokens if token.type == "inline")
    assert last.content == "end"
    assert {child.type for child in cell.children} <= {"text", "code_inline"}
    assert "".join(child.content for child in cell.children).split() == name.replace("|", "¦").split()
    assert "www." not in "".join(child.content for child in cell.children if child.type == "text")
