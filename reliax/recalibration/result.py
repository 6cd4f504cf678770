"""What a recalibration says. It holds aggregates, and all of its text is plain."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from reliax.governance.audit_log import Entry


@dataclass(frozen=True)
class Gate:
    name: str
    passed: bool
    words: str
    figures: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class SideBySide:
    label: str
    incumbent: str
    candidate: str


@dataclass(frozen=True)
class Recalibration:
    message: str  # what happened, or what is missing
    candidate: str | None = None  # the bundle that now waits for a person
    proposed: bool = False  # by this run
    gates: tuple[Gate, ...] = ()
    comparison: tuple[SideBySide, ...] = ()

    def figures(self) -> dict[str, Any]:
        return {
            "gates": [asdict(gate) for gate in self.gates],
            "comparison": [asdict(row) for row in self.comparison],
        }


def waiting(proposal: Entry, message: str) -> Recalibration:
    return Recalibration(
        message,
        candidate=proposal.subject,
        gates=tuple(Gate(**gate) for gate in proposal.figures["gates"]),
        comparison=tuple(SideBySide(**row) for row in proposal.figures["comparison"]),
    )
