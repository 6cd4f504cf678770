"""Numbers that differ only by rounding get the same treatment."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reliax.drift.weekly import check_week
from reliax.errors import FeedError
from reliax.methods.rounding import fit_levels
from tests.lender import CALIBRATION_DAY, Lender, day, query

GRADES = np.array([0.02, 0.07, 1 / 7, 0.3, 2 / 3])
SPELLINGS = {
    "float32": lambda value: float(np.float32(value)),
    "four decimals": lambda value: round(value, 4),
    "arithmetic": lambda value: 1 - (1 - value),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("rounded_side", ["live", "calibration"])
def test_a_feed_that_rounds_otherwise_gets_the_same_evidence(tmp_path, spelling, rounded_side):
    features = {"numeric": ["rate", "limit"], "categorical": [], "special": {"limit": [99_999_999]}}
    lender = Lender(tmp_path, features=features)

    def applicants(count, on):
        rows = lender.applicants(count, on)
        grades = np.abs(np.array([row["pd"] for row in rows])[:, None] - GRADES).argmin(axis=1)
        return [
            row | {"pd": GRADES[g], "rate": 0.1 + GRADES[g], "limit": (0.7, 99_999_999)[row["age"] % 2]}
            for row, g in zip(rows, grades, strict=True)
        ]

    def respelt(rows, **changes):
        write = SPELLINGS[spelling]
        return [row | {name: write(row[name]) for name in ("pd", "rate", "limit")} | changes for row in rows]

    past, live = applicants(800, CALIBRATION_DAY), applicants(300, day(0))
    lender.calibrate(respelt(past) if rounded_side == "calibration" else past)
    lender.send(live + [row | {"id": row["id"] + "r"} for row in respelt(live)])
    lender.score(day(0))

    found = query("SELECT distance, prediction_set, bracket_high, route FROM evidence ORDER BY decision_id")
    assert found[::2] == found[1::2]
    assert lender.status().drift == "OK"
    assert max(field.psi for field in check_week(lender.monitor, day(6)).week.fields) < 0.1


@given(st.lists(st.floats(-1e9, 1e9), min_size=1), st.lists(st.floats(-1e9, 1e9)))
def test_snapping_is_slight_and_the_same_for_one_number_as_for_many(reference, others):
    levels, numbers = fit_levels(np.array(reference)), np.array(others + np.float32(reference).tolist())
    snapped = levels.snap(numbers)
    assert snapped.tolist() == [levels.snap_one(number) for number in numbers]
    assert np.allclose(snapped, numbers, rtol=0.0051, atol=0.0001)
    assert levels.snap(snapped).tolist() == snapped.tolist()


def test_whole_numbers_and_neighbouring_codes_stay_apart():
    numbers = np.array([2_025, 99_999_998, 99_999_999, 0.072])
    levels = fit_levels(np.repeat([2_024, 0.07], 50), codes=(99_999_998, 99_999_999))
    assert levels.snap(numbers).tolist() == numbers.tolist()


@pytest.mark.parametrize("mistyped", ["2132-01-01", "1970-01-01"])
def test_a_calibration_row_on_an_impossible_day_is_refused(lender, mistyped):
    rows = lender.applicants(100, CALIBRATION_DAY)
    rows[7]["at"] = f"{mistyped} 12:00:00"
    with pytest.raises(FeedError, match="before 1980 or in the future"):
        lender.calibrate(rows)
