from tests.fake_slack import fake_slack  # noqa: F401
