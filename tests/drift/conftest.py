import pytest

from benchmarks.drift_books import Taiwan
from tests.fake_slack import fake_slack  # noqa: F401


@pytest.fixture(scope="session")
def taiwan(data_dir):
    return Taiwan(data_dir / "taiwan.csv", seed=0)
