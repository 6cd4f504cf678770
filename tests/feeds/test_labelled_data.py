from datetime import date

import pyarrow as pa
import pytest

from reliax.errors import FeedError
from reliax.feeds.decisions import read_calibration
from reliax.feeds.outcomes import read_outcomes
from reliax.feeds.sources import file_source

CALIBRATION = "id,at,pd,income,product,bad\n1,2025-03-04,0.1,5,card,1\n2,2025-03-04,0.2,,card,\n"


def outcomes(lender, text, **settings):
    return pa.concat_tables(read_outcomes(lender.monitor(outcomes=settings), file_source(lender.file(text))))


def labelled(lender, labels, **settings):
    return outcomes(lender, "id;days;bad\n" + "".join(f"007;30;{label}\n" for label in labels), **settings)


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        (["Bad", "Good", ""], {}),
        (["TRUE", "false", ""], {}),
        (["1.0", "0.0", "NaN"], {}),
        (["2", "1", ""], {"bad_value": "2"}),
        (["0", "1", ""], {"bad_value": "0"}),
        (["Charged Off", "Fully Paid", "Current"], {"bad_value": "charged off", "missing": ["Current"]}),
    ],
)
def test_labels_become_one_zero_and_unknown(lender, labels, settings):
    rows = labelled(lender, labels, **settings)
    assert rows["label"].to_pylist() == [1, 0, None]
    assert rows["problem"].null_count == 3


@pytest.mark.parametrize(
    ("labels", "settings", "setting"),
    [
        (["1"] * 300 + ["2"], {}, "bad_value"),
        (["A", "B"], {}, "bad_value"),
        (["Charged Off", "Fully Paid", "Current"], {"bad_value": "Charged Off"}, "good_value"),
        (["1", "2"], {"bad_value": "bad"}, "bad_value"),
    ],
)
def test_unclear_labels_refuse_the_file(lender, small_chunks, labels, settings, setting):
    with pytest.raises(FeedError, match=f"`outcomes.{setting}`"):
        labelled(lender, labels, **settings)


def test_an_unknown_outcome_is_never_taken_for_repaid(lender):
    rows = labelled(lender, ["2", "pending", "pending"], bad_value="2")
    assert rows["label"].to_pylist() == [1, None, None]
    assert rows["problem"].is_valid().to_pylist() == [False, True, True]


def test_an_outcome_needs_an_id_and_a_whole_horizon(lender):
    rows = outcomes(lender, "id,days,bad\n007,30.0,1\n,30,0\n7,,0\n7,30.5,0\n7,-30,0\n7,1e12,0\n")
    assert rows.select(range(3)).to_pylist()[0] == {"decision_id": "007", "horizon_days": 30, "label": 1}
    assert [problem and problem.split()[0] for problem in rows["problem"].to_pylist()] == [None, "'id'"] + [
        "'days'"
    ] * 4


def test_snapshots_are_read(lender):
    settings = {
        "as_of": "on",
        "days_past_due": "dpd",
        "closed": "shut",
        "horizons": [90],
        "bad_from": {90: 60},
    }
    rows = outcomes(lender, "id,on,dpd,shut\n7,31/03/2025,61,N\n8,31/03/2025,,Y\n", **settings)
    assert rows.select(range(4)).to_pydict() == {
        "decision_id": ["7", "8"],
        "as_of": [date(2025, 3, 31)] * 2,
        "days_past_due": [61, None],
        "closed": [False, True],
    }


def test_calibration_data_may_lack_the_columns_that_a_bundle_can_do_without(lender):
    monitor = lender.monitor(outcomes={}, decision="verdict", booked="taken", audit=["age_band"])
    rows = read_calibration(monitor, file_source(lender.file(CALIBRATION)))
    assert rows.schema.field("label").type == pa.int8() and "problem" not in rows.column_names
    assert rows["label"].to_pylist() == [1, None]
    assert [rows[name].null_count for name in ("decision", "booked", "audit:age_band")] == [2, 2, 2]


@pytest.mark.parametrize("outcomes", [None, {"label": "defaulted"}])
def test_calibration_data_with_no_label_column_is_all_unknown(lender, outcomes):
    assert (
        read_calibration(lender.monitor(outcomes=outcomes), file_source(lender.file(CALIBRATION)))[
            "label"
        ].null_count
        == 2
    )


def test_a_calibration_row_that_is_sent_twice_counts_once(lender):
    rows = read_calibration(
        lender.monitor(outcomes={}), file_source(lender.file(CALIBRATION + "2,2025-03-04,0.20,,card,\n"))
    )
    assert rows["decision_id"].to_pylist() == ["1", "2"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (",2025-03-04,0.1,5,card,0", "'id' is blank"),
        ("3,2025-03-04,,5,card,0", "'pd' is blank"),
        ("3,2025-03-04,-0.1,5,card,0", "outside 0 to 1"),
        ("3,2025-03-04,0.1,inf,card,0", "'income' is infinite"),
        ("3,2025-03-04,0.1,unknown,card,0", "decisions.missing"),
        ("3,2025-03-04,0.1,5,card,maybe", "neither bad nor repaid"),
        ("3,2025-03-04", "2 cells"),
        ("1,2025-03-04,0.1,5,card,0", "repeats row 2"),
    ],
)
def test_one_bad_calibration_row_refuses_the_file(lender, row, cause):
    with pytest.raises(FeedError, match=f"1 of 3 rows.*row 4.*{cause}"):
        read_calibration(lender.monitor(outcomes={}), file_source(lender.file(f"{CALIBRATION}{row}\n")))


def test_calibration_data_over_the_limit_is_refused(lender, monkeypatch):
    monkeypatch.setattr("reliax.feeds.decisions.MAX_CALIBRATION_ROWS", 1)
    with pytest.raises(FeedError, match="over the limit of 1 "):
        read_calibration(lender.monitor(), file_source(lender.file(CALIBRATION)))
