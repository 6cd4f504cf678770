"""Fits a candidate bundle and puts it through the gate. Only a named person promotes it."""

from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import TypeVar

import sqlalchemy as sa

from reliax.alerts import outbox
from reliax.config import Monitor
from reliax.dates import check_days
from reliax.digests import canonical, content_id
from reliax.errors import ReliaxError
from reliax.feeds.sources import Location, source_at
from reliax.governance import audit_log
from reliax.governance.assessors import store_assessor
from reliax.governance.audit_log import Entry
from reliax.governance.bundles import store_bundle
from reliax.governance.conditions import is_calibrated
from reliax.governance.events import Gate, Propose, Refuse, SideBySide, Tested
from reliax.governance.registry import policy_id
from reliax.governance.state import STATE_CHANGES, MonitorState, load_state
from reliax.governance.topics import candidate_topic
from reliax.recalibration import attempt, calibration_file, promotion
from reliax.recalibration.attempt import Attempt, Offer
from reliax.recalibration.history import load_history
from reliax.recalibration.messages import approval_request, candidate_waits, fitted_on, no_candidate
from reliax.recalibration.provisional import provisional_attempt
from reliax.recalibration.tables import recalibration_refusals
from reliax.scores import source_of
from reliax.warehouse.database import reading, upgrade, warehouse_name, writing

# An attempt is made again if one of these is recorded while it runs.
_OVERTAKING = (*STATE_CHANGES, Refuse)


T = TypeVar("T", bound=Tested)


@dataclass(frozen=True)
class Recalibration:
    message: str  # what happened, or what is missing
    candidate: str | None = None  # the bundle that now waits for a person
    proposed: bool = False  # by this run
    gates: tuple[Gate, ...] = ()
    comparison: tuple[SideBySide, ...] = ()


def recalibrate(
    monitor: Monitor, day: date, data: Location | None = None, vouched_by: str | None = None
) -> Recalibration:
    """As of the end of `day`, from the warehouse or from `data`.

    `vouched_by` is an approver who states that a change which looks like a feed fault is real.
    """
    if vouched_by:
        promotion.check_approver(monitor, vouched_by)
    check_days(day)
    upgrade()
    if not is_calibrated(monitor):
        first = monitor.command("calibrate", "--data FILE")
        return Recalibration(
            f"There is no candidate. {monitor.name} has no bundle to replace in the warehouse "
            f"{warehouse_name()}; fit the first with: {first}"
        )
    lapsed = promotion.lapse_if_stale(monitor, day)
    offer = attempt.read_offer(monitor, source_at(data), day) if data else None
    result = None
    while result is None:
        result = _run(monitor, day, offer, vouched_by)
    return replace(result, message=f"{lapsed} {result.message}") if lapsed else result


def _run(monitor: Monitor, day: date, offer: Offer | None, vouched_by: str | None) -> Recalibration | None:
    """The fit holds no lock, so scoring goes on meanwhile. None means that it was overtaken."""
    with reading() as connection:
        state, head = load_state(connection, monitor.name), audit_log.head(connection, monitor.name)
        waiting, attempts, not_due = state.pending, list[Attempt](), list[str]()
        # A provisional candidate only stands in for a full one, so it does not hold that back.
        may_try = waiting is None or waiting.event.provisional
        if offer:
            attempts = [attempt.from_file(connection, state, offer, day)]
        elif may_try:
            attempts, not_due = _try_each_version(connection, monitor, state, day, vouched_by)
    if not (attempts or waiting):
        return Recalibration(" ".join(not_due))

    with writing(monitor.name) as connection:
        if head and audit_log.entries(connection, monitor.name, *_OVERTAKING, after=head.sequence):
            return None
        if waiting and offer and not may_try:
            _require_same(monitor, waiting, attempts.pop())
        answered = {made.history.version for made in attempts if waiting or not made.failed}
        refusals = [
            _refuse(connection, monitor, made, day, quietly=made.history.version in answered)
            for made in attempts
            if made.failed
        ]
        if attempts and not attempts[-1].failed:
            if waiting:
                promotion.lapse(connection, monitor, waiting, day, "a full candidate has taken its place")
            return _propose(connection, monitor, attempts[-1], day)
        if refusals and (offer or not waiting):
            return refusals[0]
        assert waiting
        lead = f"Candidate {waiting.subject} has waited for approval since {waiting.event.date}. "
        lead += f"No other {'provisional one ' * may_try}is fitted until it is approved or rejected."
        return _announce(connection, monitor, waiting, day, lead)


def _require_same(monitor: Monitor, waiting: Entry[Propose], offered: Attempt) -> None:
    if not (offered.candidate and offered.candidate.bundle.id == waiting.subject):
        reject = monitor.command("reject", f"{waiting.subject} --by NAME")
        raise ReliaxError(
            f"no candidate was made from {offered.file}, since {waiting.subject} already waits for "
            f"approval. That one was fitted on {fitted_on(waiting.event)}. To turn it down first: {reject}"
        )


