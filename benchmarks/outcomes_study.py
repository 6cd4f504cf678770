"""How often the outcome check cries wolf, and how soon it proves a real breach.

    python benchmarks/outcomes_study.py [--books 500]

Each book draws its own calibration rows and fits the product's thresholds and zones on them. Its daily
counts are drawn from the true rates that those give, and weighed by the product's test after each day.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtrc, expit, ndtri

from reliax.methods import breach
from reliax.methods.cells import quantile_edges
from reliax.methods.conformal import allowed_misses, fit_thresholds
from reliax.methods.cutoffs import proven_cutoff, proven_zones

COVERAGE, HORIZON, YEAR = 0.95, 90, 365
CUTOFF_RATE, BREAK_EVEN, BOOKED_BELOW = 0.08, 600 / 5_600, 0.3
LATE_DAYS = 14  # until a late label comes, or a wrong one is restated
BAD_BY_30_DAYS = 1 / 3
WATCHED_DAYS = 60
# Equally likely applicants, whose scores are their true probabilities. 17% default.
TRUE_RATES = expit(-2 + 1.25 * ndtri((np.arange(4_000) + 0.5) / 4_000))


@dataclass(frozen=True)
class Setting:
    calibration_rows: int = 5_000
    daily: int = 500
    booked_only: bool = False  # the calibration has everyone's labels, and the feed only the booked
    bad_first: bool = False
    wrong_labels: float = 0.0
    unannounced: bool = False  # no label was restated before the first cohort came due
    grades: int = 0
    groups: int = 0
    rule: str = "set"


@dataclass(frozen=True)
class Rate:
    """One tested rate of one book. Each array is over `TRUE_RATES`."""

    share: np.ndarray  # the chance that such an applicant is tested
    if_bad: np.ndarray  # the chance of an event, if the loan goes bad
    if_good: np.ndarray
    events: int  # among the like calibration rows
    rows: int
    promised: float


STABLE = {
    "Every label on time": Setting(),
    "The same, 250 calibration rows": Setting(calibration_rows=250),
    "The same, 1,000 rows and 50,000 decisions a day": Setting(calibration_rows=1_000, daily=50_000),
    "Only booked loans get outcomes": Setting(booked_only=True),
    "The same, 50,000 a day": Setting(booked_only=True, daily=50_000),
    "Good labels come 14 days after bad ones": Setting(bad_first=True),
    "1% of labels are wrong, and restated after 14 days": Setting(wrong_labels=0.01),
    "3% of labels are": Setting(wrong_labels=0.03),
    "3% are, at 50,000 a day": Setting(wrong_labels=0.03, daily=50_000),
    "1% are, with no restatement before": Setting(wrong_labels=0.01, unannounced=True),
    "3% are, with no restatement before": Setting(wrong_labels=0.03, unannounced=True),
    "Booked only, bad first and 1% restated": Setting(booked_only=True, bad_first=True, wrong_labels=0.01),
    "Scores tied in 20 grades": Setting(grades=20),
    "A threshold for each of 10 groups": Setting(groups=10),
    "The `cutoff` rule": Setting(rule="cutoff"),
    "The `zones` rule": Setting(rule="zones"),
}
DOUBLED = {
    "1,000 calibration rows": Setting(calibration_rows=1_000),
    "2,000": Setting(calibration_rows=2_000),
    "5,000": Setting(),
    "5,000, booked loans only": Setting(booked_only=True),
    "5,000, 1% of labels restated": Setting(wrong_labels=0.01),
    "5,000, `zones` rule": Setting(rule="zones"),
}


def draw_rates(setting: Setting, random: np.random.Generator, early: bool = False) -> list[Rate]:
    """A book's promises; or, with `early`, what its calibration rows lead one to expect at 30 days."""
    scores = TRUE_RATES
    if setting.grades:
        grades = TRUE_RATES.reshape(setting.grades, -1)
        scores = np.repeat(grades.mean(axis=1), grades.shape[1])
    drawn = random.integers(len(scores), size=setting.calibration_rows)
    labels = (random.random(len(drawn)) < TRUE_RATES[drawn]).astype(np.int8)
    booked = scores < BOOKED_BELOW if setting.booked_only else np.ones(len(scores), bool)
    always, never, everyone = np.ones(len(scores)), np.zeros(len(scores)), np.ones(len(drawn), bool)

    def rate(among, if_bad, if_good, promised, rows=everyone) -> Rate:
        like = (among & booked)[drawn] & rows
        events = random.random(len(drawn)) < np.where(labels, if_bad[drawn], if_good[drawn])
        share = (among & booked) * (1 if rows is everyone else 1 / setting.groups)
        return Rate(share, if_bad, if_good, int(events[like].sum()), int(like.sum()), promised)

    def misses(rows) -> Rate:
        sets = fit_thresholds(scores[drawn][rows], labels[rows], COVERAGE).sets(scores)
        return rate(booked, 1.0 * (sets & 2 == 0), 1.0 * (sets & 1 == 0), 1 - COVERAGE, rows)

    if early:
        outside = misses(everyone).if_bad
        return [rate(booked, BAD_BY_30_DAYS * if_bad, never, 0.0) for if_bad in (always, outside)]
    rates = [misses(everyone)]
    if setting.groups:
        group = random.integers(setting.groups, size=len(drawn))
        rates = [misses(group == code) for code in range(setting.groups)]
        pooled = (np.mean([getattr(each, name) for each in rates], axis=0) for name in ("if_bad", "if_good"))
        rates.insert(0, Rate(1.0 * booked, *pooled, sum(r.events for r in rates), len(drawn), 1 - COVERAGE))
    rates = [replace(r, events=max(r.events, allowed_misses(r.rows, COVERAGE))) for r in rates]
    for among, approves, ceiling in _zones(setting.rule, scores, scores[drawn], labels):
        rates.append(
            rate(among, always, never, ceiling) if approves else rate(among, never, always, 1 - ceiling)
        )
    return rates


