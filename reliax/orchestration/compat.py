"""All that differs between Airflow 3.1 and later releases, and all that is not its public interface."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn

import airflow
from packaging.version import Version

_RELEASE = Version(airflow.__version__).release[:2]

if _RELEASE >= (3, 2):
    from airflow.sdk import AssetOrTimeSchedule, CronDataIntervalTimetable
    from airflow.sdk.exceptions import (
        AirflowFailException,
        AirflowNotFoundException,
        AirflowSensorTimeout,
        AirflowSkipException,
        AirflowTaskTimeout,
        TaskDeferred,
    )
else:
    from airflow.exceptions import (  # type: ignore[no-redef]
        AirflowFailException,
        AirflowNotFoundException,
        AirflowSensorTimeout,
        AirflowSkipException,
        AirflowTaskTimeout,
        TaskDeferred,
    )
    from airflow.timetables.assets import AssetOrTimeSchedule  # type: ignore[assignment]
    from airflow.timetables.interval import CronDataIntervalTimetable  # type: ignore[assignment]

if _RELEASE >= (3, 3):
    from airflow.sdk.exceptions import TaskAwaitingInput as Waiting
else:
    Waiting = TaskDeferred  # type: ignore[assignment,misc]

__all__ = [
    "AirflowFailException",
    "AirflowNotFoundException",
    "AirflowSensorTimeout",
    "AirflowSkipException",
    "AirflowTaskTimeout",
    "AssetOrTimeSchedule",
    "CronDataIntervalTimetable",
    "Waiting",
]

# A flag at first, and then a factor.
DOUBLING: Any = 2 if _RELEASE >= (3, 2) else True
# Before, a request for input kept the words and the assigned users that it was first given.
REQUESTS_CAN_CHANGE = _RELEASE >= (3, 4)


@contextmanager
def error_kept(context: Any) -> Iterator[None]:
    """Around a task's work. Airflow 3.1 does not tell a failure callback what the error was."""
    try:
        yield
    except BaseException as error:
        context["exception"] = error
        raise


def one_run_for_all_events(assets: Any) -> Any:
    """A schedule on the assets, under which the events that wait start a single run."""
    if _RELEASE < (3, 4):
        return assets
    from airflow.sdk import AssetTriggeredTimetable

    return AssetTriggeredTimetable(assets, batch_asset_events=True)


def form(**params: Any) -> Any:
    from airflow.sdk.definitions.param import ParamsDict

    return ParamsDict(params)


def wait_for_answer(operator: Any, context: Any, timeout: timedelta, **kept: Any) -> NoReturn:
    """Leaves the request as it stands. `execute_complete` then gets the event, and `kept`."""
    if _RELEASE >= (3, 3):
        raise Waiting(method_name="execute_complete", kwargs=kept, timeout=timeout)
    from airflow.providers.standard.triggers.hitl import HITLTrigger

    trigger = HITLTrigger(
        ti_id=context["ti"].id,
        options=operator.options,
        params=operator.serialized_params,
        timeout_datetime=datetime.now(UTC) + timeout,
    )
    raise TaskDeferred(trigger=trigger, method_name="execute_complete", kwargs=kept)


def fail_run(run: Any, note: str) -> None:
    """In the scheduler, as it starts the run. No task runs, so no failure callback does."""
    run.set_state("failed")
    run.note = note


def stats() -> Any:
    """It has `gauge` and `incr`."""
    if _RELEASE >= (3, 3):
        from airflow.sdk.observability import stats

        return stats
    from airflow.stats import Stats

    return Stats


def web_security() -> tuple[str, Any, Any]:
    """In the API server: the path that it is served under, `get_auth_manager` and `get_user`."""
    from airflow.api_fastapi.app import API_ROOT_PATH, get_auth_manager
    from airflow.api_fastapi.core_api.security import get_user

    return API_ROOT_PATH, get_auth_manager, get_user


def create_database() -> None:
    from airflow.utils.db import initdb

    initdb()


def dag_to_test(dag_id: str) -> Any:
    """Parsed afresh, and ready for `test`."""
    bag = dag_bag()
    if _RELEASE < (3, 2):
        from airflow.dag_processing.bundles.manager import DagBundlesManager
        from airflow.models.dagbag import sync_bag_to_db

        DagBundlesManager().sync_bundles_to_db()
        sync_bag_to_db(bag, "dags-folder", None)
    return bag.dags[dag_id]


def dag_bag(folder: Any = None) -> Any:
    if _RELEASE >= (3, 2):
        from airflow.dag_processing.dagbag import DagBag
    else:
        from airflow.models.dagbag import DagBag  # type: ignore[no-redef]
    return DagBag(folder)
