"""The view of the model's metrics."""

from reliax.warehouse.dialects import Dialect
from reliax.warehouse.views import view


@view()
def metrics(sql: Dialect) -> str:
    """Each figure of the model's health, as last computed."""
    return """
        SELECT monitor, check_date, metric, slice, period, horizon_days,
            n, value, low, high, reference, status, defaults, p_value
        FROM latest_metrics"""
