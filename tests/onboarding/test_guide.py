"""The guide to your own model works as it is written."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
from typer.testing import CliRunner

from reliax.cli import build_app
from tests.lender import scalar

GUIDE = Path(__file__).parents[2] / "docs" / "your-own-model.md"


def run(line):
    result = CliRunner().invoke(build_app(), shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == 0, line
    return result.stdout


def test_two_raw_exports_lead_to_a_report_that_shows_the_models_decay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monitor, printed = tmp_path / "loans.yaml", {}
    # The guide's two years are cut to the six months from the change to its discovery.
    guide = (
        GUIDE.read_text()
        .replace("--date 2023-01-01", "--date 2023-06-30")
        .replace("2024-12-31", "2023-12-31")
    )
    for language, block in re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL):
        if language == "python":
            exec(block, {})
        elif language == "yaml":
            monitor.write_text(monitor.read_text().replace("    fitted: true\n", block))
        else:
            printed |= {line.split()[1]: run(line) for line in block.splitlines()}

    assert "low-default" in printed["init"] and "Few defaults" in printed["calibrate"]
    assert "points" in printed["explain"]
    days = pd.to_datetime(pd.read_csv("decisions.csv")["Application Date"], dayfirst=True)
    assert scalar("SELECT count(*) FROM evidence") == days.between("2023-06-30", "2023-12-31").sum()
    assert "2023-12-31  critical  The model is red" in printed["run"]
    assert json.loads(run("reliax status loans.yaml --json"))["model"] == "red"
    assert (tmp_path / "loans.html").exists()
