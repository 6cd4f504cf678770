"""The commands, each in a process of its own, as a user runs them."""

import json
import os
import re

from tests.lender import CALIBRATION_DAY, day, run_cli, write_csv


def test_from_calibration_to_an_alarm_and_its_explanation(lender):
    file = write_csv(lender.folder / "past.csv", lender.applicants(600, CALIBRATION_DAY))
    assert "is active" in run_cli("calibrate", lender.file, "--data", file).stdout
    quiet = lender.applicants(100, day(0))
    quiet[0] |= {"income": 76_543.21, "pd": 0.01}
    quiet[1] |= {"income": "SECRET-VALUE"}
    lender.send(quiet)
    lender.send(lender.applicants(100, day(1), shift=2.5))

    scored = run_cli("score", lender.file, "--date", day(0), "--until", day(1))
    assert scored.returncode == 0
    assert "99 stored, 1 quarantined" in scored.stdout
    assert "ALARM" in scored.stdout
    assert not re.search("76543|SECRET-VALUE", scored.stdout + scored.stderr)

    status = json.loads(run_cli("status", lender.file, "--json").stdout)
    assert (status["drift"], status["guarantee"], status["pending_bundle"]) == ("ALARM", "suspended", None)

    explained = run_cli("explain", lender.file, quiet[0]["id"]).stdout
    assert "income = 76543.21" in explained
    [with_percentage] = [line for line in explained.splitlines() if "%" in line]
    assert "Over many decisions" in with_percentage
    assert "not a probability for this case" in with_percentage

    cleared = run_cli("clear-alarm", lender.file, "--by", "risk-lead", "--reason", "a campaign")
    assert cleared.returncode == 0
    assert "active" in run_cli("status", lender.file).stdout


def test_a_refused_day_fails_the_command_but_not_the_days_after_it(lender):
    lender.calibrate(100)
    lender.send([row | {"pd": 100 * row["pd"]} for row in lender.applicants(40, day(0))])
    lender.send(lender.applicants(40, day(1)))
    scored = run_cli("score", lender.file, "--date", day(0), "--until", day(1))
    assert scored.returncode == 1
    assert re.fullmatch(rf"Error: nothing was stored for {day(0)}: .*{day(0)}\.csv.*\n", scored.stderr)
    assert "40 stored" in scored.stdout


def test_a_mistake_gets_one_message_and_no_traceback(lender):
    lender.calibrate(100)
    mistakes = {
        ("status", "absent.yaml"): "absent.yaml",
        ("calibrate", lender.file, "--data", "absent.csv"): "absent.csv",
        ("explain", lender.file, "[bold]7"): "[bold]7",
        ("score", lender.file, "--date", "01/06/2025"): "--date",
    }
    for arguments, named in mistakes.items():
        failed = run_cli(*arguments)
        assert failed.returncode != 0
        assert named in failed.stderr
        assert "Traceback" not in failed.stderr


def test_a_warehouse_that_is_down_gives_no_secret_away(lender, tmp_path):
    url = f"postgresql://reliax:hunter2@/reliax?host={tmp_path}"
    failed = run_cli("status", lender.file, env=os.environ | {"RELIAX_WAREHOUSE_URL": url})
    assert failed.returncode == 1
    assert "RELIAX_WAREHOUSE_URL" in failed.stderr
    assert "hunter2" not in failed.stderr


def test_help_and_status_import_nothing_heavy(lender):
    lender.calibrate(100)
    for arguments in (["--help"], ["status", lender.file]):
        finished = run_cli(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
        assert finished.returncode == 0
        assert "typer" in imported
        assert not imported & {"airflow", "great_expectations", "numba", "numpy", "pyarrow", "alembic"}
