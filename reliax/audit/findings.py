"""What a verification found."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import numpy as np
import sqlalchemy as sa

LISTED = 100
# So that one ruined batch does not crowd the others out of the list.
LISTED_OF_A_KIND = 10


@dataclass(frozen=True)
class Discrepancy:
    place: str
    problem: str


@dataclass
class Verification:
    monitor: str
    head: str | None = None  # SEQUENCE:HASH of the chain's last entry
    findings: list[Discrepancy] = field(default_factory=list)  # the first `LISTED`
    found: int = 0
    checked: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    @property
    def intact(self) -> bool:
        return not self.found

    def add(self, place: str, problem: str) -> None:
        self.found += 1
        if len(self.findings) < LISTED:
            self.findings.append(Discrepancy(place, problem))

    def some_of(self, wrong: np.ndarray) -> list[int]:
        """The first few places of a mask, to be added one by one. The rest are only counted."""
        places = np.flatnonzero(wrong)
        self.found += max(0, len(places) - LISTED_OF_A_KIND)
        return places[:LISTED_OF_A_KIND].tolist()

    @contextmanager
    def examining(self, place: str, connection: sa.Connection | None = None) -> Iterator[None]:
        """Damage can make any library fail in any way. That is a finding, and the other checks go on."""
        try:
            with connection.begin_nested() if connection else nullcontext():
                yield
        except Exception as error:
            if getattr(error, "connection_invalidated", False) or isinstance(error, MemoryError):
                raise
            # Only a database's message is shown. Others may quote an applicant's values.
            cause = str(error.orig).partition("\n")[0] if isinstance(error, sa.exc.DBAPIError) else None
            self.add(place, f"is damaged, and could not be checked ({cause or type(error).__name__})")


def record_place(batch: object, position: object, decision_id: object = None) -> str:
    named = "" if decision_id is None else f", decision {decision_id!r}"
    return f"batch {batch}, position {position!r}{named}"


def exhaust(checking: Iterator[object]) -> None:
    """Runs a check to its end, where nothing needs the rows that it yields."""
    deque(checking, maxlen=0)
