from reliax.reports.queries import latest_refusal as latest_refusal
