import numpy as np
import pandas as pd

from reliax.feeds.decisions import parse_frame
from reliax.feeds.rules import Expected, validate


def test_invalid_rows_get_a_problem_and_unusual_ones_do_not(lender):
    cases = {
        "1,2025-03-04,0,1e300,unheard of": None,
        "2,2025-03-04,1,,": None,
        ",2025-03-04,0.1,5,card": "'id' is blank",
        "4,2025-03-04,,5,card": "'pd' is blank",
        "5,2025-03-04,NaN,5,card": "'pd' is blank",
        "6,2025-03-04,1.01,5,card": "'pd' is outside 0 to 1",
        "7,2025-03-04,-inf,5,card": "'pd' is outside 0 to 1",
        "8,2025-03-04,0.1,-inf,card": "'income' is infinite",
        "9,2025-03-04,x,5,card": "'pd' is not a number",
    }
    rows = validate(lender.monitor(), lender.read(lender.header + "\n".join(cases)), None).rows
    assert [problem and problem.split(";")[0] for problem in rows["problem"].to_pylist()] == list(
        cases.values()
    )


def test_every_invalid_row_is_found_however_many_there_are(lender):
    scores = np.random.default_rng(0).uniform(-1, 1, 5_000)
    frame = pd.DataFrame({"id": range(5_000), "at": "2025-03-04", "pd": scores, "income": 1, "product": "a"})
    monitor = lender.monitor()
    rows = validate(monitor, parse_frame(monitor, frame)[100:], None).rows
    assert rows["problem"].is_valid().to_pylist() == (scores[100:] < 0).tolist()


def test_a_column_that_is_blank_throughout_is_still_checked(lender):
    rows = lender.read(lender.header + ",2025-03-04,,,\n")
    assert validate(lender.monitor(), rows, None).rows["problem"].to_pylist() == ["'id' is blank"]


def test_departures_from_the_reference_are_notices_that_quote_no_value(lender):
    rows = lender.read(lender.header + "1,2025-03-04,0.1,,yacht\n" * 2 + "2,2025-03-04,0.1,5,\n" * 3)
    found = validate(lender.monitor(), rows, Expected(frozenset({"income"}), {"product": ("card",)}))
    assert found.rows.equals(rows)
    assert found.notices == (
        "income is blank in 40% of rows, and never was in the reference",
        "product has a category that the reference never held in 40% of rows",
    )


def test_an_exposure_is_a_finite_amount_of_at_least_zero_or_blank(lender):
    rows = lender.read_column("amount", ["1,200.50", "-30", "", "inf"], exposure="amount")
    rows = validate(lender.monitor(exposure="amount"), rows, None).rows
    assert rows["exposure"].to_pylist()[:3] == [1200.5, 0, None]
    assert rows["problem"].to_pylist() == [None, None, None, "'amount' is infinite"]
