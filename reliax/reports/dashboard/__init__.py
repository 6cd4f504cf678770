"""The dashboard: aggregates from the warehouse, laid out as one page that runs no script."""
