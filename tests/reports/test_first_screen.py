from datetime import date

import pytest

from reliax.recalibration.promotion import approve, reject
from reliax.recalibration.propose import recalibrate
from reliax.reports.build import build_list
from reliax.reports.html import to_html
from reliax.run import run_days
from reliax.scoring import interventions
from reliax.scoring.tables import scored_days
from reliax.warehouse.database import writing
from tests.drift.test_investigate import Bureau, somewhat_riskier
from tests.lender import CALIBRATION_DAY, Lender, day, write_csv
from tests.recalibration.test_provisional import book  # noqa: F401
from tests.reports.pages import Page


@pytest.fixture
def running(lender, morning_after):
    lender.calibrate()
    lender.live(day(0))
    morning_after(day(0))
    return lender


def test_an_empty_warehouse_claims_nothing_and_says_how_to_start(each_database, lender):
    with writing("cards"):
        pass
    page = Page.of(lender)
    assert "There is no guarantee yet" in page["guarantee"]
    assert f"reliax calibrate {lender.file} --data FILE" in page["guarantee"]
    for tile in ("drift", "routes", "coverage", "arrival"):
        assert "No data" in page[f"tile#{tile}"]


def test_a_bundle_that_has_scored_nothing_is_not_called_free_of_drift(lender):
    lender.calibrate()
    page = Page.of(lender)
    assert "has met no new decisions yet" in page["guarantee"]
    assert "reliax score" in page["guarantee"]
    assert "No data" in page["tile#drift"]


def test_one_quiet_day_is_in_force_and_the_target_describes_many_decisions(running):
    page = Page.of(running)
    assert page["guarantee"].startswith("The guarantee is in force Each")
    assert "Over many decisions, 95%" in page["guarantee"]
    assert "What to do" not in page["guarantee"]
    assert "OK No proven movement in 200 decisions" in page["tile#drift"]


def test_a_day_with_no_file_is_no_data_rather_than_no_drift(running):
    running.score(day(1))
    page = Page.of(running)
    assert "No decisions have arrived for 2 Jun 2025" in page["guarantee"]
    assert "No data" in page["tile#drift"]


def test_a_stopped_scheduler_does_not_leave_the_page_green(running, morning_after):
    morning_after(day(29))
    page = Page.of(running)
    assert "The last run was for 1 Jun 2025, 30 days ago" in page["guarantee"]
    assert "No data" in page["tile#drift"]
    assert 'class="headline good"' not in page.html


def test_an_alarm_a_waiver_and_a_void_each_say_why_and_what_to_do(running):
    running.live(day(1), shift=3)
    said = Page.of(running)["guarantee"]
    assert said.startswith("The guarantee is suspended The drift test alarmed on 2 Jun 2025")
    assert all(f"reliax {verb} {running.file}" in said for verb in ("recalibrate", "void", "waive"))

    refused = recalibrate(running.monitor, day(1))
    assert f"Recalibration, 2 Jun 2025: {refused.message[:20]}" in Page.of(running)["guarantee"]

    interventions.waive(running.monitor, None, day(30), "risk-lead", "a campaign")
    page = Page.of(running)
    assert page["guarantee"].startswith("The guarantee is waived risk-lead waived it")
    assert "the suspension returns" in page["guarantee"]
    assert "ALARM" in page["tile#drift"]

    interventions.waive(running.monitor, None, day(-1), "risk-lead", "it is over")
    interventions.void(running.monitor, 2, "risk-lead", "a broken export")
    page = Page.of(running)
    assert page["guarantee"].startswith("The guarantee stands, but there is no recent data")
    assert "The decisions of 2 Jun 2025 were voided" in page["guarantee"]
    assert f"reliax score {running.file} --date 2025-06-02 --until 2025-06-02" in page["guarantee"]
    assert (running.status().data, running.status().guarantee) == ("void", "active")
    assert "Routes over time 200 decisions" in page["routes"]
    assert page.row("Voided")[1:5] == ["2 Jun 2025", "Batch 2 was voided.", "a broken export", "risk-lead"]


def test_a_model_version_with_no_bundle_is_not_hidden_by_one_that_has(tmp_path, morning_after):
    lender = Lender(tmp_path, decisions={"model_version": "version"})
    lender.calibrate()
    lender.send(lender.applicants(150, day(0)) + lender.applicants(50, day(0), prefix="new", version="v2"))
    lender.score(day(0))
    morning_after(day(0))
    said = Page.of(lender)["guarantee"]
    assert "suspended for a model version with no bundle" in said
    assert "50 of 200 decisions had no guarantee" in said
    assert "--data FILE" in said


