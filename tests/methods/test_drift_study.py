"""A small version of benchmarks/drift_study.py."""

import numpy as np
import pytest
from crepes.martingales import semi_online_p_values

from benchmarks import drift_peers
from benchmarks import drift_study as study
from benchmarks.drift_books import sparse_book


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("case", ["250", "1000", "7500", "sparse", "grades", "sorted", "segments"])
def test_stable_streams_stay_quiet(taiwan, random, case):
    books = {"sparse": sparse_book(random), "grades": taiwan.in_grades(), "segments": taiwan.in_segments()}
    book, rows = books.get(case, taiwan.book), int(case) if case.isdigit() else 1_000
    levels = list(study.stable_levels(book, rows, 16, random, sort=case == "sorted"))
    assert "ALARM" not in levels and "coverage lost" not in levels
    assert levels.count("WATCH") <= 2


@pytest.mark.parametrize(("quiet", "target"), [(0, 50), (100_000, 100)])
def test_late_payers_alarm_quickly(taiwan, random, quiet, target):
    waits = list(study.delays(taiwan.book, taiwan.late_payers, 7_500, 15, random, quiet))
    assert None not in waits
    assert np.median(waits) <= target


def test_broken_feeds_alarm(taiwan, random):
    for broken in (taiwan.in_cents(), taiwan.collapsed()):
        assert None not in list(study.delays(taiwan.book, broken, 7_500, 5, random))


def test_a_real_books_harmless_movement_is_watch_at_most(taiwan, random):
    assert set(study.harmless_levels(taiwan.book, 7_500, 4, random)) == {"WATCH"}


@pytest.mark.parametrize("weekly", [50, 50_000])
def test_stable_years_seldom_give_a_psi_finding(taiwan, random, weekly):
    # At a true rate of 5%, more than 4 in 30 has a chance under 2%.
    assert sum(study.psi_years(taiwan.book, 1_000, weekly, 30, random)) <= 4


def test_the_studys_cells_add_up_to_the_products_counts(taiwan, random):
    book = taiwan.in_segments()
    stream = study.Stream(book.draw(1_000, random), random)
    (added,) = stream.add_up(stream.cells(book), np.ones((1, len(book))))
    assert np.array_equal(added, stream.count(book))


def test_the_peers_p_values_equal_those_of_crepes(random):
    values = random.integers(50, size=700).astype(float)
    ours = drift_peers.online_p_values(values[:0], values, np.random.RandomState(1))
    assert ours == pytest.approx(semi_online_p_values(values, seed=1))
