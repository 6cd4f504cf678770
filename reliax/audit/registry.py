"""Checks policies, bundles and claims against the entries that announced them."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from reliax.audit.findings import Report
from reliax.audit.inspection import Row
from reliax.digests import canonical, digest
from reliax.governance.audit_log import Entry
from reliax.governance.tables import bundles, claims, policies


@dataclass(frozen=True)
class Registry:
    noun: str
    table: sa.Table
    subject: str  # the column that its entry's subject gives
    content: str  # the column that its entry's `sha256` is of

    def place(self, row: Mapping[str, Any]) -> str:
        return f"{self.noun} " + " under policy ".join(
            str(row[name]) for name in self.table.primary_key.c.keys()[1:]
        )

    def announced(self, entry: Entry) -> Row:
        stamped = {"monitor": entry.monitor, self.subject: entry.subject, "created_at": entry.recorded_at}
        return entry.figures | stamped


# By the action that announces a row.
REGISTRIES = {
    "policy": Registry("policy", policies, "policy_id", "settings"),
    "fit": Registry("bundle", bundles, "bundle_id", "content"),
    "claim": Registry("claims of bundle", claims, "bundle_id", "content"),
}


def check_registry(
    registry: Registry, announced: list[Row], rows: Iterable[Row], report: Report, with_content: bool = True
) -> None:
    unseen = {registry.place(row): row for row in announced}
    for row in rows:
        place = registry.place(row)
        if (expected := unseen.pop(place, None)) is None:
            report.add(place, "is not on the audit log")
            continue
        report.checked[registry.table.name] += 1
        altered = differences({name: row[name] for name in row if name != registry.content}, expected)
        if with_content:
            content = row.get(registry.content)
            if not isinstance(content, str | bytes) or digest(content) != expected["sha256"]:
                altered.append(registry.content)
        if altered:
            report.add(place, f"differs from the audit log in {', '.join(altered)}")
    for place in unseen:
        report.add(place, "is on the audit log, but is missing")


def differences(row: Mapping[str, Any], logged: Mapping[str, Any]) -> list[str]:
    """The row's columns whose values are not those of its entry."""
    return [name for name in row if _as_logged(row[name]) != _as_logged(logged.get(name))]


def _as_logged(value: object) -> object:
    try:
        return json.loads(canonical(value))
    except ValueError:
        # A NaN inside JSON, which then equals nothing.
        return object()
