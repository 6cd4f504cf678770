from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from reliax.cli.alerts import deliver_after_job
from reliax.cli.options import AsJson, Connection, Day, MonitorFile, Table, Until, UrlEnv, file_or_table
from reliax.cli.terminal import console, errors, print_json, print_pairs
from reliax.config import load_monitor
from reliax.errors import FeedError, ReliaxError

if TYPE_CHECKING:
    from reliax.scoring.daily import DayResult

commands = typer.Typer()


@commands.command()
def calibrate(
    file: MonitorFile,
    data: Annotated[
        str | None, typer.Option(metavar="FILE", help="Past decisions that the model did not train on.")
    ] = None,
    table: Table = None,
    url_env: UrlEnv = None,
    connection: Connection = None,
) -> None:
    """Fit the first bundle and make it active."""
    from reliax.evidence.wording import rule_in_words
    from reliax.recalibration.calibrate import calibrate

    monitor = load_monitor(file)
    location = file_or_table(monitor, data, table, url_env, connection)
    if location is None:
        raise ReliaxError("give the calibration data, as --data FILE or --table NAME")
    for assessor in calibrate(monitor, location):
        bundle, claims = assessor.bundle, assessor.claims
        console.print(f"Bundle {bundle.id} is active.", style="bold")
        start, end = monitor.day_of(bundle.period_start), monitor.day_of(bundle.period_end)
        lines = {"Model version": bundle.model_version} if bundle.model_version else {}
        if bundle.ranker_id:
            lines["Ranker"] = f"{bundle.ranker_id}; rows that it was fitted on, and repeats, are left out"
        lines["Reference"] = f"{len(bundle.scores):,} decisions, from {start} to {end}"
        if bundle.labelled and claims:
            lines["Outcomes"] = (
                f"{len(bundle.labelled.labels):,}, of which {bundle.labelled.labels.mean():.1%} went bad"
            )
            lines["Guarantee"] = (
                f"none: too few outcomes for {claims.coverage * 100:g}% coverage"
                if claims.thresholds.thin
                else f"over many decisions, {claims.coverage * 100:g}% of sets hold the outcome"
            )
        else:
            column = f" in `{monitor.outcomes.label}`" if monitor.outcomes and monitor.outcomes.label else ""
            lines["Guarantee"] = (
                f"none: the data has no outcomes{column}. The input check and drift still run."
            )
        print_pairs(lines | {"Rule": rule_in_words(assessor)})


@commands.command()
def score(
    file: MonitorFile,
    day: Day,
    until: Until = None,
) -> None:
    """Score a day's decisions, or those of a range of days."""
    monitor = load_monitor(file)
    from reliax.audit.erasure import apply_retention
    from reliax.scoring.daily import score_days

    refused, faults = [], dict[str, None]()
    for result in score_days(monitor, day, until or day):
        console.print(f"{result.day}  {_outcome(result)}")
        for note in result.notes:
            console.print(f"            Note: {note}")
        faults |= dict.fromkeys(result.faults)
        if result.state == "refused":
            refused.append(str(result.day))
    apply_retention(monitor, until or day)
    deliver_after_job(monitor)
    if refused:
        raise FeedError(f"nothing was stored for {', '.join(refused)}: {'; '.join(faults)}")
    for fault in faults:
        errors.print(f"Warning: {fault}")


@commands.command()
def status(file: MonitorFile, as_json: AsJson = False) -> None:
    """Show whether the guarantee is in force, and what to do next."""
    from reliax.reports.status import read_status
    from reliax.warehouse.database import reading

    monitor = load_monitor(file)
    with reading() as connection:
        found = read_status(connection, monitor)
    if as_json:
        print_json(asdict(found))
        return
    console.print(f"{found.monitor}: {found.mode} mode, policy {found.policy}", style="bold")
    for bundle in found.bundles:
        untested = found.data != "scored" or not bundle.decisions_tested
        tested = f"{bundle.drift}, after {bundle.decisions_tested:,} decisions"
        lines = {
            "Bundle": bundle.bundle
            + (f" (model version {bundle.model_version})" if bundle.model_version else ""),
            "Guarantee": f"{bundle.guarantee}: {bundle.why}",
            "Drift": "no data" if untested and bundle.drift == "OK" else tested,
        }
        print_pairs(lines)
    general = {
        "Last day": f"{found.last_day}, {found.data.replace('_', ' ')}"
        if found.last_day
        else "none scored yet",
        "No bundle": found.without_bundle and f"{found.without_bundle:,} in the last batch were routed BLOCK",
        "Candidate": found.pending_bundle and f"{found.pending_bundle} waits for approval",
        "Alerts": found.pending_alerts and f"{found.pending_alerts} not yet delivered",
        "Next": found.next_step,
    }
    print_pairs({name: text for name, text in general.items() if text})


@commands.command()
def explain(file: MonitorFile, decision_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Give one decision's record in words."""
    from reliax.audit.explain import explain

    for account in explain(load_monitor(file), decision_id):
        console.print(account.heading, style="bold")
        print_pairs(account.lines)


def _outcome(result: "DayResult") -> str:
    sealed = result.sealed
    state = "" if result.state == "scored" else result.state.replace("_", " ")
    if not sealed.rows_read + result.unread:
        return state or "scored earlier; the feed no longer holds its rows"
    text = (
        f"{sealed.rows_read + result.unread:,} rows: {sealed.stored:,} stored, "
        f"{sealed.quarantined:,} quarantined, {sealed.already_stored + result.unread:,} already stored"
    )
    if sealed.stored:
        routes = ", ".join(f"{route} {sealed.routes[route]:,}" for route in ("ALLOW", "REVIEW", "BLOCK"))
        text += f". Batch {sealed.batch}: {routes}. Drift {sealed.drift or 'not tested'}"
    return f"{state}; from earlier days, {text}" if state else text
