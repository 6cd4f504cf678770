"""Adds the Reliax page to Airflow where the package is only on the import path, as in a plain checkout."""

from importlib.metadata import entry_points

# An installed package registers the plugin itself, and Airflow reports a second one as an error.
if not entry_points(group="airflow.plugins", name="reliax"):
    from reliax.orchestration.dashboard_plugin import ReliaxPlugin  # noqa: F401
