"""PagerDuty's Events API v2. A topic is one incident, which its recovery resolves."""

import hashlib
from dataclasses import dataclass
from typing import Any

from reliax.alerts.channels import (
    Credentials,
    SendFailure,
    credentials,
    only_a_post_can_try,
    post_json,
    variable,
)
from reliax.alerts.content import Message, Receipt
from reliax.config import Monitor
from reliax.config.alerts import Channel
from reliax.errors import ConfigError

_EVENTS_URL = "https://events.pagerduty.com/v2/enqueue"
# PagerDuty allows 1,024 characters in a summary, 255 in a key and 512 KB in an event.
_SUMMARY, _TEXT = 1_024, 30_000


@dataclass(frozen=True, repr=False)
class PagerDuty:
    source: str
    url: str
    found: Credentials

    def send(self, message: Message) -> Receipt:
        topic = hashlib.sha256(message.topic.encode()).hexdigest()[:32]
        event: dict[str, Any] = {
            "routing_key": self.found.password,
            "dedup_key": f"reliax:{message.monitor.name}:{topic}",
            "event_action": "resolve" if message.kind == "recovered" else "trigger",
        }
        if message.kind != "recovered":
            summary = f"{message.heading}. {message.alert.summary}"
            event["client"] = "Reliax"
            event["payload"] = {
                "summary": summary.encode()[:_SUMMARY].decode(errors="ignore"),
                "source": message.monitor.name,
                "severity": message.alert.severity,
                "class": message.topic.partition(":")[0],
                "custom_details": {"alert": message.text[:_TEXT]},
            }
            if message.link:
                event["links"] = [{"href": message.link, "text": f"Open {message.monitor.name}"}]
        # A proxy's own page comes with 200.
        if (status := post_json("PagerDuty", self.url, event, self.found.extra)) != 202:
            raise SendFailure(f"the answer was HTTP {status}, and PagerDuty's is 202")
        return Receipt()

    def check(self) -> str:
        return only_a_post_can_try(self.source)


def connect(monitor: Monitor, channel: Channel) -> PagerDuty:
    found = credentials(channel, "PAGERDUTY_ROUTING_KEY")
    if not found.password:
        raise ConfigError(f"{found.source} needs the integration key as its password")
    url = found.extra.get("base_url") or variable("PAGERDUTY_EVENTS_URL") or _EVENTS_URL
    return PagerDuty(found.source, url, found)