def _zones(rule, scores, calibrated, labels) -> Iterator[tuple[np.ndarray, bool, float]]:
    if rule == "cutoff" and (edge := proven_cutoff(calibrated, labels, CUTOFF_RATE).approve_up_to):
        yield scores <= edge, True, CUTOFF_RATE
    if rule == "zones":
        zones = proven_zones(calibrated, labels, BREAK_EVEN)
        slices = np.searchsorted(quantile_edges(calibrated, 20), scores)
        sides = (scores <= (zones.approve_up_to or -1), True), (scores > (zones.decline_above or 2), False)
        for inside, approves in sides:
            for among in [inside] * int(inside.any()) + [slices == n for n in np.unique(slices[inside])]:
                yield among, approves, BREAK_EVEN


def draw_counts(
    setting: Setting, rates: list[Rate], days: int, odds: float, random: np.random.Generator
) -> np.ndarray:
    """(3, days, rates): the trials, the events as first reported, and the events in the end."""
    bad = odds * TRUE_RATES / (1 + (odds - 1) * TRUE_RATES)
    wrong, good_labels = setting.wrong_labels, 0 if setting.bad_first else 1
    counts = []
    for rate in rates:
        # The chance of an event in the end, and then of one at first with and without that.
        final = bad * rate.if_bad + (1 - bad) * rate.if_good
        first_if_bad = (1 - wrong) * rate.if_bad + wrong * good_labels * rate.if_good
        first_if_good = (1 - wrong) * good_labels * rate.if_good + wrong * rate.if_bad
        both = bad * rate.if_bad * first_if_bad + (1 - bad) * rate.if_good * first_if_good
        first = bad * first_if_bad + (1 - bad) * first_if_good
        cells = [rate.share @ chance / len(bad) for chance in (both, first - both, final - both)]
        cells = np.maximum([*cells, rate.share.mean() - sum(cells), 1 - rate.share.mean()], 0)
        drawn = random.multinomial(setting.daily, cells / cells.sum(), days).T
        settled = drawn[0] + drawn[2]
        unsure = setting.bad_first or wrong
        counts.append([drawn[:4].sum(axis=0), drawn[0] + drawn[1] if unsure else settled, settled])
    return np.moveaxis(counts, 0, -1)


