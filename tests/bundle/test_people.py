"""A bundle's stored bytes name nobody, and the rows beside it can be erased."""

from dataclasses import replace

import numpy as np
import pytest

from reliax.bundle.claims import fit_bundle_claims
from reliax.bundle.content import Bundle
from reliax.bundle.fitting import fit_bundle
from reliax.evidence import calibration_rows
from reliax.feeds.decisions import read_calibration
from reliax.feeds.sources import file_source
from reliax.methods import input_check
from reliax.recalibration.provisional import with_old_outcomes
from reliax.warehouse.database import writing
from tests.lender import CALIBRATION_DAY, Lender, day, write_csv


@pytest.fixture
def lender(tmp_path):
    return Lender(tmp_path, audit=["region"])


def table_of(lender, rows):
    return read_calibration(lender.monitor, file_source(write_csv(lender.folder / "rows.csv", rows)))


def test_the_stored_bytes_hold_no_id_no_audited_group_and_nobodys_amounts(lender):
    bundle = lender.calibrate(400).bundle
    assert not any(row["id"].encode() in bundle.content for row in lender.calibration)
    stored = Bundle.from_content(bundle.content)
    assert set(stored.labelled.grouping("region").codes) == {-1}
    assert not {row["income"] for row in lender.calibration} & set(stored.inputs.space.rows.amounts.ravel())
    # The points' order says nothing of whose score each has: debt drives the score.
    debts = stored.inputs.space.rows.amounts[:, stored.fields.names.index("debt")]
    assert abs(np.corrcoef(debts, stored.scores)[0, 1]) < 0.2


def test_an_erased_person_leaves_the_bundle_and_the_others_stay(each_database, lender):
    bundle = lender.calibrate(400).bundle
    person, *others = lender.calibration
    with writing("cards") as connection:
        digest, *_ = calibration_rows.check(connection, "cards", bundle.id)
        ((found, place),) = calibration_rows.erase(connection, "cards", [person["id"], "nobody"])[
            person["id"]
        ]
        assert (found, calibration_rows.check(connection, "cards", bundle.id)) == (
            bundle.id,
            (digest, [], [place]),
        )
        left = Bundle.from_content(bundle.content, calibration_rows.load(connection, "cards", bundle.id))
    regions = left.labelled.grouping("region").names().to_pylist()
    expected = {row["id"]: row["region"] for row in others} | {"": None}
    assert dict(zip(left.labelled.decision_ids, regions, strict=True)) == expected
    incomes = left.reference.inputs.amounts[:, left.fields.names.index("income")]
    assert sorted(zip(incomes, left.reference.scores, strict=True)) == sorted(
        (r["income"], r["pd"]) for r in others
    )


def test_a_bundle_of_format_1_gives_the_same_rows(lender):
    rows = lender.applicants(200, CALIBRATION_DAY)
    rows[3]["age"] = ""
    new = fit_bundle(lender.monitor, table_of(lender, rows))
    inputs = input_check.fit_input_check(new.reference.inputs)
    old = replace(new, format=1, rows=None, streams=None, inputs=inputs)
    assert old.people.select(new.rows.column_names).to_pylist() == new.rows.to_pylist()


def test_a_provisional_bundle_keeps_its_outcomes_erasable_and_its_sets_no_narrower(lender):
    base = fit_bundle(lender.monitor, table_of(lender, lender.applicants(600, CALIBRATION_DAY)))
    recent, safest = table_of(lender, lender.applicants(300, day(0), shift=-1)), np.arange(300)
    fitted = with_old_outcomes(fit_bundle(lender.monitor, recent), base, safest, "repayment is as it was")
    assert base.labelled.decision_ids[0].encode() not in fitted.content
    bundle = Bundle.from_content(fitted.content, fitted.rows)
    assert bundle.labelled.decision_ids == base.labelled.decision_ids[:300]
    assert sorted(bundle.reference.scores) == sorted(recent["score"].to_pylist())
    ours, theirs = (fit_bundle_claims(each, lender.monitor.policy).thresholds for each in (bundle, base))
    assert ours.repay >= theirs.repay and ours.default >= theirs.default


def test_p_values_stay_valid_where_the_reference_is_blurred_and_sampled(monkeypatch):
    monkeypatch.setattr(input_check, "MAX_ROWS", 3_000)
    amounts = np.random.default_rng(0).lognormal(size=(16_000, 3))
    inputs = input_check.Inputs(amounts, np.zeros(amounts.shape, np.int32))
    check = input_check.fit_input_check(inputs.take(np.arange(6_000)), blur=True)
    p_values = check.p_values(check.measure(inputs.take(np.arange(6_000, 16_000))).distance)
    assert len(check.space.rows) == 3_000
    assert np.quantile(p_values, [0.05, 0.5]) == pytest.approx([0.05, 0.5], rel=0.25)
