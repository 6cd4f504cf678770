"""A lender with a twelve-month horizon, whose servicer sends a tape at each month's end."""

from datetime import date, timedelta

from reliax.outcomes.check import check_outcomes
from tests.lender import write_csv
from tests.outcomes.book import Book, decided

TAPE = {
    "horizon": None,
    "label": None,
    "as_of": "month_end",
    "status": "status",
    "statuses": {
        "Current": 0,
        "Late 30": 30,
        "Late 60": 60,
        "Late 90": 90,
        "Charged Off": "bad",
        "Fully Paid": "closed",
    },
    "horizons": [90, 180, 365],
    "bad_from": {90: 30, 180: 60, 365: 90},
    "score_horizon": 365,
}
DEFAULTING = ["Late 30", "Late 60", "Late 90", "Charged Off"]


def month_start(month):
    """Month 0 is January 2022."""
    return date(2022 + month // 12, month % 12 + 1, 1)


def month_end(month):
    return month_start(month + 1) - timedelta(1)


class TapeBook(Book):
    """Each loan's `statuses` are its rows on the tapes from its `month` on. After the last, it is gone."""

    def __init__(self, folder, outcomes=None, **settings):
        super().__init__(folder, outcomes=TAPE | (outcomes or {}), **settings)
        self.loans = []

    def lend(self, month, count, odds=0.3, on=15):
        rows = self.applicants(count, month_start(month).replace(day=on), odds=odds)
        for row in rows:
            if row["bad"]:
                statuses = ["Current"] * int(self.random.integers(1, 9)) + DEFAULTING
            else:
                statuses = ["Current"] * min(int(self.random.geometric(0.02)), 48)
                if len(statuses) > 4 and self.random.random() < 0.05:
                    statuses[2] = "Late 30"
            self.loans.append(row | {"month": month, "statuses": statuses})
        return self.loans[-count:]

    def decide(self, loans):
        self.send([{name: row[name] for name in row if name not in ("bad", "statuses")} for row in loans])
        self.score(decided(loans[0]))

    def tape(self, month):
        return [
            {"id": loan["id"], "month_end": month_end(month), "status": loan["statuses"][age]}
            for loan in self.loans
            if 0 <= (age := month - loan["month"]) < len(loan["statuses"])
        ]

    def send_tape(self, month, rows=None):
        return write_csv(self.folder / "outcomes" / f"{month_end(month):%Y-%m}.csv", rows or self.tape(month))

    def check_after(self, month, days=5):
        return check_outcomes(self.monitor, month_end(month) + timedelta(days))
