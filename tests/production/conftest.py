from contextlib import contextmanager

import pytest

from reliax.warehouse.database import URL_VARIABLE
from tests import conftest
from tests.lender import day
from tests.recalibration.book import Book

second_postgres_url = pytest.fixture(conftest.postgres_url.__wrapped__, name="second_postgres_url")


@pytest.fixture
def elsewhere(each_database, request, tmp_path):
    """Within it, the warehouse is a second one of the same kind, for the clean run."""
    url = f"sqlite:///{tmp_path / 'clean.db'}"
    if each_database == "postgresql":
        url = request.getfixturevalue("second_postgres_url")

    @contextmanager
    def switched():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(URL_VARIABLE, url)
            yield

    return switched


class Prepared(Book):
    """Six days wait in its feed. Each has a row for quarantine, and the third trips the alarm."""

    def __init__(self, folder, each_day=120):
        super().__init__(folder)
        self.reference, self.offered = self.period(-60, 400), self.period()
        self.days = [self.applicants(each_day, day(at), shift=3 * (at == 2)) for at in range(6)]
        for rows in self.days:
            rows[5]["pd"] = 7
            self.send(rows)

    def begin(self):
        self.calibrate(self.reference)

    def propose(self):
        result = self.recalibrate(rows=self.offered)
        assert result.proposed, result.message
        return result.candidate


@pytest.fixture
def lender(tmp_path):
    return Prepared(tmp_path)
