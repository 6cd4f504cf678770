"""The dashboard's first screen: a monitor's status in words, with what to do about it."""

from collections.abc import Iterator, Sequence

from reliax.alerts.content import Option
from reliax.config import Monitor
from reliax.evidence.wording import REASONS
from reliax.jobs.status import BundleStatus, Status
from reliax.reports.dashboard import figures
from reliax.reports.dashboard.summary import Headline, Tile, Tone
from reliax.warehouse.dashboard import RouteTotal
from reliax.warehouse.standing import Standing

_UNGUARANTEED = ("retrospective", "thin_group", "score_unreached")
_SIGNED = "--by NAME --reason TEXT"


def headline(monitor: Monitor, status: Status, standing: Standing, totals: Sequence[RouteTotal]) -> Headline:
    if not status.bundles:
        why = "No bundle has been fitted, so nothing is claimed and no decision can be scored."
        step = Option("Fit one on past decisions that the model did not train on.", str(status.next_step))
        return Headline("unknown", "Not calibrated", "There is no guarantee yet", (why,), (step,))

    reasons = [_why(status, bundle) for bundle in status.bundles]
    latest = [total for total in totals if total.day == totals[-1].day]
    silence, unclaimed = _silence(monitor, status), _left_out(latest, "no_bundle")
    tone: Tone
    if status.guarantee == "suspended":
        tone, state, title = "bad", "Suspended", "The guarantee is suspended"
        reasons.append(_effect_of_suspension(status))
    elif status.guarantee == "none":
        waived = any(bundle.waived_until for bundle in status.bundles)
        tone, state = "caution", "Waived" if waived else "None claimed"
        title = "The guarantee is waived" if waived else "No guarantee is claimed"
    elif silence:
        tone, state, title = "caution", "No recent data", "The guarantee stands, but there is no recent data"
    elif unclaimed:
        tone, state, title = "bad", "Partly suspended", "The guarantee is in force for some decisions only"
    elif not any(bundle.decisions_tested for bundle in status.bundles):
        tone, state, title = (
            "unknown",
            "Not tested yet",
            "The guarantee is in force, but not yet tested on data",
        )
    else:
        tone, state, title = "good", "In force", "The guarantee is in force"
    if len({bundle.guarantee for bundle in status.bundles}) > 1:
        title += " for some model versions"
    if status.guarantee == "active":
        reasons += filter(None, (_left_out(latest, reason) for reason in _UNGUARANTEED))
    reasons += filter(None, (unclaimed, silence))
    steps = _steps(monitor, status, standing, silent=bool(silence), unclaimed=bool(unclaimed))
    return Headline(tone, state, title, tuple(reasons), tuple(steps))


def drift_tile(monitor: Monitor, status: Status) -> Tile:
    tested = sum(bundle.decisions_tested for bundle in status.bundles)
    if status.drift == "ALARM":
        return Tile("ALARM", "Applicants differ materially from the reference.", "bad")
    if status.drift == "WATCH":
        return Tile("WATCH", "Applicants have moved, but not provably beyond the tolerance.", "caution")
    if not tested:
        return Tile("No data", "The test has seen no decisions since it started.", "unknown")
    if _silence(monitor, status):
        return Tile("No data", "No recent decisions have been tested.", "unknown")
    return Tile("OK", f"No proven movement in {figures.counted(tested, 'decision')}.", "good")


def _why(status: Status, bundle: BundleStatus) -> str:
    why = figures.sentence(bundle.why) if not bundle.waived_until else f"{bundle.why}."
    if bundle.guarantee == "active":
        why += " That describes the procedure, and is not a probability for any one case."
    if bundle.waived_until:
        why += " Decisions are routed as usual, and each record says that no guarantee is claimed."
    return f"Model version {bundle.model_version}: {why}" if len(status.bundles) > 1 else why


def _effect_of_suspension(status: Status) -> str:
    which = "that version's decisions are" if len(status.bundles) > 1 else "every decision is"
    effect = (
        "a person decides without the model's answer"
        if status.mode == "gate"
        else "in observe mode that is only recorded, and the lender's own decisions go ahead"
    )
    return f"Until it is restored, {which} routed BLOCK: {effect}. BLOCK is not a decline."


def _silence(monitor: Monitor, status: Status) -> str | None:
    """A stopped feed or scheduler leaves the last good state standing, so it has to be said."""
    if status.last_day is None:
        return None
    last_day, age = figures.day(status.last_day), (monitor.today() - status.last_day).days
    if age > monitor.alerts.no_data_days:
        return f"The last run was for {last_day}, {age:,} days ago. Nothing is known of decisions since."
    if status.data == "refused":
        return f"The decisions of {last_day} were refused as a broken batch, so they were not checked."
    return f"No decisions have arrived for {last_day}." if status.data == "no_data" else None


def _left_out(latest: Sequence[RouteTotal], reason: str) -> str | None:
    """An active bundle does not cover every decision."""
    left_out = sum(total.decisions for total in latest if total.reason == reason)
    if not left_out:
        return None
    return (
        f"On {figures.day(latest[0].day)}, {left_out:,} of {sum(total.decisions for total in latest):,} "
        f"decisions had no guarantee, each because {REASONS[reason]}."
    )


def _steps(
    monitor: Monitor, status: Status, standing: Standing, silent: bool, unclaimed: bool
) -> Iterator[Option]:
    day = status.last_day or monitor.today()
    from_file = monitor.command("recalibrate", f"--date {day} --data FILE")
    if status.pending_bundle:
        yield Option(
            "A candidate has passed the gates. Compare it below, then approve it.", str(status.next_step)
        )
    elif status.guarantee == "suspended":
        again = monitor.command("recalibrate", f"--date {day}")
        yield Option("If the change is real, recalibrate once enough outcomes have matured.", again)
        if status.drift == "ALARM":
            yield Option(
                "If a feed was faulty, void its batch and score the resend.",
                monitor.command("void", f"BATCH {_SIGNED}"),
            )
        if any(standing.suspensions[bundle.bundle] for bundle in status.bundles):
            yield Option(
                "If you expected it, as with a campaign, waive the guarantee for a time.",
                monitor.command("waive", f"--until YYYY-MM-DD {_SIGNED}"),
            )
    elif any(bundle.guarantee == "none" and not bundle.waived_until for bundle in status.bundles):
        if monitor.outcomes:
            yield Option("Fit a bundle on more decisions whose outcomes are known.", from_file)
        else:
            yield Option("Add an `outcomes` feed to the monitor file, then fit a bundle on it.", from_file)
    if unclaimed and not status.pending_bundle:
        yield Option("Fit a bundle for the new model version.", from_file)
    if status.last_day is None:
        yield Option("Score the first day.", monitor.command("score", "--date YYYY-MM-DD"))
    elif silent:
        yield Option(
            f"Check the decisions feed, and that the DAG {monitor.name}_score runs.", monitor.command("check")
        )
