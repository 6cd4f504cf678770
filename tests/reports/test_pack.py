import io
import json
import re
import zipfile
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfReader
from scipy.stats import beta
from sklearn.metrics import roc_auc_score

from benchmarks.health_books import draw_loans, factors_of, write_book
from reliax.config import load_monitor
from reliax.drift.weekly import check_week
from reliax.errors import ReliaxError
from reliax.health.check import check_outcomes_and_health
from reliax.methods import metrics
from reliax.outcomes.loading import load_outcomes
from reliax.recalibration.calibrate import calibrate
from reliax.reports import periods
from reliax.reports.build import build_report, to_bytes
from reliax.reports.document import split_small
from reliax.reports.pack import issue_due_packs
from reliax.reports.queries import Selection
from reliax.scoring import interventions
from reliax.scoring.daily import score_days
from tests.lender import Lender, day, query, run_cli, write_csv
from tests.production.test_object_store import store  # noqa: F401
from tests.reports.pages import FIELD, FORMULA, SCRIPT, SQL, Page
from tests.scores.test_scales import STATED, Scorecard

JUNE = date(2025, 6, 1), date(2025, 6, 30)


def pack(lender, suffix, period=JUNE, **selection):
    return to_bytes(build_report([lender.monitor], Selection(period, **selection)), suffix)


def workbook(content):
    return openpyxl.load_workbook(io.BytesIO(content))


def pdf_pages(content):
    return [" ".join(page.extract_text().split()) for page in PdfReader(io.BytesIO(content)).pages]


def rows_of(sheet):
    return [[cell for cell in row if cell is not None] for row in sheet.iter_rows(values_only=True)]


def send_outcomes(lender, rows, name):
    write_csv(lender.folder / "outcomes" / name, [{"id": r["id"], "days": 90, "bad": r["bad"]} for r in rows])


def test_all_three_formats_give_the_gini_that_scikit_learn_does(eventful):
    booked = [row for row in eventful.rows if row["booked"]]
    gini = 2 * roc_auc_score([row["bad"] for row in booked], [row["pd"] for row in booked]) - 1
    start = ["Gini at 90 days", "2025-06"]
    assert Page(pack(eventful, ".html").decode()).row(*start)[2::5] == [f"{gini:.2f}", f"{len(booked):,}"]
    cells = next(row for row in rows_of(workbook(pack(eventful, ".xlsx"))["Gini and KS"]) if row[:2] == start)
    assert cells[2::5] == [pytest.approx(gini), len(booked)]
    assert f"Gini at 90 days 2025-06 {gini:.2f}" in " ".join(pdf_pages(pack(eventful, ".pdf")))


def test_the_bands_add_up_and_each_has_its_jeffreys_test(eventful):
    rows = rows_of(workbook(pack(eventful, ".xlsx"))["Predicted against actual"])
    start = next(place for place, row in enumerate(rows) if row[:1] == ["Band"])
    bands = [row for row in rows[start + 1 : start + 12] if len(row) > 6]
    assert sum(band[-6] for band in bands) == sum(row["booked"] for row in eventful.rows)
    for *_, loans, defaults, predicted, actual, p_value, _ in bands:
        assert actual == pytest.approx(defaults / loans)
        assert p_value == pytest.approx(beta.cdf(predicted, defaults + 0.5, loans - defaults + 0.5), abs=1e-6)


def test_the_workbook_has_real_dates_and_charts_and_no_formula(eventful):
    content = pack(eventful, ".xlsx")
    cells = [cell for sheet in workbook(content) for row in sheet.iter_rows() for cell in row]
    assert not [cell for cell in cells if cell.data_type == "f" or cell.hyperlink]
    assert {FORMULA, SCRIPT, SQL, FIELD, datetime(2025, 6, 8)} <= {cell.value for cell in cells}
    with zipfile.ZipFile(io.BytesIO(content)) as files:
        charts = [files.read(name).decode() for name in files.namelist() if "/charts/" in name]
    assert len(charts) == Page(pack(eventful, ".html").decode()).html.count("<figure>")
    references = re.findall("<c:f>(.*?)</c:f>", "".join(charts))
    assert all(re.fullmatch(r"[\w ,']+![$A-Z0-9:]+", reference) for reference in references)


def test_the_pdf_opens_with_decisions_and_has_contents_page_numbers_and_the_chains_head(eventful):
    pages = pdf_pages(pack(eventful, ".pdf"))
    for words in (
        "What needs a decision The",
        "What changed since the last period",
        "guarantee is suspended",
    ):
        assert words in pages[0]
    assert pages[1].startswith("Contents")
    assert all(f"Page {number} of {len(pages)}" in page for number, page in enumerate(pages, start=1))
    sequence, digest = query("SELECT sequence, hash FROM audit_log ORDER BY sequence DESC")[0]
    assert f"{sequence}:{digest}" in "".join(pages).replace(" ", "")
    assert all(text in " ".join(pages) for text in (SCRIPT, FIELD, "Bins of debt"))


