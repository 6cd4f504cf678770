"""What records say while one segment is suspended, and where the lender scores in its own unit."""

import math

import pandas as pd
import pytest

import reliax
from reliax.audit.explain import explain
from reliax.audit.verify import verify
from reliax.scoring.interventions import void
from tests.lender import CALIBRATION_DAY, Lender, day, query, scalar


def channels(lender, on, count, broker_shift=0.0):
    brokers = lender.applicants(count // 6, on, broker_shift, prefix="b")
    return [row | {"region": "broker"} for row in brokers] + [
        row | {"region": "direct"} for row in lender.applicants(count - len(brokers), on)
    ]


@pytest.mark.parametrize(("per_group", "claimed"), [(None, "none"), ("region", "active")])
def test_the_rest_of_the_book_is_routed_as_usual_and_claims_only_what_holds(tmp_path, per_group, claimed):
    lender = Lender(tmp_path, decisions={"segment": "region"}, policy={"per_group": per_group})
    lender.calibrate(channels(lender, CALIBRATION_DAY, 3_000))
    engine, frame = reliax.Engine(lender.file), pd.DataFrame(channels(lender, day(0), 1_800, broker_shift=2))
    foreseen, stored = engine.assess(frame), engine.score(frame)
    columns = ["route", "reason", "guarantee", "drift"]
    assert foreseen[columns].equals(stored[columns])

    assert query("SELECT DISTINCT segment, guarantee FROM evidence WHERE reason = 'drift_alarm'") == [
        ("broker", "suspended")
    ]
    assert query("SELECT DISTINCT segment, guarantee, drift FROM evidence WHERE route = 'ALLOW'") == [
        ("direct", claimed, "WATCH")
    ]
    [account] = explain(lender.monitor, scalar("SELECT decision_id FROM evidence WHERE route = 'ALLOW'"))
    assert ("another segment was suspended" in account.lines["Guarantee"]) == (claimed == "none")
    assert verify(lender.monitor, replay=True).findings == []

    assert "cleared" in void(lender.monitor, 1, "risk-lead", "the brokers' file was wrong")
    assert lender.status().guarantee == "active"


SCALES = {
    "points": ({"points": 600, "odds": 10, "double_every": 40}, 640, 1 / 21, "640 points"),
    "grade": ({"grades": {"A": 0.05, "B": 0.3}}, "A", 0.05, "grade A"),
}


@pytest.mark.parametrize("unit", SCALES)
def test_records_and_explanations_give_the_lenders_own_score_beside_the_probability(tmp_path, unit):
    scale, own, probability, words = SCALES[unit]

    def scored(rows):
        def points(p):
            return round(600 + 40 * math.log2((1 - p) / p / 10))

        return [
            row | {"own": points(row["pd"]) if unit == "points" else "AB"[row["pd"] > 0.15]} for row in rows
        ]

    lender = Lender(tmp_path, decisions={"score": "own", "scale": scale})
    lender.calibrate(scored(lender.applicants(500, CALIBRATION_DAY)))
    rows = scored(lender.applicants(20, day(0)))
    rows[0]["own"] = own
    engine, frame = reliax.Engine(lender.file), pd.DataFrame(rows)
    ones = [engine.assess_one(rows[0]) for _ in range(2)]
    for record in (*ones, engine.assess(frame).iloc[0], engine.score(frame).iloc[0]):
        assert (record[unit], record["score"]) == (own, pytest.approx(probability))
    assert words in explain(lender.monitor, rows[0]["id"])[0].lines["Score"]
    assert verify(lender.monitor, replay=True).findings == []

    rows[0]["own"] = 500 if unit == "points" else "B"
    lender.send(rows)
    assert query("SELECT count(*) FROM quarantine") == [(0,)]
    assert lender.score(day(0)).sealed.quarantined == 1
    assert engine.assess_one(rows[0] | {"own": None})["route"] == "QUARANTINE"
    for code in (0, 9_999):
        sent = rows[0] | {"own": code}
        assert (
            engine.assess_one(sent)["route"] == engine.assess(pd.DataFrame([sent])).route[0] == "QUARANTINE"
        )
