import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from reliax.methods import drift, psi
from reliax.methods.input_check import Inputs


def one_tail(bound, streams=1):
    reference = np.tile([round(1_000 * bound), 1_000], (streams, 1))
    tails = drift.Tails(
        np.array([1]), np.array([1]), np.array([0.5]), reference, np.full((streams, 1), bound)
    )
    return drift.DriftReference(None, tails)


def run(test, batches, tolerance=2.0):
    state = test.start()
    for counts in batches:
        state = test.advance(state, np.array(counts).reshape(len(test.tails.bound), -1), tolerance)
    return test.weigh(state)


def fitted(random, rows, segments=None):
    inputs = Inputs(random.normal(size=(rows, 2)), np.zeros((rows, 2), np.int32))
    streams = np.zeros(rows, np.intp) if segments is None else segments
    return drift.fit_drift_reference(inputs, random.random(rows), streams).tails


@pytest.mark.parametrize(("share", "evidence"), [(0.2, "watch"), (1 / 3, "alarm")])
def test_at_the_edge_of_the_null_the_evidence_has_mean_one(share, evidence):
    """Summed over every outcome of three batches. Twice the odds of 0.2 is 1/3."""
    sizes, mean = (2, 5, 3), 0
    for hits in itertools.product(*(range(size + 1) for size in sizes)):
        found = run(one_tail(0.2), zip(hits, sizes, strict=True))
        mean += stats.binom.pmf(hits, sizes, share).prod() * math.exp(getattr(found, evidence))
    assert mean == pytest.approx(1)


def test_segments_share_one_budget():
    """Every way that two batches of two decisions can fall into two segments and into the tail."""
    mean = 0
    for path in itertools.product(itertools.product((1, 2), (0, 1)), repeat=4):
        batches = np.zeros((2, 3, 2), int)
        for place, (segment, hit) in enumerate(path):
            batches[place // 2, [0, segment]] += [hit, 1]
        chance = math.prod((0.3, 0.7)[segment - 1] * (0.8, 0.2)[hit] for segment, hit in path)
        mean += chance * math.exp(run(one_tail(0.2, streams=3), batches).watch)
    assert mean == pytest.approx(1)


def test_the_bounds_spend_their_stated_risk_on_rows_outside_the_anchor():
    random = np.random.default_rng(0)
    tails = fitted(random, 2_000, random.integers(1, 4, 2_000))
    assert tails.reference[0, -1] == 1_500
    spent = stats.binom.cdf(tails.reference[:, :-1], tails.reference[:, -1:], tails.bound)
    assert 0.0017 < spent.sum() <= 0.002 * (1 + 1e-9)


def test_a_tiny_tail_that_triples_is_not_material():
    tails = fitted(np.random.default_rng(0), 50_000)
    counts = tails.reference.copy()
    counts[0, np.argmin(counts[0])] *= 3
    assert run(drift.DriftReference(None, tails), [counts] * 100).level == "OK"


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 2)), min_size=1))
def test_tail_counts_equal_brute_force_ties_included(rows):
    signal, side, cut = map(np.array, zip(*itertools.product((0, 1), (1, -1), (3.0, 1.0, 2.0)), strict=True))
    tails = drift.Tails(signal, side, cut, np.zeros((3, 13)), np.zeros((3, 12)))
    expected = [
        [
            sum(way * (row[which] - point) > 0 for row in rows if stream in (0, row[2]))
            for which, way, point in zip(signal, side, cut, strict=True)
        ]
        for stream in range(3)
    ]
    assert tails.count(*np.array(rows).T)[:, :-1].tolist() == expected


def test_watch_ends_once_the_movement_does():
    moved, quiet = [(15_000, 100_000)] * 300, [(9_000, 100_000)]
    assert run(one_tail(0.1), moved).level == "WATCH"
    assert run(one_tail(0.1), moved + quiet).level == "OK"


def test_the_change_is_placed_after_an_earlier_blip():
    batches = np.array([[[hits, 100]] for hits in (10, 35, 9, 11, 10, 8, 60, 55)])
    change = one_tail(0.1).locate_change(batches, 2.0)
    assert (change.first_batch, change.share, change.material) == (6, 0.575, True)


def test_an_empty_bin_counts_as_half_a_row():
    expected = (0.005 - 0.5) * math.log(0.005 / 0.5) + 0.5 * math.log(2)
    assert psi.psi(np.array([50, 50, 0]), np.array([0, 100, 0])) == pytest.approx(expected)


@given(st.lists(st.sampled_from([0.1, 0.2, 7.5]), min_size=1), st.lists(st.floats(allow_nan=False)))
def test_tied_edges_merge_and_counts_sum_to_the_rows(reference, current):
    edges = psi.bin_edges(np.array(reference))
    counts = psi.bin_counts(np.array(reference), edges)
    assert counts[counts > 0].tolist() == [reference.count(value) for value in sorted(set(reference))]
    assert psi.bin_counts(np.array(current), edges).sum() == len(current)


def test_one_huge_value_barely_changes_psi():
    reference, shifted = np.random.default_rng(0).normal([[0], [0.5]], size=(2, 2_000))
    edges = psi.bin_edges(reference)
    before, plain, spiked = (psi.bin_counts(v, edges) for v in (reference, shifted, np.append(shifted, 1e6)))
    assert psi.psi(before, spiked) == pytest.approx(psi.psi(before, plain), rel=0.01)


def test_a_nearly_empty_bin_is_no_finding_unless_the_likelihood_ratio_agrees():
    reference, current = np.full(10, 750), np.array([0, 2, 12, 12, 12, 12, 12, 12, 13, 13])
    found = psi.judge_stability(reference, current, comparisons=52 * 21)
    plain_limit = (1 / 7_500 + 1 / 100) * stats.chi2.isf(0.025 / 52 / 21, 9)
    assert found.psi > plain_limit
    assert stats.chi2_contingency([reference, current], lambda_="log-likelihood").pvalue > 0.05 / 52 / 21
    assert found.status == "stable"


@pytest.mark.parametrize(
    ("current", "status"),
    [
        ([5_500, 4_500], "stable"),
        ([7_000, 3_000], "moderate"),
        ([8_000, 2_000], "major"),
        ([42, 18], "stable"),
    ],
)
def test_a_finding_needs_both_size_and_proof(current, status):
    assert psi.judge_stability(np.array([5_000, 5_000]), np.array(current), 520).status == status