def test_a_new_metric_gets_its_chart_and_rows(eventful, monkeypatch):
    """Moved to another section under another name, KS stands for one that the pack has never heard of."""
    novel = replace(metrics.METRIC["ks"], title="Separation", section="business")
    monkeypatch.setitem(metrics.METRIC, "ks", novel)
    monkeypatch.setattr("reliax.reports.model.METRICS", [novel])
    said = Page.of(eventful, period=JUNE)["business"]
    assert "Separation, by month of decision" in said
    assert "Separation at 90 days 2025-06" in said


def test_a_period_as_of_a_date_reads_the_same_whatever_happens_later(each_database, tmp_path):
    lender = Lender(tmp_path, decisions={"segment": "region"}, outcomes={"horizons": [90]})
    lender.calibrate()
    june = lender.live(day(0), 500) + lender.live(day(1), 500)
    check_week(lender.monitor, day(6))
    send_outcomes(lender, june[:995], "first.csv")
    lender.live(day(95))
    check_outcomes_and_health(lender.monitor, day(95))
    before = pack(lender, ".html", as_of=day(95))
    assert Page(before.decode()).row("Gini at 90 days", "2025-06")[-1] == "995"

    interventions.void(lender.monitor, 2, "risk-lead", "a broken export")
    interventions.waive(lender.monitor, None, day(200), "risk-lead", "a campaign")
    send_outcomes(lender, [row | {"bad": 1} for row in june[:200]], "restated.csv")
    lender.send(lender.applicants(50, day(0), prefix="late"), "late")
    lender.live(day(96), shift=3)
    check_week(lender.monitor, day(97))
    check_outcomes_and_health(lender.monitor, day(97))
    assert pack(lender, ".html", as_of=day(95)).decode() == before.decode()
    now = Page.of(lender, period=JUNE)
    assert now.row("Waiver")[3:5] == ["a campaign", "risk-lead"]
    assert now.row("Voided")[3:5] == ["a broken export", "risk-lead"]


def test_a_small_group_is_in_no_format_unless_the_monitor_allows_it(tmp_path):
    class Village(Lender):
        def applicants(self, count, on):
            rows = super().applicants(count, on)
            rare = {"region": "Hamlet", "product": "Yacht", "faith": "Jedi"}
            blank = {"region": "", "faith": "other"}
            return [
                row | (rare if n < 4 else blank if n % 3 else {"faith": "none"}) for n, row in enumerate(rows)
            ]

    lender = Village(tmp_path, decisions={"segment": "region"}, audit=["faith"], outcomes={"horizons": [90]})
    lender.calibrate()
    send_outcomes(lender, lender.live(day(0), 900), "all.csv")
    check_week(lender.monitor, day(0))
    check_outcomes_and_health(lender.monitor, day(91))

    def named():
        pages = Page.of(lender), Page.of(lender, period=JUNE)
        text = "".join(page.html + str(page.downloads) for page in pages) + str(
            pdf_pages(pack(lender, ".pdf"))
        )
        text += str([rows_of(sheet) for sheet in workbook(pack(lender, ".xlsx"))])
        return {name for name in ("Hamlet", "Yacht", "Jedi") if name in text}

    assert not named()
    segments = [row for row in Page.of(lender).rows if row[0] == "Segment" and row[2].isdigit()]
    assert sum(int(row[2]) for row in segments) == 900
    assert "(blank)" in [row[1] for row in segments]
    with pytest.raises(ReliaxError, match="no figures for the segment"):
        Page.of(lender, segment="Hamlet")
    lender.configure(report={"smallest_group": 0})
    assert named() == {"Hamlet", "Yacht", "Jedi"}


@given(st.lists(st.integers(0, 40), max_size=8), st.integers(0, 20))
def test_no_total_gives_a_small_group_away(sizes, least):
    shown, pooled = split_small(sizes, int, least)
    assert sorted(shown + pooled) == sorted(sizes)
    assert not [size for size in shown if 0 < size < least]
    assert not pooled or sum(pooled) >= least or not any(shown)
    assert bool(pooled) == any(0 < size < least for size in sizes)


