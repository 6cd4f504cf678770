import json
import math
from collections import Counter

import pytest

from reliax.alerts.deliver import deliver
from reliax.bundle.fitting import fit_bundle
from reliax.drift.weekly import acknowledge
from reliax.errors import ReliaxError
from reliax.feeds.decisions import read_calibration
from reliax.feeds.sources import file_source
from reliax.governance import audit_log
from reliax.governance.bundles import store_bundle
from reliax.governance.events import Promote
from reliax.recalibration.calibrate import calibrate
from reliax.reports.digest import send_week
from reliax.scoring import interventions
from reliax.warehouse.database import writing
from tests.lender import CALIBRATION_DAY, Lender, day, query, run_cli, scalar, write_csv


def check_week(monitor, on, catch_up=False):
    return send_week(monitor, on, catch_up)[0]


def checks(on):
    return {row.field: row for row in query("SELECT * FROM psi_checks WHERE check_date = :on", on=on)}


def figures(lender, on):
    return check_week(lender.monitor, on).week.figures


def bins_of(row):
    return json.loads(row.bins) if isinstance(row.bins, str) else row.bins


def said(topic):
    return [
        row.kind for row in query("SELECT * FROM alerts ORDER BY alert_id") if row.topic.startswith(topic)
    ]


def live_with(lender, on, count=400, **values):
    """A day on which every applicant has these values."""
    rows = [row | values for row in lender.applicants(count, on)]
    lender.send(rows)
    lender.score(on)
    return rows


def test_the_weeks_figures_equal_brute_force(each_database, lender):
    lender.calibrate()
    lender.live(day(0), 150)
    rows = lender.live(day(1), 150) + lender.live(day(7), 150)
    lender.live(day(8), 50)
    result = check_week(lender.monitor, day(7))

    before, now = (Counter(row["product"] for row in side) for side in (lender.calibration, rows))
    expected = sum((now[k] / 300 - before[k] / 1000) * math.log(now[k] / 300 * 1000 / before[k]) for k in now)
    found = checks(day(7))
    assert set(found) == {"pd", "income", "debt", "age", "product"}
    assert found["product"].psi == pytest.approx(expected)
    stored = bins_of(found["product"])
    assert {k: n for k, n in zip(stored["labels"], stored["counts"], strict=True) if n} == now
    assert all(sum(bins_of(row)["counts"]) == 300 for row in found.values())
    stated = result.week.figures
    assert (stated.state, stated.decisions, stated.drift, result.moved) == ("checked", 300, "OK", [])

    records = query("SELECT * FROM evidence WHERE decision_date BETWEEN :a AND :b", a=day(1), b=day(7))
    chances = [r.bracket_high / (1 - r.bracket_low + r.bracket_high) for r in records]
    covered = [
        {"repay": 1 - p, "default": p, "both": 1, "neither": 0}[r.prediction_set]
        for r, p in zip(records, chances, strict=True)
    ]
    (week,) = query("SELECT * FROM weekly_checks")
    assert week.review_share == pytest.approx(sum(r.route == "REVIEW" for r in records) / 300)
    assert week.estimated_default_rate == pytest.approx(sum(chances) / 300)
    assert week.estimated_coverage == pytest.approx(sum(covered) / 300)


def test_a_rerun_changes_nothing_until_the_weeks_data_does(each_database, lender):
    def everything():
        return [query(f"SELECT * FROM {name}") for name in ("psi_checks", "weekly_checks", "alerts")]

    lender.calibrate()
    lender.live(day(0), 250)
    lender.live(day(1), 250)
    check_week(lender.monitor, day(6))
    lender.live(day(7))
    before = everything()
    assert not send_week(lender.monitor, day(6))[1]
    assert everything() == before

    interventions.void(lender.monitor, 2, "risk-lead", "a bad export")
    assert figures(lender, day(6)).decisions == 250
    assert {row.decisions for row in checks(day(6)).values()} == {250}
    assert scalar("SELECT title FROM alerts ORDER BY alert_id DESC").endswith("revised")


