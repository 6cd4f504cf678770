"""PSI's bins, its words, and how often it speaks."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from reliax.bundle.bins import FieldBins, count_bins, fit_bins, range_labels
from reliax.bundle.fields import fit_fields
from reliax.cli import build_app
from reliax.config import Features
from reliax.drift.weekly import acknowledge, check_week, recheck_after_void
from reliax.errors import ReliaxError
from reliax.methods import psi
from reliax.methods.scales import GradeScale, stated_scale
from reliax.methods.scorecard import Characteristic
from reliax.scoring import interventions
from tests.drift.test_weekly_check import checks, live_with, said
from tests.lender import day, query, scalar


def compare(before, now, scorecard=()):
    """One field's bins, and its counts now."""
    kind = "categorical" if isinstance(before[0], str) else "numeric"
    tables = [pa.table({"field:x": side}) for side in (before, now)]
    fields = fit_fields(Features(**{kind: ["x"]}), tables[0])
    bins = fit_bins("pd", fields, fields.encode(tables[0]), np.zeros(len(before)), scorecard=scorecard)
    return bins[1], np.array(count_bins(bins, fields, fields.encode(tables[1]), np.zeros(len(now)))[1])


def status(before, now):
    bins, counts = compare(before, now)
    return psi.judge_stability(np.array(bins.reference), counts, 52 * 5).status


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_a_field_that_leaves_its_cap_has_moved(random):
    before, now = (
        np.where(random.random(1_000) < p, 100, random.uniform(40, 99, 1_000)) for p in (0.94, 0.51)
    )
    assert status(before, now) == "major"
    assert "x: under 100 in " in compare(before, now)[0].movement(compare(before, now)[1])


def test_amounts_behind_a_common_zero_are_seen(random):
    before, now = (size * random.lognormal(5, 1, 2_000) * (random.random(2_000) < 0.08) for size in (1, 100))
    assert status(before, now) == "major"


@pytest.mark.parametrize(
    ("dealers", "skew", "rows"), [(300, 1, 1_000), (300, 0, 3_000), (50, 0, 1_000), (5_000, 1, 7_500)]
)
def test_many_categories_from_one_population_are_stable(random, dealers, skew, rows):
    shares = 1 / np.arange(1, dealers + 1) ** skew
    for _ in range(25):
        before, now = (random.choice(dealers, n, p=shares / shares.sum()).astype(str) for n in (rows, 5_000))
        assert status(before, now) == "stable"


def test_a_move_among_the_rarer_categories_is_seen(random):
    common, rare = np.repeat(np.arange(20), 100), random.integers(100, 300, 2_000)
    before, now = (np.append(common, others).astype(str) for others in (rare, np.minimum(rare, 150)))
    assert status(before, now) == "major"


def test_the_largest_term_is_named_though_it_is_a_fall():
    bins = FieldBins("x", ("(missing)", *"abcde", "(unseen)"), (0, 150, 400, 150, 150, 150, 0), None)
    words = bins.movement(np.array([0, 50, 450, 170, 165, 165, 0]))
    assert words.startswith("x: “a” in 5.0% of decisions, against 15% in the reference (PSI")


@given(st.floats(-1e12, 1e12), st.floats(1e-9, 1e3), st.integers(1, 40))
def test_labels_differ_however_close_the_edges(centre, step, values):
    labels = range_labels(psi.bin_edges(centre + step * np.arange(values)).tolist())
    assert len(set(labels)) == len(labels)


def test_the_scores_bins_are_named_in_the_lenders_unit():
    points = stated_scale(points=600, odds=10, double_every=40)
    assert range_labels([1 / 21, 1 / 11], points) == ("at least 640", "600 to under 640", "under 600")
    grades = GradeScale(("A", "B", "C"), (0.01, 0.02, 0.05))
    assert range_labels([0.01], grades) == ("grade A", "grades B to C")


def test_a_scorecards_bins_give_each_characteristics_effect_in_points():
    age = Characteristic("x", ("young", "old"), (10, 30), (25,), missing_points=0)
    bins, counts = compare([20.0, 25, 30, 40], [20.0, 20, 26, None], [age])
    assert (bins.labels[:2], counts.tolist()) == (("young", "old"), [2, 1, 1])
    assert bins.points_moved(counts) == pytest.approx(np.mean([10, 10, 30, 0]) - np.mean([10, 10, 30, 30]))
    home = Characteristic("x", ("owns", "other"), (40, 5), groups=(("own", "mortgage"), ()))
    bins, counts = compare(["own", "mortgage", "rent", "own"], ["boat", "rent", "own", "rent"], [home])
    assert bins.movement(counts).endswith("−17.5 points)")


@pytest.fixture
def watched(lender):
    lender.configure(policy={"drift_tolerance": 50})
    lender.calibrate()
    return lender


def test_a_movement_that_leaves_the_score_alone_is_for_the_digest(watched):
    watched.send([row | {"age": row["age"] + 5} for row in watched.applicants(600, day(0))])
    watched.score(day(0))
    assert check_week(watched.monitor, day(6)).moved == ["age"]
    assert said("psi") == []


def test_a_lasting_movement_is_told_once_a_quarter_and_again_when_it_grows(watched):
    for week, shift in ((0, 0.8), (1, 0.8), (5, 0.8), (13, 0.8), (14, 1.4)):
        watched.live(day(7 * week), 1_000, shift=shift)
        check_week(watched.monitor, day(7 * week + 6))
    told = query("SELECT kind, alert_date FROM alerts WHERE topic = 'psi' ORDER BY alert_id")
    assert [(kind, str(on)) for kind, on in told] == [
        ("raised", str(day(6))),
        ("reminder", str(day(97))),
        ("raised", str(day(104))),
    ]


def test_an_acknowledged_movement_is_silent_until_it_grows(each_database, watched):
    watched.live(day(0), 1_000, shift=0.8)
    check_week(watched.monitor, day(6))
    with pytest.raises(ReliaxError, match="'age' has not moved"):
        acknowledge(watched.monitor, ["age"], "ana", "a campaign")
    for _ in range(2):
        command = ["acknowledge", str(watched.file), "--by", "ana", "--reason", "a campaign"]
        assert CliRunner().invoke(build_app(), command).exit_code == 0
    logged = query("SELECT subject, actor FROM audit_log WHERE action = 'acknowledge'")
    assert sorted(map(tuple, logged)) == [("debt", "ana"), ("pd", "ana")]
    for week, shift, kinds in ((20, 0.8, []), (21, 1.4, ["raised"])):
        watched.live(day(7 * week), 1_000, shift=shift)
        check_week(watched.monitor, day(7 * week + 6))
        assert said("psi") == ["raised", "recovered", *kinds]


@pytest.mark.parametrize("mend", [recheck_after_void, lambda monitor: check_week(monitor, day(90))])
def test_a_voided_batch_leaves_every_week_that_counted_it(each_database, watched, mend):
    watched.live(day(0), 250)
    check_week(watched.monitor, day(6))
    clean = scalar("SELECT estimated_default_rate FROM weekly_checks")
    live_with(watched, day(1), 100, pd=0.4)
    check_week(watched.monitor, day(6))
    watched.live(day(7), 60)
    check_week(watched.monitor, day(13))
    assert checks(day(13))["pd"].decisions == 410

    interventions.void(watched.monitor, 2, "ana", "a bad export")
    mend(watched.monitor)
    assert [checks(day(end))["pd"].decisions for end in (6, 13)] == [250, 310]
    assert scalar("SELECT estimated_default_rate FROM weekly_checks ORDER BY check_date") == clean
