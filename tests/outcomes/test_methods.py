import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from benchmarks import outcomes_study as study
from reliax.methods import breach, metrics
from reliax.methods.conformal import allowed_misses
from reliax.methods.counts import Counts
from reliax.methods.tallies import COUNTS, LabelledSets, count_classes

cohorts = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 60)), min_size=1, max_size=8)


def strength(events, trials, limit=0.1):
    counts = np.array(events)[:, None], np.array(trials)[:, None]
    return breach.weigh(*counts, np.array([limit]), np.array([0.05]), 90).strength[0]


def test_jeffreys_matches_the_published_example():
    assert metrics.jeffreys(30, 1_000, 0.02) == pytest.approx(0.01624, abs=5e-6)


@given(cohorts)
def test_the_evidence_is_the_best_days_average_of_binomial_likelihood_ratios(days):
    events, trials = np.array([(hits, hits + others) for hits, others in days]).T
    raised = [0.1 * odds / (0.9 + 0.1 * odds) for odds in (1.1, 1.3, 1.7, 3)]
    ratios = [stats.binom.pmf(events, trials, rate) / stats.binom.pmf(events, trials, 0.1) for rate in raised]
    wealth = max(
        sum(np.prod(ratio[start : end + 1]) for ratio in ratios for start in range(end + 1))
        for end in range(len(days))
    )
    assert strength(events, trials) == pytest.approx(np.log10(wealth / 4 / 820 * 0.025))


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1), st.booleans()), min_size=1, max_size=40),
    st.booleans(),
)
def test_missing_and_early_labels_never_add_to_the_evidence_against_a_class(rows, final):
    sets, labels, known = np.array(rows).T
    everyone = np.ones(len(rows), bool)
    # At an early horizon, a loan that is not bad yet has the label 0.
    reported = np.where(known, labels, -1 if final else 0)
    found = []
    for loans in (
        LabelledSets(sets, sets * 0, everyone, everyone, *seen)
        for seen in ((reported, final), (labels, True))
    ):
        counts = count_classes(loans, loans.marks())
        found.append(
            [strength([row[COUNTS.index("missed")]], [row[COUNTS.index("tested")]]) for row in counts]
        )
    assert np.all(np.array(found[0]) <= np.array(found[1]) + 1e-9)


def test_the_limit_is_the_upper_end_of_the_beta_law_of_conformal_coverage():
    misses = np.array([allowed_misses(1_000, 0.95)])
    [limit] = breach.rate_limits(misses, np.array([1_000]), np.array([0.05]), breach.share_risk(1))
    assert limit == pytest.approx(1 - stats.beta.ppf(0.025, 951, 50))


@given(st.integers(1, 500))
def test_the_risks_of_all_tests_add_up_to_the_stated_one(tests):
    assert breach.share_risk(tests).sum() == pytest.approx(0.05)


def test_gini_of_graded_scores_is_exact_and_its_variance_matches_repeated_samples():
    random, grades = np.random.default_rng(0), np.linspace(0.02, 0.6, 20)
    found = []
    for _ in range(500):
        scores = random.choice(grades, 400)
        labels = (random.random(400) < scores).astype(int)
        found.append(Counts.of(scores, labels).gini)
    assert found[-1].value == pytest.approx(2 * roc_auc_score(labels, scores) - 1)
    assert np.mean([gini.variance for gini in found]) == pytest.approx(
        np.var([a.value for a in found]), rel=0.2
    )


@pytest.mark.parametrize(
    "setting",
    [
        study.Setting(calibration_rows=250, daily=50_000),
        study.Setting(booked_only=True, bad_first=True, wrong_labels=0.01),
        study.Setting(grades=20),
        study.Setting(groups=5),
        study.Setting(rule="cutoff"),
    ],
)
def test_few_stable_books_get_a_false_breach_in_a_year(setting):
    ours, plain = study.false_breaches(setting, books=200, seed=0)
    assert ours <= 0.05
    assert plain > 0.15


@pytest.mark.parametrize("run", [{"early": True}, {}, {"quiet_days": 365}])
def test_doubled_odds_are_proven_within_two_weeks(run):
    assert np.mean(study.delays(study.Setting(), books=60, seed=0, **run) < 14) >= 0.9
