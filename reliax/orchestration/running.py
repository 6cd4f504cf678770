"""What every task shares: Airflow's connections, which errors are worth a retry, and failure alerts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from airflow.sdk import Connection, get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException, AirflowSensorTimeout

from reliax.config import Monitor
from reliax.errors import DeliveryError, FeedError, ReliaxError, WarehouseError
from reliax.garbage import collect_seldom
from reliax.orchestration.connections import use_airflow_connections
from reliax.orchestration.window import Window, resolve_window
from reliax.secrets import connections_from

log = logging.getLogger("reliax")


class Lasting(AirflowFailException):
    """A mistake that a retry cannot mend."""


class AlreadyAlerted(Lasting):
    """The job has raised its own alert about it."""


class Unexpected(Exception):
    """Stands in for an error that is not ours, whose text could quote an applicant's values or a secret."""


def this_window(monitor: Monitor) -> Window:
    context: Any = get_current_context()
    window = resolve_window(monitor.timezone, context["dag_run"], context["params"])
    log.info("This run is for %s, in the time zone %s.", window, monitor.timezone.key)
    return window


@contextmanager
def guarded(monitor: Monitor) -> Iterator[None]:
    collect_seldom()
    use_airflow_connections()
    try:
        with connections_from(_airflow_connection):
            yield
    except Lasting:
        raise
    except ReliaxError as error:
        if _may_pass(monitor, error):
            raise
        raise Lasting(str(error)) from None
    except Exception as error:
        said = f"An unexpected {type(error).__name__}. Its text is left out, since it could quote data; "
        said += "the same step on the command line shows it."
        raise Unexpected(said).with_traceback(error.__traceback__) from None


@contextmanager
def monitored(monitor: Monitor) -> Iterator[None]:
    """For a task that has `alert_on_failure`. Its success ends the alert."""
    with guarded(monitor):
        from reliax.alerts.failures import record_success
        from reliax.warehouse.database import upgrade

        upgrade()
        yield
        record_success(monitor, _task_name(get_current_context()))


def alert_on_failure(monitor: Monitor, context: Any) -> None:
    """Airflow calls this after a task's last try, and also when its worker was lost."""
    from reliax.alerts.deliver import deliver, send_now
    from reliax.alerts.failures import failure_alert, record_failure, task_topic

    error, task = context.get("exception"), _task_name(context)
    if isinstance(error, AlreadyAlerted):
        return
    alert = failure_alert(task, _cause(error), monitor.command("check"))
    with guarded(monitor):
        try:
            record_failure(monitor, task_topic(task), alert)
        except WarehouseError:
            # With no outbox nothing holds back repeats, and a backfill would send one for each of its days.
            if context["dag_run"].run_type != "backfill":
                send_now(monitor, task_topic(task), alert)
        else:
            # For a lost worker this runs later and elsewhere, when the run's own delivery may be over.
            deliver(monitor)


def _cause(error: object) -> str:
    if isinstance(error, ReliaxError | Lasting | Unexpected):
        return str(error)
    if isinstance(error, AirflowSensorTimeout):
        return "The week's decisions were not scored in time. See the score DAG."
    if isinstance(error, BaseException):
        return f"It ended with {type(error).__name__}. Its log in Airflow has more."
    return "Its process ended without a result, as when a worker is lost or runs out of memory."


def _may_pass(monitor: Monitor, error: ReliaxError) -> bool:
    if not isinstance(error, FeedError):
        return isinstance(error, WarehouseError | DeliveryError)
    from reliax.feeds.sources import StillWriting

    # A server can come back by itself, but a local file stays as it is.
    feeds = [feed for feed in (monitor.decisions, monitor.outcomes) if feed]
    return isinstance(error, StillWriting) or any(feed.path is None or "://" in feed.path for feed in feeds)


def _task_name(context: Any) -> str:
    return f"{context['ti'].dag_id}.{context['ti'].task_id}"


def _airflow_connection(name: str) -> str | None:
    try:
        return Connection.get(name).get_uri()
    except AirflowNotFoundException:
        return None
