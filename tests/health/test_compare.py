"""`reliax compare`."""

import json

import pandas as pd
import pytest

from reliax.errors import ReliaxError
from reliax.health.compare import compare
from reliax.warehouse.database import reading
from tests.health.model import Model, gini_of
from tests.lender import CALIBRATION_DAY, day, run_cli


class Pair(Model):
    """The champion's column `pd` is the truth with noise, and the challenger's `rival` is the truth."""

    def applicants(self, count, on, **population):
        rows = super().applicants(count, on, **population)
        scores = [min(row["pd"] * self.random.lognormal(0, 0.9), 0.99) for row in rows]
        return [
            row | {"rival": row["pd"], "pd": score, "decision": "approve" if score < 0.4 else "decline"}
            for row, score in zip(rows, scores, strict=True)
        ]


@pytest.fixture
def pair(tmp_path, each_database):
    columns = {"decision": "decision", "exposure": "amount"}
    challenger = Pair(tmp_path, name="new", decisions={"score": "rival"}, outcomes=None)
    challenger.file = tmp_path / "new.yaml"
    challenger.configure()
    champion = Pair(tmp_path, decisions=columns, challenger="new.yaml").start(history=False)
    challenger.calibrate(champion.applicants(1_000, CALIBRATION_DAY))
    rows = pd.concat([champion.lend(0, each=4_000), champion.lend(50, each=500)])
    challenger.score(day(0))
    challenger.score(day(50))
    champion.lend(51, each=100)
    return champion, challenger, rows


def test_the_comparison_is_that_of_the_shared_rows(pair):
    champion, challenger, rows = pair
    champion.health(100)
    with reading() as connection:
        found = compare(connection, champion.monitor, challenger.monitor, as_of=day(100))
        early = compare(connection, champion.monitor, challenger.monitor, first=day(50), as_of=day(100))
        with pytest.raises(ReliaxError, match=r"share no decision: .* 100 and 0"):
            compare(connection, champion.monitor, challenger.monitor, first=day(51))
    assert (early.verdict, early.gini_difference, early.decisions) == ("too_early", None, 500)

    lent, mature = rows["decision"] == "approve", rows["at"] < str(day(1))
    loans = rows[lent & mature]
    assert (found.decisions, found.champion.decisions, found.loans) == (4_500, 4_600, len(loans))
    gain = gini_of(loans.assign(pd=loans["rival"])) - gini_of(loans)
    assert (found.verdict, found.gini_difference.value) == ("challenger_better", pytest.approx(gain))
    assert found.challenger.actual_to_expected.value == pytest.approx(
        loans["bad"].sum() / loans["rival"].sum()
    )

    would = rows["rival"].rank() <= lent.sum()
    into, out = rows[would & ~lent], rows[lent & ~would]
    assert (found.swapped_in.not_lent, found.swapped_in.default_rate) == (len(into), None)
    assert (found.swapped_in.amount, found.swapped_out.amount) == (into["amount"].sum(), out["amount"].sum())
    known = out[out["at"] < str(day(1))]
    assert (found.swapped_out.loans, found.swapped_out.awaited) == (len(known), len(out) - len(known))
    assert found.swapped_out.default_rate.value == pytest.approx(known["bad"].mean())
    assert f"{len(into)} of the {len(into)} swapped-in applicants got no loan" in found.cautions[0]


@pytest.mark.parametrize("each_database", ["sqlite"], indirect=True)
def test_the_command_takes_the_challenger_from_the_monitor(pair):
    champion, challenger, _ = pair
    champion.health(150)
    assert "The challenger ranks better" in run_cli("compare", champion.file).stdout
    found = json.loads(
        run_cli("compare", champion.file, challenger.file, "--json", "--approval-rate", 0.5).stdout
    )
    assert (
        found["swapped_in"]["decisions"]
        == found["swapped_out"]["decisions"]
        > found["swapped_in"]["not_lent"]
    )
    assert "a name of its own" in run_cli("compare", champion.file, champion.file).stderr
