import json
import logging
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from reliax.alerts import channels, outbox
from reliax.alerts.deliver import CLAIM_LIFE, check_channels, deliver
from reliax.alerts.tables import alert_deliveries
from reliax.errors import DeliveryError, ReliaxError
from reliax.warehouse.database import writing
from tests.fake_slack import TOKEN, WEBHOOK_PATH, Answer, refusal, words
from tests.lender import query

NOW = {"Retry-After": "0"}


def titles(fake):
    return [text.splitlines()[0].split(": ", 1)[1] for text in fake.texts]


def test_alerts_go_once_and_in_order(each_database, either_way, lender, box):
    for topic in "abc":
        box.problem(topic)
    assert deliver(lender.monitor).sent == 3
    assert deliver(lender.monitor).sent == 0
    assert titles(either_way) == ["a is bad", "b is bad", "c is bad"]
    assert box.column("status") == ["sent"] * 3


def test_with_no_slack_alerts_are_printed_once(each_database, lender, box):
    box.problem("feed", details=("one", "two"), command="reliax status x")
    (text,) = deliver(lender.monitor).printed
    assert all(part in text for part in ("cards: feed is bad", "- two", "reliax status x"))
    assert box.column("status") == ["printed"]
    assert deliver(lender.monitor).printed == []


def test_a_daily_failure_gives_one_alert_slow_reminders_and_recovery_in_one_thread(
    each_database, fake_slack, lender, box
):
    for offset in range(16):
        box.problem("feed", on=offset)
    box.problem("feed", "worse", on=16)
    box.recovery("feed", on=17)
    box.recovery("feed", on=18)
    deliver(lender.monitor)
    box.problem("feed", on=19)
    deliver(lender.monitor)

    first, *replies, relapse = fake_slack.messages
    assert box.column("kind") == ["raised", "reminder", "reminder", "raised", "recovered", "raised"]
    assert [reply["thread_ts"] for reply in replies] == [first["ts"]] * 4
    assert [bool(reply["reply_broadcast"]) for reply in replies] == [False, False, True, True]
    assert "thread_ts" not in first
    assert "thread_ts" not in relapse


def test_severity_picks_the_channel_and_recovery_follows_the_trouble(fake_slack, lender, box):
    lender.configure(alerts={"channels": {"critical": "#on-call"}})
    box.problem("claims", "warning", severity="warning")
    box.problem("claims", "breach")
    box.recovery("claims")
    deliver(lender.monitor)
    warning, breach, recovered = fake_slack.messages
    assert [m["channel"] for m in fake_slack.messages] == ["#risk", "#on-call", "#on-call"]
    assert "thread_ts" not in warning | breach
    assert recovered["thread_ts"] == breach["ts"]


@pytest.mark.parametrize(
    "answer",
    [
        Answer(403, "action_prohibited"),
        Answer(429, "", NOW),
        Answer(429, "", {"Retry-After": "3600"}),
        Answer(502, f"<html>{TOKEN} {WEBHOOK_PATH}</html>"),
        Answer(200, '{"ok": false}'),
        Answer(200, "<html>Sign in to the proxy</html>"),
        Answer(200, ""),
        Answer(200, "[]"),
        refusal("invalid_auth"),
        Answer(200, '{"ok": false, "error": "rate_limited"}', NOW),
        Answer(None),
    ],
    ids=lambda answer: f"{answer.status} {answer.body[:12]}",
)
def test_a_bad_answer_leaves_the_alert_pending_and_leaks_no_secret(either_way, lender, box, caplog, answer):
    caplog.set_level(logging.DEBUG)
    box.problem("a")
    box.problem("b")
    either_way.fault = answer
    with pytest.raises(DeliveryError, match="still pending: 2") as caught:
        deliver(lender.monitor)
    assert box.column("status") == ["pending", "pending"]
    told = (
        "".join(traceback.format_exception(caught.value)) + caplog.text + str(query("SELECT * FROM alerts"))
    )
    assert "fake-secret" not in told

    either_way.fault = None
    deliver(lender.monitor)
    assert titles(either_way) == ["a is bad", "b is bad"]


def test_a_server_that_never_answers_times_out(either_way, lender, box, monkeypatch):
    monkeypatch.setattr(channels, "TIMEOUT_SECONDS", 0.1)
    over = threading.Event()
    either_way.fault = lambda *_: over.wait(30) and Answer(None)
    box.problem("a")
    with pytest.raises(DeliveryError, match="TimeoutError"):
        deliver(lender.monitor)
    over.set()
    assert box.column("status") == ["pending"]


def test_a_mistyped_secret_is_not_quoted(fake_slack, lender, box, monkeypatch):
    box.problem("a")
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-fake-secret\nsecond line")
    with pytest.raises(DeliveryError, match="SLACK_BOT_TOKEN") as caught:
        deliver(lender.monitor)
    assert "fake-secret" not in "".join(traceback.format_exception(caught.value))


