"""Refuses a trigger for days that make no sense, so that the form says why and no run is made.

Airflow would accept it, and never start a run whose logical date is in the future.
"""

import asyncio
import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from reliax.errors import ReliaxError

_TRIGGER = re.compile(r"/api/v2/dags/([\w-]+)_(?:score|drift|outcomes|recalibrate)/dagRuns$")
# The browser's clock may be ahead of the server's.
_LEEWAY = timedelta(minutes=10)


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

    now = datetime.now(UTC)
    for monitor in find_monitors(configured_places()).monitors:
        if monitor.name != name:
            continue
        with suppress(ValueError, TypeError, AttributeError):
            request = json.loads(body)
            try:
                named_days(request.get("conf") or {}, monitor.today())
            except ReliaxError as error:
                return f"{error}."
            if (logical := request.get("logical_date")) and datetime.fromisoformat(logical) > now + _LEEWAY:
                return "The logical date is in the future, and those days have no decisions yet."
    return None
