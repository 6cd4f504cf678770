from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reliax.cli.options import AsJson, parse_day
from reliax.cli.terminal import console, errors, print_json, print_pairs
from reliax.config import load_monitor
from reliax.errors import ConfigError, ReliaxError
from reliax.formatting import named
from reliax.orchestration.discovery import MonitorFiles, find_monitors

if TYPE_CHECKING:
    from reliax.reports.status import Status

commands = typer.Typer()

Places = Annotated[
    list[Path], typer.Argument(metavar="MONITOR.yaml...", help="Monitor files, or folders of them.")
]


def _day(name: str, meaning: str) -> Any:
    return typer.Option(name, parser=parse_day, metavar="YYYY-MM-DD", help=meaning)


@commands.command()
def status(places: Places, as_json: AsJson = False) -> None:
    """Show whether the model works and the guarantee is in force, and what to do next."""
    from reliax.health.messages import summary_lines
    from reliax.health.results import read_health
    from reliax.reports.status import read_status, urgency
    from reliax.warehouse.database import reading

    found = _find(places)
    with reading() as connection:
        states = sorted((read_status(connection, monitor) for monitor in found.monitors), key=urgency)
        models = [summary_lines(read_health(connection, state.monitor)) for state in states]
    if as_json:
        broken = [{"file": file, "error": why} for file, why in found.broken.items()]
        print_json(asdict(states[0]) if _one_file(places) else [*broken, *map(asdict, states)])
        return
    for file, why in found.broken.items():
        console.print(f"{file.name}: not running", style="bold")
        print_pairs({"Why": why})
    for state, model in zip(states, models, strict=True):
        _print_status(state, model)


@commands.command()
def report(
    places: Places,
    out: Annotated[
        str, typer.Option(metavar="FILE", help="A .html, .xlsx or .pdf file, here or in a bucket.")
    ],
    first: Annotated[
        date | None, _day("--date", "The period's first day, which makes it a committee pack.")
    ] = None,
    until: Annotated[
        date | None, _day("--until", "The period's last day. Unset, it is the end of that month.")
    ] = None,
    as_of: Annotated[date | None, _day("--as-of", "Use only what was known after that day's runs.")] = None,
    segment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Narrow the figures to one segment.")
    ] = None,
) -> None:
    """Write the dashboard, or a period's committee pack, as one file."""
    from reliax.audit.destinations import full_address, shown
    from reliax.reports.build import build_report, check_format, save_report
    from reliax.reports.periods import whole
    from reliax.reports.queries import Selection

    check_format(out)
    if until and not first:
        raise ReliaxError("--until ends a period; give its first day with --date")
    period = (first, until or whole(first, 1)[1]) if first else None
    found = _find(places)
    save_report(
        build_report(found.monitors, Selection(period, as_of, segment), found.broken), full_address(out)
    )
    for why in found.broken.values():
        errors.print(f"Warning: {why}")
    console.print(f"Wrote {shown(out)}")


def _one_file(places: list[Path]) -> bool:
    return len(places) == 1 and not places[0].is_dir()


def _find(places: list[Path]) -> MonitorFiles:
    found = MonitorFiles([load_monitor(places[0])], {}) if _one_file(places) else find_monitors(places)
    if not found.monitors:
        raise ConfigError("\n".join(found.broken.values()))
    return found


def _print_status(found: "Status", model: list[str]) -> None:
    console.print(f"{found.monitor}: {found.mode} mode, policy {found.policy}", style="bold")
    for place, line in enumerate(model):
        print_pairs({"" if place else "Model": line.strip()})
    for bundle in found.bundles:
        untested = found.data != "scored" or not bundle.decisions_tested
        tested = f"{bundle.drift}, after {bundle.decisions_tested:,} decisions"
        version = f" (model version {bundle.model_version})" if bundle.model_version else ""
        lines = {
            "Bundle": bundle.bundle + version,
            "Guarantee": f"{bundle.guarantee}: {bundle.why}",
            "Drift": "no data" if untested and bundle.drift == "OK" else tested,
        }
        print_pairs(lines)
    general = {
        "Last day": f"{found.last_day}, {found.data.replace('_', ' ')}"
        if found.last_day
        else "none scored yet",
        "Outcomes": found.outcome_check_late
        and f"overdue for a check; the last was {found.last_outcome_check or 'never'}",
        "No bundle": found.without_bundle and f"{found.without_bundle:,} in the last batch were routed BLOCK",
        "Candidate": found.pending_bundle and f"{found.pending_bundle} waits for approval",
        "Alerts": found.pending_alerts and f"{found.pending_alerts} not yet delivered",
        "Open alerts": named(list(found.open_alerts.values())),
        "Next": found.next_step,
        "": found.steps and found.steps[0].when,
    }
    print_pairs({name: text for name, text in general.items() if text})
