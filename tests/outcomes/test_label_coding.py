"""A file of nothing but 1s: the defaults, or the good loans of a feed coded 1 and 2."""

import numpy as np
import pytest

from reliax.methods.label_coding import score_like_good_loans
from tests.lender import scalar
from tests.outcomes.book import Book


@pytest.fixture
def scored(tmp_path, each_database):
    book = Book(tmp_path, outcomes={"horizons": [90]})
    book.calibrate()
    rows = book.days(0, 2)
    book.good, book.bad = ([row["id"] for row in rows if row["bad"] == bad] for bad in (0, 1))
    return book


def send(book, name, ids, label):
    book.send_labels(name, [(decision, 90, label) for decision in ids])


def test_good_loans_coded_1_prove_no_breach_and_load_once_the_code_is_set(scored):
    send(scored, "good", scored.good, 1)
    result = scored.check(100)
    assert "`outcomes.bad_value`" in result.refused[0] and not result.suspended
    assert scalar("SELECT count(*) FROM outcomes") == 0
    send(scored, "bad", scored.bad, 2)
    scored.configure(outcomes={"bad_value": "2"})
    [check] = scored.check(100).horizons
    assert (check.default_rate, check.verdict) == (len(scored.bad) / 400, "held")


def test_a_few_1s_are_refused_beside_a_file_that_shows_a_2(scored):
    send(scored, "2025-09-01", scored.good[:100], 1)
    send(scored, "2025-09-02", scored.bad, 2)
    result = scored.check(100)
    assert (len(result.refused), result.new_outcomes) == (2, 0)


def test_a_few_good_loans_coded_1_are_known_by_their_scores(scored):
    send(scored, "good", scored.good[: len(scored.bad)], 1)
    result = scored.check(100)
    assert "`outcomes.bad_value`" in result.refused[0] and not result.new_outcomes


@pytest.mark.parametrize(
    ("label", "size", "least", "most"), [(1, 1, 0, 0.01), (1, 20, 0, 0.01), (0, 20, 0.9, 1)]
)
def test_how_often_a_sample_is_taken_for_good_loans(label, size, least, most):
    random = np.random.default_rng(0)
    scores = 1 / (1 + np.exp(2 + 1.25 * random.normal(size=2_000)))
    taken = []
    for _ in range(1_000):
        sample = random.choice(
            np.flatnonzero((random.random(len(scores)) < scores) == label), size, replace=False
        )
        taken.append(score_like_good_loans(scores, np.isin(np.arange(len(scores)), sample)))
    assert least <= np.mean(taken) <= most


def test_defaults_that_come_first_need_no_setting(scored):
    send(scored, "bad", scored.bad, 1)
    result = scored.check(100)
    assert (result.refused, result.new_outcomes) == ((), len(scored.bad))


def test_any_number_of_1s_load_where_a_later_file_shows_a_0(scored):
    send(scored, "2025-09-01", scored.good, 1)
    send(scored, "2025-09-02", scored.bad, 0)
    result = scored.check(100)
    assert (result.refused, result.new_outcomes) == ((), 400)
