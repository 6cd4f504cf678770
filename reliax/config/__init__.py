"""The monitor file. Airflow parses it often, so nothing here imports a numerical library."""

from reliax.config.feeds import Decisions, Features, Feed, SqlTable
from reliax.config.loading import load_monitor
from reliax.config.monitor import Monitor
from reliax.config.outcomes import Outcomes
from reliax.config.policy import Policy

__all__ = ["Decisions", "Features", "Feed", "Monitor", "Outcomes", "Policy", "SqlTable", "load_monitor"]
