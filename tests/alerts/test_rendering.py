import json
import re

from hypothesis import given
from hypothesis import strategies as st

from reliax.alerts.channels.slack import as_slack
from reliax.alerts.content import Alert, Message, Option
from reliax.config import Monitor
from tests.fake_slack import within_limits, words

SETTINGS = {
    "name": "cards",
    "decisions": {"path": "*.csv", "id": "id", "time": "at", "score": "pd"},
    "features": {"numeric": ["income"]},
}
MONITOR = Monitor.model_validate(SETTINGS)
HOSTILE = (
    "<!channel>",
    "<@U1>",
    "<https://example.com|bank>",
    "@here",
    "*x* `y`",
    "&amp;",
    "'; drop table",
    "😀",
)
texts = st.builds(
    lambda piece, times: piece * times, st.sampled_from(HOSTILE), st.sampled_from([1, 90, 4_000])
)


@given(texts, texts, st.integers(0, 400), st.integers(0, 30))
def test_any_alert_fits_slacks_limits_and_holds_no_markup(text, command, details, options):
    steps = (Option(text, command),) * options
    alert = Alert("critical", text, text, (text,) * details, text, text, command, options=steps)
    message = as_slack(Message(MONITOR, alert, "raised"))
    assert within_limits(message)
    sent = json.dumps(message, ensure_ascii=False)
    assert not re.search("[<>]|&(?!amp;|lt;|gt;)", sent)
    for marked in (block["text"] for block in message["blocks"] if block["text"]["type"] == "mrkdwn"):
        assert marked["verbatim"]
        assert re.fullmatch("```[^`]+```", marked["text"])


def test_users_text_reads_as_it_was_written():
    alert = Alert("warning", "Segment <!channel>", "It moved.", HOSTILE)
    for shown in (words(as_slack(Message(MONITOR, alert, "raised"))), Message(MONITOR, alert, "raised").text):
        assert all(piece in shown for piece in HOSTILE)


def test_a_long_list_ends_with_a_count():
    alert = Alert("warning", "Many", "They moved.", tuple(f"field {n}" for n in range(400)))
    assert words(as_slack(Message(MONITOR, alert, "raised"))).endswith("• field 19\n• and 380 more")


def test_the_link_is_the_monitors_or_else_the_dashboard_in_airflow(monkeypatch):
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", "https://airflow.example/")
    alert = Alert("info", "Title", "Summary")
    assert words(as_slack(Message(MONITOR, alert, "notice"))).endswith(
        "<https://airflow.example/reliax/cards|Open cards>"
    )
    linked = Monitor.model_validate(SETTINGS | {"alerts": {"link": "https://wiki.example/cards"}})
    assert Message(linked, alert).text.endswith("https://wiki.example/cards")
