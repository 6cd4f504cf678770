"""A JSON document for each alert, posted to the team's own address."""

from dataclasses import asdict, dataclass

from reliax.alerts.channels import Credentials, credentials, only_a_post_can_try, post_json
from reliax.alerts.content import Message, Receipt
from reliax.config import Monitor
from reliax.config.alerts import Channel


@dataclass(frozen=True, repr=False)
class Webhook:
    source: str
    url: str
    found: Credentials

    def send(self, message: Message) -> Receipt:
        body = {
            "alert_id": message.alert_id,
            "monitor": message.monitor.name,
            "topic": message.topic,
            "kind": message.kind,
            **asdict(message.alert),
            "link": message.link,
            "text": message.text,
        }
        del body["chart"]
        post_json("The webhook", self.url, body, self.found.extra)
        return Receipt()

    def check(self) -> str:
        return only_a_post_can_try(self.source)


def connect(monitor: Monitor, channel: Channel) -> Webhook:
    found = credentials(channel, "RELIAX_WEBHOOK_URL")
    return Webhook(found.source, found.url(), found)
