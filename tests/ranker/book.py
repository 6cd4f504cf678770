"""A made-up book of accounts with known true rates, whose monitor names a ranker."""

from datetime import timedelta

import numpy as np

from reliax.config.ranker import RankerConfig
from reliax.ranker import training
from reliax.ranker.queue import queue_file
from tests.lender import CALIBRATION_DAY, Lender, query, write_csv

CAPACITY = 20
FEATURES = {
    "arrears": {"reason": "In arrears", "risk": "rises"},
    "income": {"reason": "Low income", "risk": "falls"},
    "product": {"reason": "Type of product", "type": "categorical"},
}


class Book(Lender):
    def __init__(self, folder, horizon=10, **settings):
        super().__init__(folder, **settings)
        self.horizon = horizon
        self.configure(
            decisions={"score": None, "ranker": "collections", "capacity": CAPACITY, "reason_codes": "codes"},
            features=None,
            outcomes={"scored_on": "at", "horizons": [horizon], "score_horizon": horizon},
        )

    def accounts(self, count, prefix, on=CALIBRATION_DAY, shift=0.0, odds=1.0):
        """`shift` raises arrears, in standard deviations; `odds` multiplies the true odds of default."""
        arrears, income, balance = self.random.normal(size=(3, count))
        product = self.random.choice(["card", "loan"], count)
        log_odds = -1.8 + 1.1 * (arrears + shift) - 0.6 * income + 0.5 * (product == "card") + np.log(odds)
        bad = self.random.logistic(size=count) < log_odds
        return [
            {
                "id": f"{prefix}{row}",
                "at": str(on),
                "arrears": round(30 + 10 * (arrears[row] + shift), 3),
                "income": round(3_000 + 800 * income[row], 2),
                "balance": round(900 + 100 * balance[row], 2),
                "product": str(product[row]),
                "codes": f"R{row % 7}",
                "bad": int(bad[row]),
            }
            for row in range(count)
        ]

    def train(self, rows=None, seed=0, **settings):
        self.training = rows or self.accounts(1_500, "t")
        small = {"trees": 20, "learning_rate": 0.2, "leaves": 6}
        config = {"name": "collections", "id": "id", "label": "bad", "features": FEATURES, "champion": small}
        data = write_csv(self.folder / "training.csv", self.training)
        self.ranker = training.train(RankerConfig(**config | settings), data, seed)
        return self.ranker

    def go_live(self):
        self.train()
        return self.calibrate(self.accounts(1_000, "c"))

    def send_on(self, on, accounts, name=None):
        return self.send([row | {"at": str(on)} for row in accounts], name)

    def every_day(self, first, days, accounts):
        for offset in range(days):
            self.send_on(first + timedelta(offset), accounts)
        return self.score(first, first + timedelta(days - 1))

    def report(self, name, rows):
        labels = [{"id": row["id"], "at": row["at"], "days": self.horizon, "bad": row["bad"]} for row in rows]
        write_csv(self.folder / "outcomes" / f"{name}.csv", labels)

    def queue(self, on, columns="account_id"):
        sql = (
            f"SELECT {columns} FROM work_queue WHERE monitor = :monitor AND queue_date = '{on}' ORDER BY rank"
        )
        return [tuple(row) for row in query(sql, monitor=self.monitor.name)]

    def queued_by_command(self, accounts, stored=None):
        """What `reliax ranker queue` makes of the same accounts, in one file."""
        data = write_csv(self.folder / "today.csv", accounts)
        return queue_file((stored or self.ranker).ranker, data, CAPACITY).accounts
