"""Checks one batch's quarantined rows against its `score` entry."""

from collections.abc import Iterable, Iterator
from datetime import date
from hashlib import sha256

from reliax.audit.findings import Report, record_place
from reliax.audit.inspection import Row
from reliax.evidence import hashing
from reliax.evidence.removals import Removals
from reliax.governance.audit_log import Entry


def checked_quarantine(
    score: Entry, rows: Iterable[Row], removals: Removals, report: Report
) -> Iterator[Row]:
    """`rows` are in order of position. They may come without their salt and raw values, as in a pack."""
    batch, sealed = int(score.subject), score.figures["quarantined"]
    erased, expired_through = removals.quarantined.get(batch, ()), removals.expired_through(score.sequence)
    run_date = date.fromisoformat(score.figures["run_date"])
    whole, expected, found = sha256(), 0, report.found
    for row in rows:
        report.checked["quarantined rows"] += 1
        position = row["position"]
        place = "quarantine, " + record_place(batch, position, row["decision_id"])
        if not isinstance(position, int) or not expected <= position < sealed:
            report.add(place, "the row was inserted")
            continue
        if position > expected:
            report.add("quarantine, " + record_place(batch, expected), "the row is missing")
        expected = position + 1
        whole.update(hashing.quarantine_line(row))
        if "salt" in row:
            dated = row["decision_date"] if isinstance(row["decision_date"], date) else run_date
            removed = position in erased or min(dated, run_date) <= expired_through
            report.checked["quarantined rows erased"] += removed
            if problem := _raw_values_problem(row, removed):
                report.add(place, problem)
        yield row
    if expected < sealed:
        report.add("quarantine, " + record_place(batch, expected), "the row is missing")
    elif report.found == found and whole.hexdigest() != score.figures["quarantine_hash"]:
        report.add(
            f"quarantine, batch {batch}", f"a row was edited or moved since audit entry {score.sequence}"
        )


def _raw_values_problem(row: Row, removed: bool) -> str | None:
    salt, raw_values = row["salt"], row["raw_values"]
    if salt is None and raw_values is None:
        return None if removed else "its raw values are gone, and no erasure is on the audit log"
    if removed:
        return "its raw values were erased, and have been put back"
    sound = isinstance(salt, str) and isinstance(raw_values, str) and len(salt) == 2 * hashing.SALT_BYTES
    if sound and hashing.raw_commitment(salt, raw_values) == row["commitment"]:
        return None
    return "its raw values do not match their commitment"
