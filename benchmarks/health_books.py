"""A simulated book of twelve-month loans, with known true rates, for the studies of the model's health."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy.optimize import brentq
from scipy.special import expit, logit

from reliax.methods.forecast import Arrears

MONTHS = 12
# The share of defaulters that have been 30 days late by each month on book, from 0. These follow real
# unsecured loans, of which about 6%, 13%, 20%, 38% and 69% had stopped paying by months 2, 3, 4, 6 and 9.
LATE_BY = np.interp(np.arange(MONTHS + 1), [0, 1, 2, 3, 4, 6, 9, 12], [0, 0, 0.06, 0.13, 0.2, 0.38, 0.69, 1])
NEVER = MONTHS + 1
# In those loans the share by month 6 ran from 25% to 56% between quarters, and this gives about that range.
VARYING_TIMING = 0.2
_SPREAD = 1.1  # of the scores' log odds, which gives a Gini of about 0.55


@dataclass(frozen=True)
class Loans:
    """`late` and `bad` are months on book, or `NEVER`."""

    scores: np.ndarray
    vintage: np.ndarray
    segment: np.ndarray
    late: np.ndarray
    bad: np.ndarray


def centre_for(default_rate: float) -> float:
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    return brentq(lambda x: np.average(expit(x + _SPREAD * nodes), weights=weights) - default_rate, -9, 3)


def draw_loans(random, factors, each=2_000, default_rate=0.04, timing=0.0) -> Loans:
    """`factors` is (vintages, 13): how many times the usual share fall late in each month on book.

    As many loans cure as default. A defaulter is bad two months after it falls late, or at month 12.
    """
    vintages = len(factors)
    shares = np.diff(LATE_BY, prepend=0)
    months = np.arange(MONTHS + 1) - shares @ np.arange(MONTHS + 1)
    tilts = np.repeat(random.normal(0, timing, vintages // 3 + 2), 3)[random.integers(3) :][:vintages]
    shares = shares * np.exp(tilts[:, None] * months / np.sqrt(shares @ months**2))
    shares = np.cumsum(factors * shares / shares.sum(axis=1, keepdims=True), axis=1)

    vintage = np.repeat(np.arange(vintages), each)
    scores = expit(random.normal(centre_for(default_rate), _SPREAD, len(vintage)))
    chance = np.minimum(scores * shares[vintage, -1], 1)
    luck = random.random(len(vintage))
    fell = np.flatnonzero(luck < 2 * chance)
    late = np.full(len(vintage), NEVER)
    of_fallen = shares[vintage[fell]]
    late[fell] = (of_fallen < random.random((len(fell), 1)) * of_fallen[:, -1:]).sum(axis=1)
    bad = np.where(luck < chance, np.minimum(late + 2, MONTHS), NEVER)
    return Loans(scores, vintage, random.choice(3, len(vintage), p=(0.55, 0.3, 0.15)), late, bad)


def arrears_of(loans: Loans, now: int, first: int = 0) -> Arrears:
    """The vintages from `first`, as the tape at the end of month `now` shows them."""
    seen = np.minimum(now - loans.vintage + 1, NEVER)
    arrears = Arrears(loans.scores, loans.vintage - first, loans.late, loans.bad, seen)
    return arrears[(loans.vintage >= first) & (seen > 0)]


def factors_of(change: str, before: int, after: int) -> np.ndarray:
    """The change begins with vintage `before`, on the first day of its month."""
    vintage, month = np.indices((before + after, MONTHS + 1))
    since = vintage - before + 1
    rise = {
        "stable": 0 * since,
        "new loans double": since >= 1,
        "all loans double": since + month >= 1,
        "new loans climb": np.clip(since / 10, 0, 1),
        "all loans climb": np.clip((since + month) / 10, 0, 1),
    }
    return 1.0 + rise[change]


def monitor_settings(name: str = "loans") -> dict:
    return {
        "name": name,
        "decisions": {
            **{"path": "decisions/*.csv", "id": "loan", "time": "decided", "score": "pd"},
            **{"segment": "channel", "exposure": "amount"},
        },
        "features": {"numeric": ["risk", "income"]},
        "outcomes": {
            **{"path": "tapes/*.csv", "id": "loan", "label": "bad", "as_of": "month_end"},
            **{"days_past_due": "dpd", "horizons": [90, 180, 365], "score_horizon": 365},
            "bad_from": {90: 30, 180: 60, 365: 90},
        },
    }


def write_book(
    folder: Path, random, loans: Loans, calibration_months: int, first_month="2022-01", days=28
) -> pd.DataFrame:
    """Writes a monitor, calibration data, and each month's decisions and tape. Returns every loan."""
    months = np.datetime64(first_month) + loans.vintage
    decided = months.astype("datetime64[D]") + random.integers(0, days, len(months))
    rows = pd.DataFrame(
        {
            "loan": [f"L{number:07d}" for number in range(len(months))],
            "decided": decided,
            "pd": loans.scores.round(6),
            "channel": np.array(["online", "branch", "broker"])[loans.segment],
            "amount": random.lognormal(8.5, 0.5, len(months)).round(-1),
            "risk": (logit(loans.scores) + random.normal(0, 0.5, len(months))).round(3),
            "income": random.lognormal(10.4, 0.4, len(months)).round(-2),
        }
    )
    for feed in ("decisions", "tapes"):
        (folder / feed).mkdir(parents=True, exist_ok=True)
    (folder / "loans.yaml").write_text(yaml.safe_dump(monitor_settings()))
    past = loans.vintage < calibration_months
    rows[past].assign(bad=(loans.bad[past] != NEVER).astype(int)).to_csv(
        folder / "calibration.csv", index=False
    )
    for vintage in range(loans.vintage.max() + 1):
        month, on_book = np.datetime64(first_month) + vintage, vintage - loans.vintage
        if vintage >= calibration_months:
            rows[on_book == 0].to_csv(folder / "decisions" / f"{month}.csv", index=False)
        listed = (on_book >= 0) & (on_book <= np.minimum(loans.bad, NEVER))
        rolling = (loans.bad != NEVER) & (on_book > loans.late)
        # Enough that a default in the last month falls within 365 days.
        arrears = np.select([on_book == loans.bad, rolling, on_book == loans.late], [120, 60, 30], 0)
        tape = {"loan": rows["loan"], "month_end": (month + 1).astype("datetime64[D]") - 1}
        tape["dpd"] = np.where((on_book == NEVER) & (loans.bad == NEVER), 0, arrears)
        pd.DataFrame(tape)[listed].to_csv(folder / "tapes" / f"{month}.csv", index=False)
    return rows.assign(vintage=months, bad=loans.bad != NEVER, late=loans.late, bad_month=loans.bad)
