"""Email, Teams, PagerDuty and the webhook, against a server on loopback with each service's rules."""

import json
import logging
import pkgutil
import ssl
import subprocess
import threading
import time
import traceback
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import get_args

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from hypothesis import given
from hypothesis import strategies as st

from reliax.alerts import channels
from reliax.alerts.channels.teams import as_card
from reliax.alerts.content import Alert, Message, Option
from reliax.alerts.deliver import check_channels, deliver, send_test
from reliax.config.alerts import ChannelType
from reliax.errors import ConfigError, DeliveryError
from tests.alerts.test_rendering import MONITOR, texts
from tests.lender import query
from tests.production.servers import free_port

KEY = "fakesecret" + "0" * 22
EMAIL = {"type": "email", "recipients": ["risk@bank.example"], "sender": "reliax@bank.example"}


class Services(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        name = self.path.split("/")[1]
        status = self.server.faults.get(name, lambda: None)() or getattr(self, name)(
            json.loads(content), content
        )
        if 200 <= status < 300:
            self.server.got[name].append(json.loads(content))
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.send_header("Location", "/login")
        self.end_headers()

    def pagerduty(self, event, content):
        """As in PagerDuty's "Send an Alert Event"."""
        if event["routing_key"] != KEY or len(event["dedup_key"]) > 255 or len(content) > 512_000:
            return 400
        if event["event_action"] == "resolve":
            self.server.incidents.discard(event["dedup_key"])
            return 202
        payload = event["payload"]
        if not (payload["source"] and 0 < len(payload["summary"]) <= 1_024):
            return 400
        if event["event_action"] != "trigger" or payload["severity"] not in (
            "critical",
            "error",
            "warning",
            "info",
        ):
            return 400
        self.server.incidents.add(event["dedup_key"])
        return 202

    def teams(self, message, content):
        (card,) = message["attachments"]
        kinds = message["type"], card["contentType"], card["content"]["type"]
        if kinds != ("message", "application/vnd.microsoft.card.adaptive", "AdaptiveCard"):
            return 400
        return 202 if len(content) <= 28_000 else 413

    def webhook(self, body, content):
        self.server.authorization = self.headers["Authorization"]
        return 204

    def log_message(self, *_):
        pass


@pytest.fixture
def services(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Services)
    server.got, server.faults, server.incidents = {"pagerduty": [], "teams": [], "webhook": []}, {}, set()
    server.url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PAGERDUTY_EVENTS_URL", f"{server.url}/pagerduty")
    monkeypatch.setenv("PAGERDUTY_ROUTING_KEY", KEY)
    monkeypatch.setenv("TEAMS_WEBHOOK_URL", f"{server.url}/teams/invoke?sig=fakesecret")
    monkeypatch.setenv("RELIAX_WEBHOOK_URL", f"{server.url}/webhook/fakesecret")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(message_from_bytes(envelope.content, policy=policy.default))
        self.recipients = envelope.rcpt_tos
        return "250 OK"


@pytest.fixture
def mail_server(monkeypatch):
    running = []

    def start(scheme="smtp", login="", **settings):
        port, settings = free_port(), settings | {"server_hostname": "mail", "ready_timeout": 120}
        running.append(Controller(Mailbox(), "127.0.0.1", port, **settings))
        running[-1].start()
        monkeypatch.setenv("RELIAX_SMTP_URL", f"{scheme}://{login}127.0.0.1:{port}")
        running[-1].handler.port = port
        return running[-1].handler

    yield start
    for controller in running:
        controller.stop()


def send_to(lender, *places):
    lender.configure(alerts={"send_to": [{"type": c} if isinstance(c, str) else c for c in places]})


def test_severity_picks_the_channels_and_recovery_closes_the_incident(
    each_database, services, mail_server, fake_slack, lender, box
):
    mailbox = mail_server()
    send_to(lender, "slack", "pagerduty", "webhook", {"type": "teams", "severities": ["warning"]}, EMAIL)
    box.problem("drift", chart=b"png")
    box.problem("fields", severity="warning")
    box.problem("drift", on=7)
    deliver(lender.monitor)
    assert (len(services.incidents), len(services.got["pagerduty"]), len(services.got["teams"])) == (1, 2, 1)

    box.recovery("drift", on=8)
    deliver(lender.monitor)
    assert deliver(lender.monitor).sent == 0
    assert (services.incidents, len(services.got["teams"]), len(fake_slack.messages)) == (set(), 1, 4)
    assert [(body["topic"], body["kind"]) for body in services.got["webhook"]] == [
        ("drift", "raised"),
        ("fields", "raised"),
        ("drift", "reminder"),
        ("drift", "recovered"),
    ]
    first, other, _, last = mailbox
    assert (first["Subject"], last["Subject"]) == (
        "[critical] cards: drift is bad",
        "[resolved] cards: drift is well",
    )
    assert (other["In-Reply-To"], last["In-Reply-To"]) == (None, first["Message-ID"])
    assert [part.get_content() for part in first.iter_attachments()] == [b"png"]
    assert box.column("status") == ["sent"] * 4


def test_a_channel_that_is_down_delays_and_repeats_no_other(
    each_database, services, lender, box, monkeypatch
):
    def stall():
        deadline = time.monotonic() + 60
        while len(services.got["pagerduty"]) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        paged.append(len(services.got["pagerduty"]))
        return 502

    monkeypatch.setattr(channels, "TIMEOUT_SECONDS", 120)
    paged, services.faults["teams"] = [], stall
    send_to(lender, "teams", "pagerduty")
    box.problem("a")
    box.problem("b")
    for _ in range(2):
        with pytest.raises(DeliveryError, match="Teams answered HTTP 502, through TEAMS_WEBHOOK_URL"):
            deliver(lender.monitor)
    assert (paged, box.column("status")) == ([2, 2], ["pending"] * 2)
    services.faults.clear()
    deliver(lender.monitor)
    assert (len(services.got["teams"]), len(services.got["pagerduty"])) == (2, 2)
    assert (box.column("status"), box.column("last_error")) == (["sent"] * 2, [None] * 2)


@pytest.mark.parametrize("channel", ["pagerduty", "teams", "webhook"])
@pytest.mark.parametrize("status", [302, 400, 429, 502])
def test_a_bad_answer_keeps_the_alert_and_the_secret(services, lender, box, caplog, channel, status):
    caplog.set_level(logging.INFO)
    send_to(lender, channel)
    services.faults[channel] = lambda: status
    box.problem("a")
    with pytest.raises(DeliveryError, match=f"HTTP {status}") as caught:
        deliver(lender.monitor)
    stored = str(query("SELECT * FROM alerts JOIN alert_deliveries USING (alert_id)"))
    assert "fakesecret" not in "".join(traceback.format_exception(caught.value)) + caplog.text + stored
    assert box.column("status") == ["pending"]


def test_a_channel_with_no_settings_here_keeps_its_alerts_and_stops_no_other(
    services, lender, box, monkeypatch
):
    send_to(lender, "pagerduty", "webhook")
    monkeypatch.delenv("PAGERDUTY_ROUTING_KEY")
    box.problem("a")
    for attempt in (deliver, check_channels):
        with pytest.raises(DeliveryError, match="PAGERDUTY_ROUTING_KEY is not set"):
            attempt(lender.monitor)
    assert (len(services.got["webhook"]), box.column("status")) == (1, ["pending"])


def test_what_waited_for_a_removed_channel_goes_to_its_successor(services, lender, box):
    send_to(lender, "webhook")
    box.problem("sent")
    deliver(lender.monitor)
    services.faults["webhook"] = lambda: 502
    box.problem("waiting")
    with pytest.raises(DeliveryError):
        deliver(lender.monitor)
    send_to(lender, "pagerduty")
    box.problem("news", severity="info")
    (printed,) = deliver(lender.monitor).printed
    assert "news is bad" in printed
    assert [event["payload"]["class"] for event in services.got["pagerduty"]] == ["waiting"]
    assert query("SELECT channel, status FROM alert_deliveries ORDER BY alert_id, channel") == [
        ("webhook", "sent"),
        ("pagerduty", "sent"),
        ("webhook", "dropped"),
    ]


def test_connections_and_other_variables_hold_the_secrets(services, mail_server, lender, box, monkeypatch):
    mailbox = mail_server()
    smtp = {"disable_ssl": True, "from_email": "Airflow <airflow@bank.example>"}
    headers = {"headers": {"Authorization": "Bearer fakesecret"}}
    for name, connection in {
        "PAGER": {"conn_type": "pagerduty_events", "password": KEY},
        "HOOK": {"conn_type": "generic", "password": f"{services.url}/webhook", "extra": headers},
        "MAIL": {"conn_type": "smtp", "host": "127.0.0.1", "port": mailbox.port, "extra": smtp},
    }.items():
        monkeypatch.setenv(f"AIRFLOW_CONN_{name}", json.dumps(connection))
    monkeypatch.setenv("BOARD_URL", f"{services.url}/teams")
    for name in ("PAGERDUTY_ROUTING_KEY", "RELIAX_WEBHOOK_URL", "RELIAX_SMTP_URL"):
        monkeypatch.delenv(name)
    send_to(
        lender,
        {"type": "pagerduty", "connection": "pager"},
        {"type": "webhook", "connection": "hook"},
        {"type": "email", "connection": "mail", "recipients": ["risk@bank.example"]},
        "teams",
        {"type": "teams", "name": "board", "secret_env": "BOARD_URL"},
    )
    assert "risk@bank.example" in check_channels(lender.monitor)
    assert not mailbox and not any(services.got.values())
    assert send_test(lender.monitor) == ["pagerduty", "webhook", "email", "teams", "board"]
    assert (services.authorization, len(services.got["teams"])) == ("Bearer fakesecret", 2)
    assert mailbox[0]["From"] == "Airflow <airflow@bank.example>"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    file = tmp_path_factory.mktemp("tls") / "mail.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mail -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", file, "-out", file], check=True, capture_output=True)
    return file


@pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")
@pytest.mark.parametrize("way", ["starttls", "smtps", "untrusted", "no tls"])
def test_the_mail_password_goes_only_over_verified_tls(
    mail_server, certificate, lender, box, monkeypatch, way
):
    def authenticate(server, session, envelope, mechanism, given):
        heard.append(given.password)
        return AuthResult(success=True)

    heard, tls = [], ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate)
    if way != "untrusted":
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    settings = {"no tls": {}, "smtps": {"scheme": "smtps", "ssl_context": tls}}.get(way, {"tls_context": tls})
    mailbox = mail_server(login="me:p%40ss@", authenticator=authenticate, auth_require_tls=False, **settings)
    send_to(lender, EMAIL)
    box.problem("a")
    if way in ("starttls", "smtps"):
        deliver(lender.monitor)
        assert (heard, len(mailbox)) == ([b"p@ss"], 1)
    else:
        with pytest.raises(DeliveryError, match=r"no TLS|CertVerification"):
            deliver(lender.monitor)
        assert (heard, mailbox) == ([], [])


def test_a_name_from_the_data_adds_no_header_and_breaks_no_limit(services, mail_server, lender, box):
    mailbox = mail_server()
    send_to(lender, EMAIL, "pagerduty", "teams")
    name = "é\r\nBcc: x@other.example =?utf-8?q?=0ABcc:_y@other.example?=" + "😀" * 900
    box.problem(name, details=(name,) * 30)
    deliver(lender.monitor)
    assert (mailbox.recipients, mailbox[0]["Bcc"]) == (["risk@bank.example"], None)
    assert (len(services.incidents), len(services.got["teams"])) == (1, 1)