def test_a_segment_has_its_own_figures(eventful):
    loans = [row for row in eventful.rows if row["booked"] and row["region"] == SQL]
    gini = 2 * roc_auc_score([row["bad"] for row in loans], [row["pd"] for row in loans]) - 1
    page = Page.of(eventful, segment=SQL)
    assert page.row("Gini at 90 days", "Trailing year")[2::5] == [f"{gini:.2f}", f"{len(loans):,}"]
    assert f"{gini:.2f}" in page["tile#discrimination"]


def test_every_chart_has_its_figures_to_download(eventful):
    page = Page.of(eventful)
    assert page.html.count("<figure>") == page.html.count("Figures (CSV)") > 10
    volume = page.downloads["cards-volume,-by-month-of-decision.csv"]
    assert [(row["Month"], float(row["Volume"])) for row in volume] == [
        ("2025-06-01", 1_800),
        ("2025-09-01", 300),
    ]


def test_a_folder_gives_the_portfolio_with_the_broken_file_first(eventful, tmp_path):
    folder = Lender(tmp_path / "all", name="mortgages").folder
    (folder / "cards.yaml").symlink_to(eventful.file)
    (folder / "overdrafts.yaml").write_text("name: overdrafts\ndecisions: {}")
    listed = json.loads(run_cli("status", folder, "--json").stdout)
    assert [each.get("monitor") for each in listed] == [None, "cards", "mortgages"]
    assert "decisions.id" in listed[0]["error"]
    done = run_cli("report", folder, "--date", JUNE[0], "--out", tmp_path / "all.pdf")
    assert "overdrafts.yaml" in done.stderr
    first = pdf_pages((tmp_path / "all.pdf").read_bytes())[0]
    assert first.index("Not running") < first.index("Suspended") < first.index("Not calibrated")
    assert "What needs a decision" in first


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        (Selection(JUNE[::-1]), "is before the first"),
        (Selection(JUNE, as_of=date(2025, 5, 1)), "before the period"),
        (Selection((date(2099, 1, 1), date(2099, 1, 31))), "check the year"),
        (Selection(as_of=date(2099, 1, 1)), "check the year"),
    ],
)
def test_an_impossible_period_is_refused(lender, selection, message):
    with pytest.raises(ReliaxError, match=message):
        build_report([lender.monitor], selection)


def test_a_scheduled_pack_is_written_once_when_its_period_is_over(tmp_path):
    settings = {"every": "quarter", "formats": ["html", "xlsx"], "link": "https://example.com/packs/"}
    lender = Lender(tmp_path, report=settings | {"to": "monitor.yaml/packs"})
    lender.calibrate()
    lender.live(day(0))
    assert issue_due_packs(lender.monitor, date(2025, 7, 4)) == []
    with pytest.raises(ReliaxError, match="cannot write"):
        issue_due_packs(lender.monitor, date(2025, 7, 5))

    lender.configure(report={"to": "packs"})
    files = [tmp_path / "packs" / f"cards-2025-Q2.{suffix}" for suffix in ("html", "xlsx")]
    assert issue_due_packs(lender.monitor, date(2025, 7, 9)) == list(map(str, files))
    assert issue_due_packs(lender.monitor, date(2025, 7, 10)) == []
    quarter = date(2025, 4, 1), date(2025, 6, 30)
    assert files[0].read_bytes() == pack(lender, ".html", quarter, as_of=date(2025, 7, 5))
    (body,) = query("SELECT body FROM alerts WHERE topic LIKE 'pack:%'")[0]
    assert "https://example.com/packs/cards-2025-Q2.xlsx" in body


@given(st.dates(date(1990, 1, 1), date(2040, 1, 1)), st.sampled_from([1, 3]))
def test_periods_tile_the_calendar(on, months):
    period = periods.whole(on, months)
    earlier = periods.before(period)
    assert period[0] <= on <= period[1]
    assert earlier == periods.whole(period[0] - timedelta(1), months)
    assert periods.name_of(period) == (f"{on:%Y-%m}" if months == 1 else f"{on.year}-Q{-(-on.month // 3)}")
    assert len(periods.months_of(period)) == months


