"""A lender whose loans mature."""

from reliax.governance import audit_log
from reliax.governance.bundles import load_bundle
from reliax.governance.events import Suspend
from reliax.outcomes.loading import load_outcomes
from reliax.recalibration import promotion
from reliax.recalibration.propose import recalibrate
from reliax.warehouse.database import reading, writing
from tests.lender import Lender, day, scalar, write_csv

MATURE = day(100)


class Book(Lender):
    """Each day's defaults are spread evenly over its scores, so that no test of procedure rests on luck."""

    def applicants(self, count, on, odds=1.0, **population):
        rows = super().applicants(count, on, **population)
        expected = self.random.random()
        for row in sorted(rows, key=lambda row: row["pd"]):
            expected += odds * row["pd"] / (1 + (odds - 1) * row["pd"])
            row["bad"], expected = divmod(expected, 1)
            row["bad"] = int(row["bad"])
        return rows

    def period(self, first=-30, count=2_500, **population):
        """Ten days of applicants, for a file."""
        return [row for n in range(10) for row in self.applicants(count // 10, day(first + n), **population)]

    def lend(self, *offsets, count=700, **population):
        """Score these days, and deliver their outcomes."""
        rows = [row for offset in offsets for row in self.live(day(offset), count, **population)]
        self.deliver(rows)
        return rows

    def deliver(self, rows, horizon=90):
        outcomes = [{"id": row["id"], "days": horizon, "bad": row["bad"]} for row in rows]
        write_csv(self.folder / "outcomes" / f"{horizon}-{rows[0]['id']}.csv", outcomes)
        load_outcomes(self.monitor, day(500))

    def recalibrate(self, on=MATURE, rows=None):
        data = write_csv(self.folder / "offered.csv", rows) if rows else None
        return recalibrate(self.monitor, on, data)

    def offer(self, **population):
        """A candidate from a file."""
        result = self.recalibrate(rows=self.period(**population))
        assert result.proposed, result.message
        return result.candidate

    def breach(self, began, name=None):
        """Suspends the named or the active bundle, as the outcome check does."""
        event = Suspend(cause="outcome_breach", date=MATURE, began=began)
        name = name or self.status().bundle
        with writing(self.monitor.name) as connection:
            audit_log.append(connection, self.monitor.name, event, name)

    def bundle(self, name):
        with reading() as connection:
            return load_bundle(connection, self.monitor.name, name)


def failed(result):
    return [gate.name for gate in result.gates if not gate.passed]


def shown(result):
    return {row.label: (row.incumbent, row.candidate) for row in result.comparison}


def stored_rows():
    tables = ("audit_log", "bundles", "alerts", "recalibration_refusals")
    return {name: scalar(f"SELECT count(*) FROM {name}") for name in tables}


def leave_unanswered(monitor, candidate, by):
    """Takes what `approve` and `reject` take, and lets the candidate lapse."""
    assert candidate in promotion.lapse_if_stale(monitor, day(200))