def test_no_data_is_never_no_drift(each_database, lender):
    lender.calibrate()
    lender.live(day(0))
    result = figures(lender, day(13))
    assert (result.state, result.drift, checks(day(13))) == ("no_data", None, {})
    assert "nothing is known about drift" in deliver(lender.monitor).printed[-1]


def test_a_go_live_backfill_says_nothing(lender):
    lender.calibrate()
    lender.live(day(-200))
    assert figures(lender, day(-200)).state == "no_data"
    assert said("") == []


def test_small_weeks_are_pooled(lender):
    lender.calibrate()
    lender.live(day(0), 30)
    assert figures(lender, day(6)).state == "too_few"
    for offset in (7, 14, 21):
        lender.live(day(offset), 80)
    assert figures(lender, day(27)).state == "pooled"
    assert (checks(day(27))["debt"].decisions, str(checks(day(27))["debt"].first_date)) == (240, str(day(7)))


def test_the_digest_names_what_is_odd_and_carries_a_chart_and_the_chain_head(fake_slack, tmp_path):
    lender = Lender(tmp_path, features={"numeric": ["income", "debt", "age", "bonus"]})
    lender.calibrate([row | {"bonus": ""} for row in lender.applicants(1_000, CALIBRATION_DAY)])
    live_with(lender, day(0), 200, bonus="")
    rows = [row | {"bonus": ""} for row in lender.applicants(400, day(7))]
    rows[0]["product"], rows[1]["pd"] = "<!channel>", "high"
    for row in rows[2:14]:
        row["age"] = ""
    lender.send(rows)
    lender.score(day(7))
    check_week(lender.monitor, day(13))
    deliver(lender.monitor)

    found, text = checks(day(13)), fake_slack.texts[-1]
    assert (found["bonus"].status, found["bonus"].psi, found["debt"].status) == (
        "no_reference",
        None,
        "stable",
    )
    head = query("SELECT sequence, hash FROM audit_log ORDER BY sequence DESC")[0]
    for part in (
        "399 decisions on 1 of 7 days (+100% on a usual week's 200)",
        "never held: product in 1 of 399",
        "age 0% → 3.0%",
        "so no PSI: bonus",
        "Rows in quarantine: 1 (",
        f"{head.sequence}:{head.hash}",
    ):
        assert part in text
    assert fake_slack.uploads[0]["content"].startswith(b"\x89PNG")


def test_a_field_that_moves_unseen_by_the_test_gets_one_alert_and_word_of_recovery(lender):
    lender.configure(policy={"drift_tolerance": 50})
    lender.calibrate()
    lender.live(day(0), 300)
    live_with(lender, day(7), product="loan")
    assert check_week(lender.monitor, day(13)).moved == ["product"]
    # An older week, checked late, does not speak for the present.
    check_week(lender.monitor, day(6))
    assert said("psi") == ["raised"]
    assert any("product: “loan” in 100% of decisions" in text for text in deliver(lender.monitor).printed)
    lender.live(day(14), 300)
    check_week(lender.monitor, day(20))
    assert said("psi") == ["raised", "recovered"]


def test_watch_is_told_in_the_digest_and_is_no_alert(lender):
    lender.configure(policy={"drift_tolerance": 50})
    lender.calibrate()
    lender.live(day(0), 1_000, shift=0.7)
    assert said("") == []
    assert figures(lender, day(6)).drift == "WATCH"
    assert "Drift test: WATCH" in deliver(lender.monitor).printed[-1]


def test_each_model_version_is_compared_with_its_own_reference(each_database, tmp_path):
    lender = Lender(tmp_path, decisions={"model_version": "version"})
    versions = {"v1": 0.0, "v2": 2.0}

    def both(count, on):
        return [row for v, shift in versions.items() for row in lender.applicants(count, on, shift, 1, v, v)]

    calibrate(lender.monitor, write_csv(tmp_path / "both.csv", both(600, CALIBRATION_DAY)))
    lender.send(both(300, day(0)))
    lender.score(day(0))
    assert check_week(lender.monitor, day(6)).moved == []
    found = query("SELECT model_version, decisions FROM psi_checks WHERE field = 'debt'")
    assert sorted(map(tuple, found)) == [("v1", 300), ("v2", 300)]


