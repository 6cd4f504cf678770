"""A lender that also sends outcomes."""

from datetime import date

from reliax.outcomes.check import check_outcomes
from tests.lender import Lender, day, query, write_csv

HORIZONS = (30, 60, 90)
SNAPSHOTS = {
    "horizon": None,
    "as_of": "on",
    "days_past_due": "dpd",
    "closed": "closed",
    "bad_from": {30: 30, 60: 30, 90: 30},
}


class Book(Lender):
    """A loan that goes bad does so on a day drawn evenly from its first 90."""

    def __init__(self, folder, seed=0, **settings):
        super().__init__(folder, seed, **settings)
        (folder / "outcomes").mkdir(exist_ok=True)

    def applicants(self, count, on, **population):
        rows = super().applicants(count, on, **population)
        for row, age in zip(rows, self.random.integers(1, 91, count), strict=True):
            row["bad_on"] = int(age) if row["bad"] else 999
        return rows

    def days(self, first, count, each=200, **population):
        """Send and score `count` days from `day(first)`, and return their rows."""
        rows = [row for at in range(count) for row in self.applicants(each, day(first + at), **population)]
        self.send(rows)
        self.score(day(first), day(first + count - 1))
        return rows

    def report(self, rows, name, horizons=HORIZONS):
        labels = [(row["id"], days, int(row["bad_on"] <= days)) for row in rows for days in horizons]
        return self.send_labels(name, labels)

    def send_labels(self, name, labels):
        rows = [dict(zip(("id", "days", "bad", "closed"), label, strict=False)) for label in labels]
        return write_csv(self.folder / "outcomes" / f"{name}.csv", rows)

    def send_snapshots(self, name, snapshots):
        rows = [dict(zip(("id", "on", "dpd", "closed"), snapshot, strict=True)) for snapshot in snapshots]
        return write_csv(self.folder / "outcomes" / f"{name}.csv", rows)

    def check(self, offset):
        return check_outcomes(self.monitor, day(offset))

    def verdicts(self, offset):
        return [horizon.verdict for horizon in self.check(offset).horizons]


def decided(row):
    return date.fromisoformat(row["at"][:10])


def said(topic):
    rows = query("SELECT kind FROM alerts WHERE topic LIKE :topic ORDER BY alert_id", topic=f"{topic}%")
    return [row.kind for row in rows]
