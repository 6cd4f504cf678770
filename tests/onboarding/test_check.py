import os

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from reliax.cli import build_app
from reliax.onboarding.check import check_monitor
from reliax.warehouse.database import reading
from tests.fake_slack import Answer, fake_slack  # noqa: F401
from tests.lender import Lender

ROW = "1,2025-03-04,0.25,1200,card\n"


def states(monitor):
    return {part: finding.state for part, finding in check_monitor(monitor).items()}


def test_a_sound_setup_passes_and_nothing_is_written_or_posted(lender, each_database, fake_slack):  # noqa: F811
    lender.file(lender.header + ROW, "decisions/a.csv")
    lender.file("id,days,bad\n1,30,0\n", "outcomes/a.csv")
    monitor = lender.monitor(outcomes={})
    before = set(lender.folder.rglob("*"))
    assert {part for part, state in states(monitor).items() if state != "ok"} == {"warehouse"}
    assert "There is no bundle yet: reliax calibrate" in check_monitor(monitor)["warehouse"].text
    assert set(lender.folder.rglob("*")) == before and fake_slack.messages == []
    if each_database == "postgresql":
        engine = sa.create_engine(os.environ["RELIAX_WAREHOUSE_URL"], poolclass=sa.NullPool)
        assert sa.inspect(engine).get_table_names() == []


def test_a_warehouse_in_use_is_ready(lender, each_database):
    Lender(lender.folder / "calibrated").calibrate(100)
    with reading():
        before = set(lender.folder.rglob("*"))
    assert check_monitor(lender.monitor())["warehouse"].text.endswith("is ready")
    assert set(lender.folder.rglob("*")) <= before | {lender.folder / "monitor.yaml"}


def test_every_failure_is_reported_in_one_run(lender, monkeypatch, fake_slack):  # noqa: F811
    fake_slack.fault = Answer(403)
    monkeypatch.setenv("RELIAX_WAREHOUSE_URL", f"sqlite:///{lender.file('not a database, only a note' * 9)}")
    lender.file("id,at\n1,2025-03-04\n", "decisions/a.csv")
    lender.file("id,days,bad\n1,30,2\n", "outcomes/a.csv")
    result = CliRunner().invoke(build_app(), ["check", str(lender.monitor(outcomes={}).file)])
    assert result.exit_code == 1
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["ok"] + ["failed"] * 4
    assert "decisions.score" in result.stdout and "outcomes.bad_value" in result.stdout
    assert os.environ["SLACK_BOT_TOKEN"] not in result.stdout


@pytest.mark.parametrize(("sound", "state"), [(3, "note"), (0, "failed")])
def test_bad_rows_are_counted_and_fail_when_they_are_most(lender, sound, state):
    lender.file(lender.header + ROW.replace("0.25", "-1") + ROW * sound, "decisions/a.csv")
    finding = check_monitor(lender.monitor())["decisions"]
    assert finding.state == state
    assert f"1 of {sound + 1} rows" in finding.text and "row 2: 'pd' is outside" in finding.text


def test_a_feed_with_no_file_yet_is_a_note_once_its_folder_is_there(lender):
    assert states(lender.monitor())["decisions"] == "failed"
    (lender.folder / "decisions").mkdir()
    assert states(lender.monitor())["decisions"] == "note"
