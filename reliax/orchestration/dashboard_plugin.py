"""Puts the dashboard in Airflow's UI. Airflow finds this through the package's entry point."""

import asyncio
from importlib import import_module
from typing import Any

from airflow.plugins_manager import AirflowPlugin


async def _pages(*request: Any) -> None:
    """Every task's process loads the plugins too, so the web app is imported at its first request."""
    # In a thread, since running tasks call this server too.
    pages = await asyncio.to_thread(import_module, "reliax.orchestration.dashboard_pages")
    await pages.app(*request)


class ReliaxPlugin(AirflowPlugin):
    name = "reliax"
    fastapi_apps = [{"name": "Reliax", "url_prefix": "/reliax", "app": _pages}]  # noqa: RUF012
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
