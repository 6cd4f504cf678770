"""PagerDuty's Events API v2. A topic is one incident, which its recovery resolves."""

import hashlib
from typing import Any

from reliax.alerts.channels import Sender, SendFailure, credentials, post_json, variable
from reliax.alerts.content import Message, Receipt
from reliax.config import Monitor
from reliax.config.alerts import Channel
from reliax.errors import ConfigError

_EVENTS_URL = "https://events.pagerduty.com/v2/enqueue"
# PagerDuty allows 1,024 characters in a summary, 255 in a key and 512 KB in an event.
_SUMMARY, _TEXT = 1_024, 30_000


class PagerDuty(Sender):
    def send(self, message: Message) -> Receipt:
        topic = hashlib.sha256(message.topic.encode()).hexdigest()[:32]
        event: dict[str, Any] = {
            "routing_key": self.credentials.password,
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
        url = self.credentials.extra.get("base_url") or variable("PAGERDUTY_EVENTS_URL") or _EVENTS_URL
        # A proxy's own page comes with 200.
        if (status := post_json("PagerDuty", self.credentials, event, url)) != 202:
            raise SendFailure(f"the answer was HTTP {status}, and PagerDuty's is 202")
        return Receipt()


def connect(monitor: Monitor, channel: Channel) -> Sender:
    found = credentials(channel, "PAGERDUTY_ROUTING_KEY")
    if not found.password:
        raise ConfigError(f"{found.source} needs the integration key as its password")
    return PagerDuty(found)
