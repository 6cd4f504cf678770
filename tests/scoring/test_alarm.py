"""The drift alarm through the real jobs."""

import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

from reliax.alerts.deliver import deliver
from reliax.cli import build_app
from reliax.scoring import interventions
from tests.fake_slack import within_limits
from tests.lender import CALIBRATION_DAY, Lender, day, query, scalar


class TaiwanLender(Lender):
    """Its reference is 7,500 rows of the book, and its decisions are the others."""

    def __init__(self, folder, taiwan):
        self.taiwan, self.unused = taiwan, taiwan.book.take(slice(7_500, None))
        super().__init__(folder, features={"numeric": taiwan.names, "categorical": []}, outcomes=None)
        self.calibrate(self.rows(taiwan.book.take(slice(7_500)), CALIBRATION_DAY))

    def rows(self, book, on):
        return [
            {"id": f"{on}-{row}", "at": f"{on} 12:00:00", "pd": score}
            | dict(zip(self.taiwan.names, amounts, strict=True))
            for row, (score, amounts) in enumerate(zip(book.scores, book.amounts, strict=True))
        ]

    def decide(self, book, on):
        self.send(self.rows(book, on))
        self.score(on)


@pytest.fixture
def cards(tmp_path, taiwan):
    return TaiwanLender(tmp_path, taiwan)


def test_late_payers_give_one_message_that_an_analyst_can_act_on(fake_slack, cards, taiwan):
    late = cards.unused.take(cards.unused.amounts[:, taiwan.names.index("PAY_0")] >= 1)
    for offset, book in enumerate([cards.unused] * 2 + [late] * 3):
        cards.decide(book.draw(200, cards.random), day(offset))
        deliver(cards.monitor)
    (text,) = fake_slack.texts
    before = np.mean(taiwan.column("PAY_0")[:7_500] > 0)
    assert f"• PAY_0: at least 1 in 100% of decisions, against {before:.0%} in the reference" in text
    for part in (
        "PAY_2: a",
        "PAY_3: a",
        f"reference on {day(2)}",
        "routed BLOCK",
        f"--date {day(2)} --until",
    ):
        assert part in text
    assert "EDUCATION" not in text


def test_money_in_cents_is_flagged_and_alarms_and_a_resend_brings_the_monitor_back(cards, taiwan):
    cards.decide(cards.unused.take(slice(500)), day(0))
    sound = cards.unused.take(slice(500, 5_500))
    amounts = sound.amounts.copy()
    amounts[:250, [name == "LIMIT_BAL" or "AMT" in name for name in taiwan.names]] *= 100
    cards.decide(taiwan.scored(amounts), day(1))

    flagged = {row[0] for row in query("SELECT decision_id FROM evidence WHERE input_p_value < 0.01")}
    assert sum(f"{day(1)}-{row}" in flagged for row in range(250)) > 0.95 * 250
    assert (cards.status().drift, cards.status().guarantee) == ("ALARM", "suspended")
    (alarm,) = deliver(cards.monitor).printed
    assert "are unlike the applicants in the calibration data" in alarm

    interventions.void(cards.monitor, 2, "risk-lead", "amounts were in cents")
    cards.decide(sound, day(1))
    assert cards.status().drift == "OK"
    assert query("SELECT DISTINCT revision, drift FROM evidence WHERE batch = 3") == [(2, "OK")]
    assert [row[0] for row in query("SELECT kind FROM alerts ORDER BY alert_id")] == ["raised", "recovered"]


def test_a_feed_that_collapses_to_defaults_alarms(each_database, lender):
    lender.calibrate()
    lender.live(day(0))
    defaults = {"income": 50_000, "debt": 9_000, "age": 42, "product": "card"}
    lender.send([row | defaults for row in lender.applicants(100, day(1))])
    lender.score(day(1))
    (alarm,) = deliver(lender.monitor).printed
    assert "have collapsed to one value" in alarm
    assert "product: “card” in 100% of decisions" in alarm
    assert scalar("SELECT count(*) FROM evidence WHERE route = 'BLOCK' AND batch = 2") == 100


@pytest.mark.parametrize(
    ("verb", "drift", "waived"),
    [("void", "OK", False), ("waive", "ALARM", True), ("clear-alarm", "OK", False)],
)
def test_the_alarms_commands_work_as_printed(lender, verb, drift, waived):
    lender.calibrate()
    lender.live(day(0), shift=2)
    (alarm,) = deliver(lender.monitor).printed
    (line,) = (line for line in alarm.splitlines() if f"reliax {verb} " in line)
    assert CliRunner().invoke(build_app(), shlex.split(line)[1:]).exit_code == 0
    (bundle,) = lender.status().bundles
    assert (bundle.drift, bundle.waived_until is not None) == (drift, waived)


def test_a_reminder_keeps_the_start_and_says_when_the_movement_has_ended(lender):
    lender.calibrate()
    lender.live(day(0))
    lender.live(day(1), shift=2)
    lender.live(day(8))
    reminder = deliver(lender.monitor).printed[-1]
    assert f"reference on {day(1)}" in reminder
    assert f"no material movement in the 200 decisions since {day(8)}" in reminder


def test_the_end_of_a_waiver_is_told_at_once(lender):
    lender.calibrate()
    lender.live(day(0), shift=2)
    interventions.waive(lender.monitor, None, day(1), "risk-lead", "a campaign")
    lender.live(day(1), shift=2)
    assert len(deliver(lender.monitor).printed) == 2
    lender.live(day(2), shift=2)
    lender.live(day(3), shift=2)
    (ended,) = deliver(lender.monitor).printed
    assert f"The waiver ended on {day(1)}, so every decision is routed BLOCK" in ended


def test_a_segment_that_moves_alone_is_named_as_text(fake_slack, tmp_path):
    def applicants(count, on, segment, shift=0):
        return [row | {"region": segment} for row in lender.applicants(count, on, shift, prefix=segment[1])]

    lender = Lender(tmp_path, decisions={"segment": "region"})
    lender.calibrate(
        applicants(1_500, CALIBRATION_DAY, "north") + applicants(500, CALIBRATION_DAY, "<!channel>")
    )
    lender.send(applicants(2_000, day(0), "north") + applicants(60, day(0), "<!channel>", shift=2.5))
    lender.score(day(0))
    deliver(lender.monitor)
    assert "in segment “<!channel>”" in fake_slack.texts[0]
    assert "<!channel>" not in str(fake_slack.messages)


def test_400_fields_that_drift_give_the_worst_few_and_a_count(fake_slack, tmp_path):
    names = [f"field_{number}" for number in range(400)]
    lender = Lender(tmp_path, features={"numeric": names, "categorical": []})

    def applicants(count, on, shift):
        values = lender.random.normal(shift, size=(count, 400)).round(3)
        rows = zip(lender.applicants(count, on), values, strict=True)
        return [row | dict(zip(names, wide, strict=True)) for row, wide in rows]

    lender.calibrate(applicants(300, CALIBRATION_DAY, 0))
    lender.send(applicants(100, day(0), 3))
    lender.score(day(0))
    deliver(lender.monitor)
    (message,) = fake_slack.messages
    assert within_limits(message)
    assert "and 392 more fields" in fake_slack.texts[0]
