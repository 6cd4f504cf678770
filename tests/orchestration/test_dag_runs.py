"""The real DAGs, run by Airflow in one process."""

from datetime import timedelta

import pytest

from tests.fake_slack import TOKEN, Answer
from tests.lender import day, write_csv


def scored_days(lender):
    return [
        row[0] for row in lender.query("SELECT run_date FROM batches WHERE monitor = :monitor ORDER BY batch")
    ]


def test_a_range_is_scored_and_gated_once_however_often_it_runs(deployed):
    deployed.configure(policy={"mode": "gate", "rule": "zones", "margin": 1, "loss": 4})
    deployed.calibrate(3_000)
    scores = {}
    for offset in range(3):
        rows = deployed.applicants(50, day(offset))
        deployed.send(rows)
        scores |= {row["id"]: row["pd"] for row in rows}
    first, second = (deployed.run("score", first_day=day(0), last_day=day(2)) for _ in range(2))
    assert (first.state, second.state) == ("success", "success")
    assert (first.results["score"]["stored"], second.results["score"]["stored"]) == (150, 0)
    assert all(isinstance(count, int) for count in first.results["score"].values())
    assert scored_days(deployed) == [str(day(offset)) for offset in range(3)]
    assert first.states["ask_for_bundle"] == "skipped"

    released = deployed.query("SELECT decision_id, answer FROM released WHERE monitor = :monitor")
    queued = deployed.query("SELECT decision_id FROM review_queue WHERE monitor = :monitor")
    assert sorted(row.decision_id for row in (*released, *queued)) == sorted(scores)
    assert len(released) == first.results["score"]["ALLOW"]
    # The scores are true chances, so the zones lie on either side of the break-even of 1 / (1 + 4).
    approved, declined = (
        [scores[name] for name, answer in released if answer == zone] for zone in ("approve", "decline")
    )
    assert max(approved) < 0.2 < min(declined)


def test_a_run_with_no_date_scores_missed_days_in_order_then_yesterday_and_not_today(deployed, zone_at_noon):
    deployed.configure(timezone=zone_at_noon)
    deployed.calibrate()
    today = deployed.monitor.today()
    sent = [today - timedelta(back) for back in (9, 6, 5, 3, 1, 0)]
    for on in sent:
        deployed.send(deployed.applicants(30, on))
    deployed.score(sent[1])
    assert deployed.run("score").state == "success"
    assert scored_days(deployed) == [str(on) for on in sent[1:5]]
    assert f"This run is for {sent[4]} (the last day that is over)" in deployed.log()

    deployed.configure(schedule={"start": sent[0]})
    deployed.run("score")
    assert scored_days(deployed)[4:] == [str(sent[0])]

    # The weekly DAG catches up too: that day lies in the week before the one that ends yesterday.
    assert deployed.run("drift").results["check_week"] == {"weeks": 2}
    weeks = deployed.query("SELECT decisions FROM weekly_checks WHERE monitor = :monitor ORDER BY check_date")
    assert weeks == [(30,), (120,)]


def test_a_monitor_with_no_data_or_bundle_as_the_example_is_raises_one_alert(deployed):
    states = [deployed.run(kind).state for kind in ("score", "drift", "outcomes")]
    assert states == ["failed", "success", "success"]
    (message,) = deployed.slack.texts
    assert "reliax calibrate" in message


def test_a_refused_day_is_red_at_once_with_one_alert_and_the_next_day_is_scored(deployed):
    deployed.calibrate()
    deployed.send([row | {"pd": "high"} for row in deployed.applicants(30, day(0))])
    deployed.send(deployed.applicants(30, day(1)))
    run = deployed.run("score", first_day=day(0), last_day=day(1))
    assert (run.state, run.tries["score"], run.states["deliver"]) == ("failed", 1, "success")
    assert scored_days(deployed) == [str(day(1))]
    (message,) = deployed.slack.texts
    assert "refused" in message


def test_a_lasting_failure_is_not_retried_alerts_once_and_recovers(deployed):
    deployed.send(deployed.applicants(30, day(0)))
    runs = [deployed.run("score", last_day=day(0)) for _ in range(2)]
    assert [(run.state, run.tries["score"]) for run in runs] == [("failed", 1)] * 2
    (message,) = deployed.slack.texts
    assert f"{deployed.name}_score.score failed" in message
    assert "reliax calibrate" in message

    deployed.calibrate()
    assert deployed.run("score", last_day=day(0)).state == "success"
    assert len(deployed.slack.texts) == 2
    assert "works again" in deployed.slack.texts[1]


def test_while_slack_is_down_scoring_goes_on_and_the_alert_waits(deployed):
    deployed.calibrate()
    deployed.send(deployed.applicants(300, day(0), shift=3))
    deployed.slack.fault = Answer(403)
    run = deployed.run("score", last_day=day(0))
    assert (run.state, run.states["score"], run.states["deliver"]) == ("failed", "success", "failed")
    assert (run.tries["score"], run.tries["deliver"]) == (1, 4)
    assert run.states["ask_for_bundle"] == "success"
    assert TOKEN not in deployed.log()

    deployed.slack.fault = None
    assert deployed.run("score", last_day=day(1)).state == "success"
    (message,) = deployed.slack.texts
    assert "ALARM" in message


