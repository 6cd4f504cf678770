"""The audit log, which is each monitor's hash chain."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Generic, TypeVar, cast, overload

import sqlalchemy as sa

from reliax.digests import GENESIS, canonical, digest
from reliax.governance.events import Event, parse_event
from reliax.governance.tables import audit_log

SYSTEM = "reliax"

E = TypeVar("E", bound=Event)
E_co = TypeVar("E_co", bound=Event, covariant=True)


@dataclass(frozen=True)
class Entry(Generic[E_co]):
    monitor: str
    sequence: int
    recorded_at: datetime
    actor: str
    action: str
    subject: str
    reason: str | None
    details: str
    hash: str

    @cached_property
    def event(self) -> E_co:
        return cast(E_co, parse_event(self.action, self.details))


def link(previous_hash: str, fields: Mapping[str, object]) -> str:
    """An entry's hash, from the one before it and its own other columns."""
    names = ("monitor", "sequence", "recorded_at", "actor", "action", "subject", "reason", "details")
    return digest(canonical([previous_hash, *(fields[name] for name in names)]))


def append(
    connection: sa.Connection,
    monitor: str,
    event: E,
    subject: str,
    *,
    actor: str = SYSTEM,
    reason: str | None = None,
) -> Entry[E]:
    """The connection must come from `writing(monitor)`, so that the chain cannot fork."""
    last = head(connection, monitor)
    fields: dict[str, Any] = {
        "monitor": monitor,
        "sequence": last.sequence + 1 if last else 1,
        "recorded_at": datetime.now(UTC),
        "actor": actor,
        "action": event.action,
        "subject": subject,
        "reason": reason,
        "details": event.details(),
    }
    fields["hash"] = link(last.hash if last else GENESIS, fields)
    connection.execute(audit_log.insert(), fields)
    return Entry(**fields)


def head(connection: sa.Connection, monitor: str, kind: type[Event] | None = None) -> Entry | None:
    """The last entry, or the last of that kind."""
    query = audit_log.select().where(audit_log.c.monitor == monitor)
    if kind:
        query = query.where(audit_log.c.action == kind.action)
    row = connection.execute(query.order_by(audit_log.c.sequence.desc()).limit(1)).first()
    return Entry(*row) if row else None


@overload
def entries(connection: sa.Connection, monitor: str, *, after: int = 0) -> list[Entry[Event]]: ...
@overload
def entries(connection: sa.Connection, monitor: str, *kinds: type[E], after: int = 0) -> list[Entry[E]]: ...
def entries(connection: sa.Connection, monitor: str, *kinds: type[Event], after: int = 0) -> list[Entry[Any]]:
    """The entries with these kinds of event, or all of them, oldest first."""
    query = audit_log.select().where(audit_log.c.monitor == monitor, audit_log.c.sequence > after)
    if kinds:
        query = query.where(audit_log.c.action.in_([kind.action for kind in kinds]))
    return [Entry(*row) for row in connection.execute(query.order_by(audit_log.c.sequence))]
