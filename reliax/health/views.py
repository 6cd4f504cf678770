"""The view of the model's metrics."""

from reliax.warehouse.dialects import Dialect
from reliax.warehouse.views import view


@view(horizon_days="The horizon of the outcomes; null for a metric of decisions.")
def metrics(sql: Dialect) -> str:
    """Each figure of the model's health, as last computed."""
    return """
        SELECT monitor, check_date, metric, slice, period, NULLIF(horizon_days, 0) AS horizon_days,
            n, value, low, high, reference, status, defaults, p_value
        FROM latest_metrics"""
