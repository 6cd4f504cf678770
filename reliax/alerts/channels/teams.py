"""An Adaptive Card, posted to the webhook of a Teams workflow."""

import json
from typing import Any

from reliax.alerts.channels import Sender, credentials, post_json
from reliax.alerts.content import Message, Receipt
from reliax.config import Monitor
from reliax.config.alerts import Channel

# Teams allows 28 KB in a message.
_CARD_BYTES = 26_000


class Teams(Sender):
    def send(self, message: Message) -> Receipt:
        if not message.repeats:
            card = {"contentType": "application/vnd.microsoft.card.adaptive", "content": as_card(message)}
            post_json("Teams", self.credentials, {"type": "message", "attachments": [card]})
        return Receipt()


def connect(monitor: Monitor, channel: Channel) -> Sender:
    return Teams(credentials(channel, "TEAMS_WEBHOOK_URL").of_url())


def as_card(message: Message, longest: int = 3_000) -> dict[str, Any]:
    def line(text: str | None, **style: str) -> list[dict[str, Any]]:
        if not text:
            return []
        # Unlike a TextBlock, a TextRun is not read as Markdown.
        run = {"type": "TextRun", "text": text if len(text) <= longest else f"{text[:longest]}…", **style}
        return [{"type": "RichTextBlock", "inlines": [run]}]

    body = line(f"{message.icon} {message.heading}", weight="bolder", size="medium")
    for text in (message.alert.summary, *(f"• {detail}" for detail in message.details), message.alert.effect):
        body += line(text)
    for words, command in message.steps:
        body += line(words) + line(command, fontType="monospace")
    opening = {"type": "Action.OpenUrl", "title": f"Open {message.monitor.name}", "url": message.link}
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": body,
        "actions": [opening] if message.link else [],
        "msteams": {"width": "Full"},
    }
    return card if len(json.dumps(card)) <= _CARD_BYTES else as_card(message, longest // 2)
