"""A simulated card lender that books every application, and the files that it sends."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

HORIZONS = (30, 60, 90)
_DECISIONS_A_DAY = 250
_CALIBRATION_DAYS = range(-120, -96)
# After the shift applicants are more stretched, in standard deviations, and state higher incomes. The model
# believes them, so the true odds of default are a multiple of its own.
_STRETCH, _STATED_INCOME, _HIDDEN_ODDS = 0.7, 1.9, 2.5


class CardLender:
    """Days are numbered from the first live one. The draws do not depend on the calendar."""

    def __init__(self, folder: Path, first_day: date, shift_day: int, seed: int = 0) -> None:
        self.folder, self.first_day, self.shift_day = folder, first_day, shift_day
        self._random = np.random.default_rng(seed)
        self._book: list[pd.DataFrame] = []
        self._outcomes_sent_to = _CALIBRATION_DAYS.start
        for feed in ("decisions", "outcomes"):
            (folder / feed).mkdir()

    def date(self, day: int) -> date:
        return self.first_day + timedelta(day)

    def first_decision(self, day: int) -> str:
        return next(rows["application_id"].iloc[0] for rows in self._book if rows["day"].iloc[0] == day)

    def send_calibration(self) -> Path:
        """Decisions old enough to have their 90-day outcomes."""
        rows = pd.concat(map(self._decide, _CALIBRATION_DAYS))
        rows["bad"] = (rows["bad_after"] <= HORIZONS[-1]).astype(int)
        return _write(rows, self.folder / "calibration.csv")

    def send_decisions(self, days: range) -> None:
        for day in days:
            _write(self._decide(day), self.folder / "decisions" / f"{self.date(day)}.csv")

    def send_outcomes(self, day: int) -> None:
        """Those that have matured since the last file."""
        book, matured = pd.concat(self._book), []
        for horizon in HORIZONS:
            due = book[(book["day"] + horizon).between(self._outcomes_sent_to, day, inclusive="right")]
            bad = (due["bad_after"] <= horizon).astype(int)
            matured.append(due[["application_id"]].assign(horizon_days=horizon, bad=bad))
        _write(pd.concat(matured), self.folder / "outcomes" / f"{self.date(day)}.csv")
        self._outcomes_sent_to = day

    def _decide(self, day: int) -> pd.DataFrame:
        random, shifted = self._random, day >= self.shift_day
        count = random.poisson(_DECISIONS_A_DAY)
        rows = _applicants(random, count, shifted)
        log_odds = _model_log_odds(rows)
        true_odds = np.exp(log_odds) * (_HIDDEN_ODDS if shifted else 1)
        goes_bad = random.random(count) < true_odds / (1 + true_odds)
        seconds = np.sort(random.integers(8 * 3600, 21 * 3600, count))
        first_id = 100_001 + sum(map(len, self._book))
        rows.insert(0, "application_id", [f"A{number}" for number in range(first_id, first_id + count)])
        rows.insert(1, "decided_at", pd.Timestamp(self.date(day)) + pd.to_timedelta(seconds, "s"))
        rows.insert(2, "pd", (1 / (1 + np.exp(-log_odds))).round(5))
        rows["day"] = day
        rows["bad_after"] = np.where(goes_bad, random.choice(HORIZONS, count, p=(0.25, 0.35, 0.4)), np.inf)
        self._book.append(rows)
        return rows


def _applicants(random: np.random.Generator, count: int, shifted: bool) -> pd.DataFrame:
    strain = random.normal(_STRETCH if shifted else 0, 1, count)
    age = 21 + random.gamma(3, 6.5, count)
    income = random.lognormal(10.1 + 0.008 * age, 0.4) * (_STATED_INCOME if shifted else 1)
    months_on_file = 12 * (age - 18) * random.beta(4, 3, count)
    return pd.DataFrame(
        {
            "channel": random.choice(["online", "branch", "broker"], count, p=(0.55, 0.25, 0.2)),
            "income": np.where(random.random(count) < 0.05, np.nan, income.round(-2)),
            "limit": np.clip(income * random.lognormal(-2.2, 0.45, count), 500, 15_000).round(-2),
            "debt_to_income": random.lognormal(-1.45 + 0.3 * strain, 0.3).round(3),
            "utilisation": (1 / (1 + np.exp(-random.normal(0.8 * strain - 0.6, 0.7)))).round(3),
            "months_on_file": np.where(random.random(count) < 0.03, np.nan, months_on_file.round()),
            "recent_searches": random.poisson(np.exp(0.1 + 0.4 * strain)),
            "missed_payments": random.poisson(0.25, count),
            "employment": random.choice(
                ["employed", "self-employed", "part-time", "other"], count, p=(0.66, 0.14, 0.13, 0.07)
            ),
            "housing": random.choice(["rents", "mortgage", "owns"], count, p=(0.45, 0.38, 0.17)),
            "age_band": pd.cut(age, [0, 30, 45, 60, np.inf], labels=["21-30", "31-45", "46-60", "over 60"]),
        }
    )


def _model_log_odds(rows: pd.DataFrame) -> np.ndarray:
    """The lender's scorecard. Until the shift, it is the truth."""
    return (
        -4.3
        - 0.7 * np.log(rows["income"].fillna(28_000) / 33_000)
        + 2.0 * rows["debt_to_income"]
        + 2.2 * rows["utilisation"]
        - 0.002 * rows["months_on_file"].fillna(0)
        + 0.18 * rows["recent_searches"]
        + 0.8 * rows["missed_payments"]
        + 0.3 * (rows["employment"] != "employed")
        + 0.3 * (rows["housing"] == "rents")
    ).to_numpy()


def _write(rows: pd.DataFrame, file: Path) -> Path:
    """Without what only the simulation knows."""
    rows.drop(columns=["day", "bad_after"], errors="ignore").to_csv(file, index=False)
    return file
