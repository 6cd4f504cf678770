"""House rules that every DAG keeps, and what Airflow makes of a folder of monitors."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.lender import Lender

ROOT = Path(__file__).parents[2]
KINDS = ("score", "drift", "outcomes", "recalibrate")


def parse(file):
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag(file)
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
    assert (timetable.expression, timetable.timezone) == ("0 4 * * *", "Asia/Tokyo")
    assert "apply_retention" in dags["full_score"].task_ids
    assert "apply_retention" not in dags["unlabelled_score"].task_ids
    assert {"split", "measure"} <= set(dags["full_score"].task_ids) - set(dags["unlabelled_score"].task_ids)
    assert not dags["unlabelled_outcomes"].timetable.can_be_scheduled


def test_recalibration_follows_the_outcomes_and_waits_for_an_approver_with_no_default(dags):
    dag = dags["full_recalibrate"]
    assert dags["full_outcomes"].get_task("announce").outlets == [dag.timetable.asset_condition]
    assert (dag.max_active_runs, dag.timetable.batch_asset_events) == (1, True)
    approval = dag.get_task("approval")
    assert approval.defaults is None
    assert [user["id"] for user in approval.assigned_users] == ["risk-lead"]


def test_parsing_again_makes_no_new_version_of_a_dag(dags):
    from airflow.serialization.serialized_objects import DagSerialization

    again = parse(dags["full_score"].fileloc)
    for name, dag in dags.items():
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
    (broken,) = (dag for name, dag in dags.items() if name not in {f"cards_{kind}" for kind in KINDS})
    assert len(dags) == 5
    assert "new loans…yaml.yaml" in broken.description
    assert message in broken.description
    assert broken.is_paused_upon_creation is False


def test_of_two_files_with_one_name_neither_runs(tmp_path):
    add_monitor(tmp_path, "cards.yaml")
    add_monitor(tmp_path, "cards copy.yaml", policy={"coverage": 0.8})
    add_monitor(tmp_path, "loans.yaml", name="loans")
    dags = parse(team_file(tmp_path))
    (broken,) = (dag for name, dag in dags.items() if not name.startswith("loans_"))
    assert len(dags) == 5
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
    assert ours == {"alerts", "config", "errors", "garbage", "orchestration", "secrets"}
    assert not {"numba", "scipy", "sklearn", "pandas", "pyarrow", "great_expectations"} & set(modules)
