"""What is stored can be recounted from `evidence` and the feed."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import brier_score_loss, roc_auc_score

from reliax.methods.calibration import calibration_error
from reliax.outcomes.loans import read_loans
from reliax.scoring import interventions
from reliax.warehouse.database import NoWarehouse, stored_schema
from tests.lender import CALIBRATION_DAY, day, query, run_cli, scalar
from tests.outcomes.book import HORIZONS, SNAPSHOTS, Book, decided, said


def holds(record, label):
    return record.prediction_set in ("both", ("repay", "default")[label])


def stored(table, offset, where="horizon_days = 90"):
    return query(f"SELECT * FROM {table} WHERE check_date = '{day(offset)}' AND {where} ORDER BY 3, 6, 7")


def records():
    return {record.decision_id: record for record in query("SELECT * FROM evidence")}


def test_due_arrived_and_coverage_equal_a_recount(tmp_path, each_database):
    book = Book(tmp_path, decisions={"booked": "booked"})
    book.calibrate()
    early = book.live(CALIBRATION_DAY.replace(year=2024, month=12), 40)
    rows = book.days(0, 3, 100)
    book.configure(policy={"coverage": 0.9})
    rows += book.days(3, 2, 100)
    sent = [row for row in rows if book.random.random() < 0.9]
    book.report(early + sent, "all")
    evidence = records()
    for offset in (94, 29, 31, 62, 91, 94):
        book.check(offset)
        checks = stored("outcome_checks", offset, "TRUE")
        assert [check.horizon_days for check in checks] == list(HORIZONS)
        for check in checks:
            horizon = check.horizon_days
            due = [row for row in rows if row["booked"] and (day(offset) - decided(row)).days >= horizon]
            covered = [holds(evidence[row["id"]], row["bad_on"] <= horizon) for row in due if row in sent]
            assert (check.due, check.arrived) == (len(due), len(covered))
            assert check.coverage == (pytest.approx(np.mean(covered)) if due else None)
            assert check.verdict != "held"
            assert not due or check.population == "booked loans"


def test_groups_and_validators_figures_equal_independent_ones(tmp_path, each_database, monkeypatch):
    monkeypatch.setattr("reliax.outcomes.loans._RECORDS_PER_PIECE", 400)
    book = Book(tmp_path, decisions={"segment": "product"}, audit=["region"])
    book.calibrate()
    rows = book.applicants(1_500, day(0))
    for row in rows[:20]:
        row["region"] = "'; drop table"
    book.send(rows)
    book.score(day(0))
    book.report(rows, "all")
    book.check(90)
    evidence = records()

    groups = {(row.kind, row.group_name): row for row in stored("outcome_groups", 90)}
    members = {("all", ""): rows, ("class", "default"): [row for row in rows if row["bad"]]}
    for kind, column in (("segment", "product"), ("audit:region", "region")):
        members |= {(kind, v): [r for r in rows if r[column] == v] for v in {row[column] for row in rows}}
    assert groups.keys() == members.keys() | {("class", "repay")}
    for group, loans in members.items():
        found, pairs = groups[group], [(evidence[row["id"]], row["bad"]) for row in loans]
        covered = stats.binomtest(sum(holds(*pair) for pair in pairs), len(loans))
        reviewed = stats.binomtest(sum(record.route != "ALLOW" for record, _ in pairs), len(loans))
        wrong = [(record.answer == "approve") == bad for record, bad in pairs if record.route == "ALLOW"]
        assert (found.coverage, found.coverage_low, found.coverage_high) == pytest.approx(
            (covered.statistic, *covered.proportion_ci())
        )
        assert (found.review_share, found.review_low, found.review_high) == pytest.approx(
            (reviewed.statistic, *reviewed.proportion_ci())
        )
        assert found.automatic_error_rate == pytest.approx(np.mean(wrong))
        assert found.thin == (group[1] == "'; drop table")

    scores, labels = np.array([(row["pd"], row["bad"]) for row in rows]).T
    [figures] = stored("validation_figures", 90)
    before = roc_auc_score(*np.array([(row["bad"], row["pd"]) for row in book.calibration]).T)
    assert figures.auc == pytest.approx(roc_auc_score(labels, scores))
    assert figures.auc_change == pytest.approx(figures.auc - before)
    assert figures.brier == pytest.approx(brier_score_loss(labels, scores))
    assert figures.calibration_error == pytest.approx(calibration_error(scores, labels))
    bands = stored("validation_bands", 90, "TRUE")
    assert sum(band.scale == "band" for band in bands) == 10
    for band in bands:
        inside = (scores > band.score_from) & (scores <= band.score_to)
        defaults, loans = labels[inside].sum(), inside.sum()
        assert (band.horizon_days, band.loans, band.defaults) == (90, loans, defaults)
        p_value = stats.beta.cdf(scores[inside].mean(), defaults + 0.5, loans - defaults + 0.5)
        assert band.jeffreys_p_value == pytest.approx(p_value)


def test_the_scores_calibration_waits_for_its_own_horizon(tmp_path):
    book = Book(tmp_path, outcomes={"score_horizon": 365})
    book.calibrate(300)
    book.report(book.days(0, 1), "all", (*HORIZONS, 365))
    book.check(364)
    assert not stored("validation_bands", 364, "TRUE")
    assert [row.brier for row in stored("validation_figures", 364, "TRUE")] == [None] * 3
    assert [check.horizon_days for check in book.check(365).horizons] == list(HORIZONS)
    assert {band.horizon_days for band in stored("validation_bands", 365, "TRUE")} == {365}


def test_a_cohort_with_no_defaults_has_no_auc_and_says_why(book):
    book.calibrate(300)
    book.report(book.days(0, 1, 50, odds=0), "all")
    assert book.verdicts(90)[-1] == "held"
    [figures] = stored("validation_figures", 90)
    assert figures.auc is None
    assert "no loan went bad" in figures.note
    assert figures.brier > 0


def test_vintage_cells_stay_empty_until_the_whole_month_reaches_them(book):
    book.calibrate(300)
    rows = book.days(28, 3, 60)
    book.report(rows, "all")
    book.check(89)
    june = [row for row in rows if decided(row).month == 6]
    july = [row for row in rows if decided(row).month == 7]
    rates = query("SELECT default_rate FROM vintages ORDER BY vintage, horizon_days")
    bad = [
        np.mean([row["bad_on"] <= days for row in loans])
        for loans, days in ((june, 30), (june, 60), (july, 30))
    ]
    assert [rate for (rate,) in rates] == [bad[0], bad[1], None, bad[2], None, None]


def test_missing_outcomes_are_overdue_after_the_grace_period_and_then_recover(book, each_database):
    book.calibrate()
    book.report(book.calibration, "calibration")
    rows = book.days(0, 2, 100)
    book.report(rows[:197], "most", [30])
    assert [book.verdicts(offset)[0] for offset in (29, 30, 38, 39, 40)] == [
        *("not_due", "held", "held", "overdue", "overdue")
    ]
    assert "97 of 100" in str(scalar("SELECT body FROM alerts WHERE topic = 'outcomes_overdue'"))
    book.check(35)
    assert said("outcomes_overdue") == ["raised"]
    book.report(rows[197:198], "late", [30])
    assert book.verdicts(41)[0] == "held"
    book.check(39)
    assert said("outcomes_overdue") == ["raised", "recovered"]


def test_bad_labels_that_come_first_prove_nothing(book):
    book.calibrate()
    book.report(book.calibration, "calibration")
    rows = book.days(0, 2, 1_000)
    book.report([row for row in rows if row["bad"]], "bad")
    assert book.verdicts(91) == ["overdue", "overdue", "incomplete"]
    assert not stored("validation_figures", 91)


def test_only_days_that_changed_are_read_again(book, monkeypatch):
    book.calibrate(300)
    rows = book.days(0, 5, 30)
    book.report(rows, "all")
    book.check(93)
    read = []

    def spy(connection, monitor, days, as_of):
        read.extend(days)
        return read_loans(connection, monitor, days, as_of)

    monkeypatch.setattr("reliax.outcomes.loans.read_loans", spy)
    book.check(93)
    assert read == []
    book.send_labels("restated", [(rows[0]["id"], 90, 1 - rows[0]["bad"])])
    book.send(book.applicants(7, day(1), prefix="late"), "late")
    book.score(day(5))
    interventions.void(book.monitor, 3, "risk-lead", "a bad export")
    final = book.check(94).horizons[-1]
    assert read == [day(0), day(1), day(2), day(4)]
    assert (final.due, final.arrived) == (127, 120)
    kept = [row["bad"] for row in rows[1:] if decided(row) != day(2)]
    assert final.default_rate == (sum(kept) + 1 - rows[0]["bad"]) / 120


def test_snapshots_after_the_date_do_not_count_in_whatever_order_dates_are_checked(tmp_path, each_database):
    book = Book(tmp_path, outcomes=SNAPSHOTS)
    book.calibrate(300)
    rows = book.days(0, 1, 50)
    arrears = [(row["id"], day(age), max(30 + age - row["bad_on"], 0), 0) for row in rows for age in (33, 95)]
    book.send_snapshots("all", arrears)
    for offset, arrived in (
        (30, [0, 0, 0]),
        (33, [50, 0, 0]),
        (95, [50] * 3),
        (32, [0, 0, 0]),
        (96, [50] * 3),
    ):
        result = book.check(offset)
        assert [check.arrived for check in result.horizons] == arrived
    expected = [np.mean([row["bad_on"] <= horizon for row in rows]) for horizon in HORIZONS]
    assert [check.default_rate for check in result.horizons] == expected


def test_outcomes_that_come_before_their_decisions_are_counted_once_those_are_scored(book):
    book.calibrate(300)
    rows = book.applicants(40, day(0))
    book.report(rows, "all")
    assert book.check(90).new_outcomes == 120
    book.send(rows)
    book.score(day(0))
    assert book.check(90).horizons[-1].arrived == 40


def test_decisions_with_no_set_are_due_but_claim_nothing(tmp_path):
    book = Book(tmp_path, decisions={"model_version": "version"})
    book.calibrate([row | {"bad": ""} for row in book.applicants(300, CALIBRATION_DAY)])
    book.report(book.days(0, 1, 30) + book.days(1, 1, 30, version="v2"), "all")
    final = book.check(91).horizons[-1]
    assert (final.due, final.arrived, final.coverage, final.verdict) == (60, 60, None, "no_claim")


def test_a_monitor_without_outcomes_says_so(tmp_path):
    ran = run_cli("outcomes", Book(tmp_path, outcomes=None).file, "--date", day(0))
    assert (ran.returncode, "has no `outcomes`" in ran.stdout) == (0, True)


@pytest.mark.parametrize("squeeze", [lambda p: 0.02 * p, lambda p: 0.99 + p / 1e3])
def test_scores_outside_the_calibrations_range_get_their_exact_auc(book, squeeze):
    book.calibrate(500)
    book.send(rows := [row | {"pd": squeeze(row["pd"])} for row in book.applicants(1_000, day(0))])
    book.score(day(0))
    book.report(rows, "all", [90])
    book.check(90)
    [figures] = stored("validation_figures", 90)
    exact = roc_auc_score(*np.array([(row["bad"], row["pd"]) for row in rows]).T)
    assert figures.auc == pytest.approx(exact)


def test_a_low_default_book_shows_its_defaulters_blank_segments_and_even_bins(tmp_path):
    book = Book(tmp_path, decisions={"segment": "region", "booked": "booked"}, outcomes={"horizons": [90]})
    book.calibrate()
    rows = [row | {"region": ""} if n % 3 else row for n, row in enumerate(book.applicants(900, day(0)))]
    book.send(rows)
    book.score(day(0))
    book.report(booked := [row for row in rows if row["booked"]], "all", [90])
    [check], evidence = book.check(90).horizons, records()
    covered = np.mean([holds(evidence[row["id"]], 1) for row in booked if row["bad"]])
    assert check.defaulter_coverage == check.current_defaulter_coverage == pytest.approx(covered)
    groups = {(row.kind, row.group_name): row for row in stored("outcome_groups", 90)}
    assert groups["segment", ""].arrived == sum(not row["region"] for row in booked)
    assert sum(row.arrived for (kind, _), row in groups.items() if kind == "segment") == len(booked)
    reviewed = np.mean([evidence[row["id"]].route != "ALLOW" for row in booked])
    assert groups["all", ""].arrived_review_share == pytest.approx(reviewed)
    sizes = [band.loans for band in stored("validation_bands", 90, "scale = 'reliability'")]
    assert (len(sizes), sum(sizes)) == (15, len(booked)) and max(sizes) < 1.5 * len(booked) / 15


def test_a_voided_month_has_no_vintage(book):
    book.calibrate(300)
    book.report(book.days(29, 2, 20), "all")
    book.check(121)
    interventions.void(book.monitor, 2, "risk-lead", "a bad export")
    assert book.check(122).horizons[-1].due == 20
    assert {
        str(row.vintage) for row in stored("outcome_checks JOIN vintages USING (check_date)", 122, "TRUE")
    } == {"2025-06-01"}


@pytest.mark.parametrize(
    ("spelling", "words"),
    [
        (lambda name: name.lstrip("0"), "only in leading zeros"),
        (str.lower, "only in upper and lower case"),
        (lambda name: f"LN{name[2:]}", "They look like AA99999999-99999"),
    ],
)
def test_ids_that_match_no_decision_are_announced_with_how_they_differ(book, spelling, words):
    book.calibrate(300)
    rows = book.days(0, 1, 40, prefix="0A")
    book.report([row | {"id": spelling(row["id"])} for row in rows], "first")
    assert words in book.check(90).unmatched.words()
    assert rows[0]["id"][2:] not in str(scalar("SELECT body FROM alerts WHERE topic = 'outcomes_unmatched'"))
    book.report(rows, "second")
    assert book.check(91).unmatched is None
    assert said("outcomes_unmatched") == ["raised", "recovered"]


def test_a_check_with_no_warehouse_starts_none(book):
    with pytest.raises(NoWarehouse):
        book.check(0)
    assert stored_schema() is None
