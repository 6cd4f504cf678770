"""A lender whose model is judged."""

import pandas as pd
from sklearn.metrics import roc_auc_score

from reliax.health.check import check_outcomes_and_health
from tests.lender import day, query
from tests.outcomes.book import Book


class Model(Book):
    def applicants(self, count, on, **population):
        return [row | {"amount": 100 * row["age"]} for row in super().applicants(count, on, **population)]

    def start(self, rows=3_000, history=True):
        self.bundle = self.calibrate(rows).bundle
        if history:
            self.report(self.calibration, "calibration")
        return self

    def lend(self, first, count=1, each=3_000, change=None, **population):
        """Sends and scores some days, with all their labels."""
        rows = [row for at in range(count) for row in self.applicants(each, day(first + at), **population)]
        rows = change(rows) if change else rows
        self.send(rows)
        self.score(day(first), day(first + count - 1))
        self.report([row for row in rows if self.gets_outcome(row)], f"labels-{day(first)}")
        return pd.DataFrame(rows)

    def gets_outcome(self, row):
        return row["decision"] == "approve" or not self.monitor.decisions.decision

    def shuffle(self, rows):
        order = self.random.permutation(len(rows))
        return [row | {"bad_on": rows[other]["bad_on"]} for row, other in zip(rows, order, strict=True)]

    def health(self, offset):
        return check_outcomes_and_health(self.monitor, day(offset)).health


def figure(metric, where="all", period="trailing", horizon=90):
    sql = "SELECT * FROM metrics WHERE (metric, slice, period, COALESCE(horizon_days, 0)) = (:m, :s, :p, :h)"
    (row,) = query(sql, m=metric, s=where, p=period, h=horizon)
    return row


def gini_of(rows, label="bad"):
    return 2 * roc_auc_score(rows[label], rows["pd"]) - 1
