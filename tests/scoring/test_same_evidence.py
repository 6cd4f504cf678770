"""Evidence does not depend on how a batch arrives, and it equals brute force."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.isotonic import IsotonicRegression

from reliax.feeds import spool
from tests.lender import Lender, day, query
from tests.scoring.snapshot import snapshot


def test_order_files_and_chunks_do_not_matter(each_database, tmp_path, monkeypatch):
    def score_arranged(folder, arrange):
        lender = Lender(tmp_path / folder, decisions={"segment": "region"})
        lender.calibrate(arrange(lender.applicants(600, day(-50))))
        for offset, shift in enumerate((0, 0.4, 2)):
            rows = lender.applicants(150, day(offset), shift=shift)
            rows = arrange([*rows, *rows[38:42], rows[79] | {"age": 1}])
            for piece in range(files := 1 if folder == "plain" else 3):
                lender.send(rows[piece::files], f"{offset}-{piece}")
        lender.score(day(0), day(2))
        return snapshot()

    plain = score_arranged("plain", list)
    monkeypatch.setenv("RELIAX_WAREHOUSE_URL", f"sqlite:///{tmp_path / 'other.db'}")
    monkeypatch.setattr(spool, "chunk_rows", lambda schema: 40)
    monkeypatch.setattr("reliax.scratch.BYTES_IN_MEMORY", 20_000)
    sorted_by_amount = score_arranged("sorted", lambda rows: sorted(rows, key=lambda row: row["debt"]))

    assert len(plain["evidence"]) == 447
    if each_database == "sqlite":
        assert sorted_by_amount == plain
    else:
        # The two drivers give dates and times different types, so compare the rest.
        def undated(rows):
            return [
                row._asdict() | dict.fromkeys(("decided_at", "decision_date", "run_date")) for row in rows
            ]

        assert undated(sorted_by_amount["evidence"]) == undated(plain["evidence"])
        assert sorted_by_amount["drift"] == plain["drift"]


def test_stored_evidence_equals_brute_force(each_database, lender):
    lender.calibrate(399)
    past, new = lender.calibration, lender.live(day(0), 60)

    def points(rows, rounded=False):
        amounts, base = (
            np.array([[r["income"], r["debt"], r["age"]] for r in each]) for each in (rows, past)
        )
        step = 2 ** np.floor(np.log2(base.std(0) / 32))
        amounts = np.rint(amounts / step) * step if rounded else amounts
        one_hot = [[row["product"] == product for product in ("card", "loan", "auto")] for row in rows]
        return np.hstack([(amounts - base.mean(0)) / base.std(0), one_hot])

    distances = np.sort(cdist(points(new), points(past, True)))[:, :10].mean(1)
    usual = np.sort(cdist(points(past), points(past, True)))[:, 1:11].mean(1)
    scores, labels = [row["pd"] for row in past], [row["bad"] for row in past]
    threshold = sorted(abs(label - score) for score, label in zip(scores, labels, strict=True))[380 - 1]

    stored = query("SELECT * FROM evidence ORDER BY decision_id")
    for row, distance, record in zip(new, distances, stored, strict=True):
        p = row["pd"]
        kept = {(True, False): "repay", (False, True): "default", (True, True): "both"}[
            p <= threshold, 1 - p <= threshold
        ]
        bracket = [IsotonicRegression().fit([*scores, p], [*labels, y]).predict([p])[0] for y in (0, 1)]
        p_value = (np.sum(usual >= distance) + 1) / 400
        assert (record.decision_id, record.score, record.prediction_set) == (row["id"], p, kept)
        assert (record.bracket_low, record.bracket_high) == pytest.approx(bracket)
        assert (record.distance, record.input_p_value) == pytest.approx((distance, p_value))
        assert (record.route == "ALLOW") == (kept != "both" and p_value >= 0.01)


def test_each_decision_is_in_exactly_one_business_day_and_is_stored_in_utc(each_database, tmp_path):
    from datetime import UTC, date, datetime

    lender = Lender(tmp_path, timezone="America/New_York")
    lender.calibrate(100)
    # The clocks go back on 2 November, which so has 25 hours.
    times = {
        "2025-11-01 23:59:59.999999": (1, "2025-11-02 03:59:59.999999"),
        "2025-11-02 00:00:00": (2, "2025-11-02 04:00:00"),
        "2025-11-02T01:30:00-05:00": (2, "2025-11-02 06:30:00"),
        "2025-11-03T04:59:59Z": (2, "2025-11-03 04:59:59"),
        "2025-11-03 00:00:00": (3, "2025-11-03 05:00:00"),
    }
    lender.send([row | {"at": at} for row, at in zip(lender.applicants(5, day(0)), times, strict=True)])
    lender.score(date(2025, 11, 1), date(2025, 11, 3))

    def in_utc(stored):
        return (
            datetime.fromisoformat(stored)
            if isinstance(stored, str)
            else stored.astimezone(UTC).replace(tzinfo=None)
        )

    stored = query("SELECT batch, decided_at FROM evidence ORDER BY decision_id")
    assert [(batch, in_utc(at)) for batch, at in stored] == [(n, in_utc(at)) for n, at in times.values()]
