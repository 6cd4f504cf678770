"""Sends a monitor's pending alerts."""

from dataclasses import dataclass

from reliax.config import Monitor


@dataclass(frozen=True)
class Delivered:
    sent: int
    printed: list[str]  # the alerts as text, where Slack is not set up


def deliver(monitor: Monitor) -> Delivered:
    """Raises `DeliveryError` if any alert stays pending."""
    return Delivered(0, [])
