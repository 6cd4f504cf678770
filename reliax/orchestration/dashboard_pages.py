"""The dashboard's pages in Airflow's API server, which leaves all authorisation of a plugin to it."""

from typing import Annotated
from urllib.parse import urlencode

from airflow.api_fastapi.app import API_ROOT_PATH, get_auth_manager
from airflow.api_fastapi.core_api.security import GetUserDep, get_user
from fastapi import Depends, FastAPI, HTTPException, Request, Response, status
from fastapi.responses import HTMLResponse, RedirectResponse

from reliax.config import Monitor
from reliax.errors import ReliaxError
from reliax.orchestration.discovery import (
    DAG_KINDS,
    MONITORS_VARIABLE,
    configured_places,
    dag_id,
    find_monitors,
)
from reliax.reports.build import build_list, build_report
from reliax.reports.document import Chapter, Report, Section
from reliax.reports.html import security_policy, to_html

app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None)


def _readable_monitors(user: GetUserDep) -> dict[str, Monitor]:
    """A dashboard shows the work of all of a monitor's DAGs, so it takes the right to read each."""
    readable = get_auth_manager().get_authorized_dag_ids(user=user)
    return {
        monitor.name: monitor
        for monitor in find_monitors(configured_places()).monitors
        if all(dag_id(monitor, kind) in readable for kind in DAG_KINDS)
    }


Readable = Annotated[dict[str, Monitor], Depends(_readable_monitors)]


@app.get("/")
def monitor_list(monitors: Readable) -> Response:
    if not configured_places():
        return _notice(
            "No monitors", f"Set {MONITORS_VARIABLE} for the API server to their files or folders."
        )
    if not monitors:
        return _notice("No monitors", "A monitor is listed once Airflow has its DAGs, if you may read them.")
    return _page(build_list(list(monitors.values()), {}))


@app.get("/{name}")
def dashboard(name: str, monitors: Readable) -> Response:
    if name not in monitors:
        # The same answer as for a hidden monitor, so that names cannot be found by trying.
        return _notice("No such monitor", "Either there is none, or you may not read its DAGs.", 404)
    return _page(build_report([monitors[name]]))


@app.exception_handler(status.HTTP_401_UNAUTHORIZED)
@app.exception_handler(status.HTTP_403_FORBIDDEN)
def to_login(request: Request, error: HTTPException) -> Response:
    """An alert's link should lead to the dashboard by way of the login."""
    return RedirectResponse(f"{API_ROOT_PATH}api/v2/auth/login?{urlencode({'next': request.url.path})}")


@app.exception_handler(ReliaxError)
def unavailable(request: Request, error: ReliaxError) -> Response:
    return _notice("The state of the guarantee is unknown", str(error), 503)


def _notice(title: str, text: str, status_code: int = 200) -> Response:
    return _page(Report(title, (), [Chapter("", [Section("notice", "", [text])])]), status_code)


def _page(report: Report, status_code: int = 200) -> Response:
    headers = {
        "Content-Security-Policy": f"{security_policy(served=True)}; frame-ancestors 'self'",
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return HTMLResponse(to_html(report, served=True), status_code, headers)
