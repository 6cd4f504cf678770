import sys

import numpy as np
import pandas as pd
import pytest
import yaml

from reliax.cli import main


@pytest.fixture
def reliax(monkeypatch, capsys, tmp_path):
    """Runs the command in the test's folder, and gives what it printed: errors if `fails`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["reliax", "ranker", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert bool(stop.value.code) == fails, printed.err
        return printed.err if fails else printed.out

    return run


@pytest.fixture
def loans():
    """A simulated book of ten months, in which region B is further in arrears."""
    random, count = np.random.default_rng(0), 2000
    region = random.choice(["A", "B"], count)
    arrears, income = random.poisson(np.where(region == "B", 2, 0.5)), random.normal(3000, 800, count).round()
    product = random.choice(["card", "loan", "overdraft"], count)
    log_odds = -2.2 + 0.8 * arrears - (income - 3000) / 1000 + (product == "overdraft")
    return pd.DataFrame(
        {
            "account": [f"{number:05}" for number in range(count)],
            "month": [f"2025-{1 + number % 10:02}-28" for number in range(count)],
            "arrears": arrears,
            "income": income,
            "product": product,
            "region": region,
            "bad": (random.logistic(size=count) < log_odds).astype(int),
        }
    )


@pytest.fixture
def settings():
    return {
        "name": "loans",
        "id": "account",
        "label": "bad",
        "features": {
            "arrears": {"reason": "In arrears", "risk": "rises"},
            "income": {"reason": "Low income", "risk": "falls"},
            "product": {"reason": "Type of product", "type": "categorical"},
        },
        "protected": {"region": {}},
        "champion": {"trees": 30, "learning_rate": 0.15, "leaves": 6},
    }


@pytest.fixture
def train(reliax, tmp_path, loans, settings):
    """Trains on `loans` with `settings`, as the test has left them."""

    def run(*options, data=None, fails=False):
        (loans if data is None else data).to_csv(tmp_path / "loans.csv", index=False)
        (tmp_path / "loans.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
        return reliax("train", "--data", "loans.csv", "--config", "loans.yaml", *options, fails=fails)

    return run


@pytest.fixture
def book(tmp_path):
    from tests.ranker.book import Book

    return Book(tmp_path)
