"""From a finding to a verdict. The first rule that fires decides the route."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from reliax.config import Policy

Finding = Mapping[str, Any]  # a row of `assessing.FINDINGS`
Verdict = dict[str, Any]  # a row of the `verdicts` table, without its keys and its count

DRIFT_LEVELS = ("OK", "WATCH", "ALARM")  # mildest first


@dataclass(frozen=True)
class Conditions:
    """How a bundle stands once the drift test has seen the batch."""

    drift: str
    suspension: str | None  # `drift_alarm` or `outcome_breach`
    last_valid_day: date | None
    waived_until: date | None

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
        return "none" if unguaranteed else "active"


@dataclass(frozen=True)
class Router:
    policy: Policy
    conditions: Mapping[str, Conditions]  # by bundle
    lender_decides: bool  # the feed has a column for the lender's own decision

    def verdict(self, finding: Finding) -> Verdict:
        day, conditions = finding["decision_date"], self.conditions.get(finding["bundle_id"])
        drift, waived = None, False
        suspension: str | None
        if conditions is None:
            guarantee, suspension = "suspended", "no_bundle"
        elif finding["retrospective"]:
            guarantee, suspension = "none", None
        else:
            drift, waived = conditions.drift, conditions.waived_on(day)
            guarantee = conditions.guarantee_on(day, finding["unguaranteed"] is not None)
            suspension = None if waived else conditions.suspension_on(day)
        route, reason = self._route(finding, suspension, drift)
        verdict = dict(finding, drift=drift, guarantee=guarantee, waived=waived, route=route, reason=reason)
        del verdict["unguaranteed"], verdict["settled"]
        return verdict | {"answer": finding["settled"] if route == "ALLOW" else None}

    def _route(self, finding: Finding, suspension: str | None, drift: str | None) -> tuple[str, str]:
        if suspension:
            return "BLOCK", suspension
        if finding["input_check"] == "far":
            return "BLOCK", "input_far"
        if finding["input_check"] != "usual":
            return "REVIEW", f"input_{finding['input_check']}"
        if finding["retrospective"]:
            return "REVIEW", "retrospective"
        if finding["unguaranteed"]:
            return "REVIEW", finding["unguaranteed"]
        if finding["settled"] is None:
            return "REVIEW", "unsettled"
        if self.lender_decides and finding["lender_decision"] != finding["settled"]:
            return "REVIEW", "against_lender" if finding["lender_decision"] else "lender_undecided"
        if self.policy.review_on_watch and drift != "OK":
            return "REVIEW", "drift_watch"
        return "ALLOW", "settled"
