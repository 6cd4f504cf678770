"""The tasks' operators, which tell OpenLineage what they read and write."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from airflow.providers.standard.operators.python import PythonOperator
from airflow.providers.standard.sensors.python import PythonSensor

from reliax.config import Monitor
from reliax.config.feeds import Feed
from reliax.orchestration.compat import error_kept

if TYPE_CHECKING:
    import sqlalchemy as sa

# By task: what it reads, and what it writes. A name is a feed's, or else a table's or view's.
_DATASETS = {
    "score": (("decisions feed",), ("evidence", "quarantine", "audit_log")),
    "check_week": (("evidence",), ("weekly_checks", "psi_checks")),
    "check_outcomes": (("outcomes feed", "evidence"), ("outcomes", "metrics", "audit_log")),
    "fit_candidate": (("evidence", "outcomes"), ("bundles", "audit_log")),
}


class MonitorSensor(PythonSensor):
    def execute(self, context: Any) -> Any:
        with error_kept(context):
            return super().execute(context)


class MonitorTask(PythonOperator):
    """Addresses are worked out when OpenLineage asks, so that parsing reads no connection."""

    def __init__(self, *, monitor: Monitor | None = None, **settings: Any) -> None:
        super().__init__(**settings)
        self.monitor = monitor

    def execute(self, context: Any) -> Any:
        with error_kept(context):
            return super().execute(context)

    def get_openlineage_facets_on_start(self) -> Any:
        from airflow.providers.openlineage.extractors import OperatorLineage
        from openlineage.client.event_v2 import Dataset

        inputs, outputs = (
            [Dataset(*name) for name in datasets(self.monitor, names)] if self.monitor else []
            for names in _DATASETS.get(self.task_id, ((), ()))
        )
        return OperatorLineage(inputs=inputs, outputs=outputs)


def datasets(monitor: Monitor, names: Sequence[str]) -> list[tuple[str, str]]:
    """A namespace and a name for each. Neither holds a login."""
    from reliax.warehouse.database import warehouse_url

    feeds = {"decisions feed": monitor.decisions, "outcomes feed": monitor.outcomes}
    schema = os.environ.get("RELIAX_WAREHOUSE_SCHEMA")
    found = []
    for name in names:
        if name not in feeds:
            found.append(_table(warehouse_url(), f"{schema}.{name}" if schema else name))
        elif feed := feeds[name]:
            found.append(_feed(monitor, feed))
    return found


def _feed(monitor: Monitor, feed: Feed) -> tuple[str, str]:
    from reliax.orchestration.connections import database_engine
    from reliax.secrets import database_url

    if feed.table and feed.connection:
        return _table(database_engine(feed.connection).url, feed.table)
    if feed.table:
        return _table(database_url(os.environ.get(str(feed.url_env), ""), str(feed.url_env)), feed.table)
    if (url := urlsplit(str(feed.path))).netloc:
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}", url.path.lstrip("/")
    return "file", str(monitor.file.parent / url.path)


def _table(url: "sa.URL", table: str) -> tuple[str, str]:
    kind = url.get_backend_name()
    if kind in ("sqlite", "duckdb"):
        return f"{kind}://{url.database}", table
    if kind == "postgresql":
        kind, table = "postgres", table if "." in table else f"public.{table}"
    port = url.port or {"postgres": 5432, "mysql": 3306, "mssql": 1433}.get(kind)
    # Snowflake's URL gives `database/schema`.
    above = (url.database or "").split("/")[: 1 if "." in table else 2]
    name = table if kind == "mysql" and "." in table else ".".join(filter(None, (*above, table)))
    return f"{kind}://{url.host}" + (f":{port}" if port else ""), name
