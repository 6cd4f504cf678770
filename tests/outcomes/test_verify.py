import pytest
import sqlalchemy as sa

from reliax.outcomes.verify import replay_outcomes, verify_outcomes
from reliax.warehouse.database import reading, writing
from tests.lender import day, scalar
from tests.outcomes.book import Book


@pytest.fixture
def breached(tmp_path):
    book = Book(tmp_path, outcomes={"horizons": [90]}, audit=["region"])
    book.calibrate(400)
    book.rows = book.days(0, 2, 150, odds=20)
    book.report(book.rows, "all", [90])
    assert book.verdicts(91) == ["breach"]
    return book


def faults(book):
    with reading() as connection:
        found = verify_outcomes(connection, "cards"), replay_outcomes(connection, book.monitor)
        return [[f"{place}: {problem}" for place, problem in each] for each in found]


def run(sql):
    with writing("cards") as connection:
        connection.execute(sa.text(sql))


def test_ordinary_runs_verify_and_a_rerun_adds_nothing(each_database, breached):
    entries = scalar("SELECT count(*) FROM audit_log")
    breached.check(91)
    assert scalar("SELECT count(*) FROM audit_log") == entries
    breached.send_labels("restated", [(breached.rows[0]["id"], 90, 1 - breached.rows[0]["bad"])])
    for offset in (92, 90, 92):
        breached.check(offset)
        breached.live(day(offset), 10)
        assert faults(breached) == [[], []]


@pytest.mark.parametrize(
    ("sql", "plainly", "on_replay"),
    [
        (
            "INSERT INTO outcomes (load_id, position, monitor, decision_id, horizon_days, label) "
            "SELECT 2, position, monitor, decision_id, 90, 0 FROM outcomes",
            "load 2: it is not in the audit log",
            "give other rows",
        ),
        (
            "INSERT INTO outcomes (load_id, position, monitor, decision_id) VALUES (1, 300, 'cards', 'x')",
            "there are now 301",
            None,
        ),
        ("UPDATE outcome_loads SET withdrawn = 200", "were altered", None),
        ("UPDATE outcome_checks SET verdict = 'held'", "verdicts or tests were altered", "other verdicts"),
        ("DELETE FROM outcome_claims", "altered or removed", None),
        ("DELETE FROM cohort_tallies", "rows were removed", "`cohort_tallies`"),
        ("DELETE FROM cohort_days", "rows were removed", "does not list the batches"),
        ("DELETE FROM cohort_loans", "rows were removed", "`cohort_loans`"),
        (
            "UPDATE cohort_loans SET content = (SELECT min(group_counts) FROM cohort_tallies)",
            None,
            "`cohort_loans`",
        ),
        ("UPDATE outcome_cohorts SET covered = arrived", None, "`outcome_cohorts`"),
    ],
)
def test_an_edit_is_noticed(breached, sql, plainly, on_replay):
    run(sql)
    for expected, found in zip((plainly, on_replay), faults(breached), strict=True):
        assert expected in found[0] if expected else not found


@pytest.mark.parametrize("table", ["cohort_tallies", "cohort_days", "cohort_loans"])
def test_the_next_check_counts_emptied_tallies_again(breached, table):
    run(f"DELETE FROM {table}")
    assert breached.verdicts(92) == ["breach"]
    assert faults(breached) == [[], []]