def test_a_promotion_in_midweek_splits_the_week_between_the_bundles(lender, tmp_path):
    lender.calibrate()
    old = lender.status().bundle
    live_with(lender, day(0), 300, product="loan")
    file = write_csv(tmp_path / "later.csv", lender.applicants(1_000, day(1)))
    new = fit_bundle(lender.monitor, read_calibration(lender.monitor, file_source(file)))
    with writing("cards") as connection:
        store_bundle(connection, "cards", new)
        audit_log.append(connection, "cards", Promote(model_version=None, replaces=old), new.id)
    lender.live(day(2), 250)
    assert figures(lender, day(6)).decisions == 550
    found = query("SELECT bundle_id, decisions, status FROM psi_checks WHERE field = 'product'")
    assert set(map(tuple, found)) == {(old, 300, "major"), (new.id, 250, "stable")}
    # It was told on its day. The week adds nothing, since that bundle is no longer active.
    assert [str(row[0]) for row in query("SELECT alert_date FROM alerts WHERE topic = 'psi'")] == [
        str(day(0))
    ]


def test_the_command_prints_the_week_and_exits_0_on_an_alarm(lender):
    lender.calibrate()
    lender.live(day(0), 300, shift=2)
    done = run_cli("drift", lender.file, "--date", day(6))
    assert done.returncode == 0, done.stderr
    assert "debt: above" in done.stdout
    assert "Drift ALARM: the guarantee is suspended" in done.stdout
    assert said("psi") == []
    # With no Slack the digest is printed too, and must not repeat the command's own account.
    assert [done.stdout.count(part) for part in ("300 decisions on 1 of 7 days", "--head")] == [1, 1]


def test_a_week_that_has_not_begun_is_refused(lender):
    lender.calibrate()
    with pytest.raises(ReliaxError, match="2925-06-01 has not begun"):
        check_week(lender.monitor, day(0).replace(year=2925))
    assert (query("SELECT * FROM weekly_checks"), said("")) == ([], [])


def test_missed_weeks_are_checked_oldest_first_and_share_one_message(each_database, lender):
    lender.configure(policy={"drift_tolerance": 50})
    lender.calibrate()
    # Week 0 is beyond the look back, week 12 has no decisions, and a person has checked week 13.
    for week in (0, 1, 10, 11, 13, 14):
        live_with(lender, day(7 * week), 200, **{"product": "loan"} if week == 10 else {})
    check_week(lender.monitor, day(7 * 13 + 2))
    deliver(lender.monitor)

    last, missed = day(7 * 14 + 6), [day(7 * week + 6) for week in (1, 10, 11)]
    assert [week.last_day for week in check_week(lender.monitor, last, catch_up=True).missed] == missed
    assert [checks(end)["product"].status for end in missed] == ["stable", "major", "stable"]
    notice, latest = deliver(lender.monitor).printed
    assert "3 missed weeks" in notice
    assert f"The week to {missed[1]}: 200 decisions; drift" in notice
    assert notice.count("moved: product") == 1
    assert f"The week to {last}" in latest

    assert check_week(lender.monitor, last, catch_up=True).missed == []
    assert deliver(lender.monitor).printed == []


def test_a_missed_week_speaks_for_the_present_when_no_later_one_can_be_judged(lender):
    lender.configure(policy={"drift_tolerance": 50})
    lender.calibrate()
    live_with(lender, day(0), product="loan")
    check_week(lender.monitor, day(13), catch_up=True)
    assert said("psi") == ["raised"]


@pytest.mark.parametrize("job", [lambda m: check_week(m, day(6)), lambda m: acknowledge(m, (), "ana", "why")])
def test_no_warehouse_is_made_where_there_is_none(lender, tmp_path, job):
    with pytest.raises(ReliaxError, match="warehouse"):
        job(lender.monitor)
    assert not (tmp_path / "warehouse.db").exists()
