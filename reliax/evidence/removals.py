"""Which inputs the audit log says were removed, by request or by age."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any


@dataclass
class Removals:
    # Positions, by batch.
    records: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    quarantined: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    # Each `retention` entry's number and last day.
    _retentions: list[tuple[int, date]] = field(default_factory=list)

    def apply(self, sequence: int, action: str, figures: Mapping[str, Any]) -> None:
        if action == "erase":
            for batch, position in figures["records"]:
                self.records[batch].add(position)
            for batch, position in figures["quarantined"]:
                self.quarantined[batch].add(position)
        elif action == "retention":
            through = date.fromisoformat(figures["through"])
            # One that reaches no further than this one says nothing more.
            while self._retentions and self._retentions[-1][1] <= through:
                self._retentions.pop()
            self._retentions.append((sequence, through))

    def expired_through(self, sealed_at: int) -> date:
        """The last day that retention has removed from the batch whose `score` entry has this number."""
        return next((through for sequence, through in self._retentions if sequence > sealed_at), date.min)
