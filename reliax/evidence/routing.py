"""From an assessment to a verdict. The first rule that fires decides the route."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from datetime import date
from operator import attrgetter
from typing import TYPE_CHECKING

from reliax.config import Policy

if TYPE_CHECKING:
    import pyarrow as pa

DRIFT_LEVELS = ("OK", "WATCH", "ALARM")  # mildest first


@dataclass(frozen=True)
class _Findings:
    """What many records share. The `verdicts` table describes each field."""

    decision_date: date
    bundle_id: str | None
    model_version: str | None
    segment: str | None
    lender_decision: str | None
    booked: bool | None
    retrospective: bool
    counted: bool | None
    prediction_set: str | None
    calibration_rows: int | None
    bracket_low: float | None
    bracket_high: float | None
    cell_rows: int | None
    cell_error: float | None
    cell_pooled: bool | None
    input_check: str | None


@dataclass(frozen=True)
class Assessment(_Findings):
    """All that routing looks at in a decision."""

    unguaranteed: str | None  # why no guarantee reaches it
    settled: str | None  # the rule's answer
    per_segment: bool | None  # its threshold is its segment's own


@dataclass(frozen=True)
class Verdict(_Findings):
    drift: str | None
    guarantee: str
    waived: bool
    route: str
    answer: str | None
    reason: str


_findings_of = attrgetter(*(field.name for field in fields(_Findings)))


@dataclass(frozen=True)
class Conditions:
    """How a bundle stands once the drift test has seen the batch."""

    drift: str
    suspension: str | None  # its cause
    last_valid_day: date | None
    waived_until: date | None
    segments: tuple[str, ...] = ()  # if any, a drift alarm suspends these alone
    provisional: bool = False
    lost_in: tuple[str, ...] | None = None  # the segments whose coverage is lost; empty for the whole book

    def suspension_on(self, day: date) -> str | None:
        expired = self.last_valid_day is not None and day > self.last_valid_day
        return self.suspension or ("bundle_expired" if expired else None)

    def waived_on(self, day: date) -> bool:
        return self.waived_until is not None and day <= self.waived_until

    def guarantee_on(self, day: date, unguaranteed: bool) -> str:
        if self.waived_on(day):
            return "none"
        if self.suspension_on(day):
            return "suspended"
        if unguaranteed or self.lost_in is not None:
            return "none"
        return "provisional" if self.provisional else "active"


@dataclass(frozen=True)
class Router:
    policy: Policy
    conditions: Mapping[str, Conditions]  # by bundle
    lender_decides: bool  # the feed has a column for the lender's own decision

    def verdicts(self, findings: "pa.Table") -> list[Verdict]:
        """For each row of a table of `assessing.FINDINGS`."""
        return [self.route(Assessment(**row)) for row in findings.to_pylist()]

    def route(self, found: Assessment) -> Verdict:
        day, conditions = found.decision_date, self.conditions.get(found.bundle_id or "")
        drift, waived = None, False
        suspension: str | None
        if conditions is None:
            guarantee, suspension = "suspended", "no_bundle"
        elif found.retrospective:
            guarantee, suspension = "none", None
        else:
            unguaranteed = found.unguaranteed is not None
            if conditions.segments and found.segment not in conditions.segments:
                conditions = replace(conditions, drift="WATCH", suspension=None)
                # A threshold for the whole book promises nothing about the part of it that is left.
                unguaranteed |= not found.per_segment
            if conditions.lost_in and found.segment not in conditions.lost_in:
                # The whole book is tested too, and its coverage has held.
                conditions = replace(conditions, lost_in=None)
            drift, waived = conditions.drift, conditions.waived_on(day)
            guarantee = conditions.guarantee_on(day, unguaranteed)
            suspension = None if waived else conditions.suspension_on(day)
        route, reason = self._first_rule(found, suspension, drift)
        answer = found.settled if route == "ALLOW" else None
        return Verdict(*_findings_of(found), drift, guarantee, waived, route, answer, reason)  # type: ignore[call-arg]

    def _first_rule(self, found: Assessment, suspension: str | None, drift: str | None) -> tuple[str, str]:
        if suspension:
            return "BLOCK", suspension
        if found.input_check == "far":
            return "BLOCK", "input_far"
        if found.input_check != "usual":
            return "REVIEW", f"input_{found.input_check}"
        if found.retrospective:
            return "REVIEW", "retrospective"
        if found.unguaranteed:
            return "REVIEW", found.unguaranteed
        if found.settled is None:
            return "REVIEW", "unsettled"
        if self.lender_decides and found.lender_decision != found.settled:
            return "REVIEW", "against_lender" if found.lender_decision else "lender_undecided"
        if self.policy.review_on_watch and drift != "OK":
            return "REVIEW", "drift_watch"
        return "ALLOW", "settled"
