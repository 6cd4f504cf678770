"""False alerts, shuffled labels and early warning, on simulated books with known rates. It is seeded.

    python -m benchmarks.health_study [--books 200] [--nannyml PYTHON]

It runs the product's metrics, colours and forecast, with no warehouse. To be quick, it first screens each
figure by a p-value that is never above the product's. PYTHON is that of an environment with NannyML.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import betainc, expit, ndtri

from benchmarks.health_books import NEVER, VARYING_TIMING, arrears_of, centre_for, draw_loans, factors_of
from reliax.methods import colours, forecast
from reliax.methods.counts import Counts
from reliax.methods.metrics import METRIC

FORECAST = METRIC["forecast_default_rate"]
LEVELS, SEGMENTS, BANDS, HORIZONS = 50, 3, 10, (30, 60, 90)
CALIBRATION_MONTHS, LIVE_BEFORE = 5, 12


def alerts(metric, found, kind, slices):
    rating = found and colours.rate(metric, metric.limits, found, colours.risk_of(metric, slices))
    return bool(rating) and colours.model_colour(rating.colour, kind) in ("amber", "red")


def forecast_alerts(usual, loans, vintages, kind="all", slices=0):
    if not np.nanmin(
        [1, *forecast._rise(usual, forecast._Cells(usual, loans, vintages), 0)]
    ) < colours.risk_of(FORECAST, slices):
        return False
    outlook = forecast.look_ahead(usual, loans, vintages)
    young = np.flatnonzero(np.bincount(loans.vintage, loans.seen < usual.steps))
    months = young // usual.per_month
    periods = [young, *(young[numbers == one] for numbers in (months, months // 3) for one in set(numbers))]
    measured = (FORECAST.measure(Counts({}, young, 0, outlook.of(period)), None) for period in periods)
    return any(alerts(FORECAST, found, kind, slices) for found in measured)


def as_counts(levels, table):
    """From (LEVELS, 2) repayers and defaulters."""
    columns = {"score": np.repeat(levels, 2), "label": np.tile([0, 1], LEVELS), "weight": table.ravel() * 1.0}
    return Counts(columns, np.flatnonzero(table.ravel()))


def rough_gini(tables):
    goods, bads = tables[..., 0], tables[..., 1]
    pairs = np.maximum(goods.sum(-1) * bads.sum(-1), 1)
    return 2 * (bads * (goods.cumsum(-1) - goods / 2)).sum(-1) / pairs - 1


def stable_year_of_labels(random, default_rate):
    """Whether any of a year's daily checks would alert: (on mature loans, on the forecast)."""
    levels = expit(centre_for(default_rate) + 1.1 * ndtri((np.arange(LEVELS) + 0.5) / LEVELS))
    days = np.r_[np.repeat(np.arange(-151, 0), 66), np.repeat(np.arange(730), 66)]
    level, segment = random.integers(LEVELS, size=len(days)), random.choice(3, len(days), p=(0.55, 0.3, 0.15))
    late = np.where(random.random(len(days)) < levels[level], random.integers(3, size=len(days)), 3)
    past, week, mature = days < 0, (days // 7.605).astype(int), False
    ends = np.arange(365, 730)
    starts = np.array([ends - 364, *(np.ceil(ends // size * size).astype(int) for size in (30.42, 91.26))])
    for step in range(len(HORIZONS)):
        daily = np.zeros((731, 1 + SEGMENTS, LEVELS, 2))
        np.add.at(daily, (np.maximum(days + 1, 0), segment + 1, level, (late <= step) * 1), 1)
        daily[:, 0] = daily.sum(axis=1)
        calibration, total = daily[0], daily.cumsum(axis=0)
        windows = (total[ends + 1] - total[starts]).reshape(-1, *calibration.shape)
        ginis, before, defaults = rough_gini(windows), rough_gini(calibration), windows[..., 1].sum(-1)
        spread = np.sqrt(0.25 / np.maximum(defaults, 1) + 0.25 / calibration[..., 1].sum(-1))
        fall = np.arctanh(before.clip(max=0.999)) - np.arctanh(ginis.clip(-0.999, 0.999))
        for window, piece in np.argwhere((fall > 3.8 * spread) & (defaults >= 20)):
            found = METRIC["gini"].measure(
                *(as_counts(levels, t[piece]) for t in (windows[window], calibration))
            )
            mature |= alerts(METRIC["gini"], found, *(("segment", SEGMENTS) if piece else ("all", 0)))
    in_band = (np.arange(LEVELS) * BANDS // LEVELS == np.arange(BANDS)[:, None])[..., None]
    sliced = np.concatenate([windows, windows[:, :1] * in_band], axis=1)
    loans, defaults = sliced.sum(axis=(2, 3)), sliced[..., 1].sum(-1)
    p_values = betainc(defaults + 0.5, loans - defaults + 0.5, sliced.sum(-1) @ levels / np.maximum(loans, 1))
    metric, kinds = (
        METRIC["actual_to_expected"],
        [("all", 0), *[("segment", SEGMENTS)] * SEGMENTS, *[("band", BANDS)] * BANDS],
    )
    for window, piece in np.argwhere((p_values < metric.risk) & (loans > 0)):
        mature |= alerts(
            metric, metric.measure(as_counts(levels, sliced[window, piece]), None), *kinds[piece]
        )

    book = forecast.Arrears(levels[level], week - week.min(), late, np.where(late < 3, 2, 3), days)
    usual = forecast.fit_seasoning(book[past], 3, per_month=4, daily=True)
    for today in ends:
        first = int((today - 90) // 30.42) - 2
        rows = slice(*np.searchsorted(days, [first * 30.42, today + 1]))
        seen = np.minimum((today - days[rows]) // 30, 3)
        loans = forecast.Arrears(book.scores[rows], week[rows] - 4 * first, late[rows], book.bad[rows], seen)
        if forecast_alerts(usual, loans, loans.vintage[-1] + 1):
            return mature, True
    return mature, False


def shuffled_labels_suspend(random, default_rate):
    """By the time that 200 of them are defaults."""

    def counts(scores, labels):
        order = np.argsort(scores)
        return Counts({"score": scores[order], "label": labels[order] * 1}, np.arange(len(order)))

    past, live = (draw_loans(random, np.ones((months, 13)), 2_000, default_rate) for months in (5, 8))
    labels = random.permutation(live.bad != NEVER)
    end = np.flatnonzero(labels)[199] + 1
    calibration = counts(past.scores, past.bad != NEVER)
    return colours.lost_half_its_gini(counts(live.scores[:end], labels[:end]), calibration)


def book_with_tapes(random, change, default_rate=0.04, timing=0.0, before=LIVE_BEFORE):
    past = draw_loans(random, np.ones((CALIBRATION_MONTHS, 13)), 2_000, default_rate, timing)
    live = draw_loans(random, factors_of(change, before, 12), 2_000, default_rate, timing)
    return past, forecast.fit_seasoning(arrears_of(past, 99), NEVER), live


def month_of_warning(usual, live, before=LIVE_BEFORE):
    """From 1, for the tape at the end of the change's first month; 13 for none in a year."""
    for now in range(before, before + 12):
        first = max(now - 17, 0)
        loans = arrears_of(live, now, first)
        segment = live.segment[(live.vintage >= first) & (live.vintage <= now)]
        slices = [
            (loans, "all", 0),
            *((loans[segment == code], "segment", SEGMENTS) for code in range(SEGMENTS)),
        ]
        if any(forecast_alerts(usual, part, now - first + 1, kind, count) for part, kind, count in slices):
            return now - before + 1
    return 13


def at_six_months(usual, live, before=LIVE_BEFORE):
    """The forecasts and final rates of the immature vintages, and of the last six together."""
    now = before + 5
    outlook = forecast.look_ahead(usual, arrears_of(live, now), now + 1)
    final = np.bincount(live.vintage, live.bad != NEVER) / 2_000
    periods = [*np.arange(max(now - 11, 0), now + 1)[:, None], np.arange(before, now + 1)]
    return np.array(
        [
            (f.rate, f.low, f.high, final[vintages].mean())
            for vintages in periods
            for f in [outlook.of(vintages)]
        ]
    )


def cbpe_errors(python, books):
    """NannyML's estimate of each of the twelve immature vintages, against its final rate."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "books.npz"
        young = [(live.vintage >= LIVE_BEFORE - 6) & (live.vintage < LIVE_BEFORE + 6) for _, _, live in books]
        np.savez(
            file,
            past_scores=[past.scores for past, _, _ in books],
            past_labels=[past.bad != NEVER for past, _, _ in books],
            scores=[live.scores[rows] for (_, _, live), rows in zip(books, young, strict=True)],
        )
        subprocess.run([python, Path(__file__).with_name("health_peer.py"), "cbpe", file], check=True)
        return np.load(file.with_suffix(".npy"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--books", type=int, default=200)
    parser.add_argument("--only", choices=("false", "shuffled", "warning"))
    parser.add_argument("--nannyml", metavar="PYTHON")
    given = parser.parse_args()
    books, random = range(given.books), np.random.default_rng(0)
    if given.nannyml:
        changes = ("stable", "new loans double", "all loans double")
        drawn = [book_with_tapes(random, change) for change in changes for _ in books]
        ours = np.array([at_six_months(usual, live)[:-1] for _, usual, live in drawn])
        errors = np.abs(np.array([ours[..., 0], cbpe_errors(given.nannyml, drawn)]) / ours[..., 3] - 1)
        for change, part in zip(changes, np.split(errors, len(changes), axis=1), strict=True):
            print(
                f"{change}: mean error of Reliax and CBPE,",
                f"in 12 vintages {part.mean(axis=(1, 2)).round(3)},",
                f"in the last 6 {part[..., 6:].mean(axis=(1, 2)).round(3)}",
            )
        return
    for rate in (0.02, 0.17) if given.only in (None, "false") else ():
        found = np.array([stable_year_of_labels(random, rate) for _ in books])
        tapes = np.mean([month_of_warning(*book_with_tapes(random, "stable", rate)[1:]) < 13 for _ in books])
        print(
            f"{rate:.0%} defaults: daily labels {found.any(axis=1).mean():.1%}",
            f"(mature, forecast: {found.mean(axis=0)});",
            f"forecast from tapes {tapes:.1%}",
            flush=True,
        )
    for rate in (0.02, 0.17) if given.only in (None, "shuffled") else ():
        suspended = np.mean([shuffled_labels_suspend(random, rate) for _ in books])
        print(f"{rate:.0%} defaults, shuffled: suspended {suspended:.1%}")
    cases = [
        (change, 0.0, LIVE_BEFORE)
        for change in ("stable", "all loans double", "new loans double", "all loans climb", "new loans climb")
    ]
    cases += [
        ("new loans double", 0.0, 0),
        ("stable", VARYING_TIMING, LIVE_BEFORE),
        ("new loans double", VARYING_TIMING, LIVE_BEFORE),
    ]
    for change, timing, before in cases if given.only in (None, "warning") else ():
        drawn = (book_with_tapes(random, change, timing=timing, before=before)[1:] for _ in books)
        months, six = map(
            np.array,
            zip(*((month_of_warning(*b, before), at_six_months(*b, before)) for b in drawn), strict=True),
        )
        rate, low, high, final = np.moveaxis(six, -1, 0)
        errors = np.abs(rate / final - 1)
        print(
            f"{change}, timing {timing}, {before} months live before: warned {(months < 13).mean():.1%},",
            f"by month 4 {(months <= 4).mean():.0%},",
            f"median and 9 in 10 {np.quantile(months, (0.5, 0.9), method='inverted_cdf')};",
            f"error in 9 of 10: six vintages together {np.quantile(errors[:, -1], 0.9):.1%},",
            f"each {np.quantile(errors[:, -7:-1], 0.9):.1%};",
            f"interval held {((low <= final) & (final <= high))[:, :-1].mean():.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
