import json
import socket
import subprocess
import sys
from datetime import date

import pyarrow as pa
import pytest
from typer.testing import CliRunner

from reliax.cli import build_app
from reliax.errors import ConfigError
from reliax.feeds import expectations, suite_results
from reliax.onboarding.check import check_monitor
from reliax.warehouse.database import reading, writing
from tests.lender import Lender, day, query, scalar

DAY = date(2025, 3, 4)
# Row 7 has an income and a product that are the applicant's alone.
ROWS = [f"d{n},{DAY},0.1,{987654 if n == 7 else n},{'yacht' if n == 7 else 'card'}\n" for n in range(40)]


def expect(kind, on_failure=None, **kwargs):
    return {
        "type": f"expect_{kind}",
        "kwargs": kwargs,
        "meta": {"on_failure": on_failure} if on_failure else {},
    }


def run(lender, *suite, late=False):
    lender.file(json.dumps({"name": "cards", "expectations": suite}), "suite.json")
    rows = lender.read(lender.header + "".join(ROWS) + f"x,{DAY},0.1,lots,card\n")
    chunks = [rows[:5], rows[5:]]
    checked = expectations.run_suite(lender.monitor(expectations="suite.json"), chunks, late)
    marked = pa.concat_tables(map(checked.mark, chunks)).to_pylist()[:-1]
    return checked, {row["decision_id"]: row["problem"] for row in marked if row["problem"]}


@pytest.mark.parametrize("action", [None, "warn", "quarantine", "refuse"])
def test_a_failed_expectation_does_what_it_says_and_nothing_else(lender, action):
    checked, marked = run(
        lender, expect("column_values_to_be_between", action, column="income", max_value=1000)
    )
    said = "income: expected values to be at most 1,000"
    assert marked == ({"d7": f"the suite's check failed: {said}"} if action == "quarantine" else {})
    failure = f"{said} (1 of 40 rows fail)"
    assert checked.refusal == (f"suite.json refuses these rows: {failure}" if action == "refuse" else None)
    assert checked.notices == ((f"suite.json warns: {failure}",) if action in (None, "warn") else ())


def test_every_failing_row_is_quarantined_unless_mostly_allows_them(lender):
    bound = {"column": "income", "max_value": 4}
    assert len(run(lender, expect("column_values_to_be_between", "quarantine", **bound))[1]) == 35
    assert not run(lender, expect("column_values_to_be_between", "quarantine", mostly=0.1, **bound))[1]


def test_each_kind_of_row_check_finds_just_its_rows_among_thousands(lender):
    numbers = range(3_000)
    text = "".join(f"d{n},{DAY} {n % 24:02}:00,0.5,{n % 7 or ''},{'ab'[n % 2]}\n" for n in numbers)
    rows = lender.read(lender.header + text)
    only_b = {"row_condition": 'product=="b"', "condition_parser": "pandas"}
    for kind, kwargs, fails in (
        ("column_values_to_not_be_null", {"column": "income"}, lambda n: n % 7 == 0),
        (
            "column_values_to_be_between",
            {"column": "income", "max_value": 2, **only_b},
            lambda n: n % 7 > 2 and n % 2,
        ),
        (
            "column_values_to_be_between",
            {"column": "at", "min_value": f"{DAY}T06:00:00Z"},
            lambda n: n % 24 < 6,
        ),
        (
            "column_pair_values_a_to_be_greater_than_b",
            {"column_A": "pd", "column_B": "income", "ignore_row_if": "either_value_is_missing"},
            lambda n: n % 7,
        ),
        ("compound_columns_to_be_unique", {"column_list": ["pd", "product"]}, lambda n: True),
    ):
        twice = [expect(kind, "warn", **kwargs), expect(kind, "quarantine", **kwargs)]
        lender.file(json.dumps({"expectations": twice}), "suite.json")
        checked = expectations.run_suite(lender.monitor(expectations="suite.json"), [rows])
        assert checked.mark(rows)["problem"].is_valid().to_pylist() == [bool(fails(n)) for n in numbers], (
            kwargs
        )
        assert len(checked.notices) == 1


def test_an_expectation_of_the_whole_batch_sees_every_chunk_and_spares_late_rows(lender):
    count = expect("table_row_count_to_be_between", "refuse", min_value=100)
    assert run(lender, count)[0].refusal.endswith("row count to be at least 100 (it is 40)")
    assert run(lender, count, late=True)[0].refusal is None


def test_an_expectation_that_cannot_be_run_never_passes(lender):
    checked, _ = run(
        lender, expect("column_values_to_be_between", "quarantine", column="product", min_value=1)
    )
    assert "could not be run" in checked.refusal and not checked.results[0].success


