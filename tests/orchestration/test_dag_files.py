"""House rules that every DAG keeps, and what Airflow makes of a folder of monitors."""

import os
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import attrs
import pytest

from tests.lender import Lender

ROOT = Path(__file__).parents[2]
KINDS = ("score", "drift", "outcomes", "recalibrate")


def parse(file):
    from reliax.orchestration.compat import dag_bag

    bag = dag_bag(file)
    assert not bag.import_errors
    return bag.dags


def team_file(folder):
    """The three lines of the manual, as they stand there."""
    manual = (ROOT / "docs" / "airflow.md").read_text()
    lines = manual.split("```python\n")[1].split("```")[0]
    assert len(lines.splitlines()) == 3
    file = folder / "team.py"
    file.write_text(lines.replace("/opt/monitors", str(folder)))
    return file


def add_monitor(folder, file, **settings):
    Lender(folder, **settings).file.rename(folder / file)


@pytest.fixture(scope="module")
def dags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitors")
    schedule = {"approvers": ["risk-lead"], "hour": 4, "shards": 2}
    add_monitor(folder, "a.yaml", name="full", retention_days=30, timezone="Asia/Tokyo", schedule=schedule)
    add_monitor(folder, "b.yml", name="unlabelled", outcomes=None)
    return parse(team_file(folder))


@pytest.fixture
def working_tasks(dags):
    return [task for dag in dags.values() for task in dag.tasks if task.task_id != "no_task_failed"]


def test_each_monitor_gets_four_dags(dags):
    assert set(dags) == {f"{name}_{kind}" for name in ("full", "unlabelled") for kind in KINDS}


def test_the_repositorys_dag_file_loads_the_example(monkeypatch):
    monkeypatch.delenv("RELIAX_MONITORS", raising=False)
    assert set(parse(ROOT / "dags")) == {f"cards_{kind}" for kind in KINDS}


def test_every_dag_tells_the_person_on_call_what_to_do(dags):
    for dag in dags.values():
        assert dag.description
        assert "What to do" in dag.doc_md
        assert "reliax status /" in dag.doc_md
        assert all(task.doc_md for task in dag.tasks)


def test_every_task_is_retried_and_all_but_deliveries_alert_on_failure(working_tasks):
    for task in working_tasks:
        assert task.retries >= 2
        assert task.execution_timeout
        assert bool(task.on_failure_callback) != task.task_id.startswith("deliver")


def test_alerts_are_delivered_whatever_failed_and_no_work_waits_for_them(dags):
    for dag in dags.values():
        delivery = dag.get_task("deliver")
        assert delivery.trigger_rule == "all_done"
        assert delivery.downstream_task_ids == {"no_task_failed"}


def test_every_task_counts_towards_the_colour_of_its_run(dags):
    for dag in dags.values():
        (leaf,) = dag.leaves
        assert leaf.trigger_rule == "none_failed"
        assert leaf.upstream_task_ids == set(dag.task_ids) - {leaf.task_id}


def test_no_dag_floods_the_scheduler_or_ignores_a_run_for_an_early_date(dags):
    assert not any(dag.catchup or dag.start_date for dag in dags.values())


def test_the_schedule_follows_the_monitor_file(dags):
    timetable = dags["full_score"].timetable
    settings = timetable.serialize() if hasattr(timetable, "serialize") else attrs.asdict(timetable)
    assert (settings["expression"], settings["timezone"]) == ("0 4 * * *", "Asia/Tokyo")
    assert "apply_retention" in dags["full_score"].task_ids
    assert "apply_retention" not in dags["unlabelled_score"].task_ids
    assert {"split", "measure"} <= set(dags["full_score"].task_ids) - set(dags["unlabelled_score"].task_ids)
    assert not dags["unlabelled_outcomes"].timetable.can_be_scheduled


def test_recalibration_follows_the_outcomes_and_waits_for_an_approver_with_no_default(dags):
    from reliax.orchestration.compat import REQUESTS_CAN_CHANGE

    dag = dags["full_recalibrate"]
    (landed,) = dags["full_outcomes"].get_task("announce").outlets
    assert landed.uri in repr(dag.timetable.asset_condition)
    assert (dag.max_active_runs, getattr(dag.timetable, "batch_asset_events", True)) == (1, True)
    approval = dag.get_task("approval")
    assert approval.defaults is None
    assert [user["id"] for user in approval.assigned_users or ()] == ["risk-lead"] * REQUESTS_CAN_CHANGE


def test_parsing_again_makes_no_new_version_of_a_dag(dags):
    from airflow.serialization import serialized_objects

    DagSerialization = (
        getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG
    )
    first, again = (parse(dags["full_score"].fileloc) for _ in range(2))
    for name, dag in first.items():
        assert DagSerialization.to_dict(dag) == DagSerialization.to_dict(again[name])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"name: [unclosed", "is not valid YAML"),
        (b"name: loans\ndecisons: {}", "`decisons` is not a setting"),
        (b"", "holds no settings"),
        (b"\xff\x00\x81", "is not valid YAML"),
        (b"[" * 5_000, "cannot be read as a monitor"),
    ],
    ids=["syntax", "typo", "empty", "binary", "nested"],
)
def test_a_broken_file_gets_a_dag_that_says_why_and_the_others_load(tmp_path, content, message):
    Lender(tmp_path)
    (tmp_path / "new loans…yaml.yaml").write_bytes(content)
    dags = parse(team_file(tmp_path))
    (broken,) = (dag for name, dag in dags.items() if name.startswith("broken_monitor."))
    waiting = {"loans_recalibrate"} if b"loans" in content else set()
    assert set(dags) == {broken.dag_id, *waiting, *(f"cards_{kind}" for kind in KINDS)}
    assert "new loans…yaml.yaml" in broken.description
    assert message in broken.description
    assert broken.is_paused_upon_creation is False


