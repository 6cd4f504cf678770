from datetime import timedelta

import pytest

from reliax.errors import FeedError
from reliax.recalibration import promotion
from tests.lender import day, query
from tests.recalibration.book import MATURE, failed, shown, stored_rows


def without(rows, name):
    return [{column: value for column, value in row.items() if column != name} for row in rows]


def test_a_new_version_with_other_fields_goes_live_beside_the_old(book, each_database):
    book.configure(decisions={"model_version": "version"})
    old = book.calibrate().bundle.id
    book.configure(features={"categorical": ["product", "region"]})
    result = book.recalibrate(rows=without(book.period(version="v2", shift=1), "age"))
    assert shown(result)["Fields of its own"] == ("age", "region")
    assert shown(result)["Coverage, later rows"][0] == "not comparable"

    def routed(on):
        book.send(book.applicants(200, on) + book.applicants(200, on, version="v2", shift=1, prefix="n"))
        book.score(on)
        asked = "SELECT DISTINCT model_version, bundle_id, guarantee FROM evidence WHERE decision_date = :day"
        return set(query(asked, day=str(on)))

    assert routed(day(101)) == {("v1", old, "active"), ("v2", None, "suspended")}
    promotion.approve(book.monitor, result.candidate, "risk-lead")
    assert routed(day(102)) == {("v1", old, "active"), ("v2", result.candidate, "active")}


def test_each_version_is_refitted_on_its_own_decisions(book):
    book.configure(decisions={"model_version": "version"})
    old = book.calibrate().bundle.id
    promotion.approve(book.monitor, book.offer(version="v2"), "risk-lead")
    book.lend(0, 1, 2)
    book.lend(3, version="v2", prefix="n")
    result = book.recalibrate()
    assert shown(result)["Bundle"][0] == old and result.gates[0].figures["count"] == 2_100


def test_a_file_of_several_versions_must_single_one_out(book):
    book.configure(decisions={"model_version": "version"})
    book.calibrate()
    second, third = (book.period(version=version, prefix=version) for version in ("v2", "v3"))
    with pytest.raises(FeedError, match="2 model versions in 'version'"):
        book.recalibrate(rows=second + third)
    assert shown(book.recalibrate(rows=book.period() + second))["Model version"] == ("v1", "v2")


def test_a_replaced_models_decisions_are_never_fitted_on_again(book):
    book.calibrate()
    book.lend(0, 1, 2)
    result = book.recalibrate(rows=book.period())
    assert shown(result)["Coverage, later rows"][0] == "not comparable"
    promotion.approve(book.monitor, result.candidate, "risk-lead")
    assert "Too few outcomes: 0 " in book.recalibrate().message


def test_the_incumbent_is_a_rival_only_where_the_file_has_its_scores(book):
    book.calibrate()
    rows = book.lend(0, 1, 2, count=1_400)
    same = book.recalibrate(rows=rows)
    assert shown(same)["Coverage, later rows"][0].endswith("%")
    promotion.reject(book.monitor, same.candidate, "risk-lead")
    other = book.recalibrate(rows=[row | {"pd": row["pd"] / 2} for row in rows])
    assert other.proposed and shown(other)["Coverage, later rows"][0] == "not comparable"


def test_a_candidate_that_does_worse_on_the_later_rows_is_refused_once(book):
    book.calibrate()
    rows = book.period(-40, 3_500) + book.period(-30, 1_500, odds=3)
    assert failed(book.recalibrate(rows=rows)) == ["coverage", "calibration"]
    before = stored_rows()
    assert book.recalibrate(day(101), rows).candidate is None
    assert stored_rows() == before and before["bundles"] == 1


@pytest.mark.parametrize(
    ("spoil", "gates", "words"),
    [
        (lambda rows: rows[:1_999], ["outcomes"], "Too few outcomes: 1,999"),
        (lambda rows: without(rows, "bad"), ["outcomes"], "would end the guarantee"),
        (lambda rows: [row | {"bad": 1 - row["bad"]} for row in rows], ["data"], "reversed"),
        (lambda rows: [row | {"pd": 0.1} for row in rows], ["data"], "Every score is the same"),
        (lambda rows: [row | {"at": str(day(11))} for row in rows], ["outcomes", "maturity"], "immature"),
        (lambda rows: [row | {"bad": row["bad"] or ""} for row in rows], ["outcomes", "completeness"], "98%"),
    ],
)
def test_a_file_that_cannot_serve_is_refused_with_the_reason(book, spoil, gates, words):
    book.calibrate(300)
    result = book.recalibrate(rows=spoil(book.period()))
    assert failed(result) == gates and words in result.message
    assert book.status().pending_bundle is None


def test_a_stray_date_does_not_make_live_decisions_retrospective(book):
    book.calibrate()
    rows = book.period()
    rows[0]["at"] = "2035-01-01"
    with pytest.raises(FeedError, match="row 2: 'at' is before 1980 or in the future"):
        book.recalibrate(rows=rows)
    rows[0]["at"] = str(MATURE + timedelta(30))
    assert book.bundle(book.recalibrate(rows=rows).candidate).period_end.date() < day(0)


def test_a_file_with_one_timestamp_is_split(book):
    book.calibrate()
    result = book.recalibrate(rows=[row | {"at": str(day(0))} for row in book.period()])
    assert shown(result)["Outcomes"][1] == "1,750"


def test_a_candidate_that_would_be_expired_is_refused(book):
    book.configure(policy={"bundle_max_age_days": 100})
    book.calibrate()
    assert failed(book.recalibrate(rows=book.period())) == ["eligible"]


def test_the_first_calibration_file_cannot_end_a_suspension(book):
    rows = book.period()
    book.calibrate(rows)
    book.breach(began=day(0))
    result = book.recalibrate(rows=rows)
    assert failed(result) == ["outcomes"] and "2,500 earlier rows are left out" in result.message
    # Other decisions may be a new model's, so the approver is told.
    assert f"before the change of {day(0)}" in book.recalibrate(rows=book.period(prefix="n")).message


@pytest.mark.parametrize("undone_by", ["reject", "rollback"])
def test_a_bundle_that_was_rejected_or_rolled_back_does_not_come_back(book, undone_by):
    book.calibrate()
    rows = book.period()
    candidate = book.recalibrate(rows=rows).candidate
    if undone_by == "rollback":
        promotion.approve(book.monitor, candidate, "risk-lead")
    getattr(promotion, undone_by)(book.monitor, candidate, "risk-lead")
    result = book.recalibrate(MATURE, rows[::-1])
    assert failed(result) == ["eligible"] and candidate in result.message