def test_a_rate_limit_is_waited_out(either_way, lender, box):
    answers = iter([Answer(429, "", NOW), Answer(503, "", NOW)])
    either_way.fault = lambda *_: next(answers, None)
    box.problem("a")
    assert deliver(lender.monitor).sent == 1
    assert len(either_way.messages) == 1


def test_a_failure_midway_does_not_repost_what_went(either_way, lender, box):
    for topic in "abc":
        box.problem(topic)
    either_way.fault = lambda _, body: Answer(502) if "b is bad" in words(body) else None
    with pytest.raises(DeliveryError):
        deliver(lender.monitor)
    assert box.column("status") == ["sent", "pending", "pending"]
    either_way.fault = None
    deliver(lender.monitor)
    assert titles(either_way) == ["a is bad", "b is bad", "c is bad"]


def test_an_alert_that_is_always_refused_blocks_nothing_for_ever(each_database, fake_slack, lender, box):
    box.problem("a")
    box.problem("b")
    box.recovery("a")
    fake_slack.fault = lambda _, body: refusal("invalid_blocks") if "a is bad" in words(body) else None
    for _ in range(2):
        with pytest.raises(DeliveryError, match="invalid_blocks"):
            deliver(lender.monitor)
        assert titles(fake_slack) == ["b is bad"]
    deliver(lender.monitor)
    assert titles(fake_slack) == ["b is bad", "a is well"]
    assert box.column("status") == ["superseded", "sent", "sent"]


def test_deliverers_at_once_post_each_alert_once_and_in_order(each_database, fake_slack, lender, box):
    for topic in "abcd":
        box.problem(topic)
    fake_slack.fault = lambda *_: time.sleep(0.15)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(deliver, [lender.monitor] * 3))
    assert sum(result.sent for result in results) == 4
    assert titles(fake_slack) == [f"{topic} is bad" for topic in "abcd"]


def test_the_warehouse_is_free_while_slack_is_asked(each_database, fake_slack, lender, box):
    def write_meanwhile(*_):
        fake_slack.fault = None
        with writing("cards:outbox"):
            pass
        box.problem("b")

    box.problem("a")
    fake_slack.fault = write_meanwhile
    deliver(lender.monitor)
    assert titles(fake_slack) == ["a is bad", "b is bad"]


def test_the_claim_of_a_dead_process_is_taken_over(each_database, fake_slack, lender, box):
    box.problem("a")
    fake_slack.fault = Answer(502)
    with pytest.raises(DeliveryError):
        deliver(lender.monitor)
    fake_slack.fault = None
    with writing("cards") as connection:
        connection.execute(alert_deliveries.update().values(claimed_at=datetime.now(UTC) - CLAIM_LIFE))
    assert deliver(lender.monitor).sent == 1


def test_a_chart_goes_under_its_message(fake_slack, lender, box):
    box.problem("week", chart=b"png")
    deliver(lender.monitor)
    (upload,) = fake_slack.uploads
    assert (upload["content"], upload["thread_ts"]) == (b"png", fake_slack.messages[0]["ts"])


@pytest.mark.parametrize("step", ["files.getUploadURLExternal", "upload", "files.completeUploadExternal"])
def test_a_failed_chart_does_not_repost_the_text(fake_slack, lender, box, step):
    fake_slack.fault = lambda method, _: Answer(502) if method == step else None
    box.problem("week", chart=b"png")
    deliver(lender.monitor)
    deliver(lender.monitor)
    assert len(fake_slack.messages) == 1
    assert "without its chart" in box.column("last_error")[0]


@pytest.mark.parametrize("form", ["token", "url", "path", "json", "number"])
def test_an_airflow_connection_gives_the_token_or_the_webhook(fake_slack, lender, box, monkeypatch, form):
    endpoint = quote(f"{fake_slack.url.removeprefix('http://')}/services", safe="")
    extra = json.dumps({"timeout": 42, "base_url": f"{fake_slack.url}/api/"})
    if form in ("json", "number"):
        monkeypatch.setenv("SLACK_API_URL", "http://127.0.0.1:9/")
    uri = {
        "token": f"slack://:{TOKEN}@/?timeout=42",
        "url": f"slackwebhook://:{quote(fake_slack.webhook_url, safe='')}@",
        "path": f"slackwebhook://:T0%2FB0%2Ffake-secret@{endpoint}/http",
        "json": json.dumps({"conn_type": "slack", "password": TOKEN, "extra": json.loads(extra)}),
        "number": f"slack://:{TOKEN}@/?__extra__={quote(extra)}",
    }[form]
    monkeypatch.setenv("SLACK_BOT_TOKEN", "another")
    monkeypatch.setenv("AIRFLOW_CONN_RISK_SLACK", uri)
    lender.configure(alerts={"connection": "risk_slack"})
    box.problem("a")
    deliver(lender.monitor)
    assert fake_slack.requests == ["webhook" if form in ("url", "path") else "chat.postMessage"]
    assert titles(fake_slack) == ["a is bad"]


