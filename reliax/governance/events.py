"""What the audit log records. An event's fields are its entry's `details`, and so a stored format.

A new field needs a default, since older entries lack it. A feature may declare events of its own.
"""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, field_serializer

from reliax.digests import canonical

_BY_ACTION: dict[str, type["Event"]] = {}


class Event(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())

    action: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "action" in vars(cls):
            _BY_ACTION[cls.action] = cls

    def details(self) -> str:
        return canonical(self.model_dump(exclude_unset=True))


def parse_event(action: str, details: str) -> Event:
    return _BY_ACTION.get(action, Event).model_validate_json(details)


class PolicyStored(Event):
    action = "policy"

    sha256: str


class Fit(Event):
    action = "fit"

    sha256: str
    model_version: str | None
    period_start: dt.datetime
    period_end: dt.datetime
    reference_rows: int
    labelled_rows: int
    summary: dict[str, Any]
    rows_sha256: str | None = None  # of the calibration rows that are stored beside it


class Claim(Event):
    action = "claim"

    sha256: str
    policy_id: str


@dataclass(frozen=True)
class Gate:
    name: str
    passed: bool
    words: str
    figures: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class SideBySide:
    label: str
    incumbent: str
    candidate: str


class Tested(Event):
    """A candidate went through the gates. The subject is its id."""

    model_version: str | None
    replaces: str | None
    policy_id: str
    date: dt.date
    file: str | None  # the data's name, unless it came from the warehouse
    same_model: bool
    fitted_from: dt.date
    fitted_until: dt.date
    tested_until: dt.date
    cautions: tuple[str, ...]
    gates: tuple[Gate, ...]
    comparison: tuple[SideBySide, ...]
    provisional: bool = False
    change_began: dt.date | None = None  # the change that a provisional candidate answers
    ends_suspension: bool = False  # it is provisional, and the bundle that it replaces was suspended


class Propose(Tested):
    action = "propose"


class Refuse(Tested):
    action = "refuse"


class Promote(Event):
    action = "promote"

    model_version: str | None
    replaces: str | None
    proposal: int | None = None  # the `propose` entry's number; a first calibration has none


class Reject(Event):
    action = "reject"


class Lapse(Event):
    action = "lapse"


class Rollback(Event):
    action = "rollback"

    model_version: str | None
    to: str | None


class Suspend(Event):
    action = "suspend"

    cause: str
    date: dt.date
    began: dt.date  # the likeliest first day of the change
    batch: int | None = None  # of a drift alarm
    segments: tuple[str, ...] = ()  # none means the whole book
    feed_fault: bool = False  # the change looks like a broken feed
    horizon_days: int | None = None  # of a breach
    proof: dict[str, Any] | None = None


class Clear(Event):
    action = "clear"

    causes: tuple[str, ...]
    scored_until: dt.date | None  # ends the alarm's episode, whose decisions no candidate is fitted on


class Waive(Event):
    action = "waive"

    until: dt.date


class Score(Event):
    """The subject is the batch's number."""

    action = "score"

    run_date: dt.date
    policy_id: str
    mode: str
    rows_read: int
    stored: int
    quarantined: int
    already_stored: int
    column_names: list[str]
    notices: list[str]
    timezone: str
    decision_dates: dict[dt.date, int]
    records_hash: str
    quarantine_hash: str
    alerts: int | None = None  # how many the monitor had by then

    @field_serializer("decision_dates")
    def _days_as_keys(self, counts: dict[dt.date, int]) -> dict[str, int]:
        return {day.isoformat(): count for day, count in counts.items()}


class Void(Event):
    """The subject is the batch's number."""

    action = "void"

    rescored: tuple[dt.date, ...] = ()  # days whose rows were sound, and may be stored again unchanged


class Erase(Event):
    """The subject is the decision's id. Each place is a batch and a position."""

    action = "erase"

    records: list[tuple[int, int]]
    quarantined: list[tuple[int, int]]
    calibration: list[tuple[str, int]] = []  # a bundle and a position in its rows


class Retention(Event):
    action = "retention"

    through: dt.date
    records: int
    quarantined: int
    bundles: tuple[str, ...] = ()  # those whose calibration rows went
