"""Puts an attempt on the record, within the caller's transaction. Doing it twice changes nothing."""

from datetime import date

import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.config import Monitor
from reliax.digests import canonical, content_id
from reliax.governance import audit_log
from reliax.governance.assessors import store_assessor
from reliax.governance.audit_log import Entry
from reliax.governance.bundles import store_bundle
from reliax.governance.registry import policy_id
from reliax.governance.topics import candidate_topic
from reliax.recalibration.attempt import Attempt
from reliax.recalibration.messages import candidate_waits, no_candidate
from reliax.recalibration.refusals import store_refusal
from reliax.recalibration.result import Recalibration


def propose(connection: sa.Connection, monitor: Monitor, attempt: Attempt, day: date) -> Recalibration:
    assert attempt.candidate
    bundle = attempt.candidate.bundle
    message = " ".join(
        [f"Candidate {bundle.id} passed every gate and waits for approval.", *attempt.cautions]
    )
    result = Recalibration(message, bundle.id, True, attempt.gates, attempt.comparison)
    store_bundle(connection, monitor.name, bundle)
    store_assessor(connection, monitor.name, attempt.candidate)
    details = _details(monitor, attempt, day) | result.figures()
    announce(
        connection,
        monitor,
        audit_log.append(connection, monitor.name, "propose", bundle.id, details=details),
        day,
    )
    return result


def announce(connection: sa.Connection, monitor: Monitor, proposal: Entry, day: date) -> None:
    alert = candidate_waits(monitor, proposal.subject, proposal.figures)
    outbox.raise_alert(connection, monitor, candidate_topic(proposal.subject), "waiting", day, alert)


def refuse(connection: sa.Connection, monitor: Monitor, attempt: Attempt, day: date) -> Recalibration:
    """A candidate that failed is not stored, but its figures are."""
    history, reasons = attempt.history, [gate.words for gate in attempt.failed]
    lead = "The gate refused the candidate." if attempt.candidate else "There is no candidate."
    result = Recalibration(" ".join([lead, *reasons]), gates=attempt.gates, comparison=attempt.comparison)
    replaces = history.incumbent.id if history.incumbent else None
    tested = attempt.candidate.bundle.id if attempt.candidate else None
    last_try = history.last_try.sequence if history.last_try and not attempt.file else None
    shared = [
        history.version,
        replaces,
        history.change_began,
        last_try,
        attempt.file,
        tested,
        attempt.failed[0].name,
    ]
    occasion = content_id(canonical([*shared, policy_id(monitor.policy)]))
    said = {
        "model_version": history.version,
        "replaces": replaces,
        "gate": attempt.failed[0].name,
        "message": result.message,
    }
    is_new = store_refusal(connection, monitor.name, occasion, day, **said, **result.figures())
    if is_new and tested:
        details = _details(monitor, attempt, day) | result.figures()
        audit_log.append(
            connection, monitor.name, "refuse", tested, reason=" ".join(reasons), details=details
        )
    # Whoever offers a file reads the answer, and a healthy book that is short of outcomes is no news.
    if not attempt.file and (tested or history.suspended):
        alert = no_candidate(monitor, day, reasons, history.suspended)
        outbox.notify(connection, monitor, f"gate:{occasion}", day, alert)
    return result


def _details(monitor: Monitor, attempt: Attempt, day: date) -> dict[str, object]:
    assert attempt.candidate
    bundle, incumbent = attempt.candidate.bundle, attempt.history.incumbent
    start, end = monitor.day_of(bundle.period_start), monitor.day_of(bundle.period_end)
    return {
        "model_version": bundle.model_version,
        "replaces": incumbent.id if incumbent else None,
        "policy_id": policy_id(monitor.policy),
        "date": day,
        "file": attempt.file,
        "same_model": attempt.same_model,
        "fitted_from": start,
        "fitted_until": end,
        "tested_until": attempt.tested_until,
        "cautions": attempt.cautions,
    }