def test_a_monitor_with_no_outcomes_claims_no_guarantee(tmp_path, morning_after):
    lender = Lender(tmp_path, outcomes=None)
    lender.calibrate()
    lender.live(day(0))
    morning_after(day(0))
    page = Page.of(lender)
    assert page["guarantee"].startswith("No guarantee is claimed")
    assert "no outcomes feed" in page["tile#coverage"]
    assert "OK" in page["tile#drift"]


def test_a_waiting_candidate_stands_beside_the_incumbent_until_it_goes_stale(running):
    rows = running.applicants(4_000, CALIBRATION_DAY.replace(month=2), prefix="later")
    result = recalibrate(running.monitor, day(0), write_csv(running.folder / "later.csv", rows))
    page = Page.of(running)
    assert f"reliax approve {running.file} {result.candidate} --by NAME" in page["guarantee"]
    assert page.row("Bundle") == ["Bundle", running.status().bundle, result.candidate]
    assert page["bundles"].count("Passed") == len(result.gates)

    running.configure(policy={"coverage": 0.9})
    said = Page.of(running)["guarantee"]
    assert "stale: the policy has changed" in said
    assert "reliax approve" not in said


def test_a_candidate_that_never_took_effect_is_listed_and_marks_no_chart(running):
    rows = running.applicants(4_000, CALIBRATION_DAY.replace(month=2), prefix="later")
    result = recalibrate(running.monitor, day(0), write_csv(running.folder / "later.csv", rows))
    reject(running.monitor, result.candidate, "risk-lead", "not now")
    interventions.waive(running.monitor, None, day(30), "risk-lead", "a campaign")
    page = Page.of(running)
    assert page.row("Rejected")[3] == "not now"
    assert "Waiver" in page["drift"] and "Rejected" not in page["drift"] + page["routes"]


def test_the_list_puts_the_monitor_that_needs_attention_first(running, tmp_path):
    alarmed, fresh = Lender(tmp_path / "z", name="z-loans"), Lender(tmp_path / "m", name="mortgages")
    alarmed.calibrate()
    alarmed.live(day(0), shift=3)
    page = Page(to_html(build_list([running.monitor, fresh.monitor, alarmed.monitor], {})))
    assert [(row[0], row[3].split()[0], row[4]) for row in page.rows[1:]] == [
        ("z-loans", "Suspended", "ALARM"),
        ("mortgages", "Not", "No data"),
        ("cards", "In", "OK"),
    ]
    assert page.row("z-loans")[-1].startswith("Drift ALARM")
    assert page.row("cards")[-1] == "None"


def test_a_day_in_2042_that_an_earlier_release_took_does_not_hide_an_outage(running, morning_after):
    with writing("cards") as connection:
        connection.execute(
            scored_days.insert(), {"monitor": "cards", "day": date(2042, 1, 2), "state": "no_data"}
        )
    morning_after(day(29))
    assert running.status().last_day == day(0)
    assert "The last run was for 1 Jun 2025, 30 days ago" in Page.of(running)["guarantee"]


def test_a_provisional_bundle_is_not_called_in_force(book, morning_after):  # noqa: F811
    book.campaign(0, 1, 2)
    approve(book.monitor, book.recalibrate(day(2)).candidate, "risk-lead")
    morning_after(day(2))
    said = Page.of(book)["guarantee"]
    assert said.startswith("The guarantee is provisional")
    assert "if the bundle's assumption about the change is right" in said


def test_a_replay_of_the_past_is_as_of_its_last_day_until_live_scoring_begins(lender):
    lender.calibrate()
    lender.send(lender.applicants(200, day(0)))
    list(run_days(lender.monitor, day(0), day(0)))
    page = Page.of(lender)
    assert page["guarantee"].startswith("The guarantee is in force")
    assert "the end of a replay" in page.html
    lender.live(day(30))
    assert "days ago. Nothing is known" in Page.of(lender)["guarantee"]


def test_lost_coverage_claims_nothing_and_is_not_said_to_block(tmp_path, morning_after):
    lender = Bureau(tmp_path, good_odds=4.6)
    lender.days(0, 9, somewhat_riskier)
    morning_after(day(9))
    page = Page.of(lender)
    assert page["guarantee"].startswith("No guarantee is claimed On")
    assert "Routes are as usual" in page["guarantee"] and "BLOCK" not in page["guarantee"]
    assert [step.command.split()[-4] for step in lender.status().steps] == ["recalibrate"]
    assert "stopped claiming the guarantee" in page.row("Coverage lost")[2]