def test_of_two_files_with_one_name_neither_runs(tmp_path):
    add_monitor(tmp_path, "cards.yaml")
    add_monitor(tmp_path, "cards copy.yaml", policy={"coverage": 0.8})
    add_monitor(tmp_path, "loans.yaml", name="loans")
    dags = parse(team_file(tmp_path))
    (broken,) = (dag for name, dag in dags.items() if name.startswith("broken_monitor."))
    assert set(dags) == {broken.dag_id, "cards_recalibrate", *(f"loans_{kind}" for kind in KINDS)}
    assert dags["cards_recalibrate"].get_task("approval").broken
    assert "cards.yaml" in broken.description
    assert "cards copy.yaml" in broken.description


def test_a_folder_with_no_monitor_is_shown_as_broken(tmp_path):
    (broken,) = parse(team_file(tmp_path)).values()
    assert "holds no monitor file" in broken.description


def test_parsing_imports_no_job_and_no_numerical_library(tmp_path):
    Lender(tmp_path)
    script = f"import runpy, sys; runpy.run_path({str(team_file(tmp_path))!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    ours = {name.split(".")[1] for name in modules if name.startswith("reliax.")}
    light = {
        "alerts",
        "config",
        "dates",
        "digests",
        "errors",
        "process",
        "methods",
        "orchestration",
        "secrets",
    }
    assert ours <= light
    assert not {"numba", "slack_sdk", "scipy", "sklearn", "pandas", "pyarrow", "great_expectations"} & set(
        modules
    )


def test_every_task_gets_the_teams_settings_and_keeps_its_own_alert(tmp_path):
    from reliax.orchestration.dags import build_airflow_dags

    add_monitor(tmp_path, "cards.yaml", schedule={"shards": 2, "wait_for_file": "%Y-%m-%d.done"})
    (tmp_path / "loans.yaml").write_text("name: loans")
    theirs = {"pool": "risk", "queue": "heavy", "owner": "data", "execution_timeout": timedelta(hours=9)}
    dags = build_airflow_dags(tmp_path, tags=["credit"], on_failure_callback=print, **theirs)
    for dag in dags:
        assert {"credit", "reliax"} <= set(dag.tags)
        for task in dag.tasks:
            assert {name: getattr(task, name) for name in theirs} == theirs
            assert task.on_failure_callback[-1] is print
    assert len(dags[0].get_task("score").on_failure_callback) == 2
    assert dags[0].get_task("wait_for_file").downstream_task_ids >= {"split"}


def test_only_one_file_knows_airflows_internals():
    public = r"airflow(\.sdk|\.listeners|\.plugins_manager|\.providers\.[\w.]+)"
    for file in (ROOT / "reliax").rglob("*.py"):
        imported = re.findall(r"^\s*(?:from|import) (airflow[\w.]*)", file.read_text(), re.MULTILINE)
        if file.name != "compat.py":
            assert not [name for name in imported if not re.fullmatch(public, name)], file


@pytest.mark.parametrize("installed", [True, False])
def test_with_the_plugins_folder_the_page_loads_once(tmp_path, installed):
    script = f"""
import importlib.metadata as metadata
if not {installed}:
    import importlib_metadata
    for module in (metadata, importlib_metadata):
        ours = lambda found, real=module.Distribution.entry_points: module.EntryPoints(
            point for point in real.fget(found) if "reliax" not in point.value
        )
        module.Distribution.entry_points = property(ours)
from airflow import plugins_manager
sources = [str(info["source"]) for info in plugins_manager.get_plugin_info() if info["name"] == "reliax"]
errors = getattr(plugins_manager, "get_import_errors", lambda: plugins_manager.import_errors)()
print("found", ["PLUGINS_FOLDER" in source for source in sources], errors)
"""
    environment = os.environ | {"AIRFLOW__CORE__PLUGINS_FOLDER": str(ROOT / "plugins")}
    output = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment)
    assert f"found [{not installed}] {{}}" in output


@pytest.mark.parametrize("upstream", ["s3://lake/decisions", "decisions_loaded"])
def test_scoring_follows_an_upstream_asset_and_still_runs_at_its_hour(tmp_path, upstream):
    add_monitor(tmp_path, "cards.yaml", schedule={"after_asset": upstream})
    dag = parse(team_file(tmp_path))["cards_score"]
    assert upstream in repr(dag.timetable.asset_condition)
    assert type(dag.timetable.timetable).__name__ == "CronDataIntervalTimetable"
    assert [asset.name for asset in dag.get_task("score").outlets] == ["cards_evidence"]