@given(texts, st.integers(0, 400), st.integers(0, 30))
def test_any_alert_fits_a_teams_card_and_is_never_markdown(text, details, options):
    alert = Alert(
        "critical", text, text, (text,) * details, text, text, text, options=(Option(text, text),) * options
    )
    card = as_card(Message(MONITOR, alert))
    assert len(json.dumps(card)) < 27_800
    assert {run["type"] for block in card["body"] for run in block["inlines"]} == {"TextRun"}


@pytest.mark.parametrize(
    ("alerts", "message"),
    [
        ({"send_to": [{"type": "pager"}]}, "'pagerduty' or 'webhook'"),
        ({"send_to": [{"type": "email"}]}, "needs `recipients`"),
        ({"send_to": [{"type": "teams"}, {"type": "teams"}]}, "two channels named teams"),
        ({"send_to": [{"type": "teams"}], "connection": "slack"}, "add `- type: slack`"),
    ],
)
def test_channels_that_make_no_sense_are_refused(lender, alerts, message):
    with pytest.raises(ConfigError, match=message):
        lender.configure(alerts=alerts)
        lender.monitor  # noqa: B018


def test_a_channel_is_one_module_and_its_name_in_the_list():
    assert {module.name for module in pkgutil.iter_modules(channels.__path__)} == set(get_args(ChannelType))
