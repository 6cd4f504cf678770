import numpy as np
import pytest

from reliax.config import Policy
from reliax.errors import FeedError
from reliax.recalibration.calibrate import calibrate, low_default_note
from tests.lender import CALIBRATION_DAY, day, run_cli, write_csv


@pytest.mark.parametrize("column", ["pd", "bad"])
def test_a_score_that_falls_as_defaults_rise_is_refused(book, column):
    rows = [row | {column: 1 - row[column]} for row in book.applicants(1_000, CALIBRATION_DAY)]
    with pytest.raises(FeedError, match=r"AUC 0\.[23].*reversed.*decisions.score"):
        calibrate(book.monitor, write_csv(book.folder / "past.csv", rows))


def test_a_book_with_few_defaults_is_told_how_few_of_them_the_sets_hold(book):
    rows = book.applicants(2_000, CALIBRATION_DAY, odds=0.1)
    rows = [row | {"pd": row["pd"] / 10} for row in rows]
    said = run_cli("calibrate", book.file, "--data", write_csv(book.folder / "past.csv", rows)).stdout
    said = " ".join(said.split())
    assert f"it covers 0 of these {sum(row['bad'] for row in rows)}" in said
    assert "policy.per_class: true" in said and "policy.rule: cutoff" in said


@pytest.mark.parametrize(
    ("defaults", "policy", "noted"),
    [(90, {}, True), (110, {}, False), (90, {"per_class": True}, False), (90, {"coverage": 0.99}, False)],
)
def test_the_note_is_for_default_rates_under_twice_the_miss_rate(defaults, policy, noted):
    labels = (np.arange(1_000) < defaults).astype(int)
    assert bool(low_default_note(np.full(1_000, 0.1), labels, Policy(**policy))) == noted


def test_one_export_can_be_cut_at_a_day(book):
    file = write_csv(book.folder / "all.csv", book.period(first=0, count=1_000))
    [assessor] = calibrate(book.monitor, file, until=day(3))
    assert (len(assessor.bundle.scores), assessor.bundle.period_end.date()) == (400, day(3))
    with pytest.raises(FeedError, match="no decision up to"):
        calibrate(book.monitor, file, until=day(-1))


def test_a_mistyped_year_that_is_already_past_is_refused_too(book):
    rows = book.applicants(400, CALIBRATION_DAY)
    rows[7]["at"] = "2026-01-01 09:00:00"
    file = write_csv(book.folder / "past.csv", rows)
    with pytest.raises(FeedError, match=f"1 row dated up to 2026-01-01.*--until {CALIBRATION_DAY}"):
        calibrate(book.monitor, file)
    assert len(calibrate(book.monitor, file, until=CALIBRATION_DAY)[0].bundle.scores) == 399
