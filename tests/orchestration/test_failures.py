import socket
import traceback
from types import SimpleNamespace

import pytest

from reliax.errors import ConfigError, DeliveryError, FeedError, FeedUnavailable, ReliaxError, WarehouseError
from reliax.feeds.sources import StillWriting
from tests.lender import day, query


@pytest.fixture
def running():
    from reliax.orchestration import running

    return running


def escaped(running, error):
    with pytest.raises(Exception) as caught, running.guarded():
        raise error
    return caught.value


def context(error, run_type="scheduled"):
    return {
        "exception": error,
        "ti": SimpleNamespace(dag_id="cards_score", task_id="score"),
        "dag_run": SimpleNamespace(run_type=run_type),
    }


@pytest.mark.parametrize(
    ("error", "retried"),
    [
        (ConfigError("x"), False),
        (ReliaxError("x"), False),
        (FeedError("x"), False),
        (FeedUnavailable("x"), True),
        (StillWriting("x"), True),
        (WarehouseError("x"), True),
        (DeliveryError("x"), True),
        (MemoryError(), True),
    ],
)
def test_only_what_may_pass_by_itself_is_retried(running, error, retried):
    from reliax.orchestration.compat import AirflowFailException

    assert isinstance(escaped(running, error), AirflowFailException) != retried


def test_an_unexpected_errors_text_reaches_neither_the_log_nor_slack(running, lender, fake_slack):
    private = "income of applicant 00417"
    error = escaped(running, ValueError(private))
    running.alert_on_failure(lender.monitor, context(error))
    running.alert_on_failure(lender.monitor, context(error))
    (message,) = fake_slack.texts
    assert "ValueError" in message
    assert private not in message + "".join(traceback.format_exception(error))


def test_a_lost_worker_is_reported_and_reminded_of_after_a_week(
    running, lender, fake_slack, monkeypatch, each_database
):

    for offset in (0, 6, 7):
        monkeypatch.setattr(type(lender.monitor), "today", lambda _, offset=offset: day(offset))
        running.alert_on_failure(lender.monitor, context(None))
    assert query("SELECT kind FROM alerts ORDER BY alert_id") == [("raised",), ("reminder",)]
    assert "worker is lost" in fake_slack.texts[0]


def test_a_failure_reaches_slack_when_the_warehouse_is_down(running, lender, fake_slack, monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"postgresql://reliax:open-sesame@127.0.0.1:{silent.getsockname()[1]}/evidence"
        monkeypatch.setenv("RELIAX_WAREHOUSE_URL", url)
        with pytest.raises(WarehouseError) as caught:
            lender.status()
        running.alert_on_failure(lender.monitor, context(caught.value))
        running.alert_on_failure(lender.monitor, context(caught.value, "backfill"))
    (message,) = fake_slack.texts
    assert "the warehouse 127.0.0.1/evidence" in message
    assert "open-sesame" not in message


def test_a_different_failure_is_told_at_once_and_the_same_one_on_another_day_is_not(
    running, lender, fake_slack
):
    for cause in ("d_2025-06-01.csv lacks x1", "d_2025-06-02.csv lacks x1", "d_2025-06-03.csv lacks x2"):
        running.alert_on_failure(lender.monitor, context(FeedError(cause)))
    assert ["lacks x1" in text for text in fake_slack.texts] == [True, False]
