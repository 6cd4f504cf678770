import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import gate_study
from reliax.methods.gate import check_calibration, check_coverage
from reliax.methods.holdout import complete_days, last_change, later_rows
from reliax.methods.reach import score_reach


def missed(misses, rows):
    return np.arange(rows) < misses


@pytest.mark.parametrize(("fitted", "later"), [(1_400, 600), (300, 100), (99, 40)])
def test_with_few_rows_the_coverage_limit_is_the_beta_binomial_quantile(fitted, later):
    rank = -(-(fitted + 1) * 95 // 100)
    allowed = stats.betabinom(later, fitted + 1 - rank, rank).ppf(0.97)
    assert check_coverage(missed(fitted - rank, fitted), missed(allowed, later), 0.95).passed
    assert not check_coverage(missed(fitted - rank, fitted), missed(allowed + 1, later), 0.95).passed


def test_a_pass_proves_the_exact_lower_bound():
    test = check_coverage(missed(69, 1_400), missed(30, 600), 0.95)
    bound = stats.binomtest(round(test.needed * 600), 600, alternative="greater").proportion_ci(0.95)
    assert test.proven == pytest.approx(bound.low)


def test_with_many_rows_a_shortfall_that_does_not_matter_passes():
    fitted = missed(34_999, 700_000)
    assert check_coverage(fitted, missed(18_000, 300_000), 0.95).passed
    assert not check_coverage(fitted, missed(18_900, 300_000), 0.95).passed


def test_a_group_that_one_threshold_under_covers_is_held_to_what_it_showed():
    assert check_coverage(missed(150, 1_000), missed(65, 400), 0.95).passed
    assert not check_coverage(missed(150, 1_000), missed(100, 400), 0.95).passed


def test_brackets_that_are_off_pass_only_where_the_incumbents_are_further_off():
    random = np.random.default_rng(0)
    truth = random.uniform(0.2, 0.6, 5_000)
    labels = (random.random(5_000) < truth).astype(np.int8)
    assert not check_calibration(truth - 0.08, labels, 10_000).passed
    assert not check_calibration(truth - 0.08, labels, 10_000, rival=truth).passed
    assert check_calibration(truth - 0.08, labels, 10_000, rival=truth - 0.15).passed


def test_sound_candidates_pass_nine_times_in_ten():
    runs = [failed for case in gate_study.SOUND for failed in gate_study.refusals(case, 2_000, runs=40)]
    assert np.mean([not failed for failed in runs]) >= 0.9


@pytest.mark.parametrize("scenario", gate_study.WORSE[1:3], ids=lambda scenario: scenario.name)
def test_candidates_fitted_on_other_odds_are_refused(scenario):
    assert np.mean([bool(failed) for failed in gate_study.refusals(scenario, 5_000, runs=20)]) >= 0.9


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=200))
def test_later_rows_are_no_earlier_than_any_fitted_row_and_hold_three_outcomes_in_ten(rows):
    days, counted = (np.array(column) for column in zip(*rows, strict=True))
    later = later_rows(days, counted)
    assert days[later].min(initial=5) >= days[~later].max(initial=0)
    assert counted[later].sum() == int(0.3 * counted.sum())


def test_one_day_is_split_at_random_and_not_by_its_order():
    later = later_rows(np.zeros(10_000, int), np.ones(10_000, bool))
    assert later[:5_000].mean() == pytest.approx(0.3, abs=0.02)


def test_a_feed_that_loses_one_outcome_in_ten_has_no_complete_cohort_however_small_its_days():
    due = np.full(300, 10)
    assert not complete_days(due, np.random.default_rng(0).binomial(due, 0.9), 0.98).any()


def test_a_cohort_with_exactly_the_share_asked_for_is_complete():
    assert complete_days(np.array([200]), np.array([110]), 0.55).all()


def test_the_newest_days_are_left_out_until_their_outcomes_arrive():
    arrived = np.array([0, 500, 495, 500, 60, 0])
    assert complete_days(np.full(6, 500), arrived, 0.98).tolist() == [False, True, True, True, False, False]


def loans(odds_by_day, random):
    days = np.repeat(np.arange(len(odds_by_day)), 500)
    scores = random.beta(1.5, 7, len(days))
    odds = np.array(odds_by_day)[days] * scores / (1 - scores)
    return days, scores, (random.random(len(days)) < odds / (1 + odds)).astype(np.int8)


def test_the_last_change_in_the_odds_is_dated_and_a_stable_book_has_none():
    random = np.random.default_rng(0)
    assert last_change(*loans([1] * 20 + [2] * 8, random)) == pytest.approx(20, abs=1)
    assert last_change(*loans([1] * 8 + [3] * 8 + [1] * 8, random)) == pytest.approx(16, abs=1)
    assert sum(last_change(*loans([1] * 24, random)) is not None for _ in range(100)) <= 2


@pytest.mark.parametrize("take_up", [1.0, 0.3])
@pytest.mark.parametrize("overrides", [0.0, 0.01, 0.05])
def test_overrides_do_not_extend_the_reach_past_the_cut_off(take_up, overrides):
    random = np.random.default_rng(0)
    scores = random.beta(1.5, 5, 10_000)
    booked = random.random(10_000) < take_up * np.where(scores < 0.3, 1, overrides)
    assert score_reach(scores, booked)[1] == pytest.approx(0.3, abs=0.005)


def test_grades_that_are_declined_are_unreached_at_either_end():
    scores = np.repeat([0.01, 0.05, 0.1, 0.2, 0.4], 500)
    booked = (scores > 0.01) & (scores < 0.4)
    booked[[0, -1, -2]] = True
    assert score_reach(scores, booked) == (0.05, 0.2)


@given(st.integers(0, 1_000), st.sampled_from([0.1, 0.5, 1.0]))
def test_outcomes_that_are_missing_at_random_cut_nothing_off(seed, share):
    random = np.random.default_rng(seed)
    scores, labelled = random.random(2_000), random.random(2_000) < share
    low, high = score_reach(scores, labelled)
    assert low <= scores[labelled].min() and high >= scores[labelled].max()
