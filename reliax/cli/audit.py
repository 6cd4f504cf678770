from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from reliax.cli.options import AsJson, By, Day, MonitorFile, Reason, Until
from reliax.cli.terminal import console, print_json
from reliax.config import load_monitor
from reliax.errors import ReliaxError

if TYPE_CHECKING:
    from reliax.audit.findings import Verification

commands = typer.Typer()


@commands.command()
def verify(
    file: Annotated[Path | None, typer.Argument(metavar="MONITOR.yaml", help="The monitor file.")] = None,
    pack: Annotated[
        str | None, typer.Option(metavar="DIR", help="Check an exported pack instead, with no warehouse.")
    ] = None,
    head: Annotated[
        str | None,
        typer.Option(metavar="SEQUENCE:HASH", help="A head of the chain that was kept elsewhere."),
    ] = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="Also score every batch, and count the outcomes, again.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check the evidence against its hash chain. Exits 0 only if it is intact."""
    if (file is None) == (pack is None):
        raise ReliaxError("give either a monitor file or --pack DIR")
    if pack and replay:
        raise ReliaxError("--replay needs the warehouse, since a pack holds no bundle's content")
    from reliax.audit.chain import Head

    kept = None if head is None else Head.parse(head)
    if pack:
        from reliax.audit.pack import verify_pack

        report = verify_pack(pack, kept)
    else:
        from reliax.audit.verify import verify

        report = verify(load_monitor(str(file)), kept, replay)
    if as_json:
        print_json(asdict(report) | {"checked": dict(report.checked), "intact": report.intact})
    else:
        _print_report(report)
    if not report.intact:
        raise typer.Exit(1)


@commands.command()
def erase(
    file: MonitorFile,
    decision_ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="The applicant's decisions, or accounts that recur.")
    ],
    by: By,
    reason: Reason,
) -> None:
    """Remove decisions' stored inputs for good, in every revision, in quarantine and beside bundles."""
    from reliax.audit.erasure import erase

    monitor = load_monitor(file)
    removed = erase(monitor, decision_ids, by, reason)
    if removed.records or removed.quarantined or removed.calibration_rows:
        console.print(
            f"Inputs erased. Records: {removed.records:,}. Quarantined rows: {removed.quarantined:,}."
            + f" Calibration rows: {removed.calibration_rows:,}." * bool(removed.calibration_rows)
        )
    else:
        console.print("No inputs were left to remove.")
    console.print("The records stay, with their ids, scores and routes, and so do outcomes.")
    if removed.older_bundles:
        console.print(
            "These bundles were fitted by an earlier release, and still hold the id, fields and audited "
            f"groups: {', '.join(removed.older_bundles)}. The chain holds their hashes, so they stay."
        )
    if monitor.publish:
        console.print(f"The lakehouse follows at the next run of: {monitor.command('publish')}")


@commands.command()
def export(
    file: MonitorFile,
    day: Day,
    out: Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder, which may be in a bucket.")],
    until: Until = None,
    kind: Annotated[
        Literal["parquet", "csv"], typer.Option("--format", help="The tables' format.")
    ] = "parquet",
    with_inputs: Annotated[bool, typer.Option("--with-inputs", help="Include applicants' inputs.")] = False,
) -> None:
    """Write a period's evidence as a pack that can be verified away from the warehouse."""
    from shlex import quote

    from reliax.audit.destinations import full_address, shown
    from reliax.audit.export import export

    manifest = export(load_monitor(file), day, until or day, out, kind, with_inputs)
    out = shown(full_address(out))
    inputs = "with applicants' inputs" if with_inputs else "without inputs"
    console.print(
        f"Wrote {manifest.records:,} records from {day} to {manifest.last_day}, {inputs}, to {out}."
    )
    console.print(f"Check it with: reliax verify --pack {quote(out)} --head {manifest.head}")


@commands.command()
def upgrade() -> None:
    """Bring the warehouse to this release's schema, or create it. Any command that writes does so too."""
    from reliax.warehouse.database import upgrade, warehouse_name
    from reliax.warehouse.migrations import HEAD

    found = upgrade(create=True)
    done = (
        "was created with" if found is None else "already has" if found == HEAD else f"went from {found} to"
    )
    console.print(f"The warehouse {warehouse_name()} {done} schema {HEAD}.")


@commands.command()
def partition() -> None:
    """On PostgreSQL, have later batches' records go to a new partition."""
    from reliax.audit.partitions import start_partition

    console.print(f"From now on, records go to the partition {start_partition()}.")


@commands.command()
def publish(
    file: MonitorFile,
    to: Annotated[
        str | None, typer.Option(metavar="URL", help="A folder or a bucket. The default is `publish.to`.")
    ] = None,
    with_inputs: Annotated[bool, typer.Option("--with-inputs", help="Include applicants' inputs.")] = False,
) -> None:
    """Bring Delta tables of the evidence, outcomes, reviews, metrics and audit log up to date."""
    from reliax.publish.delta import publish

    sent = publish(load_monitor(file), to, with_inputs)
    console.print("The tables are up to date. Rows sent:")
    for name, rows in sent.items():
        console.print(f"  {name:<24} {rows:>12,}")


def _print_report(report: "Verification") -> None:
    if report.intact:
        console.print(f"{report.monitor}: the evidence is intact.", style="bold")
    else:
        console.print(
            f"{report.monitor}: the evidence is NOT intact. Findings: {report.found:,}.", style="bold"
        )
    for finding in report.findings:
        console.print(f"  {finding.place}: {finding.problem}")
    if unlisted := report.found - len(report.findings):
        console.print(f"  and {unlisted:,} more")
    console.print("Checked")
    for what, count in ({"records": 0} | +report.checked).items():
        console.print(f"  {what:<24} {count:>12,}")
    if report.intact:
        console.print(f"Head {report.head}")
    for note in report.notes:
        console.print(f"Note: {note}")
