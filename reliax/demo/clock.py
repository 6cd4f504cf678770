"""Moves the demo's clock: the lender sends its files, and the real DAGs run over them."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import pyarrow.compute as pc

from reliax.alerts.outbox import StoredAlert
from reliax.config import Monitor
from reliax.demo.cards import CardLender
from reliax.errors import ReliaxError
from reliax.health.results import ModelHealth, read_health
from reliax.orchestration.discovery import dag_id
from reliax.orchestration.runner import FinishedRun, Runner
from reliax.outcomes.cohorts import due_cohorts
from reliax.reports.queries import latest_refusal
from reliax.reports.status import Status, read_status
from reliax.run import alerts_since
from reliax.warehouse.database import reading


@dataclass(frozen=True)
class PeriodOutcomes:
    arrived: int
    default_rate: float
    coverage: float


@dataclass
class DemoClock:
    monitor: Monitor
    lender: CardLender
    airflow: Runner
    days: int = 0  # those that are over
    runs: int = 0
    scored: list[tuple[range, Counter[str]]] = field(default_factory=list)
    _alerts_told: int = 0

    @property
    def today(self) -> date:
        return self.lender.date(self.days - 1)

    def live(self, weeks: int) -> None:
        """One run of each DAG covers the weeks, as it does when a person names a range."""
        days = range(self.days, self.days + 7 * weeks)
        self.days = days.stop
        self.lender.send_decisions(days)
        self.lender.send_outcomes(days[-1])
        period = {"first_day": self.lender.date(days[0]), "last_day": self.today}
        self.scored.append((days, Counter(self._run("score", **period).results["score"])))
        self._run("drift", **period)
        self._run("outcomes", last_day=self.today)

    def recalibrate(self) -> str | None:
        """The candidate that now waits, if any. With no server, nobody could answer the approval task."""
        run = self._run("recalibrate", last_day=self.today, passing_over="approval")
        return run.results["fit_candidate"]["candidate"]

    def refusal(self) -> str:
        with reading() as connection:
            refusal = latest_refusal(connection, self.monitor.name, [str(self.status().bundle)])
        return refusal.message if refusal else "No candidate is due."

    def status(self) -> Status:
        with reading() as connection:
            return read_status(connection, self.monitor)

    def health(self) -> ModelHealth:
        with reading() as connection:
            return read_health(connection, self.monitor.name)

    def counts(self, days: range) -> Counter[str]:
        """The records that were stored for those days, and their routes."""
        return sum((counts for run, counts in self.scored if run[0] in days), Counter())

    def outcomes(self, days: range, horizon: int) -> PeriodOutcomes:
        with reading() as connection:
            cohorts = due_cohorts(connection, self.monitor.name, horizon, self.today)
        day, first, last = pc.field("day"), self.lender.date(days[0]), self.lender.date(days[-1])
        cohorts = cohorts.filter((day >= first) & (day <= last))
        arrived, bad, covered = (pc.sum(cohorts[name]).as_py() for name in ("arrived", "bad", "covered"))
        return PeriodOutcomes(arrived, bad / arrived, covered / arrived)

    def new_alerts(self) -> list[StoredAlert]:
        new = alerts_since(self.monitor, self._alerts_told)
        self._alerts_told += len(new)
        return new

    def _run(self, kind: str, **params: Any) -> FinishedRun:
        run = self.airflow.run(dag_id(self.monitor, kind), **params)
        self.runs += 1
        if run.state != "success":
            failed = ", ".join(task for task, state in run.states.items() if state == "failed")
            raise ReliaxError(f"the task {failed} of the {kind} DAG failed; see {self.airflow.log}")
        return run
