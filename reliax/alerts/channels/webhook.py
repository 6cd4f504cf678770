"""A JSON document for each alert, posted to the team's own address."""

from dataclasses import asdict

from reliax.alerts.channels import Sender, credentials, post_json
from reliax.alerts.content import Message, Receipt
from reliax.config import Monitor
from reliax.config.alerts import Channel


class Webhook(Sender):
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
        post_json("The webhook", self.credentials, body)
        return Receipt()


def connect(monitor: Monitor, channel: Channel) -> Sender:
    return Webhook(credentials(channel, "RELIAX_WEBHOOK_URL").of_url())
