import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from reliax.methods.card_statements import statement_features
from reliax.methods.fairness import audit
from reliax.methods.ranking import auc_interval, defaults_caught, kolmogorov_smirnov
from reliax.methods.splits import out_of_time_split, stratified_split

NAN = math.nan


def one_account(limit, *months):
    features = statement_features(
        np.array([limit], float), *(np.array(each, float)[:, None] for each in months)
    )
    return {name: values[0] for name, values in features.items()}


def test_the_statement_features_equal_a_worked_example():
    features = one_account(
        1000, [2, 1, 0, 3, -1, -2], [900, 800, 400, 0, -50, 100], [200, 0, 10, 0, 150, 240]
    )
    assert features == pytest.approx(
        {
            "status, latest month": 2,
            "status, month before": 1,
            "late months": 3,
            "late months in a row": 2,
            "worst status": 3,
            "use of limit, latest month": 0.9,
            "use of limit, mean": 2.15 / 6,
            "use of limit, highest": 0.9,
            "growth in use of limit": 0.8,
            "share of bill paid, latest month": 0.25,
            "share of bill paid, mean": (0.25 + 0 + 1 + 1 + 1) / 5,
            "mean payment over limit": 0.1,
            "months with a bill unpaid": 1,
            "log of limit": math.log(1001),
        }
    )


def test_a_young_account_is_judged_on_the_months_that_it_has():
    features = one_account(100, [1, 0, *[NAN] * 4], [50, 30, *[NAN] * 4], [15, 5, *[NAN] * 4])
    assert features["late months"] == 1
    assert features["use of limit, mean"] == pytest.approx(0.4)
    assert features["share of bill paid, mean"] == 0.5
    assert math.isnan(features["growth in use of limit"])


def test_unknown_statements_never_read_as_a_clean_record():
    assert np.isnan(list(one_account(NAN, *[[NAN] * 6] * 3).values())).all()
    assert math.isnan(one_account(0, [0] * 6, [10] * 6, [5] * 6)["use of limit, mean"])


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 1)), min_size=1, max_size=5))
def test_tied_accounts_catch_the_mean_over_every_order(rows):
    orders = [sorted(each, key=lambda row: -row[0]) for each in itertools.permutations(rows)]
    expected = np.mean([np.cumsum([0] + [label for _, label in order]) for order in orders], axis=0)
    assert defaults_caught(*np.array(rows).T) == pytest.approx(expected)


def test_ks_equals_scipys_with_ties():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=500)
    scores = np.round(random.normal(labels))
    expected = ks_2samp(scores[labels == 1], scores[labels == 0]).statistic
    assert kolmogorov_smirnov(defaults_caught(scores, labels)) == pytest.approx(expected)


def test_auc_intervals_cover_the_true_value_95_times_in_100():
    random, labels = np.random.default_rng(0), np.repeat([1, 0], [100, 300])
    # A shift of d between two unit normals has an AUC of Φ(d / √2).
    strong, weak = (0.5 + math.erf(shift / 2) / 2 for shift in (1, 0.5))
    covered = []
    for _ in range(1000):
        noise = random.normal(size=400)
        scores, rival = labels + noise, labels / 2 + 0.8 * noise + 0.6 * random.normal(size=400)
        alone, lead = auc_interval(scores, labels), auc_interval(scores, labels, minus=rival)
        covered.append((alone.low < strong < alone.high, lead.low < strong - weak < lead.high))
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.025)


def test_the_random_split_is_stratified_65_15_20():
    labels = np.repeat([1, 0], [200, 800])
    split = stratified_split(labels, np.arange(1000), seed=1)
    parts = (split.training, split.calibration, split.holdout)
    assert [(len(rows), labels[rows].sum()) for rows in parts] == [(650, 130), (150, 30), (200, 40)]
    assert sorted(np.concatenate(parts)) == list(range(1000))


def test_an_account_with_many_rows_is_in_one_part():
    accounts = np.tile(np.arange(200), 6)
    split = stratified_split(np.random.default_rng(0).random(1200) < 0.1, accounts, seed=1)
    assert sum(len(set(accounts[rows])) for rows in vars(split).values()) == 200


@given(st.lists(st.integers(0, 12), min_size=3).filter(lambda times: len(set(times)) >= 3))
def test_the_out_of_time_split_never_looks_ahead(times):
    training, calibration, holdout = (
        np.array(times)[rows] for rows in vars(out_of_time_split(np.array(times))).values()
    )
    assert training.max() < calibration.min() <= calibration.max() < holdout.min()
    assert len(training) + len(calibration) + len(holdout) == len(times)


def test_the_audit_equals_a_worked_example_and_ignores_a_small_group():
    # Group, label, priority and the number of such accounts.
    cells = [(0, 1, 1, 30), (0, 1, 0, 10), (0, 0, 1, 6), (0, 0, 0, 54)]
    cells += [(1, 1, 1, 10), (1, 1, 0, 30), (1, 0, 1, 8), (1, 0, 0, 152), (2, 1, 1, 99)]
    groups, labels, priority = np.repeat(np.array(cells)[:, :3], [cell[3] for cell in cells], axis=0).T
    shap = np.column_stack([labels * (2.0 - groups), np.ones(len(labels))])
    result = audit(
        groups, ["a", "b", "small", "none"], labels, priority == 1, np.full(len(labels), 0.3), shap
    )
    assert [(each.group, each.counts) for each in result.slices] == [
        ("a", True),
        ("b", True),
        ("small", False),
    ]
    assert result.priority_ratio == pytest.approx(0.09 / 0.36)
    assert result.true_positive_gap == pytest.approx(0.75 - 0.25)
    assert result.false_positive_gap == pytest.approx(0.10 - 0.05)
    assert result.calibration_gap == pytest.approx(0.2)
    assert list(vars(result.proxies).values()) == ["a", "b", (2, 1), (1, 1)]