def test_half_set_up_slack_keeps_alerts_pending_and_names_the_setting(fake_slack, lender, box, monkeypatch):
    box.problem("a")
    monkeypatch.delenv("SLACK_CHANNEL")
    with pytest.raises(DeliveryError, match="SLACK_CHANNEL"):
        deliver(lender.monitor)
    lender.configure(alerts={"connection": "absent"})
    with pytest.raises(DeliveryError, match="'absent' is not defined"):
        deliver(lender.monitor)
    assert box.column("status") == ["pending"]


def test_the_check_proves_the_token_and_posts_nothing(fake_slack, lender, monkeypatch):
    assert "#risk" in check_channels(lender.monitor)
    fake_slack.scopes = "files:write"
    with pytest.raises(ReliaxError, match="chat:write"):
        check_channels(lender.monitor)
    monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-wrong")
    with pytest.raises(ReliaxError, match="invalid_auth"):
        check_channels(lender.monitor)
    assert set(fake_slack.requests) == {"auth.test"}


def test_the_check_asks_nothing_of_a_webhook(webhook, lender):
    assert "fake-secret" not in check_channels(lender.monitor)
    assert webhook.requests == []


def test_a_shell_without_slack_leaves_a_monitors_alerts_for_it(
    each_database, fake_slack, lender, box, monkeypatch
):
    box.problem("a")
    deliver(lender.monitor)
    box.problem("b")
    with monkeypatch.context() as laptop, pytest.raises(DeliveryError, match="not set up here"):
        laptop.delenv("SLACK_BOT_TOKEN")
        deliver(lender.monitor)
    assert box.column("status") == ["sent", "pending"]
    deliver(lender.monitor)
    assert titles(fake_slack) == ["a is bad", "b is bad"]


def test_what_was_only_printed_this_week_reaches_the_first_channel(fake_slack, lender, box, monkeypatch):
    with monkeypatch.context() as earlier:
        long_ago = datetime(2025, 1, 1, tzinfo=UTC)
        earlier.setattr(outbox, "datetime", type("Clock", (), {"now": staticmethod(lambda _: long_ago)}))
        box.problem("old")
    box.problem("new")
    with monkeypatch.context() as laptop:
        laptop.delenv("SLACK_BOT_TOKEN")
        assert len(deliver(lender.monitor).printed) == 2
    deliver(lender.monitor)
    deliver(lender.monitor)
    assert (titles(fake_slack), box.column("status")) == (["new is bad"], ["printed", "sent"])


def test_a_locked_thread_gives_way_to_a_new_one(fake_slack, lender, box):
    box.problem("a", severity="warning")
    deliver(lender.monitor)
    locked = fake_slack.messages[0]["ts"]
    fake_slack.fault = lambda _, body: (
        refusal("restricted_action_thread_locked") if body.get("thread_ts") == locked else None
    )
    box.problem("a", "worse")
    box.recovery("a")
    deliver(lender.monitor)
    _, worse, well = fake_slack.messages
    assert "thread_ts" not in worse
    assert well["thread_ts"] == worse["ts"]


def test_a_refused_warning_holds_back_no_critical_alert(fake_slack, lender, box):
    lender.configure(alerts={"channels": {"critical": "#on-call"}})
    fake_slack.fault = lambda _, body: refusal("is_archived") if body["channel"] == "#risk" else None
    box.problem("a", severity="warning")
    box.problem("a", "worse")
    deliver(lender.monitor)
    assert (titles(fake_slack), box.column("status")) == (["a is worse"], ["superseded", "sent"])


def test_a_long_rate_limit_is_no_fault_of_the_message(fake_slack, lender, box):
    box.problem("a")
    box.recovery("a")
    fake_slack.fault = Answer(200, '{"ok": false, "error": "rate_limited"}', {"Retry-After": "60"})
    for _ in range(4):
        with pytest.raises(DeliveryError, match="rate_limited"):
            deliver(lender.monitor)
    assert len(fake_slack.requests) == 4
    assert query("SELECT refusals FROM alert_deliveries") == [(0,), (0,)]


def test_one_event_that_ends_three_problems_is_broadcast_once(either_way, lender, box):
    for topic in "abc":
        box.problem(topic)
    deliver(lender.monitor)
    for topic in "abc":
        box.recovery(topic, title="A new bundle is active")
    deliver(lender.monitor)
    assert [message.get("reply_broadcast", True) for message in either_way.messages[3:]].count(True) == 1
    assert box.column("status") == ["sent"] * 6


def test_muted_alerts_reach_nobody_and_hide_no_live_one(each_database, fake_slack, lender, box):
    box.problem("live")
    with outbox.muted():
        box.problem("ended")
        box.problem("lasting")
        box.recovery("live")
    box.recovery("ended")
    box.problem("lasting", on=1)
    assert deliver(lender.monitor).printed == []
    assert titles(fake_slack) == ["live is bad", "live is well", "lasting is bad"]


def test_an_alert_with_an_impossible_date_silences_no_reminder(lender, box):
    box.problem("a", on=36_500)
    box.problem("a", on=0)
    box.problem("a", on=1)
    assert box.column("kind") == ["raised", "reminder"]