def test_a_suite_that_great_expectations_saved_is_read_as_it_stands(lender):
    import great_expectations as gx

    pair = gx.expectations.ExpectColumnPairValuesAToBeGreaterThanB(
        column_A="income",
        column_B="pd",
        row_condition=gx.expectations.row_conditions.Column("product") == "card",
        description="Income is over the score",
        meta={"on_failure": "quarantine"},
    )
    saved = gx.ExpectationSuite("cards", [pair]).to_json_dict()["expectations"]
    assert run(lender, *saved)[1] == {"d0": "the suite's check failed: Income is over the score"}


@pytest.mark.parametrize(
    ("expectation", "cause"),
    [
        (expect("column_values_to_not_be_null", column="name"), "'name', a column that the monitor"),
        (expect("column_values_to_not_be_null", "drop", column="pd"), "warn, quarantine or refuse"),
        (expect("column_mean_to_be_between", "quarantine", column="pd", min_value=0), "whole batch"),
        (expect("miracles"), "expect_miracles"),
        (expect("column_values_to_not_be_null", colum="pd"), "colum"),
    ],
)
def test_a_mistake_in_the_suite_is_named(lender, expectation, cause):
    with pytest.raises(ConfigError, match=f"suite.json, expectation 1.*{cause}"):
        run(lender, expectation)


def test_results_are_stored_once_and_shown_with_no_applicants_value(
    lender, each_database, monkeypatch, capfd
):
    attempts = []
    monkeypatch.setenv("GX_ANALYTICS_ENABLED", "true")
    expectations._batch_definition.cache_clear()
    with monkeypatch.context() as offline:
        offline.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address) or [])
        offline.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
        checked, _ = run(
            lender,
            expect("column_values_to_be_in_set", "quarantine", column="product", value_set=["card"]),
            expect("column_distinct_values_to_be_in_set", column="product", value_set=["card"]),
            expect("column_max_to_be_between", column="income", max_value=50),
            expect("column_mean_to_be_between", column="pd", min_value=0, max_value=1),
        )
    assert attempts == [] and capfd.readouterr() == ("", "")
    for batch in (None, None, 1):
        with writing("cards") as connection:
            expectations.store(connection, "cards", DAY, batch, checked)
    with reading() as connection:
        stored = suite_results.latest(connection, "cards")
    assert [row.batch for row in stored] == [1] * 4 + [None] * 4
    assert [(row.success, row.unexpected_count, row.observed) for row in stored[:4]] == [
        (False, 1, None),
        (False, 1, None),
        (False, None, None),
        (True, None, pytest.approx(0.1)),
    ]
    site = lender.folder / "site"
    done = CliRunner().invoke(
        build_app(), ["data-docs", str(lender.folder / "monitor.yaml"), "--out", str(site)]
    )
    assert done.exit_code == 0, done.exception
    assert "2025-03-04-refused" in (site / "index.html").read_text()
    pages = [page.read_text() for page in (site / "validations").rglob("*.html")]
    assert len(pages) == 2 and all("1 unexpected values found" in page for page in pages)
    everything = "".join([*pages, str(stored), *checked.notices])
    assert "yacht" not in everything and "987654" not in everything.replace(",", "")


def test_a_monitor_with_no_suite_never_imports_great_expectations(tmp_path):
    program = (
        "import sys, pathlib; from tests.lender import Lender, day;"
        "lender = Lender(pathlib.Path(sys.argv[1]));"
        "lender.calibrate(200); lender.live(day(0), 20); print('great_expectations' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).endswith("False\n")


def test_a_day_is_refused_by_its_suite_and_scored_once_the_suite_is_mended(tmp_path):
    lender = Lender(tmp_path)
    lender.calibrate(300)
    lender.configure(decisions={"expectations": "suite.json"})
    rows = lender.applicants(50, day(0))
    rows[3]["income"] = -1
    lender.send(rows)
    for least, state in ((100, "refused"), (10, "scored")):
        suite = [
            expect("table_row_count_to_be_between", "refuse", min_value=least),
            expect("column_values_to_be_between", "quarantine", column="income", min_value=0),
            expect("column_values_to_be_in_set", column="product", value_set=["card"]),
        ]
        (tmp_path / "suite.json").write_text(json.dumps({"expectations": suite}))
        assert check_monitor(lender.monitor)["suite"].state == "ok"
        result = lender.score(day(0))
        assert result.state == state
    assert any("suite.json warns: product" in note for note in result.notes)
    assert scalar("SELECT count(*) FROM evidence") == 49
    assert query("SELECT decision_id FROM quarantine") == [(rows[3]["id"],)]
    counts = query("SELECT batch, success FROM expectation_results WHERE position = 0 ORDER BY checked_at")
    assert counts == [(None, False), (1, True)]