def test_the_pack_compares_the_challenger_that_the_monitor_names(tmp_path):
    lender = Lender(tmp_path, outcomes={"horizons": [90]}, challenger="rival/monitor.yaml")
    lender.calibrate()
    rows = lender.live(day(0), 800)
    send_outcomes(lender, rows, "all.csv")
    check_outcomes_and_health(lender.monitor, day(91))
    assert "could not be compared" in Page.of(lender, period=JUNE)["challenger"]

    def blurred(applicants):
        return [row | {"pd": row["pd"] / 4 + (row["age"] % 10 + 1) / 40} for row in applicants]

    rival = Lender(tmp_path / "rival", name="rival")
    rival.calibrate(blurred(lender.calibration))
    rival.send(blurred(rows))
    rival.score(day(0))
    own, other = (
        roc_auc_score([r["bad"] for r in each], [r["pd"] for r in each]) for each in (rows, blurred(rows))
    )
    page = Page.of(lender, period=JUNE)
    assert "The champion ranks better" in page["challenger"]
    assert page.row("Difference")[2] == f"−{2 * (own - other):.3f}"

    send_outcomes(lender, [row | {"bad": 1} for row in rows[:100]], "restated.csv")
    check_outcomes_and_health(lender.monitor, day(95))
    assert Page.of(lender, period=JUNE)["challenger"] != page["challenger"]
    interventions.void(lender.monitor, 1, "risk-lead", "a broken export")
    assert Page.of(lender, period=JUNE, as_of=day(91))["challenger"] == page["challenger"]


def test_a_scheduled_pack_goes_to_an_object_store(tmp_path, store):  # noqa: F811
    lender = Lender(tmp_path, report={"every": "month", "to": "s3://misspelt/packs", "formats": ["pdf"]})
    lender.calibrate()
    lender.live(day(0))
    with pytest.raises(ReliaxError, match="cannot use s3://misspelt"):
        issue_due_packs(lender.monitor, date(2025, 7, 5))
    lender.configure(report={"to": "s3://loans/packs/"})
    assert issue_due_packs(lender.monitor, date(2025, 7, 5)) == ["s3://loans/packs/cards-2025-06.pdf"]
    assert "committee pack for 2025-06" in pdf_pages(store.cat("loans/packs/cards-2025-06.pdf"))[0]


def test_a_scorecard_shows_points_beside_the_pd_and_each_characteristics_effect(tmp_path):
    settings = {"score": "points", "scale": STATED, "scorecard": "card.csv"}
    lender = Scorecard(tmp_path, decisions=settings, outcomes={"horizons": [90]})
    (tmp_path / "card.csv").write_text("characteristic,bin,points\ndebt,<9000,50\ndebt,>=9000,10\n")
    lender.calibrate(2_000)
    rows = lender.live(day(0), 800, shift=0.3)
    send_outcomes(lender, rows, "all.csv")
    check_outcomes_and_health(lender.monitor, day(91))
    page = Page.of(lender, period=JUNE)
    was, now = (sum(row["debt"] >= 9_000 for row in each) / len(each) for each in (lender.calibration, rows))
    assert page.row("debt")[3] == f"−{40 * (now - was):.2f}"
    assert page.row("Band")[1] == "Points"
    points, lowest_pd = page.row("5")[1:3]
    odds = 10 * 2 ** ((int(points.split()[0]) - 600) / 40)
    assert float(lowest_pd[:-1]) == pytest.approx(100 / (1 + odds), abs=0.2)


def test_a_quarters_vintage_curve_counts_its_loans_that_had_been_late_by_each_month(tmp_path):
    random = np.random.default_rng(0)
    loans = write_book(tmp_path, random, draw_loans(random, factors_of("stable", 10, 0), 300, 0.15), 3)
    monitor = load_monitor(tmp_path / "loans.yaml")
    load_outcomes(monitor, monitor.today())
    calibrate(monitor, tmp_path / "calibration.csv")
    list(score_days(monitor, date(2022, 4, 1), date(2022, 4, 30)))
    check_outcomes_and_health(monitor, date(2022, 8, 31))
    selection = Selection((date(2022, 4, 1), date(2022, 6, 30)), as_of=date(2022, 8, 31))
    before = to_bytes(build_report([monitor], selection), ".html")
    assert "There is no guarantee yet" not in before.decode()
    curve = Page(before.decode()).downloads["loans-ever-30-days-late,-by-quarter-of-decision.csv"]
    april = loans[loans.vintage == "2022-04"]
    assert [float(row["2022-Q2"]) for row in curve] == pytest.approx(
        [(april.late <= n).mean() for n in range(5)]
    )
    check_outcomes_and_health(monitor, date(2022, 10, 31))
    assert to_bytes(build_report([monitor], selection), ".html") == before


def test_an_alarm_that_was_cleared_in_a_backfill_is_not_open_as_of_a_later_day(each_database, lender):
    lender.calibrate()
    lender.live(day(0), shift=3)
    interventions.clear_alarm(lender.monitor, None, "risk-lead", "a campaign")
    lender.live(day(1))
    lender.live(day(2))
    before, after = (Page.of(lender, period=JUNE, as_of=on)["guarantee"] for on in (day(0), day(1)))
    assert "Open alerts: Drift ALARM" in before
    assert "ALARM" not in after
