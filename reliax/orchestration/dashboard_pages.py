"""The dashboard's pages in Airflow's API server, which leaves all authorisation of a plugin to it."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, FastAPI, HTTPException, Request, Response, status
from fastapi.responses import HTMLResponse, RedirectResponse

from reliax.errors import ReliaxError
from reliax.orchestration.compat import web_security
from reliax.orchestration.discovery import (
    DAG_KINDS,
    MONITORS_VARIABLE,
    MonitorFiles,
    broken_dag_id,
    configured_places,
    dag_id,
    find_monitors,
    stand_in,
)
from reliax.reports.build import build_list, build_report
from reliax.reports.document import Chapter, Report, ReportSection
from reliax.reports.html import security_policy, to_html
from reliax.reports.queries import Selection

API_ROOT_PATH, get_auth_manager, get_user = web_security()
app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None)


def _readable(user: Annotated[Any, Depends(get_user)]) -> MonitorFiles:
    """A dashboard shows the work of all of a monitor's DAGs, so it takes the right to read each."""
    readable, found = get_auth_manager().get_authorized_dag_ids(user=user), find_monitors(configured_places())
    return MonitorFiles(
        [each for each in found.monitors if all(dag_id(each, kind) in readable for kind in DAG_KINDS)],
        {file: why for file, why in found.broken.items() if broken_dag_id(file) in readable},
    )


Readable = Annotated[MonitorFiles, Depends(_readable)]


@app.get("/")
def monitor_list(found: Readable) -> Response:
    if not configured_places():
        return _notice(
            "No monitors", f"Set {MONITORS_VARIABLE} for the API server to their files or folders."
        )
    if not found.monitors and not found.broken:
        return _notice("No monitors", "A monitor is listed once Airflow has its DAGs, if you may read them.")
    return _page(build_list(found.monitors, found.broken))


@app.get("/{name}")
def dashboard(name: str, found: Readable, segment: str | None = None) -> Response:
    if monitors := [monitor for monitor in found.monitors if monitor.name == name]:
        return _page(build_report(monitors, Selection(segment=segment)))
    if reasons := [why for file, why in found.broken.items() if stand_in(file).name == name]:
        return _notice(f"{name} is not running", reasons[0], 503)
    # The same answer as for a hidden monitor, so that names cannot be found by trying.
    return _notice("No such monitor", "Either there is none, or you may not read its DAGs.", 404)


@app.exception_handler(status.HTTP_401_UNAUTHORIZED)
@app.exception_handler(status.HTTP_403_FORBIDDEN)
def to_login(request: Request, error: HTTPException) -> Response:
    """An alert's link should lead to the dashboard by way of the login."""
    return RedirectResponse(f"{API_ROOT_PATH}api/v2/auth/login?{urlencode({'next': request.url.path})}")


@app.exception_handler(ReliaxError)
def unavailable(request: Request, error: ReliaxError) -> Response:
    return _notice("The page cannot be shown", str(error), 503)


def _notice(title: str, text: str, status_code: int = 200) -> Response:
    return _page(Report(title, (), [Chapter("", [ReportSection("notice", "", [text])])]), status_code)


def _page(report: Report, status_code: int = 200) -> Response:
    headers = {
        "Content-Security-Policy": f"{security_policy(served=True)}; frame-ancestors 'self'",
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return HTMLResponse(to_html(report, served=True), status_code, headers)
