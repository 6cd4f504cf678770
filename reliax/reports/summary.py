"""The first screen: a monitor's state in words, with what to do about it."""

from datetime import timedelta

from reliax import formatting
from reliax.alerts.content import Option
from reliax.evidence.wording import REASONS
from reliax.governance.state import COVERAGE_LOSS, DRIFT_ALARM, MODEL_FAILURE, OUTCOME_BREACH
from reliax.health.messages import COLOUR_TOPIC
from reliax.reports.document import Headline, Tile, Tone
from reliax.reports.queries import Facts
from reliax.reports.status import BundleStatus

_UNGUARANTEED = ("retrospective", "thin_group", "score_unreached")
_NAMED, _WEEKEND = 3, 3
_CAUSES = {
    DRIFT_ALARM: "The drift test alarmed on {day}: applicants have been different since {began}.",
    COVERAGE_LOSS: "On {day}, the drift test found that the scores have cost over a point of coverage since "
    "{began}. Routes are as usual.",
    OUTCOME_BREACH: "On {day}, outcomes proved that the promise was not kept for decisions since {began}.",
    MODEL_FAILURE: "On {day}, outcomes proved that the model has lost half of its Gini since {began}.",
}


class Summary:
    def __init__(self, facts: Facts) -> None:
        self.facts, self.monitor, self.status, self.state = facts, facts.monitor, facts.status, facts.state
        self.day = self.status.last_day or facts.day
        self.last_routes = facts.routes(self.day, self.day)
        suspended = [
            bundle.suspended_segments for bundle in self.status.bundles if bundle.guarantee == "suspended"
        ]
        self.segments = sorted({name for names in suspended for name in names}) if all(suspended) else []

    def guarantee(self) -> Headline:
        status = self.status
        if not status.bundles:
            why = "No bundle has been fitted, so nothing is claimed and no decision can be scored."
            return Headline(
                "guarantee", "unknown", "Not calibrated", "There is no guarantee yet", [why], status.steps
            )

        tone, state, title = self._verdict()
        if len({bundle.guarantee for bundle in status.bundles}) > 1:
            title += " for some model versions"
        reasons: list[str | None] = [self._why(bundle) for bundle in status.bundles]
        if status.guarantee == "suspended":
            reasons += self._effect_of_suspension(), self._refusal()
        elif status.guarantee != "none":
            reasons += map(self._left_out, _UNGUARANTEED)
        reasons += self._left_out("no_bundle"), self.silence(), self._late_check()
        # The model's colour has a headline of its own.
        if titles := [title for topic, title in status.open_alerts.items() if topic != COLOUR_TOPIC]:
            reasons.append(f"Open alerts: {formatting.named(titles, _NAMED)}.")
        steps = list(status.steps)
        if self.silence() and not status.voided_days:
            check = self.monitor.command("check")
            steps.append(Option("Check the decisions feed, and that the daily scoring runs.", check))
        why_so = list(filter(None, reasons))
        return Headline("guarantee", tone, state, title, why_so, [] if self.facts.period else steps)

    def drift_tile(self, suspects: str = "") -> Tile:
        tested = sum(bundle.decisions_tested for bundle in self.status.bundles)
        if self.status.drift == "ALARM":
            return Tile("drift", "Drift", "ALARM", f"Applicants have moved materially. {suspects}", "bad")
        if self.status.drift == "WATCH":
            note = f"Applicants have moved, but not provably beyond the tolerance. {suspects}"
            return Tile("drift", "Drift", "WATCH", note, "caution")
        if not tested:
            return Tile(
                "drift", "Drift", "No data", "The test has seen no decisions since it started.", "unknown"
            )
        if self.silence():
            return Tile("drift", "Drift", "No data", "The latest decisions have not been tested.", "unknown")
        note = f"No proven movement in {formatting.counted(tested, 'decision')}."
        return Tile("drift", "Drift", "OK", note, "good")

    def silence(self) -> str | None:
        """A stopped feed or scheduler leaves the last good state standing, so it has to be said."""
        if self.status.last_day is None:
            return None
        today = self.monitor.today() if self.facts.live and not self.facts.replayed else self.facts.day
        last_day, age = formatting.day(self.day), (today - self.day).days
        if voided := self.status.voided_days:
            days = formatting.span(voided[0], voided[-1])
            return f"The decisions of {days} were voided, and have not been scored again."
        if age > self.monitor.alerts.no_data_days:
            return f"The last run was for {last_day}, {age:,} days ago. Nothing is known of decisions since."
        if self.status.data == "refused":
            return f"The decisions of {last_day} were refused as a broken batch, so they were not checked."
        # A period that ends on a weekend is no news for a committee.
        recent = self.day - timedelta(max(self.monitor.alerts.no_data_days, _WEEKEND))
        if self.status.data == "scored" or (self.facts.period and self.facts.routes(recent, self.day)):
            return None
        return f"No decisions have arrived for {last_day}."

    def _verdict(self) -> tuple[Tone, str, str]:
        bundles = self.status.bundles
        if self.segments:
            which = formatting.named(self.segments)
            return "bad", "Partly suspended", f"The guarantee is suspended for {which}"
        if self.status.guarantee == "suspended":
            return "bad", "Suspended", "The guarantee is suspended"
        if self._left_out("no_bundle"):
            return "bad", "Partly suspended", "The guarantee is suspended for a model version with no bundle"
        if any(bundle.waived_until for bundle in bundles):
            return "caution", "Waived", "The guarantee is waived"
        if self.status.guarantee == "none":
            return "caution", "None claimed", "No guarantee is claimed"
        if self.silence():
            return "caution", "No recent data", "The guarantee stands, but there is no recent data"
        if self.status.outcome_check_late:
            return "caution", "Unchecked", "The guarantee stands, but outcomes are not being checked"
        if self.status.guarantee == "provisional":
            return "caution", "Provisional", "The guarantee is provisional, until outcomes mature"
        if not any(bundle.decisions_tested for bundle in bundles):
            return "unknown", "Not tested yet", "The guarantee is in force, but has met no new decisions yet"
        return "good", "In force", "The guarantee is in force"

    def _why(self, bundle: BundleStatus) -> str:
        causes = []
        for cause, entry in self.state.suspensions[bundle.bundle].items():
            if cause == COVERAGE_LOSS and bundle.guarantee == "suspended":
                continue  # a graver cause has overtaken it, and routes are not as usual
            event = entry.event
            causes.append(
                _CAUSES[cause].format(day=formatting.day(event.date), began=formatting.day(event.began))
            )
            if cause == COVERAGE_LOSS and event.segments:
                causes.append(f"That is for {formatting.named(event.segments)} alone.")
        if bundle.waived_until:
            effect = "Decisions are routed as usual, and their records carry no guarantee."
            lasting = ["When the waiver ends, the suspension returns."] if causes else []
            lines = [f"{bundle.why}.", effect, *causes, *lasting]
        elif bundle.guarantee in ("active", "provisional"):
            lines = [
                "Each decision gets a set of the outcomes, repay or default, that cannot be ruled out.",
                formatting.sentence(bundle.why),
                "That is not a probability for any one case.",
            ]
        elif not bundle.labelled_rows and bundle.guarantee == "none":
            lines = ["The bundle was fitted without outcomes. The input check and the drift test still run."]
        else:
            lines = causes or [formatting.sentence(bundle.why)]
        whose = [f"Model version {bundle.model_version}:"] if len(self.status.bundles) > 1 else []
        return " ".join(whose + lines)

    def _effect_of_suspension(self) -> str:
        which = "a suspended version's decisions are" if len(self.status.bundles) > 1 else "every decision is"
        effect = (
            "A person decides each without the model's answer."
            if self.status.mode == "gate"
            else "In observe mode that is only recorded: the lender's own decisions go ahead."
        )
        if self.segments:
            which = "those segments' decisions are"
            promised = self.monitor.policy.per_group == self.monitor.decisions.segment
            effect += (
                f" The others are routed as usual, {'under their own' if promised else 'with no'} guarantee."
            )
        return f"Meanwhile {which} routed BLOCK, which is not a decline. {effect}"

    def _refusal(self) -> str | None:
        if self.state.pending or not (refusal := self.facts.refusal):
            return None
        return f"Recalibration, {formatting.day(refusal.last_date)}: {formatting.sentence(refusal.message)}"

    def _late_check(self) -> str | None:
        if not self.status.outcome_check_late:
            return None
        if not (checked := self.status.last_outcome_check):
            return "Outcomes are due, and have never been checked."
        behind = (self.day - checked).days
        return f"Outcomes were last checked on {formatting.day(checked)}, {behind:,} days behind the scoring."

    def _left_out(self, reason: str) -> str | None:
        """An active bundle need not cover every decision."""
        left_out = sum(total.decisions for total in self.last_routes if total.reason == reason)
        if not left_out:
            return None
        return (
            f"On {formatting.day(self.day)}, {left_out:,} of {sum(t.decisions for t in self.last_routes):,} "
            f"decisions had no guarantee, each because {REASONS[reason]}."
        )
