"""Taiwan's credit card accounts as daily files. The data has no dates, so those here are simulated."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

from reliax.recalibration.calibrate import calibrate
from tests.lender import CALIBRATION_DAY, day

LABEL = "default.payment.next.month"
QUIET_DAYS = 14


def test_coverage_holds_on_real_data_and_late_payers_raise_one_alarm(deployed, data_dir):
    accounts = pd.read_csv(data_dir / "taiwan.csv").rename(columns={"ID": "id", LABEL: "bad"})
    fields = [name for name in accounts if name not in ("id", "bad", "SEX", "AGE", "MARRIAGE")]
    training, rest = train_test_split(accounts, test_size=0.5, stratify=accounts["bad"], random_state=0)
    model = HistGradientBoostingClassifier(max_iter=300, random_state=0).fit(
        training[fields], training["bad"]
    )
    rest = rest.assign(pd=model.predict_proba(rest[fields])[:, 1])
    calibration, live = train_test_split(rest, test_size=0.5, stratify=rest["bad"], random_state=0)

    def send(rows, offset):
        file = deployed.folder / "decisions" / f"{day(offset)}.csv"
        rows.drop(columns="bad").assign(at=f"{day(offset)} 12:00").to_csv(file, index=False)

    deployed.configure(features={"numeric": fields, "categorical": []}, outcomes={"horizons": [90]})
    calibration.assign(at=CALIBRATION_DAY).to_csv(deployed.folder / "calibration.csv", index=False)
    calibrate(deployed.monitor, deployed.folder / "calibration.csv")
    for offset, rows in enumerate(np.array_split(np.arange(len(live)), QUIET_DAYS)):
        send(live.iloc[rows], offset)
        assert deployed.run("score", last_day=day(offset)).state == "success"
    assert (deployed.status().guarantee, deployed.slack.texts) == ("active", [])

    late_payers = live[live["PAY_0"] >= 1].sample(600, random_state=0)
    for offset, start in enumerate(range(0, 600, 200), QUIET_DAYS):
        rows = late_payers[start : start + 200]
        send(rows.assign(id="late-" + rows["id"].astype(str)), offset)
        assert deployed.run("score", last_day=day(offset)).state == "success"
    assert (deployed.status().drift, deployed.status().guarantee) == ("ALARM", "suspended")
    (alarm,) = deployed.slack.texts
    for words in ("ALARM", "The likeliest cause: PAY_0", "PAY_2", "lies where PAY_0 is above 0"):
        assert words in alarm
    late_routes = "SELECT DISTINCT route FROM evidence WHERE monitor = :monitor AND decision_id LIKE 'late-%'"
    assert deployed.query(late_routes) == [("BLOCK",)]

    assert deployed.run("drift", last_day=day(QUIET_DAYS + 2)).state == "success"
    moved = deployed.query("SELECT field FROM psi_checks WHERE monitor = :monitor ORDER BY psi DESC")
    assert moved[0] == ("PAY_0",)

    live[["id", "bad"]].assign(days=90).to_csv(deployed.folder / "outcomes" / "all.csv", index=False)
    assert deployed.run("outcomes", last_day=day(QUIET_DAYS + 89)).state == "success"
    ((counted, coverage),) = deployed.query("""
        SELECT count(*),
            avg(e.prediction_set IN ('both', CASE o.label WHEN 1 THEN 'default' ELSE 'repay' END))
        FROM evidence e JOIN outcomes o USING (monitor, decision_id) WHERE monitor = :monitor""")
    print(f"coverage {coverage:.4f}")
    assert counted == 7_500
    assert abs(coverage - 0.95) <= 0.015
    checked = deployed.query("SELECT coverage, verdict FROM outcome_checks WHERE monitor = :monitor")
    assert checked == [(coverage, "held")]
