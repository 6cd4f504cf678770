from tests.lender import day, query
from tests.recalibration.book import Book


def test_a_lapse_in_a_replay_of_past_days_is_dated_by_its_run(tmp_path):
    book = Book(tmp_path)
    book.calibrate()
    book.lend(0, 1, 2)
    book.recalibrate(day(100))
    book.recalibrate(day(115))
    said = query("SELECT kind, alert_date FROM alerts WHERE topic LIKE 'candidate:%' ORDER BY alert_id")
    assert [(kind, str(on)) for kind, on in said] == [("raised", str(day(100))), ("recovered", str(day(115)))]
