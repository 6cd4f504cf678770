"""The dashboard's first screen: a monitor's status in words, with what to do about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from reliax import formatting
from reliax.alerts.content import Option
from reliax.config import Monitor
from reliax.evidence.wording import REASONS
from reliax.governance.audit_log import Entry
from reliax.governance.conditions import staleness
from reliax.governance.state import DRIFT_ALARM, OUTCOME_BREACH, MonitorState
from reliax.reports.dashboard.queries import RouteTotal, Rows
from reliax.reports.dashboard.stability import Stability
from reliax.reports.dashboard.summary import Headline, Tile, Tone
from reliax.reports.status import BundleStatus, Status

_UNGUARANTEED = ("retrospective", "thin_group", "score_unreached")
_SIGNED = "--by NAME --reason TEXT"
_FIELDS_NAMED = 3
_CAUSES = {
    DRIFT_ALARM: "The drift test alarmed on {day}: applicants have been different since {began}.",
    OUTCOME_BREACH: "On {day}, outcomes proved that the promise was not kept for decisions since {began}.",
}


@dataclass(frozen=True)
class Situation:
    monitor: Monitor
    status: Status
    standing: MonitorState
    totals: Sequence[RouteTotal]  # oldest first; only the last day's are read
    alerts: Rows

    @property
    def open_alerts(self) -> Rows:
        return [alert for alert in self.alerts if alert.open and alert.severity != "info"]

    def headline(self) -> Headline:
        status = self.status
        if not status.bundles:
            why = "No bundle has been fitted, so nothing is claimed and no decision can be scored."
            step = Option("Fit one on past decisions that the model did not train on.", str(status.next_step))
            return Headline("unknown", "Not calibrated", "There is no guarantee yet", (why,), (step,))

        tone, state, title = self._verdict()
        if len({bundle.guarantee for bundle in status.bundles}) > 1:
            title += " for some model versions"
        reasons: list[str | None] = [self._why(bundle) for bundle in status.bundles]
        if status.guarantee == "suspended":
            reasons.append(self._effect_of_suspension())
        if status.guarantee == "active":
            reasons += map(self._left_out, _UNGUARANTEED)
        reasons += self._left_out("no_bundle"), self._silence()
        return Headline(tone, state, title, tuple(filter(None, reasons)), tuple(self._steps()))

    def drift_tile(self, weekly: Stability | None = None) -> Tile:
        drift, tested = self.status.drift, sum(bundle.decisions_tested for bundle in self.status.bundles)
        most = ""
        # Dated, since the last weekly check may be older than the movement.
        if weekly and weekly.moved:
            worst = ", ".join(weekly.moved[:_FIELDS_NAMED])
            most = f" In the week to {formatting.day(weekly.check_date)}, most of all: {worst}."
        if drift == "ALARM":
            return Tile("ALARM", f"Applicants have moved materially.{most}", "bad")
        if drift == "WATCH":
            return Tile(
                "WATCH", f"Applicants have moved, but not provably beyond the tolerance.{most}", "caution"
            )
        if not tested:
            return Tile("No data", "The test has seen no decisions since it started.", "unknown")
        if self._silence():
            return Tile("No data", "The latest decisions have not been tested.", "unknown")
        return Tile("OK", f"No proven movement in {formatting.counted(tested, 'decision')}.", "good")

    def _verdict(self) -> tuple[Tone, str, str]:
        bundles = self.status.bundles
        if self.status.guarantee == "suspended":
            return "bad", "Suspended", "The guarantee is suspended"
        if self._left_out("no_bundle"):
            return "bad", "Partly suspended", "The guarantee is suspended for a model version with no bundle"
        if any(bundle.waived_until for bundle in bundles):
            return "caution", "Waived", "The guarantee is waived"
        if self.status.guarantee == "none":
            return "caution", "None claimed", "No guarantee is claimed"
        if self._silence():
            return "caution", "No recent data", "The guarantee stands, but there is no recent data"
        if not any(bundle.decisions_tested for bundle in bundles):
            return "unknown", "Not tested yet", "The guarantee is in force, but has met no new decisions yet"
        return "good", "In force", "The guarantee is in force"

    def _why(self, bundle: BundleStatus) -> str:
        causes = [
            _CAUSES[cause].format(day=_day(entry.figures["date"]), began=_day(entry.figures["began"]))
            for cause, entry in self.standing.suspensions[bundle.bundle].items()
        ]
        if bundle.waived_until:
            effect = "Decisions are routed as usual, and their records carry no guarantee."
            lasting = ["When the waiver ends, the suspension returns."] if causes else []
            lines = [f"{bundle.why}.", effect, *causes, *lasting]
        elif bundle.guarantee == "active":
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
        return f"Meanwhile {which} routed BLOCK, which is not a decline. {effect}"

    def _silence(self) -> str | None:
        """A stopped feed or scheduler leaves the last good state standing, so it has to be said."""
        if self.status.last_day is None:
            return None
        last_day, age = (
            formatting.day(self.status.last_day),
            (self.monitor.today() - self.status.last_day).days,
        )
        if age > self.monitor.alerts.no_data_days:
            return f"The last run was for {last_day}, {age:,} days ago. Nothing is known of decisions since."
        if self.status.data == "refused":
            return f"The decisions of {last_day} were refused as a broken batch, so they were not checked."
        return f"No decisions have arrived for {last_day}." if self.status.data == "no_data" else None

    def _left_out(self, reason: str) -> str | None:
        """An active bundle need not cover every decision."""
        latest = [total for total in self.totals if total.day == self.totals[-1].day]
        left_out = sum(total.decisions for total in latest if total.reason == reason)
        if not left_out:
            return None
        return (
            f"On {formatting.day(latest[0].day)}, {left_out:,} "
            f"of {sum(total.decisions for total in latest):,} "
            f"decisions had no guarantee, each because {REASONS[reason]}."
        )

    def _steps(self) -> Iterator[Option]:
        command, pending = self.monitor.command, self.standing.pending
        day = self.status.last_day or self.monitor.today()
        if pending is None:
            yield from self._ways_to_a_guarantee(day)
        else:
            yield self._answer_to(pending, day)
        if self.status.last_day is None:
            yield Option("Score the first day.", command("score", "--date YYYY-MM-DD"))
        elif self._silence():
            yield Option("Check the decisions feed, and that the daily scoring runs.", command("check"))

    def _answer_to(self, proposal: Entry, day: date) -> Option:
        if stale := staleness(self.monitor, self.standing, proposal):
            again = self.monitor.command("recalibrate", f"--date {day}")
            return Option(f"The waiting candidate is stale: {stale}. Fit another.", again)
        approve = str(self.status.next_step)
        return Option("A candidate has passed the gates. Compare it below, then approve it.", approve)

    def _ways_to_a_guarantee(self, day: date) -> Iterator[Option]:
        command, bundles = self.monitor.command, self.status.bundles
        causes = {cause for bundle in bundles for cause in self.standing.suspensions[bundle.bundle]}
        from_file = command("recalibrate", f"--date {day} --data FILE")
        if causes or self.status.guarantee == "suspended":
            when = "If the change is real, recalibrate" if causes else "Recalibrate"
            when += (
                " once enough outcomes have matured." if self.monitor.outcomes else " on recent decisions."
            )
            yield Option(
                when, command("recalibrate", f"--date {day}") if self.monitor.outcomes else from_file
            )
        if DRIFT_ALARM in causes:
            void = command("void", f"--date YYYY-MM-DD {_SIGNED}")
            yield Option("If a feed was faulty, void that day's batch and score the resend.", void)
        if causes and self.status.guarantee == "suspended":
            waive = command("waive", f"--until YYYY-MM-DD {_SIGNED}")
            yield Option("If you expected it, as with a campaign, waive the guarantee for a time.", waive)
        if any(bundle.guarantee == "none" and not bundle.waived_until for bundle in bundles):
            first = "Fit" if self.monitor.outcomes else "Add `outcomes` to the monitor file, then fit"
            yield Option(f"{first} a bundle on enough decisions whose outcomes are known.", from_file)
        if self._left_out("no_bundle"):
            yield Option("Fit a bundle for the new model version.", from_file)


def _day(iso: str) -> str:
    return formatting.day(date.fromisoformat(iso))
