"""A ranker's monitor, run by the real DAGs."""

from reliax.orchestration.runner import dag_runner
from tests.lender import day, query
from tests.ranker.book import Book


def test_the_daily_dag_writes_the_queue_and_the_weekly_one_checks_the_development_psi(tmp_path):
    book = Book(tmp_path / "monitors")
    book.go_live()
    accounts = book.accounts(400, "a")
    for offset in (5, 6):
        book.send_on(day(offset), accounts)
    with dag_runner(tmp_path / "airflow", [book.folder], tmp_path / "airflow.log") as runner:
        assert runner.run("cards_score", first_day=day(5), last_day=day(6)).state == "success"
        assert runner.run("cards_drift", last_day=day(6)).state == "success"
    expected = book.queued_by_command(accounts)["account_id"].to_pylist()
    assert book.queue(day(5)) == book.queue(day(6)) == [(name,) for name in expected]
    checked = query("SELECT decisions, status FROM psi_checks WHERE field = 'raw score against development'")
    assert checked == [(400, "stable")]
