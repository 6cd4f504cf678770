import numpy as np
import pytest

from reliax.errors import FeedError
from reliax.scores.scorecard import read_scorecard


def read(lender, *rows, header="Characteristic;Bin;Points"):
    (lender.folder / "card.csv").write_text("\n".join([header, *rows]) + "\n")
    lender.configure(decisions={"scorecard": "card.csv"})
    return read_scorecard(lender.monitor)


@pytest.mark.parametrize(
    "bins",
    [
        ("(-inf, 25)", "[25, 40)", "[40, inf)"),
        ("<25", "25-39", "40+"),
        ("Under 25", "25 to 39", ">= 40"),
        ("age < 25", "25 <= AGE < 40", "age ≥ 40"),
        ("low -< 25", "25 -< 40", "40 - high"),
        ("(-inf, 24]", "(24, 39]", "> 39"),
    ],
)
def test_ranges_as_people_and_tools_write_them_give_the_same_points(lender, bins):
    [age] = read(
        lender, f"AGE;{bins[2]};30", f";{bins[0]};10", f";{bins[1]};20", ";Missing;5", "Base points;;400"
    )
    assert np.array(age.points)[age.bins_of(np.array([18, 24, 25, 39, 40, 90]))].tolist() == [
        10,
        10,
        20,
        20,
        30,
        30,
    ]
    assert (age.name, age.missing_points) == ("age", 5)


def test_a_bin_may_be_one_value_or_have_thousands(lender):
    [debt] = read(lender, "debt;0;9", "debt;1-9,999;5", "debt;10,000+;1")
    assert debt.bins_of(np.array([0, 1, 9_999.5, 10_000])).tolist() == [0, 1, 1, 2]


@pytest.mark.parametrize("both", ["card, loan", "['card' 'loan']", "card%,%loan"])
def test_categories_are_grouped(lender, both):
    [product] = read(lender, f"product;{both};7", "product;Other;2", header="variable;bin;points")
    assert product.groups == (("card", "loan"), ())


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (("age;20-30;1", "age;30-40;2"), "overlap"),
        (("age;young;1",), "not a range such as"),
        (("height;<2;1",), "not under `features`"),
        (("age;<30;",), "no points"),
        (("product;card;1", "product;card, loan;2"), "in two bins"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(lender, rows, words):
    with pytest.raises(FeedError, match=f"card.csv.*{words}"):
        read(lender, *rows)
