"""Plain-text mail through the team's own SMTP server. A problem's messages form one thread."""

import smtplib
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from urllib.parse import parse_qsl, unquote, urlsplit

from reliax.alerts import channels
from reliax.alerts.channels import Credentials, Sender, SendFailure, credentials
from reliax.alerts.content import Message, Receipt
from reliax.config import Monitor
from reliax.config.alerts import Channel
from reliax.errors import ConfigError

_SUBJECT = 200


@dataclass(frozen=True, repr=False)
class Email(Sender):
    sender: str
    recipients: tuple[str, ...]

    def send(self, message: Message) -> Receipt:
        if message.repeats:
            return Receipt()
        mail, name = EmailMessage(), make_msgid(domain=self.sender.rpartition("@")[2].rstrip(">"))
        label = "resolved" if message.kind == "recovered" else message.alert.severity
        # The library would decode an encoded word, which can hold a line break.
        mail["Subject"] = f"[{label}] {message.heading}"[:_SUBJECT].replace("=?", "= ?")
        mail["From"], mail["To"] = self.sender, ", ".join(self.recipients)
        mail["Date"], mail["Message-ID"] = formatdate(usegmt=True), name
        mail["Auto-Submitted"] = "auto-generated"
        if thread := message.follows and message.follows.thread:
            mail["In-Reply-To"] = mail["References"] = thread
        mail.set_content(message.text, cte="quoted-printable")
        if message.alert.chart:
            mail.add_attachment(message.alert.chart, "image", "png", filename="chart.png")
        with self._session() as session:
            refused = session.send_message(mail)
        note = f"The mail server refused {', '.join(refused)}" if refused else None
        return Receipt(thread=thread or name, note=note)

    def check(self) -> str:
        with self._session():
            recipients = ", ".join(self.recipients)
            return f"the mail server in {self.credentials.source} answers; alerts go to {recipients}"

    @contextmanager
    def _session(self) -> Iterator[smtplib.SMTP]:
        server, tls, timeout = self.credentials, ssl.create_default_context(), channels.TIMEOUT_SECONDS
        plain, never_upgrade = _is_set(server, "disable_ssl"), _is_set(server, "disable_tls")
        try:
            with closing(
                smtplib.SMTP(server.host, server.port or 25, timeout=timeout)
                if plain
                else smtplib.SMTP_SSL(server.host, server.port or 465, timeout=timeout, context=tls)
            ) as session:
                session.ehlo_or_helo_if_needed()
                if plain and not never_upgrade:
                    if session.has_extn("starttls"):
                        session.starttls(context=tls)
                    elif server.login:
                        raise SendFailure("The mail server offers no TLS, so the password was not sent")
                if server.login:
                    session.login(server.login, server.password)
                yield session
                # The mail is taken by now, and must not go again for want of a goodbye.
                with suppress(OSError):
                    session.quit()
        except smtplib.SMTPResponseException as error:
            refused = isinstance(error, smtplib.SMTPDataError) and error.smtp_code >= 500
            cause = f"The mail server answered {error.smtp_code} ({type(error).__name__})"
            raise SendFailure(cause, particular=refused) from None
        except (OSError, ValueError) as error:
            raise SendFailure(f"The mail server did not take the mail ({type(error).__name__})") from None


def connect(monitor: Monitor, channel: Channel) -> Sender:
    """A connection is read as Airflow's SMTP provider reads it."""
    server = credentials(channel, "RELIAX_SMTP_URL")
    if not channel.connection:
        server = _from_url(server.source, server.password)
    if not server.host:
        raise ConfigError(f"{server.source} names no mail server")
    sender = channel.sender or server.extra.get("from_email") or server.login
    if "@" not in sender:
        raise ConfigError(f"the channel {channel.key} needs `sender`, the address to write from")
    return Email(server, sender, channel.recipients)


def _from_url(source: str, text: str) -> Credentials:
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in ("smtp", "smtps"):
            password, login = unquote(url.password or ""), unquote(url.username or "")
            extra = dict(parse_qsl(url.query)) | {"disable_ssl": url.scheme == "smtp"}
            return Credentials(source, password, login, url.hostname or "", url.port, extra=extra)
    raise ConfigError(f"{source} must look like smtp://user:password@host:587, or start with smtps://")


def _is_set(server: Credentials, extra: str) -> bool:
    return str(server.extra.get(extra)).lower() in ("true", "1")