def _try_each_version(
    connection: sa.Connection, monitor: Monitor, state: MonitorState, day: date, vouched_by: str | None
) -> tuple[list[Attempt], list[str]]:
    """Suspended versions first, then the newest, until one has a candidate. Also why others are not due."""
    versions = list(state.active)[::-1] if monitor.decisions.model_version else list(state.active)[-1:]
    if state.pending:
        versions = [state.pending.event.model_version]
    attempts: list[Attempt] = []
    not_due: list[str] = []
    for version in sorted(versions, key=lambda version: not state.suspensions[state.active[version]]):
        history = load_history(connection, monitor, state, version)
        assert history.incumbent
        as_fitted = source_of(monitor).of_bundle(history.incumbent).monitor
        as_fitted = calibration_file.with_fields(as_fitted, history.incumbent.fields.names)
        too_soon = history.not_due(monitor, day)
        full = None if too_soon else attempt.from_warehouse(connection, as_fitted, history, day)
        if full and not full.failed:
            return [*attempts, full], not_due
        stand_in = (
            None if state.pending else provisional_attempt(connection, as_fitted, history, day, vouched_by)
        )
        # A candidate that was tested and failed goes on record, or it could be retried until it passed.
        if stand_in and not stand_in.failed:
            return [*attempts, *([full] if full and full.candidate else []), stand_in], not_due
        why_not = stand_in.failed[0] if stand_in else None
        if too_soon:
            not_due += [*_no_provisional(why_not), too_soon]
        elif full and (full.candidate or not state.pending):
            attempts.append(replace(full, no_provisional=why_not))
    return attempts, not_due


def _no_provisional(gate: Gate | None) -> list[str]:
    return [f"There is no provisional bundle yet. {gate.words} As for a full one:"] if gate else []


def _propose(connection: sa.Connection, monitor: Monitor, made: Attempt, day: date) -> Recalibration:
    assert made.candidate
    bundle = made.candidate.bundle
    store_bundle(connection, monitor.name, bundle)
    store_assessor(connection, monitor.name, made.candidate)
    proposal = audit_log.append(connection, monitor.name, _tested(Propose, monitor, made, day), bundle.id)
    lead = f"Candidate {bundle.id} passed every gate and waits for approval."
    return replace(_announce(connection, monitor, proposal, day, lead), proposed=True)


def _announce(
    connection: sa.Connection, monitor: Monitor, proposal: Entry[Propose], day: date, lead: str
) -> Recalibration:
    request = approval_request(connection, monitor, proposal)
    alert = candidate_waits(monitor, request)
    outbox.raise_alert(connection, monitor, candidate_topic(request.candidate), "waiting", day, alert)
    message = " ".join([lead, request.summary, request.effect, *request.cautions])
    return Recalibration(message, request.candidate, gates=request.gates, comparison=request.comparison)


def _refuse(
    connection: sa.Connection, monitor: Monitor, made: Attempt, day: date, quietly: bool
) -> Recalibration:
    """A candidate that failed is not stored, but its figures are. Like refusals share a row."""
    history, gate, reasons = made.history, made.failed[0].name, [gate.words for gate in made.failed]
    said = [*_no_provisional(made.no_provisional), *reasons]
    lead = "The gate refused the candidate." if made.candidate else "There is no candidate."
    message = " ".join(said if made.no_provisional else [lead, *said])
    replaces = history.incumbent.id if history.incumbent else None
    tested = made.candidate.bundle.id if made.candidate else None
    last_try = history.last_try.sequence if history.last_try and not made.file else None
    shared = [history.version, replaces, history.change_began, last_try, made.file, tested, gate]
    # Each new obstacle to a provisional bundle is news, since a person may have to act on it.
    shared += [made.no_provisional.name] if made.no_provisional else []
    key = {"monitor": monitor.name, "occasion": content_id(canonical([*shared, policy_id(monitor.policy)]))}
    row = {
        "model_version": history.version,
        "replaces": replaces,
        "last_date": day,
        "gate": gate,
        "message": message,
        "gates": [asdict(gate) for gate in made.gates],
        "comparison": [asdict(row) for row in made.comparison],
    }
    last_date = connection.scalar(sa.select(recalibration_refusals.c.last_date).filter_by(**key))
    if last_date is None:
        connection.execute(recalibration_refusals.insert().values(**key, **row, first_date=day))
        if tested:
            refusal = _tested(Refuse, monitor, made, day)
            audit_log.append(connection, monitor.name, refusal, tested, reason=" ".join(reasons))
    elif day >= last_date:
        connection.execute(recalibration_refusals.update().filter_by(**key).values(**row))
    # Whoever offers a file reads the answer, and a healthy book that is short of outcomes is no news.
    if not (quietly or made.file) and (tested or history.suspensions):
        alert = no_candidate(monitor, day, message, history.suspensions)
        outbox.notify(connection, monitor, f"gate:{key['occasion']}", day, alert)
    return Recalibration(message, gates=made.gates, comparison=made.comparison)


def _tested(kind: type[T], monitor: Monitor, made: Attempt, day: date) -> T:
    assert made.candidate and made.tested_until
    bundle, incumbent = made.candidate.bundle, made.history.incumbent
    return kind(
        model_version=bundle.model_version,
        replaces=incumbent.id if incumbent else None,
        policy_id=policy_id(monitor.policy),
        date=day,
        file=made.file,
        same_model=made.same_model,
        fitted_from=monitor.day_of(bundle.period_start),
        fitted_until=monitor.day_of(bundle.period_end),
        tested_until=made.tested_until,
        cautions=made.cautions,
        gates=made.gates,
        comparison=made.comparison,
        provisional=bundle.provisional is not None,
        change_began=made.history.change_began if bundle.provisional else None,
        ends_suspension=bool(bundle.provisional and made.history.suspensions),
    )
