"""Runs each bundle's drift test again, in the order that the audit log gives, beside its stored steps."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sqlalchemy as sa

from reliax import archive
from reliax.audit import inspection
from reliax.audit.findings import Report
from reliax.methods import drift

_TOLERANCE = 1e-9


@dataclass
class DriftReplay:
    """One bundle's test."""

    connection: sa.Connection
    report: Report
    bundle_id: str
    tails: drift.Tails
    level: str = "OK"
    # Each batch's counts and tolerance, since the last restart.
    _counted: dict[int, tuple[np.ndarray, float]] = field(default_factory=dict)
    _last_step: int = 0

    def __post_init__(self) -> None:
        self._state = drift.start(self.tails)

    def count(self, batch: int, tolerance: float) -> np.ndarray | None:
        """Takes the batch's step, if it has one, and returns the counts that the step gives."""
        step, skipped = self.next_step(), []
        while step and (step.kind != "batch" or step.batch < batch):
            skipped.append(step)
            step = self._step_after(step.step_id)
        if step is None or step.batch != batch:
            # The steps ahead may be those of a void or a clearing that comes later in the log.
            return None
        for uncaused in skipped:
            self.pass_over(uncaused)
        counts = np.array(step.counts)
        self._counted[batch] = counts, tolerance
        self._state = drift.advance(self.tails, self._state, counts, tolerance)
        self._compare(step, step.tolerance == tolerance)
        return counts

    def clear(self) -> None:
        """A person's clearing restarts the test. The one that follows a void does not."""
        if (step := self.next_step()) and step.kind == "restart":
            self._state, self._counted = drift.start(self.tails), {}
            self._compare(step)

    def void(self, batch: int, in_use: Collection[str]) -> None:
        if self._counted.pop(batch, None) is None or self.bundle_id not in in_use:
            return
        self._state = drift.start(self.tails)
        for counts, tolerance in self._counted.values():
            self._state = drift.advance(self.tails, self._state, counts, tolerance)
        if (step := self.next_step()) and step.kind == "replay":
            self._compare(step)
        else:
            self.report.add(
                f"the drift test of bundle {self.bundle_id}", f"has no step for the void of batch {batch}"
            )

    def next_step(self) -> sa.Row[*tuple[Any, ...]] | None:
        return self._step_after(self._last_step)

    def _step_after(self, step_id: int) -> sa.Row[*tuple[Any, ...]] | None:
        return inspection.drift_step_after(self.connection, self.report.monitor, self.bundle_id, step_id)

    def pass_over(self, step: sa.Row[*tuple[Any, ...]]) -> None:
        self._last_step = step.step_id
        self.report.add(f"drift step {step.step_id}", "has no cause on the audit log")

    def _compare(self, step: sa.Row[*tuple[Any, ...]], same_tolerance: bool = True) -> None:
        evidence = drift.weigh(self.tails, self._state)
        self._last_step, self.level = step.step_id, evidence.level
        self.report.checked["drift steps replayed"] += 1
        place = f"drift step {step.step_id}" + (f", of batch {step.batch}" if step.batch else "")
        with self.report.examining(place):
            stored = archive.load(drift.DriftState, step.state)
            pairs = [(value, vars(self._state)[name]) for name, value in vars(stored).items()]
            pairs += [(step.watch_evidence, evidence.watch), (step.alarm_evidence, evidence.alarm)]
            pairs.append((step.decisions, self._state.decisions[0]))
            close = all(np.allclose(*pair, _TOLERANCE, _TOLERANCE) for pair in pairs)
            if not (close and same_tolerance and step.level == evidence.level):
                self.report.add(place, "does not follow from the steps before it and its counts")
