"""The statistics of the model's health, against scikit-learn, SciPy and brute force."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.health_books import NEVER, VARYING_TIMING, arrears_of, draw_loans, factors_of
from reliax.methods import discrimination, forecast
from reliax.methods.colours import lost_half_its_gini, rate
from reliax.methods.counts import Counts
from reliax.methods.metrics import METRIC, METRICS, Limits, Measurement

TIED_LOANS = st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=4, max_size=60).filter(
    lambda loans: 1 < sum(bad for _, bad in loans) < len(loans) - 1
)


def counts(scores, labels, **columns):
    order = np.argsort(scores)
    columns |= {"score": scores, "label": labels}
    return Counts(
        {name: np.asarray(column)[order] for name, column in columns.items()}, np.arange(len(order)), 30
    )


def book(random, size, centre=-3.5):
    scores = 1 / (1 + np.exp(-random.normal(centre, 1.1, size)))
    return scores, (random.random(size) < scores).astype(int)


@given(TIED_LOANS)
def test_gini_and_ks_are_exact_with_ties(loans):
    scores, labels = np.array(loans).T
    found = counts(scores / 10, labels)
    assert found.gini.value == pytest.approx(2 * roc_auc_score(labels, scores) - 1)
    assert found.ks.value == pytest.approx(stats.ks_2samp(scores[labels == 1], scores[labels == 0]).statistic)


@given(TIED_LOANS, st.randoms())
def test_the_paired_difference_is_delongs_from_every_pair(loans, random):
    first, labels = np.array(loans).T
    second = np.array(random.sample(first.tolist(), len(first)))
    wins = [
        np.sign(np.subtract.outer(scores[labels == 1], scores[labels == 0])) for scores in (first, second)
    ]
    gaps = wins[1] - wins[0]
    found = discrimination.gini_difference(first, second, labels)
    assert found.value == pytest.approx(gaps.mean())
    assert found.variance == pytest.approx(
        sum(gaps.mean(axis).var(ddof=1) / gaps.shape[1 - axis] for axis in (0, 1))
    )


@given(TIED_LOANS)
def test_the_inferred_cutoff_contradicts_the_fewest_decisions(loans):
    scores, approved = np.array(sorted(loans)).T
    best = discrimination.best_cutoff(scores, approved == 1)
    assert ((scores <= best) != approved).sum() == min(
        ((scores <= cut) != approved).sum() for cut in range(10)
    )


def test_the_odds_curve_is_a_logistic_regression():
    scores, labels = book(np.random.default_rng(0), 5_000)
    model = LogisticRegression(C=1e6, tol=1e-8).fit(discrimination.log_odds(scores)[:, None], labels)
    curve = discrimination.fit_odds_curve(scores, labels)
    assert (curve.intercept, curve.slope) == pytest.approx((model.intercept_[0], model.coef_[0, 0]), abs=1e-3)


def test_actual_to_expected_has_the_jeffreys_test_and_interval():
    found = METRIC["actual_to_expected"].measure(counts(np.full(1_000, 0.02), np.arange(1_000) < 30), None)
    posterior = stats.beta(30.5, 970.5)
    assert (found.value, found.p_value) == pytest.approx((1.5, posterior.cdf(0.02)))
    assert (found.low, found.high) == pytest.approx(posterior.ppf([0.025, 0.975]) / 0.02)


@pytest.mark.parametrize(
    "name", ["gini", "default_rate_by_amount", "mean_score", "concentration", "score_psi"]
)
def test_an_interval_holds_the_true_value_about_19_times_in_20(name):
    random = np.random.default_rng(0)

    def sample(size, centre):
        scores, labels = book(random, size, centre)
        bands = np.searchsorted([0.01, 0.02, 0.04, 0.08], scores)
        return counts(scores, labels, band=bands, exposure=random.lognormal(8, 0.6, size))

    def measure(size):
        return METRIC[name].measure(sample(size, -3), sample(size, -3.5))

    truth = measure(400_000).value
    assert np.mean([found.low <= truth <= found.high for found in map(measure, [2_000] * 300)]) > 0.9


@pytest.mark.parametrize(
    ("value", "margin", "p_value", "enough", "colour"),
    [
        (1.1, 0.05, 1e-9, True, "green"),  # proof without size
        (1.1, 0.5, 0.4, False, "unknown"),
        (1.6, 0.7, 0.02, True, "unknown"),  # size without proof
        (1.35, 0.1, 1e-9, True, "amber"),
        (1.6, 0.4, 1e-6, True, "amber"),  # its interval reaches below amber
        (1.6, 0.2, 1e-9, True, "red"),
    ],
)
def test_a_colour_needs_both_size_and_proof(value, margin, p_value, enough, colour):
    metric, found = (
        METRIC["actual_to_expected"],
        Measurement(value, value - margin, value + margin, enough, 1, p_value),
    )
    assert rate(metric, metric.limits, found, metric.risk).colour == colour


def test_a_lenders_threshold_colours_a_model_that_was_always_past_it():
    as_ever = Measurement(0.3, 0.29, 0.31, True, reference=0.3, p_value=0.5)
    assert rate(METRIC["gini"], Limits(0.35, 0.25), as_ever, 5e-5).colour == "amber"


def test_shuffled_labels_prove_a_failure_and_a_narrower_population_does_not():
    random = np.random.default_rng(0)
    calibration = counts(*book(random, 10_000))
    scores, labels = book(random, 4_000)
    assert lost_half_its_gini(counts(scores, random.permutation(labels)), calibration)
    assert not lost_half_its_gini(counts(scores, labels), calibration)
    scores, labels = book(random, 100_000)
    narrow = (scores > 0.03) & (scores < 0.05)
    assert counts(scores[narrow], labels[narrow]).gini.value < calibration.gini.value / 2
    assert not lost_half_its_gini(counts(scores[narrow], labels[narrow]), calibration)


def outlooks(change, books, timing=0.0, cures_follow=True):
    """Six months after the change: each book's outlook for its 18 vintages, and their final default rates."""
    random = np.random.default_rng(0)
    for _ in range(books):
        usual = forecast.fit_seasoning(
            arrears_of(draw_loans(random, np.ones((5, 13)), timing=timing), 99), 13
        )
        loans = draw_loans(random, factors_of(change, 12, 6), timing=timing)
        if not cures_follow:
            cured = (loans.vintage >= 12) & (loans.bad == NEVER) & (random.random(len(loans.bad)) < 0.5)
            loans.late[cured] = NEVER
        yield (
            forecast.look_ahead(usual, arrears_of(loans, 17), 18),
            np.bincount(loans.vintage, loans.bad != NEVER) / 2_000,
        )


