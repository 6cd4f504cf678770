"""Early warning on a twelve-month book, from its monthly tapes."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from benchmarks.health_books import draw_loans, factors_of, write_book
from reliax.config import load_monitor
from reliax.health.check import check_outcomes_and_health
from reliax.outcomes import loans
from reliax.recalibration.calibrate import calibrate
from reliax.scoring.daily import score_days
from tests.health.model import figure
from tests.lender import query


def lender(folder, change, months, history=True):
    """Four months of calibration loans from January 2022, and then these live ones."""
    random = np.random.default_rng(0)
    loans = draw_loans(random, factors_of(change, 4, 14), each=1_200, default_rate=0.08)
    rows = write_book(folder, random, loans, 4, days=2)
    for file in () if history else (folder / "tapes").iterdir():
        tape = pd.read_csv(file)
        tape[tape["loan"].isin(rows["loan"][loans.vintage >= 4])].to_csv(file, index=False)
    monitor = load_monitor(folder / "loans.yaml")
    calibrate(monitor, folder / "calibration.csv")
    for month in range(months + 1):
        list(score_days(monitor, month_end(month) + timedelta(1), month_end(month) + timedelta(2)))
    return monitor, rows.groupby("vintage")["bad"].mean().rename(lambda month: f"{month:%Y-%m}")


def month_end(month):
    return ((np.datetime64("2022-05") + month).astype("datetime64[D]") - 1).item()


def forecasts():
    rows = query("SELECT * FROM metrics WHERE metric = 'forecast_default_rate' AND slice = 'all'")
    return {row.period: row for row in rows}


def test_a_doubling_is_told_within_six_months_and_a_day_reads_only_what_changed(tmp_path, monkeypatch):
    monitor, final = lender(tmp_path, "new loans double", 6)
    assert check_outcomes_and_health(monitor, month_end(1)).health.colour == "unknown"
    health = check_outcomes_and_health(monitor, month_end(6)).health
    assert (health.colour, health.forecast.period, health.forecast_needs) == ("red", "2022-10", None)
    found = forecasts()
    assert found["trailing"].value == pytest.approx(final["2022-05":"2022-10"].mean(), rel=0.2)
    assert found["trailing"].reference == pytest.approx(0.08, rel=0.15)
    assert found.keys() == {*final["2022-05":"2022-10"].index, "2022-Q2", "2022-Q3", "2022-Q4", "trailing"}

    check_outcomes_and_health(monitor, month_end(6) + timedelta(1))
    found, read, real = forecasts(), [], loans.read_loans
    monkeypatch.setattr(loans, "read_loans", lambda *given: read.extend(given[2]) or real(*given))
    check_outcomes_and_health(monitor, month_end(6) + timedelta(2))
    assert read == [date(2022, 11, 2)]
    assert forecasts()["2022-06"] == found["2022-06"]


def test_a_stable_book_stays_green_and_a_mature_vintage_loses_its_forecast(tmp_path):
    monitor, final = lender(tmp_path, "stable", 13)
    assert [check_outcomes_and_health(monitor, month_end(month)).health.colour for month in (7, 13)] == [
        "green"
    ] * 2
    found = forecasts()
    assert "2022-05" not in found
    assert found["2022-06"].value == pytest.approx(final["2022-06"], abs=0.015)
    assert figure("default_rate", period="2022-05", horizon=365).value == pytest.approx(final["2022-05"])
    assert not query("SELECT * FROM alerts WHERE topic LIKE 'model%'")


def test_without_the_calibration_loans_history_it_says_what_it_needs(tmp_path):
    monitor, _ = lender(tmp_path, "new loans double", 5, history=False)
    health = check_outcomes_and_health(monitor, month_end(5)).health
    assert (health.colour, health.forecast_basis, health.forecast.status) == ("unknown", "scores", "unknown")
    assert "calibration loans' own rows" in health.forecast_needs
    assert health.forecast.value == pytest.approx(health.forecast.reference, rel=0.02)
