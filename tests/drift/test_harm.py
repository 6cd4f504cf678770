"""The bets on harm: that they are fair, and that they catch what they are for."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import drift_incidents
from reliax.methods import drift, harm, misses
from reliax.methods.diagnosis import DecisionSample, diagnose
from reliax.methods.input_check import Inputs


def related(random, rows):
    """Three fields with a common factor, and one that the score ignores."""
    amounts = random.normal(size=(rows, 4)) + random.normal(size=(rows, 1)) * [1, 1, 1, 0]
    scores = 1 / (1 + np.exp(2 - amounts[:, :3].sum(axis=1) / 3))
    return Inputs(amounts, np.zeros((rows, 4), np.int32)), scores, random.integers(0, 3, rows)


@pytest.fixture(scope="module")
def test():
    return drift.fit_drift_reference(*related(np.random.default_rng(0), 4_000))


def test_counts_add_up_whatever_the_order_and_the_chunks(test):
    inputs, scores, streams = related(np.random.default_rng(1), 500)
    usual = misses.MissReference(scores / 4, streams, 0.05)

    def count(rows):
        missed = usual.count(scores[rows] / 4, streams[rows])
        return test.count(inputs.take(rows), scores[rows], streams[rows], missed)

    pieces = np.split(np.random.default_rng(2).permutation(500), [1, 130])
    assert np.array_equal(sum(map(count, pieces)), count(np.arange(500)))
    assert count(pieces[0]).min() >= 0


def test_a_bet_on_a_collapse_is_fair_at_the_edge_of_what_is_allowed():
    """Over every way that three decisions can fall into the ten buckets. Twice the odds of 2/3 is 0.8."""
    bets = harm.Collapses(np.zeros(1), np.zeros(1), np.zeros(0), np.full((1, 1, 10), 2 / 3))
    for bucket, bet in ((0, 0), (1, 1), (5, 2)):
        shares = np.where(np.arange(10) == bucket, 0.8, 0.2 / 9)
        mean = sum(
            shares[list(path)].prod()
            * np.exp(bets.log_gains(np.bincount(path, minlength=10)[None], 2)[0, bet])
            for path in itertools.product(range(10), repeat=3)
        )
        assert mean == pytest.approx([1, 1, 1]) if bet < 2 else (mean <= 1).all()


@pytest.mark.parametrize("high", [0.1, 0.3, 1.0])
def test_a_bet_on_misses_never_gains_on_average_at_the_edge_of_what_is_allowed(high):
    """Each decision's chance of a miss is 0 or `high`, with a mean of 5% and the margin of one point."""
    usual, rows, mean = (
        misses.MissReference(np.full(10_000, 0.05), np.zeros(10_000, int), 0.05),
        30,
        np.zeros((2, 3)),
    )
    for risky in range(rows + 1):
        counts = usual.count(high * (np.arange(rows) < risky), np.zeros(rows, int))
        found = misses.Misses(counts, np.array([rows]), 2)
        mean[0] += stats.binom.pmf(risky, rows, 0.06 / high) * np.exp(found.alarm_gains()[0, 0])
        # The milder bet allows half of the margin.
        mean[1] += stats.binom.pmf(risky, rows, 0.055 / high) * np.exp(found.loss_gains()[0, 0])
    assert (mean[:, 0] > 0.8).all() and (mean <= 1).all()


def test_the_relations_bounds_lie_under_their_true_strength_and_not_far(test):
    inputs, _, streams = related(np.random.default_rng(3), 200_000)
    sizes, rows, *_ = test.relations.moments(test.relations.count(inputs, streams, 3))
    true = sizes @ np.arange(-3, 4) / rows
    assert test.matters.tolist() == [True, True, True, False]
    assert (test.relations.bound < true).all() and (test.relations.bound > true / 2).all()


@pytest.fixture(scope="module")
def results():
    return list(drift_incidents.run_reliax(drift_incidents.simulated(50_000), streams=1, seed=0))


def test_faults_alarm_in_time_and_harmless_changes_do_not(results):
    assert [row["incident"] for row in results if not row["on target"]] == []


def test_an_alarm_stops_a_segment_only_where_the_rest_is_unchanged(results):
    assert {row["stops the right part"] for row in results if row["ALARM"]} == {True}


def test_the_true_cause_comes_first_in_nine_incidents_of_ten(results):
    assert np.mean([row["cause first"] for row in results]) >= 0.9


COLUMNS = {
    "normal": lambda random, rows: random.normal(size=rows),
    "constant": lambda random, rows: np.full(rows, 7.0),
    "empty": lambda random, rows: np.full(rows, np.nan),
    "rare flag": lambda random, rows: (random.random(rows) < 0.01).astype(float),
    "huge": lambda random, rows: random.choice([-1e300, 0, 1e-300, 1e300], rows),
    "half blank": lambda random, rows: np.where(random.random(rows) < 0.5, np.nan, random.poisson(1, rows)),
}
SCORES = {
    "smooth": lambda random, rows: random.random(rows),
    "constant": lambda random, rows: np.full(rows, 0.1),
    "certain": lambda random, rows: random.integers(0, 2, rows).astype(float),
}


@pytest.mark.filterwarnings("error")
@given(
    st.lists(st.tuples(*[st.sampled_from(list(COLUMNS))] * 2), max_size=4),
    st.sampled_from(list(SCORES)),
    st.sampled_from([12, 40, 600]),
    st.sampled_from([1, 30, 300]),
    st.sampled_from([1, 3, 500]),
)
def test_any_fields_give_finite_evidence_and_a_diagnosis(fields, scores, past, live, categories):
    random = np.random.default_rng(0)

    def sample(side, rows):
        amounts = np.reshape([COLUMNS[kinds[side]](random, rows) for kinds in fields], (-1, rows)).T
        codes = np.column_stack([np.isnan(amounts), random.integers(0, categories, rows)]).astype(np.int32)
        return DecisionSample(Inputs(amounts, codes), SCORES[scores](random, rows), np.arange(rows) % 3)

    before, now = sample(0, past), sample(1, live)
    test = drift.fit_drift_reference(before.inputs, before.scores, before.streams)
    counts = test.count(now.inputs, now.scores, now.streams)
    state = test.advance(test.advance(test.start(), counts, 2), counts, 2)
    assert np.isfinite(test.weigh(state).alarm)
    assert np.isfinite(test.locate_change(counts[None], 2).share)
    assert all(np.isfinite(change.weight) for change in diagnose(before, now).fields)