def first_proof(
    setting: Setting, rates: list[Rate], counts: np.ndarray, random: np.random.Generator, start: int = 0
) -> float:
    """How many days after cohort `start` came due a check first has proof; infinite if none has."""
    events, rows, promised = np.array([(rate.events, rate.rows, rate.promised) for rate in rates]).T
    risks = breach.share_risk(len(rates))
    limits = breach.rate_limits(events, rows, promised, risks)
    trials, first, final = counts
    # No day's check sees more events than this, so most books need no replay day by day.
    if not breach.weigh(np.maximum(first, final), trials, limits, risks, HORIZON).proven.any():
        return np.inf
    # The feed's habit is known from 60 days of earlier labels, unless only the last horizon's are restated.
    labels = 60 * trials[0, 0] + 1
    habit = breach.Restating(
        random.binomial(labels, setting.wrong_labels * (1 - TRUE_RATES.mean())) / labels, LATE_DAYS
    )
    for today in range(start, len(trials)):
        days = np.arange(max(today + 1 - breach.WINDOW_DAYS, 0), today + 1)
        seen = np.where((days > today - LATE_DAYS)[:, None], first[days], final[days])
        known = breach.Restating() if setting.unannounced and today < LATE_DAYS else habit
        if breach.weigh(seen, trials[days], known.widen(limits, today - days), risks, HORIZON).proven.any():
            return today - start
    return np.inf


def false_breaches(setting: Setting, books: int, seed: int, early: bool = False) -> tuple[float, float]:
    """The share of stable books with a breach in a year: by the product's test, and by a plain one.

    The plain one tests the misses so far against the target every day, with a binomial tail at 5%.
    """
    random, ours, plain = np.random.default_rng(seed), 0, 0
    for _ in range(books):
        rates = draw_rates(setting, random, early)
        counts = draw_counts(setting, rates, YEAR, 1.0, random)
        ours += np.isfinite(first_proof(setting, rates, counts, random))
        trials, _, misses = counts[:, :, 0].cumsum(axis=1)
        plain += (bdtrc(misses - 1, trials, 1 - COVERAGE) < 0.05).any()
    return ours / books, plain / books


def delays(setting: Setting, books: int, seed: int, quiet_days: int = 0, early: bool = False) -> np.ndarray:
    """For each book whose odds double: the days from its first such cohort coming due to proof."""
    random, found = np.random.default_rng(seed), []
    for _ in range(books):
        rates = draw_rates(setting, random, early)
        spells = (quiet_days, 1.0), (WATCHED_DAYS, 2.0)
        counts = np.concatenate([draw_counts(setting, rates, *spell, random) for spell in spells], axis=1)
        found.append(first_proof(setting, rates, counts, random, quiet_days))
    return np.array(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--books", type=int, default=500)
    books = parser.parse_args().books
    print("| Stable book | False breach in a year | Daily binomial test |\n|---|---|---|")
    for seed, (name, setting) in enumerate(STABLE.items()):
        print("| {} | {:.1%} | {:.0%} |".format(name, *false_breaches(setting, books, seed)), flush=True)
    print(f"\nFalse warnings at 30 days: {false_breaches(Setting(), books, 0, early=True)[0]:.1%}")
    print("\n| Odds double | Warning at 30 days | Breach at 90 days | Breach after a quiet year |")
    print("|---|---|---|---|")
    for seed, (name, setting) in enumerate(DOUBLED.items()):
        runs = ({"early": True}, {}, {"quiet_days": YEAR})
        found = (delays(setting, books // 2, seed, **run) for run in runs)
        cells = (f"{np.mean(days < 14):.1%}, {np.median(days):g} days" for days in found)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
