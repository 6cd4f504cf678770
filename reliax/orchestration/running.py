"""What every task shares: its days, Airflow's connections, which errors are retried, and failure alerts."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import Variable, get_current_context

from reliax.config import Monitor
from reliax.errors import DeliveryError, FeedUnavailable, ReliaxError, WarehouseError
from reliax.orchestration.compat import AirflowFailException, AirflowSensorTimeout, AirflowTaskTimeout
from reliax.orchestration.connections import use_airflow_connections
from reliax.orchestration.run_days import RunDays, resolve_days
from reliax.process import tune_process

if TYPE_CHECKING:
    from reliax.alerts.content import Alert

log = logging.getLogger("reliax")

_PACKAGE = Path(__file__).parents[1]
_WAITED_IN_VAIN = {
    "wait_for_scoring": "The week's decisions were not scored in time. See the score DAG.",
    "wait_for_file": "The file that `schedule.wait_for_file` names did not arrive, so the day is not scored.",
}


class PermanentFailure(AirflowFailException):
    """A mistake that a retry cannot mend."""


class QuietFailure(PermanentFailure):
    """It needs no alert: the job has raised its own, or a person asked for what cannot be done."""


class UnexpectedError(Exception):
    """Stands in for an error that is not ours, whose text could quote an applicant's values or a secret."""


def this_runs_days(monitor: Monitor) -> RunDays:
    context: Any = get_current_context()
    own_assets = context["ti"].dag_id == f"{monitor.name}_recalibrate"
    with refusing_quietly():
        days = resolve_days(monitor.timezone, context["dag_run"], context["params"], own_assets)
    log.info("This run is for %s, in the time zone %s.", days, monitor.timezone.key)
    return days


@contextmanager
def refusing_quietly() -> Iterator[None]:
    """For what a person typed into the trigger form. They are watching, and nobody else need be."""
    try:
        yield
    except ReliaxError as error:
        if _may_pass(error):
            raise
        raise QuietFailure(f"Nothing was done: {error}") from None


@contextmanager
def guarded() -> Iterator[None]:
    tune_process()
    use_airflow_connections()
    # The libraries' own progress would bury the few lines that say what was done.
    levels = logging.root.level, log.level
    log.setLevel(log.getEffectiveLevel())
    logging.root.setLevel(max(levels[0], logging.WARNING) if levels[0] > logging.DEBUG else levels[0])
    try:
        yield
    except UnexpectedError:
        raise
    except (PermanentFailure, ReliaxError) as error:
        log.error("%s", error)
        if isinstance(error, PermanentFailure) or _may_pass(error):
            raise
        raise PermanentFailure(str(error)) from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = [frame for frame in frames if Path(frame.filename).is_relative_to(_PACKAGE)][-1]
        raise UnexpectedError(
            f"An unexpected {type(error).__name__} in {place.name} of {Path(place.filename).name}. Its text "
            "is left out, since it could quote data; the same step on the command line shows it."
        ).with_traceback(error.__traceback__) from None
    finally:
        logging.root.setLevel(levels[0])
        log.setLevel(levels[1])


@contextmanager
def monitored(monitor: Monitor) -> Iterator[None]:
    """For a task that has `alert_on_failure`. Its success ends the alert."""
    with guarded():
        from reliax.alerts.failures import record_success
        from reliax.warehouse.database import kept_connections, upgrade

        with kept_connections():
            upgrade()
            yield
            record_success(monitor, _task_name(get_current_context()))


def alert_on_failure(monitor: Monitor, context: Any) -> None:
    """Airflow calls this after a task's last try, and also when its worker was lost."""
    from reliax.alerts.failures import failure_alert, task_topic

    error, task = context.get("exception"), _task_name(context)
    if isinstance(error, QuietFailure):
        return
    alert = failure_alert(task, _cause(error, context["ti"].task_id), monitor.command("check"))
    with guarded():
        # With no outbox nothing holds back repeats, and a backfill would send one for each of its days.
        tell_of_failure(
            monitor, task_topic(task), alert, at_all_costs=context["dag_run"].run_type != "backfill"
        )


def tell_of_failure(monitor: Monitor, topic: str, alert: "Alert", at_all_costs: bool = True) -> None:
    from reliax.alerts.deliver import deliver, send_now
    from reliax.alerts.failures import record_failure

    try:
        record_failure(monitor, topic, alert)
    except WarehouseError:
        if at_all_costs:
            # Airflow's own database is all that can remember it, and the alert must go even if that fails.
            with suppress(Exception):
                Variable.set(_outage_variable(monitor), topic)
            send_now(monitor, alert)
    else:
        # For a lost worker this runs later and elsewhere, when the run's own delivery may be over.
        deliver(monitor)


def tell_of_warehouse_recovery(monitor: Monitor) -> None:
    from reliax.alerts.content import recovery
    from reliax.alerts.deliver import send_now

    if Variable.get(_outage_variable(monitor), default=None):
        said = "The next scheduled runs do the work that was missed."
        send_now(monitor, recovery("The warehouse answers again", said), "recovered")
        Variable.delete(_outage_variable(monitor))


def _outage_variable(monitor: Monitor) -> str:
    return f"reliax_{monitor.name}_warehouse_outage"


def _cause(error: object, task_id: str) -> str:
    if isinstance(error, ReliaxError | PermanentFailure | UnexpectedError):
        return str(error)
    if isinstance(error, AirflowSensorTimeout):
        return _WAITED_IN_VAIN[task_id]
    if isinstance(error, AirflowTaskTimeout):
        return "It ran past its time limit. Look for a locked table, or raise its `execution_timeout`."
    if isinstance(error, BaseException):
        return f"It ended with {type(error).__name__}. Its log in Airflow has more."
    return "Its process ended without a result, as when a worker is lost or runs out of memory."


def _may_pass(error: ReliaxError) -> bool:
    from reliax.feeds.sources import StillWriting
    from reliax.warehouse.database import NoWarehouse

    passing = isinstance(error, WarehouseError | DeliveryError | FeedUnavailable | StillWriting)
    return passing and not isinstance(error, NoWarehouse)


def _task_name(context: Any) -> str:
    return f"{context['ti'].dag_id}.{context['ti'].task_id}"
