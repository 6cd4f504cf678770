"""Shows an alert as a Slack message or as plain text. Nothing in an alert is ever read as markup."""

import html
import os
import re
from typing import Any

from reliax.alerts.content import Alert
from reliax.config import Monitor

# Slack allows 150 characters in a header, 3,000 in a section and 50 blocks in a message.
_HEADER, _SECTION = 150, 3_000
_DETAILS_SHOWN, _DETAIL = 20, 700
_OPTIONS_SHOWN = 8
_ICONS = {"critical": "🔴", "warning": "🟠", "info": "🔵"}


def as_text(monitor: Monitor, alert: Alert, kind: str) -> str:
    lines = [f"[{alert.severity}] {_heading(monitor, alert, kind)}", alert.summary]
    lines += [f"  - {detail}" for detail in _details(alert)]
    lines += [alert.effect] if alert.effect else []
    for words, command in _steps(alert):
        lines += filter(None, (words, command and f"  {command}"))
    return "\n".join(filter(None, (*lines, _link(monitor))))


def as_slack(monitor: Monitor, alert: Alert, kind: str) -> dict[str, Any]:
    heading = f"{'🟢' if kind == 'recovered' else _ICONS[alert.severity]} {_heading(monitor, alert, kind)}"
    blocks = [{"type": "header", "text": _plain(_fit(heading, _HEADER))}, *_words(alert.summary)]
    blocks += _packed([_fit(f"• {detail}", _DETAIL) for detail in _details(alert)])
    blocks += _words(alert.effect)
    for words, command in _steps(alert):
        blocks += _words(words) + _code(command)
    if link := _link(monitor):
        blocks.append(_markup(f"<{html.escape(link, quote=False)}|Open {monitor.name}>"))
    return {
        # What a notification shows.
        "text": _fit(f"{heading}. {alert.summary}", _SECTION),
        "blocks": blocks,
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _heading(monitor: Monitor, alert: Alert, kind: str) -> str:
    return f"{monitor.name}{' (reminder)' * (kind == 'reminder')}: {alert.title}"


def _details(alert: Alert) -> list[str]:
    # One line each, so that a name with a line break cannot pose as another part of the message.
    shown = [" ".join(detail.split()) for detail in alert.details[:_DETAILS_SHOWN]]
    more = len(alert.details) - len(shown)
    return [*shown, f"and {more:,} more"] if more else shown


def _steps(alert: Alert) -> list[tuple[str | None, str | None]]:
    options = [(f"{option.when}:", option.command) for option in alert.options[:_OPTIONS_SHOWN]]
    first = f"Next: {alert.next_step}" if alert.next_step else alert.command and "Next:"
    return [(first, alert.command), *options]


def _link(monitor: Monitor) -> str | None:
    airflow = os.environ.get("AIRFLOW__API__BASE_URL", "").rstrip("/")
    return monitor.alerts.link or (f"{airflow}/reliax/{monitor.name}" if airflow else None)


def _fit(text: str, limit: int) -> str:
    """Escaped, then cut to Slack's limit with no escape left half written."""
    escaped = html.escape(text, quote=False)
    # Slack may count a character outside the basic plane twice, as UTF-16 does.
    units = escaped.encode("utf-16-le", "replace")
    if len(units) <= 2 * limit:
        return escaped
    return re.sub(r"&\w*$", "", units[: 2 * (limit - 1)].decode("utf-16-le", "ignore")) + "…"


def _packed(lines: list[str]) -> list[dict[str, Any]]:
    per_section = _SECTION // (_DETAIL + 1)
    groups = (lines[start : start + per_section] for start in range(0, len(lines), per_section))
    return [{"type": "section", "text": _plain("\n".join(group))} for group in groups]


def _words(text: str | None) -> list[dict[str, Any]]:
    return [{"type": "section", "text": _plain(_fit(text, _SECTION))}] if text else []


def _code(command: str | None) -> list[dict[str, Any]]:
    if not command or "`" in command:
        return _words(command)
    return [_markup(f"```{_fit(command, _SECTION - 6)}```")]


def _plain(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": text, "emoji": False}


def _markup(text: str) -> dict[str, Any]:
    # `verbatim` stops Slack from turning @here or #channel into mentions.
    return {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}