@pytest.mark.parametrize(
    ("change", "cures_follow", "error"),
    [("new loans double", True, 0.12), ("new loans double", False, 0.3), ("all loans double", True, 0.08)],
)
def test_the_forecast_follows_a_doubling_that_the_scores_miss(change, cures_follow, error):
    young, errors = np.arange(12, 18), []
    for outlook, final in outlooks(change, 12, cures_follow=cures_follow):
        found = outlook.of(young)
        assert found.reference < 0.65 * final[young].mean()
        errors.append(abs(found.rate / final[young].mean() - 1))
    assert np.mean(errors) < error


def test_the_forecasts_interval_holds_when_timing_varies():
    held = [
        found.low <= final[vintage] <= found.high
        for outlook, final in outlooks("stable", 25, VARYING_TIMING)
        for vintage in range(6, 18)
        for found in [outlook.of(np.array([vintage]))]
    ]
    assert np.mean(held) > 0.85


def test_the_bounds_on_a_change_in_repayment_hold_it():
    random, held = np.random.default_rng(0), []
    for _ in range(40):
        usual = forecast.fit_seasoning(arrears_of(draw_loans(random, np.ones((5, 13))), 99), 13)
        found = forecast.repayment_change(usual, arrears_of(draw_loans(random, np.ones((6, 13))), 5))
        held.append((found.low <= 1 <= found.high, found.high))
    assert np.mean(held, axis=0)[0] >= 0.85
    assert np.mean(held, axis=0)[1] < 1.7


def test_the_list_of_metrics_loads_no_numerical_library():
    assert len(METRIC) == len(METRICS)
    code = "import sys, reliax.health.messages; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("name", ["default_rate_by_amount", "approval_rate", "override_rate"])
def test_a_handful_of_earlier_loans_is_no_reference(name):
    flags = np.arange(1_000) % 10 == 9
    columns = dict.fromkeys(("label", "approved", "overridden"), flags.astype(np.int8))
    columns |= {"score": np.full(1_000, 0.1), "exposure": np.ones(1_000)}
    now, few, many = (Counts(columns, np.arange(size)) for size in (1_000, 9, 500))
    assert [METRIC[name].measure(now, then).reference for then in (few, many)] == [None, pytest.approx(0.1)]


@given(st.lists(st.tuples(st.integers(0, 8), st.booleans()), min_size=2, max_size=60))
def test_joining_runs_of_repayers_changes_neither_gini_nor_ks(loans):
    scores, labels = np.array([*loans, (4, False), (5, True)]).T
    counts, goods, bads = Counts.of(scores, labels), *(np.bincount(scores, labels == side) for side in (0, 1))
    assert vars(counts.gini) == pytest.approx(vars(discrimination.gini(goods, bads)))
    assert counts.ks.value == pytest.approx(discrimination.ks(goods, bads).value)