def test_retention_removes_old_inputs_each_day(deployed):
    deployed.configure(retention_days=5)
    deployed.calibrate()
    deployed.live(day(0), 40)
    deployed.send(deployed.applicants(30, day(10)))
    run = deployed.run("score", last_day=day(10))
    assert (run.state, run.results["apply_retention"]["records"]) == ("success", 40)


@pytest.mark.parametrize("damage", ["{}\nretention_days: [unclosed", "name: [unclosed"])
def test_a_broken_file_makes_a_red_run_and_one_alert_and_its_mending_is_told(deployed, damage):
    from reliax.orchestration.discovery import broken_dag_id

    deployed.calibrate()
    sound = deployed.file.read_text()
    deployed.file.write_text(damage.format(sound))
    runs = [deployed.airflow.runner.run(broken_dag_id(deployed.file)) for _ in range(2)]
    assert [(run.state, run.tries["report"]) for run in runs] == [("failed", 1)] * 2
    (message,) = deployed.slack.texts
    assert "monitor.yaml is not valid YAML" in message

    deployed.file.write_text(sound)
    assert deployed.run("recalibrate").state == "success"
    assert "The monitor file loads again" in deployed.slack.texts[1]
    assert deployed.slack.messages[1]["thread_ts"] == deployed.slack.messages[0]["ts"]


def test_days_or_data_that_make_no_sense_are_refused_and_page_nobody(deployed):
    deployed.calibrate()
    for params in (
        {"first_day": day(2), "last_day": day(1)},
        {"first_day": "0026-12-20", "last_day": day(1)},
    ):
        run = deployed.run("score", **params)
        assert (run.state, run.tries["score"]) == ("failed", 1)
    run = deployed.run("recalibrate", data="mistyped.csv")
    assert (run.state, run.states["approval"]) == ("failed", "upstream_failed")
    assert "check the year" in deployed.log()
    assert not deployed.slack.messages


def test_recalibration_is_announced_only_when_new_outcomes_land(deployed):
    deployed.calibrate()
    rows = [{"id": row["id"], "days": 30, "bad": row["bad"]} for row in deployed.live(day(0))]
    write_csv(deployed.folder / "outcomes" / "first.csv", rows)
    first, second = (deployed.run("outcomes", last_day=day(31)) for _ in range(2))
    assert first.results["check_outcomes"] == {"day": str(day(31)), "new_outcomes": 200}
    assert (first.states["announce"], second.states["announce"]) == ("success", "skipped")
    assert (first.state, second.state) == ("success", "success")


def test_with_too_few_outcomes_nobody_is_asked_and_the_run_is_green(deployed):
    deployed.calibrate()
    deployed.live(day(0))
    run = deployed.run("recalibrate", last_day=day(100))
    assert (run.state, run.states["approval"]) == ("success", "skipped")
    assert run.results["fit_candidate"] == {"candidate": None, "proposed": False}


def test_a_monitor_with_no_outcomes_skips_their_check(deployed):
    deployed.configure(outcomes=None)
    run = deployed.run("outcomes")
    assert (run.state, run.states["check_outcomes"], run.states["announce"]) == (
        "success",
        "skipped",
        "skipped",
    )


def test_the_dags_publish_and_issue_the_pack_where_the_monitor_asks(deployed):
    deployed.configure(publish={"to": "lake"}, report={"every": "month", "formats": ["html"]})
    deployed.calibrate()
    deployed.send(deployed.applicants(30, day(0)))
    assert deployed.run("score", last_day=day(0)).results["publish"]["evidence"] == 30
    run = deployed.run("outcomes", last_day=day(40))
    assert (run.state, run.results["issue_pack"], run.results["publish"]["evidence"]) == (
        "success",
        {"files": 1},
        0,
    )
    assert len(list((deployed.folder / "packs").iterdir())) == 1


def test_a_feed_that_is_down_is_retried_and_is_not_called_refused(deployed):
    deployed.calibrate()
    deployed.configure(decisions={"path": "unmounted/*.csv"})
    run = deployed.run("score", last_day=day(0))
    assert (run.state, run.tries["score"]) == ("failed", 4)
    (message,) = deployed.slack.texts
    assert "unmounted" in message
    assert "refused" not in message


def test_an_outage_of_the_warehouse_is_told_and_so_is_its_end(deployed):
    deployed.calibrate()
    file = deployed.folder.parent / "warehouse.db"
    sound = file.read_bytes()
    file.write_bytes(b"not a database" * 100)
    try:
        assert deployed.run("score", last_day=day(0)).state == "failed"
    finally:
        file.write_bytes(sound)
    for _ in range(2):
        assert deployed.run("recalibrate").state == "success"
    told, mended = deployed.slack.texts
    assert "the warehouse" in told
    assert "The warehouse answers again" in mended
