"""Simulations in which the true default rates are known, so a broken promise can be seen exactly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from reliax.methods.cutoffs import Zones, proven_cutoff, proven_zones

DRAWS, ROWS, TARGET = 1_500, 2_000, 0.1
# The true default rate at each quantile of the score. Those that hug the target are the hardest.
TRUTHS = {
    "rising": lambda u: 0.02 + 0.3 * u**2,
    "just over the target throughout": lambda u: np.full_like(u, TARGET + 1e-6),
    "safe, then just over, just under, then bad": lambda u: np.select(
        [u < 0.2, u < 0.5, u < 0.8], [0.01, TARGET + 1e-6, TARGET - 1e-6], 0.4
    ),
    "not monotone": lambda u: 0.1 + 0.09 * np.sin(9 * u + 4),
}
SCORES = {"continuous": 20_000, "20 tied grades": 20, "7 tied grades": 7}


def draws(truth, levels):
    """A book of equally likely scores, each with its true rate; and calibration samples from it."""
    grid = (np.arange(levels) + 0.5) / levels
    rates, random = truth(grid), np.random.default_rng(0)
    for _ in range(DRAWS):
        rows = random.integers(levels, size=ROWS)
        yield grid, rates, grid[rows], (random.random(ROWS) < rates[rows]).astype(np.int8)


def assert_at_most_one_in_twenty(failures):
    # The hardest cases come close to 5%, so the simulation's own noise needs room.
    assert sum(failures) <= stats.binom.ppf(0.999, DRAWS, 0.05)


@pytest.mark.parametrize("levels", SCORES.values(), ids=SCORES)
@pytest.mark.parametrize("truth", TRUTHS.values(), ids=TRUTHS)
def test_a_proven_cutoff_approves_above_its_target_in_at_most_5_percent_of_draws(truth, levels):
    assert_at_most_one_in_twenty(cutoff_failures(truth, levels))


@pytest.mark.parametrize("levels", SCORES.values(), ids=SCORES)
@pytest.mark.parametrize("truth", TRUTHS.values(), ids=TRUTHS)
def test_any_proven_slice_is_on_the_wrong_side_in_at_most_5_percent_of_draws(truth, levels):
    assert_at_most_one_in_twenty(zone_failures(truth, levels))


def cutoff_failures(truth, levels):
    for grid, rates, scores, labels in draws(truth, levels):
        cut = proven_cutoff(scores, labels, TARGET).approve_up_to
        yield cut is not None and rates[grid <= cut].mean() > TARGET


def zone_failures(truth, levels):
    for grid, rates, scores, labels in draws(truth, levels):
        zones = proven_zones(scores, labels, TARGET)
        ends = np.unique(np.sort(scores)[ROWS // 20 - 1 :: ROWS // 20])
        slices = np.searchsorted(ends[:-1], grid)
        of_slice = (np.bincount(slices, rates) / np.bincount(slices))[slices]
        approved, declined = grid <= (zones.approve_up_to or -1), grid > (zones.decline_above or 2)
        yield (of_slice[approved] >= TARGET).any() or (of_slice[declined] <= TARGET).any()


def test_the_rules_prove_most_of_what_is_true():
    grid, rates, scores, labels = next(draws(TRUTHS["rising"], 20_000))
    loosest_true = grid[np.cumsum(rates) / np.arange(1, len(grid) + 1) <= TARGET].max()
    assert proven_cutoff(scores, labels, TARGET).approve_up_to > 0.75 * loosest_true
    zones = proven_zones(scores, labels, TARGET, slices=10)
    assert zones.approve_up_to > 0.05 and zones.decline_above < 0.85


@st.composite
def samples(draw):
    random, rows = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(1, 600))
    scores = random.random(rows).round(draw(st.sampled_from([0, 1, 6])))
    return scores, (random.random(rows) < scores ** draw(st.sampled_from([1, 4]))).astype(np.int8)


def p_value(labels, rate, side):
    return stats.binomtest(int(labels.sum()), len(labels), rate, side).pvalue


@given(samples(), st.sampled_from([0.02, 0.1, 0.4]))
def test_the_cutoff_is_the_last_to_pass_an_exact_binomial_test_before_the_first_failure(sample, rate):
    (scores, labels), expected = sample, None
    for share in np.linspace(0.005, 0.995, 41):
        cut = np.sort(scores)[int(np.ceil(share * len(scores))) - 1]
        approved = labels[scores <= cut]
        if len(approved) < 0.05 * len(scores) or (1 - rate) ** len(approved) > 0.05:
            continue
        if p_value(approved, rate, "less") > 0.05:
            break
        expected = cut
    assert proven_cutoff(scores, labels, rate) == Zones(expected)


@given(samples(), st.sampled_from([0.1, 0.4]))
def test_zones_never_overlap_and_each_passes_as_a_whole(sample, rate):
    scores, labels = sample
    zones = proven_zones(scores, labels, rate, slices=5)
    approved = scores <= (-1 if zones.approve_up_to is None else zones.approve_up_to)
    declined = scores > (2 if zones.decline_above is None else zones.decline_above)
    assert not (approved & declined).any()
    assert zones.approve_up_to is None or p_value(labels[approved], rate, "less") <= 0.025
    assert zones.decline_above is None or p_value(labels[declined], rate, "greater") <= 0.025


if __name__ == "__main__":
    # The table in docs/policy.md.
    for name, truth in TRUTHS.items():
        failed = [
            " / ".join(f"{sum(rule(truth, levels)) / DRAWS:.1%}" for rule in (cutoff_failures, zone_failures))
            for levels in SCORES.values()
        ]
        print(name, *failed, sep=" | ")
