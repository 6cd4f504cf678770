"""A simulated lender of instalment loans, with a points scorecard and a monthly loan tape."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

LIVE_MONTHS = 8  # whole ones, before the present one
LAPSE_MONTH = 1  # the live month, from 0, in which brokers stop checking their applicants
_BROKER_ODDS = 5
_CALIBRATION_MONTHS = range(-17, -13)
_APPLICATIONS_A_MONTH, _CUTOFF, _OVERRIDES = 2_000, 520, 0.02
_NEVER = 99
_ARREARS = np.array(["Current", "Late 30", "Late 60", "Late 90", "Charged Off"])


class LoanBook:
    """Months are numbered from the first live one. The draws do not depend on the calendar."""

    def __init__(self, folder: Path, last_day: date, seed: int = 0) -> None:
        self.folder, self.last_day = folder, last_day
        self._start = np.datetime64(last_day, "M") - LIVE_MONTHS
        random = np.random.default_rng(seed)
        months = [*_CALIBRATION_MONTHS, *range(LIVE_MONTHS + 1)]
        self._rows = pd.concat([self._decide(random, month) for month in months], ignore_index=True)
        self._rows.insert(0, "application_id", [f"L{500_001 + row}" for row in self._rows.index])

    def first_day(self, month: int) -> date:
        return (self._start + month).astype("datetime64[D]").item()

    def final_default_rate(self, month: int) -> float:
        """What only the simulation knows yet."""
        loans = self._rows.query("month == @month and decision == 'approve'")
        return float(loans["defaults"].mean())

    def send_files(self) -> Path:
        """Returns the calibration data, which has no labels: they come from the tape."""
        for feed in ("decisions", "tapes"):
            (self.folder / feed).mkdir(parents=True)
        rows = self._rows[self._rows["decided_on"] <= pd.Timestamp(self.last_day)]
        sent = rows.drop(columns=["month", "defaults", "late_in", "repaid_in"])
        for month, of_month in sent[rows["month"] >= 0].groupby(rows["month"]):
            of_month.to_csv(self.folder / "decisions" / f"{self.first_day(month):%Y-%m}.csv", index=False)
        for month in range(_CALIBRATION_MONTHS.start, LIVE_MONTHS):
            self._tape(month).to_csv(
                self.folder / "tapes" / f"{self.first_day(month):%Y-%m}.csv", index=False
            )
        sent[rows["month"] < 0].to_csv(file := self.folder / "calibration.csv", index=False)
        return file

    def _tape(self, month: int) -> pd.DataFrame:
        """A loan leaves it after the month in which it is repaid or charged off."""
        loans = self._rows[self._rows["decision"] == "approve"]
        on_book = month - loans["month"]
        behind = on_book - loans["late_in"] + 1
        behind = np.where(loans["defaults"], behind.clip(lower=0), behind == 1)
        status = np.where(on_book == loans["repaid_in"], "Fully Paid", _ARREARS[behind.clip(max=4)])
        tape = loans[["application_id"]].assign(
            month_end=pd.Timestamp(self.first_day(month + 1)) - pd.Timedelta(days=1), status=status
        )
        return tape[on_book.between(0, loans["repaid_in"]) & (behind < len(_ARREARS))]

    def _decide(self, random: np.random.Generator, month: int) -> pd.DataFrame:
        count = _APPLICATIONS_A_MONTH
        strain = random.normal(size=count)
        first, days = self.first_day(month), (self.first_day(month + 1) - self.first_day(month)).days
        rows = pd.DataFrame(
            {
                "decided_on": pd.Timestamp(first) + pd.to_timedelta(np.arange(count) * days // count, "D"),
                "channel": random.choice(["online", "branch", "broker"], count, p=(0.45, 0.25, 0.3)),
                "amount": random.lognormal(8.7, 0.5, count).round(-2),
                "bureau_score": random.normal(690 - 45 * strain, 30).round(),
                "debt_to_income": random.lognormal(-1.4 + 0.2 * strain, 0.3).round(3),
                "months_employed": random.gamma(2, 30, count).round(),
                "recent_searches": random.poisson(np.exp(0.3 * strain)),
                "housing": random.choice(["rents", "mortgage", "owns"], count, p=(0.45, 0.38, 0.17)),
            }
        )
        points = 685 + 0.85 * (rows["bureau_score"] - 690) - 160 * rows["debt_to_income"]
        points += (
            0.15 * rows["months_employed"] - 9 * rows["recent_searches"] - 18 * (rows["housing"] == "rents")
        )
        rows["points"] = points.round().astype(int)
        approved = (rows["points"] >= _CUTOFF) != (random.random(count) < _OVERRIDES)
        rows["decision"] = np.where(approved, "approve", "decline")

        # Until the lapse, the scorecard is the truth. About as many loans miss one payment as default.
        odds = 2 ** ((600 - rows["points"]) / 40) / 20
        odds *= np.where((rows["channel"] == "broker") & (month >= LAPSE_MONTH), _BROKER_ODDS, 1)
        luck = random.random(count) * (1 + odds) / odds
        late_in = np.where(luck < 2, random.integers(2, 10, count), _NEVER)
        repaid_in = np.where(luck < 2, _NEVER, 2 + random.geometric(0.015, count))
        return rows.assign(month=month, defaults=luck < 1, late_in=late_in, repaid_in=repaid_in)
