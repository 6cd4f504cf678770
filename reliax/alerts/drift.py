"""What is said when the drift test alarms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from reliax.alerts.content import Alert
from reliax.bundle.content import Bundle
from reliax.config import Monitor
from reliax.methods.drift import Change
from reliax.methods.psi import psi

_FIELDS_SHOWN = 6


@dataclass(frozen=True)
class DriftStory:
    change: Change
    began: date
    first_batch: int
    bin_counts: Sequence[np.ndarray]  # since it began, for each of the bundle's bins


def drift_topic(bundle_id: str) -> str:
    return f"drift:{bundle_id}"


def drift_alarm(
    monitor: Monitor, bundle: Bundle, story: DriftStory, alarm: Mapping[str, Any], waived_until: date | None
) -> Alert:
    moved = sorted(
        (
            (psi(np.array(bins.reference), counts), bins.name)
            for bins, counts in zip(bundle.bins, story.bin_counts, strict=True)
        ),
        reverse=True,
    )
    return Alert(
        severity="critical",
        title="Drift ALARM: the guarantee is suspended",
        summary=f"Applicants have differed from the reference since {story.began}. "
        f"The test alarmed on {alarm['date']}.",
        details=tuple(f"{name}: PSI {value:.2f}" for value, name in moved[:_FIELDS_SHOWN]),
        effect=f"A waiver runs until {waived_until}." if waived_until else "Every decision is routed BLOCK.",
        command=monitor.command("status"),
    )
