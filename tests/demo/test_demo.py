import os
import re
import sqlite3
import subprocess
from contextlib import closing

import pandas as pd
import pytest

from reliax.demo.folder import fresh_folder
from reliax.errors import ReliaxError
from tests.lender import run_cli


def test_the_demo_tells_its_story_with_true_figures_and_next_steps_that_work(tmp_path, fake_slack):
    folder = tmp_path / "my demo"
    result = run_cli("demo", "--dir", folder, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    story = " ".join(result.stdout.split())
    turns = [
        "Model green, drift OK, guarantee active",
        "drift ALARM, guarantee suspended",
        "At 30 days",
        "risk-lead approved",
        "guarantee provisional",
        "At 90 days",
        "passed the gates",
        "risk-lead approved",
        "the guarantee is active",
        "The model is red",
        "The loan book",
        "model unknown",
        "Alert: The model is",
        "channel=broker",
    ]
    assert re.search(".*".join(turns), story), result.stdout

    # The account's coverage, counted again from the evidence and the lender's own files.
    with closing(sqlite3.connect(folder / "reliax.db")) as warehouse:
        evidence = pd.read_sql(
            "SELECT decision_id, prediction_set, bundle_id, decision_date, route FROM evidence "
            "WHERE monitor = 'cards'",
            warehouse,
        )
    sent = pd.concat(map(pd.read_csv, (folder / "outcomes").iterdir())).query("horizon_days == 90")
    rows = evidence.merge(sent, left_on="decision_id", right_on="application_id").sort_values("decision_id")
    held = rows["prediction_set"].eq("both") | rows["prediction_set"].eq(
        rows["bad"].map({0: "repay", 1: "default"})
    )
    old = rows["bundle_id"] == rows["bundle_id"].iloc[0]
    quiet = rows["decision_date"].rank(method="dense") <= 6 * 7
    new = rows["bundle_id"] == rows["bundle_id"].iloc[-1]
    before, after, provisional, renewed = (
        held[period].mean() for period in (quiet, old & ~quiet, ~old & ~new, new)
    )
    assert re.findall(r"% +([\d.]+%)$", result.stdout, re.MULTILINE) == [
        f"{coverage:.1%}" for coverage in (before, after, provisional, renewed)
    ]
    assert after < 0.93
    assert (before, renewed) == pytest.approx((0.95, 0.95), abs=0.015)
    assert provisional > 0.935
    assert (
        evidence.assign(blocked=evidence["route"] == "BLOCK").groupby("decision_date")["blocked"].mean() > 0.5
    ).sum() <= 50

    # The loan book's last forecast, against what its simulation holds.
    forecast, final = re.search(r".*end at ([\d.]+)% bad.*will end at ([\d.]+)%", story).groups()
    assert float(forecast) == pytest.approx(float(final), rel=0.25)

    *commands, up = (line for line in result.stdout.split("in Airflow:\n")[1].splitlines())
    steps = subprocess.run(["sh", "-ec", "\n".join(commands)], capture_output=True, text=True, check=False)
    assert steps.returncode == 0, steps.stderr
    assert "BLOCK" in steps.stdout
    assert up.endswith("reliax up")
    assert "<html" in (folder / "dashboard.html").read_text()

    # The user's own Slack and warehouse, both named in the environment, were left alone.
    assert not fake_slack.requests
    assert os.listdir(tmp_path) == ["my demo"]  # noqa: PTH208


def test_a_folder_that_the_demo_did_not_make_is_left_as_it_is(tmp_path):
    (tmp_path / "reliax.db").write_text("the real warehouse")
    result = run_cli("demo", "--dir", tmp_path)
    assert result.returncode == 1
    assert "holds files that the demo did not make" in result.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["the real warehouse"]


def test_a_rerun_removes_the_last_demos_files_and_keeps_the_users(tmp_path):
    with fresh_folder(tmp_path):
        (tmp_path / "decisions").mkdir()
        for name in ("decisions/day.csv", "reliax.db", "notes.txt"):
            (tmp_path / name).touch()
        with pytest.raises(ReliaxError, match="already running"), fresh_folder(tmp_path):
            pass
        assert (tmp_path / "reliax.db").exists()
    with fresh_folder(tmp_path):
        assert [file.name for file in tmp_path.glob("[!.]*")] == ["notes.txt"]
