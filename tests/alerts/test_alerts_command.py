import json

from typer.testing import CliRunner

from reliax.alerts.content import Alert
from reliax.alerts.deliver import send_now
from reliax.cli import build_app
from tests.fake_slack import Answer
from tests.lender import day, query, run_cli, scalar


def invoke(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)))


def test_listing_and_previewing_send_nothing(fake_slack, lender, box, tmp_path):
    box.problem("feed", details=("[red]a detail",), chart=b"png")
    assert "feed is bad" in invoke("alerts", lender.file).output
    (listed,) = json.loads(invoke("alerts", lender.file, "--json").output)
    shown = invoke("alerts", lender.file, "--preview", listed["id"], "--chart", tmp_path / "chart.png")
    assert "[red]a detail" in shown.output
    assert (tmp_path / "chart.png").read_bytes() == b"png"
    assert "has no alert 99" in str(invoke("alerts", lender.file, "--preview", 99).exception)
    assert (fake_slack.requests, box.column("status")) == ([], ["pending"])


def test_delivering_with_nothing_pending_says_so(fake_slack, lender, box):
    box.problem("feed")
    said = [invoke("deliver", lender.file).output for _ in range(2)]
    assert said == ["Alerts sent: 1\n", "No alert is pending.\n"]


def test_an_event_that_ends_two_problems_is_printed_once(lender, box):
    for topic in ("drift", "candidate"):
        box.problem(topic)
        box.recovery(topic, title="A new bundle is active")
    assert invoke("deliver", lender.file).output.count("A new bundle is active") == 1
    assert box.column("status") == ["printed"] * 4


def test_decisions_that_change_in_gate_mode_raise_one_alert_however_many_they_are(lender):
    lender.configure(decisions={"decision": "decision"}, policy={"mode": "gate"})
    lender.calibrate(300)
    rows = lender.live(day(0), 40)
    lender.send([row | {"age": 99} for row in rows[:20]], "changed")
    lender.score(day(0))
    lender.live(day(1), 40)
    assert (scalar("SELECT count(*) FROM quarantine"), query("SELECT topic FROM alerts")) == (
        20,
        [("changed:2",)],
    )


def test_a_test_message_goes_to_each_channel(fake_slack, lender):
    lender.configure(alerts={"channels": {"critical": "#on-call"}})
    assert invoke("alerts", lender.file, "--test").exit_code == 0
    assert [message["channel"] for message in fake_slack.messages] == ["#risk", "#on-call"]


def test_a_test_message_without_slack_names_the_settings(lender):
    done = run_cli("alerts", lender.file, "--test")
    assert done.returncode == 1
    assert "SLACK_WEBHOOK_URL" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_urgent_message_needs_no_warehouse(either_way, lender, monkeypatch, tmp_path):
    monkeypatch.setenv("RELIAX_WAREHOUSE_URL", f"sqlite:///{tmp_path}/absent/warehouse.db")
    send_now(lender.monitor, Alert("critical", "The warehouse is down", "It cannot be reached."))
    assert "The warehouse is down" in either_way.texts[0]


def test_with_slack_down_for_a_day_scoring_goes_on_and_no_alert_is_lost(each_database, fake_slack, lender):
    lender.calibrate()
    fake_slack.fault = Answer(502)
    lender.send(lender.applicants(200, day(0), shift=2))
    scored = invoke("score", lender.file, "--date", day(0))
    assert scored.exit_code == 0
    assert "still pending: 1" in scored.output
    assert invoke("drift", lender.file, "--date", day(0)).exit_code == 0
    assert invoke("deliver", lender.file).exit_code == 1
    assert (scalar("SELECT count(*) FROM evidence"), fake_slack.messages) == (200, [])

    fake_slack.fault = None
    lender.send(lender.applicants(200, day(1), shift=2))
    assert invoke("score", lender.file, "--date", day(1)).exit_code == 0
    alarm, digest = fake_slack.texts
    assert "Drift ALARM" in alarm
    assert "The week to" in digest
    assert query("SELECT DISTINCT status FROM alerts") == [("sent",)]
