"""False alarms and delays of the drift test and of PSI, beside the published test, MAPIE and crepes.

    python -m benchmarks.drift_study "$RELIAX_DATA_DIR/taiwan.csv" [--part PART] [--scale 0.1]

A batch enters the test as counts, so a population is measured once for each reference, and batches are then
sums over its rows.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks import drift_peers
from benchmarks.drift_books import HARMLESS_HIGH, HARMLESS_LOW, Taiwan, sparse_book, tilted
from reliax.bundle.bins import count_bins, fit_bins
from reliax.bundle.fields import Fields, NumericField
from reliax.config import Policy
from reliax.methods import drift, misses, psi
from reliax.methods.conformal import fit_thresholds
from reliax.methods.input_check import fit_input_check
from reliax.methods.venn_abers import fit_brackets

POLICY = Policy()
LEVELS = ("OK", "WATCH", "coverage lost", "ALARM")
STREAMS_A_REFERENCE = 4  # of the stable streams; every other stream has a reference of its own
QUIET, PATIENCE = 100_000, 20_000
# 100,000 decisions in batches that grow from 5 to about 4,500, so that early looks are frequent.
STABLE_BATCHES = np.diff(np.geomspace(100, QUIET + 100, 150).round()).astype(int)
# After a change the test looks at every decision, and after the first 200 at every tenth.
SHIFTED_BATCHES = np.array([1] * 200 + [10] * (PATIENCE // 10 - 20))


class Stream:
    """One reference's drift test, fed from any book."""

    def __init__(self, reference, random):
        self.test = drift.fit_drift_reference(reference.inputs, reference.scores, reference.segments)
        self.random, self.state = random, self.test.start()
        # Each score is the true chance of default. The labelled set is the reference itself, as it is in use.
        labels = (random.random(len(reference)) < reference.scores).astype(np.int8)
        self.thresholds = fit_thresholds(reference.scores, labels, POLICY.coverage)
        self.brackets = fit_brackets(reference.scores, labels)
        self.usual = misses.MissReference(
            self.miss_chances(reference), reference.segments, 1 - POLICY.coverage
        )

    def miss_chances(self, book):
        return misses.miss_chances(self.thresholds.sets(book.scores), self.brackets.probability(book.scores))

    def count(self, book):
        missed = self.usual.count(self.miss_chances(book), book.segments)
        return self.test.count(book.inputs, book.scores, book.segments, missed)

    def cells(self, book):
        """What each row adds to its own stream, and the rows' streams."""
        test, rows, inputs = self.test, np.arange(1, len(book) + 1), book.inputs
        # With each row as a segment of its own, one call of the product's counter gives them all.
        centres = test.relations.centres[..., np.append(0, book.segments)]
        apart = replace(
            test,
            tails=replace(test.tails, reference=np.zeros(len(book) + 1)),
            relations=replace(test.relations, centres=centres),
        )
        _, first, kinds = np.unique(
            np.column_stack([chances := self.miss_chances(book), book.segments]), True, True, axis=0
        )
        missed = [self.usual.count(chances[[row]], book.segments[[row]])[book.segments[row]] for row in first]
        missed = np.array(missed)[np.append(0, kinds)]
        return apart.count(inputs, book.scores, rows, missed)[1:].astype(float), book.segments

    def add_up(self, cells, times):
        """The counts of batches that hold each row that many times."""
        adds, segments = cells
        counts = np.zeros((times.shape[0], len(self.test.tails.bound), adds.shape[1]))
        counts[:, 0] = times @ adds
        for segment in range(1, counts.shape[1]):
            counts[:, segment] = times[:, segments == segment] @ adds[segments == segment]
        # The book's own reference misses and their errors, in place of the sums of its segments'.
        own, one = np.array([3, 4, 9, 10]), self.usual.count(np.zeros(1), np.zeros(1, int))[0]
        counts[:, 0, own - misses.COLUMNS - 1] = counts[:, 0, -1:] * one[own]
        return counts.astype(np.int64)

    def levels(self, cells, batches, weights=None):
        rows = len(cells[1])
        shares = np.full(rows, 1 / rows) if weights is None else weights / weights.sum()
        for part in np.array_split(batches, len(batches) // 200 + 1):
            if part.mean() > rows:
                times = self.random.multinomial(part, shares)
            else:
                drawn = self.random.choice(rows, part.sum(), p=None if weights is None else shares)
                times = sparse.csr_array(
                    (np.ones(len(drawn)), drawn, np.append(0, part.cumsum())), (len(part), rows)
                )
            for counts in self.add_up(cells, times):
                self.state = self.test.advance(self.state, counts, POLICY.drift_tolerance)
                level = self.test.weigh(self.state).level
                yield "coverage lost" if level != "ALARM" and self.state.lost.any() else level

    def worst(self, cells, batches, weights=None):
        return max(self.levels(cells, batches, weights), key=LEVELS.index)

    def delay(self, book):
        seen = zip(np.cumsum(SHIFTED_BATCHES), self.levels(self.cells(book), SHIFTED_BATCHES), strict=True)
        return next((int(decisions) for decisions, level in seen if level == "ALARM"), None)


def stable_levels(book, rows, streams, random, sort=False):
    """The worst level of each stable stream."""
    for number in range(streams):
        if number % STREAMS_A_REFERENCE == 0:
            drawn = book.draw(rows, random)
            stream = Stream(drawn.take(np.argsort(drawn.amounts[:, 0])) if sort else drawn, random)
            cells = stream.cells(book)
        stream.state = stream.test.start()
        yield stream.worst(cells, STABLE_BATCHES)


def delays(book, changed, rows, streams, random, quiet=0):
    for _ in range(streams):
        stream = Stream(book.draw(rows, random), random)
        if quiet:
            stream.worst(stream.cells(book), np.full(quiet // 1_000, 1_000))
        yield stream.delay(changed)


def harmless_levels(book, rows, streams, random, months=14):
    """At 100,000 decisions a day. Each month, each of the three shares is at one end of its range.

    Coverage held on the book that moved so. On Taiwan the same movement would cost up to 1.2 points of it,
    so expected misses are held at the reference's.
    """
    for _ in range(streams):
        stream = Stream(book.draw(rows, random), random)
        stream.miss_chances = lambda book, usual=stream.usual: np.full(len(book), usual.chances.mean())
        cells, distances = (
            stream.cells(book),
            stream.test.anchor.measure(stream.test.watched(book.inputs)).distance,
        )
        ends = np.where(random.random((months, 3)) < 0.5, HARMLESS_LOW, HARMLESS_HIGH)
        levels = [stream.worst(cells, np.full(30, 100_000), tilted(distances, book.scores, s)) for s in ends]
        yield max(levels, key=LEVELS.index)


def flagged_in_cents(taiwan, references, random):
    """The share of the rows with money × 100 that the input check alone sends to a person."""
    bad = taiwan.in_cents().take(slice(round(0.05 * len(taiwan.book))))
    for _ in range(references):
        check = fit_input_check(taiwan.book.draw(7_500, random).inputs)
        yield np.mean(check.p_values(check.measure(bad.inputs).distance) < POLICY.review_below)


def psi_years(book, rows, weekly, years, random):
    """Whether each stable year has a finding. Fields are drawn independently, which favours one."""
    fields = Fields(tuple(NumericField(str(place), ()) for place in range(book.amounts.shape[1])), ())
    inputs = replace(book.inputs, amounts=np.asfortranarray(book.amounts))
    for _ in range(years):
        reference = book.draw(rows, random)
        bins = fit_bins("score", fields, reference.inputs, reference.scores)
        pools = [psi.weeks_to_pool([weekly] * (week + 1)) for week in range(psi.WEEKS_A_YEAR)]
        found = False
        for field, population in zip(bins, count_bins(bins, fields, inputs, book.scores), strict=True):
            weeks = random.multinomial(weekly, np.divide(population, len(book)), psi.WEEKS_A_YEAR)
            frozen = np.array(field.reference)
            for week, pooled in enumerate(pools, start=1):
                counts = weeks[week - pooled : week].sum(axis=0)
                status = psi.judge_stability(frozen, counts, psi.WEEKS_A_YEAR * len(bins)).status
                found |= status in ("moderate", "major")
        yield found


def peer_alarms(peer, book, rows, streams, random, quiet, changed=None, sort=False, tilt=False):
    """With `changed`, the delay once it follows the quiet decisions; else the first alarm among them."""
    for _ in range(streams):
        check = fit_input_check(book.draw(rows, random).inputs)
        distances = check.measure(book.inputs).distance
        weights = (
            tilted(distances, book.scores, random.uniform(HARMLESS_LOW, HARMLESS_HIGH)) if tilt else None
        )
        drawn = random.choice(len(book), quiet, p=weights)
        if sort:
            drawn = np.concatenate(
                [day[np.argsort(book.amounts[day, 0])] for day in drawn.reshape(-1, 1_000)]
            )
        stream = distances[drawn]
        if changed is not None:
            stream = np.append(stream, random.choice(check.measure(changed.inputs).distance, PATIENCE))
        yield peer(check, random.choice(distances, 1_000), stream, 0 if changed is None else quiet, random)


def stable_part(taiwan, random, times):
    cases = [(f"Taiwan, {rows:,} rows", taiwan.book, rows, False) for rows in (250, 1_000, 7_500)]
    cases += [
        ("sparse 0/1 fields", sparse_book(random), 1_000, False),
        ("scores in 10 grades", taiwan.in_grades(), 1_000, False),
        ("sorted files", taiwan.book, 1_000, True),
        ("4 segments", taiwan.in_segments(), 1_000, False),
    ]
    for name, book, rows, sort in cases:
        yield f"stable, {name}", _levels(stable_levels(book, rows, times(1_000), random, sort))
    for rows, streams in ((1_000, 50), (7_500, 50), (100_000, 20)):
        yield f"harmless, {rows:,} rows", _levels(harmless_levels(taiwan.book, rows, times(streams), random))


def shifted_part(taiwan, random, times):
    for name, changed, quiet in _changes(taiwan):
        for rows in (250, 1_000, 7_500) if changed is taiwan.late_payers else (7_500,):
            yield (
                f"{name}, {rows:,} rows",
                _delays(delays(taiwan.book, changed, rows, times(100), random, quiet)),
            )
    flagged = list(flagged_in_cents(taiwan, times(20), random))
    yield "money × 100, flagged by the input check", f"{np.mean(flagged):.1%}, at least {min(flagged):.1%}"


def psi_part(taiwan, random, times):
    for rows in (250, 7_500):
        for weekly in (50, 200, 50_000):
            found = list(psi_years(taiwan.book, rows, weekly, times(200), random))
            yield f"PSI, {rows:,} rows, {weekly:,} a week", f"{sum(found)} of {len(found)} years"


def peers_part(taiwan, random, times):
    book = taiwan.book
    for name in ("published", "mapie_jumper", "crepes_sleeper"):
        peer, quick = getattr(drift_peers, name), name == "published"
        cases = [
            (f"stable, {rows:,} rows", rows, {}) for rows in ((250, 1_000, 7_500) if quick else (1_000,))
        ]
        cases += [("sorted files", 1_000, {"sort": True}), ("harmless, first day", 7_500, {"tilt": True})]
        for case, rows, options in cases:
            streams = times(100 if quick and not options else 10)
            alarms = list(peer_alarms(peer, book, rows, streams, random, QUIET, **options))
            yield f"{name}: {case}", f"ALARM {sum(a is not None for a in alarms)} of {streams}"
        for case, changed, quiet in _changes(taiwan):
            yield (
                f"{name}: {case}",
                _delays(peer_alarms(peer, book, 7_500, times(10), random, quiet, changed)),
            )


def _changes(taiwan):
    return [
        ("late payers", taiwan.late_payers, 0),
        ("late payers after 100,000", taiwan.late_payers, QUIET),
        ("money × 100 in 5%", taiwan.in_cents(), 0),
        ("collapsed feed", taiwan.collapsed(), 0),
    ]


def _levels(levels):
    worst = list(levels)
    return f"ALARM {worst.count('ALARM')}, WATCH or worse {len(worst) - worst.count('OK')}, of {len(worst)}"


def _delays(found):
    waits = np.array([np.inf if wait is None else wait for wait in found])
    alarmed = f"{np.isfinite(waits).sum()} of {len(waits)} alarm"
    return f"{alarmed}; median {np.median(waits):,.0f}, most {waits.max():,.0f}"


PARTS = {"stable": stable_part, "shifted": shifted_part, "psi": psi_part, "peers": peers_part}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("taiwan", type=Path)
    parser.add_argument("--part", choices=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of streams")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    taiwan = Taiwan(arguments.taiwan, arguments.seed)
    for place, (name, part) in enumerate(PARTS.items()):
        if arguments.part in (None, name):
            random = np.random.default_rng([arguments.seed, place])
            for case, result in part(taiwan, random, lambda count: max(round(count * arguments.scale), 1)):
                print(f"{case:<48} {result}", flush=True)
            print(f"({time.process_time():.0f} CPU seconds so far)\n")


if __name__ == "__main__":
    main()
