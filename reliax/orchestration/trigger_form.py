"""Refuses a trigger for days that make no sense, so that the form says why and no run is made.

Airflow would accept it, and leave a run whose logical date is in the future running, idle, until that date.
"""

import asyncio
import json
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.listeners import hookimpl

from reliax.errors import ReliaxError

_TRIGGER = re.compile(r"/api/v2/dags/([\w-]+)_(?:score|drift|outcomes|recalibrate)/dagRuns$")
# The browser's clock may be ahead of the server's.
_LEEWAY = timedelta(minutes=10)
_TOO_EARLY = "The logical date is in the future, and those days have no decisions yet."


class TriggerCheck:
    """Middleware for the API server. It looks only at requests that trigger one of our DAGs."""

    def __init__(self, app: Any) -> None:
        self.app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope.get("method") != "POST" or not (trigger := _TRIGGER.search(scope["path"])):
            return await self.app(scope, receive, send)
        from starlette.responses import JSONResponse

        # The form is small enough to arrive whole. Anything else is Airflow's to judge.
        unread = [await receive()]
        refusal = await asyncio.to_thread(why_refused, trigger[1], unread[0].get("body", b""))

        async def again() -> Any:
            return unread.pop() if unread else await receive()

        if not refusal:
            return await self.app(scope, again, send)
        # Only someone who may trigger the DAG learns that it exists. Airflow tells us who that is, by
        # getting as far as rejecting a body that can start nothing.
        unread[0] = {"type": "http.request", "body": b"[]"}
        answer: list[Any] = []

        async def keep(message: Any) -> None:
            answer.append(message)

        await self.app(scope, again, keep)
        if answer[0]["status"] == 422:
            return await JSONResponse({"detail": refusal}, 400)(scope, receive, send)
        for message in answer:
            await send(message)
        return None


def why_refused(name: str, body: bytes) -> str | None:
    from reliax.orchestration.discovery import configured_places, find_monitors
    from reliax.orchestration.run_days import named_days

    if monitor := next(
        (each for each in find_monitors(configured_places()).monitors if each.name == name), None
    ):
        try:
            request = json.loads(body)
            named_days(request.get("conf") or {}, monitor.today())
            if _is_future(datetime.fromisoformat(request["logical_date"])):
                return _TOO_EARLY
        except ReliaxError as error:
            return f"{error}."
        except (ValueError, TypeError, AttributeError, KeyError):
            return None  # there is no date, or Airflow will refuse the request itself
    return None


@hookimpl
def on_dag_run_running(dag_run: Any) -> None:
    """The scheduler calls this. Airflow's command line goes past the form, so its run ends here instead."""
    if dag_run.logical_date and _is_future(dag_run.logical_date) and "reliax" in dag_run.dag.tags:
        from reliax.orchestration.compat import fail_run

        fail_run(dag_run, f"Nothing was done. {_TOO_EARLY}")


def _is_future(moment: datetime) -> bool:
    return moment > datetime.now(UTC) + _LEEWAY
