"""`reliax run` does what the separate jobs do, and a replay pages nobody."""

from datetime import timedelta

import pytest

from reliax.alerts import outbox
from reliax.audit.verify import verify
from reliax.health.check import check_outcomes_and_health
from reliax.reports.digest import send_week
from reliax.run import run_days
from reliax.warehouse.database import reading
from tests.lender import Lender, day, query, run_cli, scalar, write_csv

OUTCOMES = {"horizons": [5], "score_horizon": 5}


def book(folder, name="cards", days=16, shift_from=None):
    lender = Lender(folder / name, name=name, outcomes=OUTCOMES)
    lender.calibrate(400)
    rows = [
        row
        for offset in range(days)
        for row in lender.applicants(40, day(offset), shift=3 * (offset >= (shift_from or days)))
    ]
    lender.send(rows, "all")
    labels = [{"id": row["id"], "days": 5, "bad": row["bad"]} for row in rows]
    write_csv(lender.folder / "outcomes" / "all.csv", labels)
    return lender


def test_it_leaves_what_the_jobs_leave_one_by_one_and_a_second_run_adds_nothing(tmp_path):
    together, apart = book(tmp_path, "together"), book(tmp_path, "apart")
    for offset in range(16):
        apart.score(day(offset))
        if day(offset).isoweekday() == 7:
            send_week(apart.monitor, day(offset))
        check_outcomes_and_health(apart.monitor, day(offset))
    list(run_days(together.monitor, day(0), day(15)))

    def left(name):
        tables = {
            "evidence": "decision_id, batch, route, guarantee",
            "outcome_checks": "check_date, due, arrived, coverage, verdict",
            "metrics": "metric, slice, period, n, value, status",
            "psi_checks": "field, psi",
        }
        found = [query(f"SELECT {c} FROM {t} WHERE monitor = :m", m=name) for t, c in tables.items()]
        assert all(found)
        return [sorted(map(repr, rows)) for rows in found]

    assert left("together") == left("apart")
    list(run_days(together.monitor, day(0), day(15)))
    assert left("together") == left("apart")
    assert verify(together.monitor, replay=True).findings == []


def test_a_replay_pages_nobody_and_ends_with_what_it_would_have_said(tmp_path, fake_slack):
    lender = book(tmp_path, days=10, shift_from=6)
    ran = run_cli("run", lender.file, "--date", day(0), "--until", day(9), "--out", tmp_path / "report.html")
    assert ran.returncode == 0, ran.stderr
    alarmed = scalar("SELECT min(decision_date) FROM evidence WHERE drift = 'ALARM'")
    assert f"{alarmed}  critical  Drift ALARM" in ran.stdout
    assert "400 stored" in ran.stdout
    assert query("SELECT DISTINCT status FROM alerts") == [("muted",)]
    assert "no recent data" not in (tmp_path / "report.html").read_text().lower()


@pytest.mark.parametrize(
    ("age", "notify", "paged"), [(1, None, 1), (1, False, 0), (30, None, 0), (30, True, 1)]
)
def test_recent_days_are_live(lender, age, notify, paged):
    lender.calibrate(300)
    on = lender.monitor.today() - timedelta(age)
    lender.send(lender.applicants(150, on, shift=4))
    list(run_days(lender.monitor, on, on, notify))
    with reading() as connection:
        pending = [each for each in outbox.latest(connection, "cards", 99) if each.status == "pending"]
    assert sum(each.topic.startswith("drift:") for each in pending) == paged


def test_a_long_replay_checks_outcomes_each_week_and_on_its_last_day(tmp_path, monkeypatch):
    monkeypatch.setattr("reliax.run.DAILY_UP_TO", 5)
    lender = book(tmp_path, days=10)
    list(run_days(lender.monitor, day(0), day(9)))
    checks = query("SELECT check_date, arrived FROM outcome_checks ORDER BY 1")
    assert [str(date) for date, _ in checks] == [str(day(offset)) for offset in (0, 7, 9)]
    assert checks[-1].arrived == 5 * 40


def test_a_live_run_makes_up_for_missed_days_with_or_without_outcomes(tmp_path):
    lender = Lender(tmp_path, outcomes=None)
    lender.calibrate(300)
    days = [lender.monitor.today() - timedelta(age) for age in (4, 3, 2, 1)]
    lender.send([row for on in days for row in lender.applicants(100, on, shift=4)])
    list(run_days(lender.monitor, days[0], days[0]))
    assert [run.scored.day for run in run_days(lender.monitor, days[3], days[3])] == days[1:]
    assert scalar("SELECT count(*) FROM evidence") == 400
