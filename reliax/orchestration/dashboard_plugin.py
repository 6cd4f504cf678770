"""Puts the dashboard in Airflow's UI. Airflow finds this through the package's entry point."""

import asyncio
from importlib import import_module
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from reliax.orchestration import trigger_form


async def _pages(*request: Any) -> None:
    """Every task's process loads the plugins too, so the web app is imported at its first request."""
    # In a thread, since running tasks call this server too.
    pages = await asyncio.to_thread(import_module, "reliax.orchestration.dashboard_pages")
    await pages.app(*request)


class _AddSlash:
    """Airflow's own pages would answer for `/reliax`, since only `/reliax/` is mounted."""

    def __init__(self, app: Any) -> None:
        self.app = app

    async def __call__(self, scope: dict[str, Any], *channels: Any) -> None:
        from starlette.responses import RedirectResponse

        bare = scope["type"] == "http" and scope["path"].removeprefix(scope.get("root_path", "")) == "/reliax"
        await (RedirectResponse("reliax/") if bare else self.app)(scope, *channels)


class ReliaxPlugin(AirflowPlugin):
    name = "reliax"
    listeners = [trigger_form]  # noqa: RUF012
    fastapi_apps = [{"name": "Reliax", "url_prefix": "/reliax", "app": _pages}]  # noqa: RUF012
    fastapi_root_middlewares = [  # noqa: RUF012
        {"name": "Reliax", "middleware": _AddSlash},
        {"name": "Reliax trigger check", "middleware": trigger_form.TriggerCheck},
    ]
    # The address is relative, so it holds where Airflow is served under a path.
    external_views = [  # noqa: RUF012
        {
            "name": "Reliax",
            "href": "reliax/",
            "url_route": "reliax",
            "destination": "nav",
            "nav_top_level": True,
        }
    ]
