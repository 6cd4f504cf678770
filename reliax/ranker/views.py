"""The `work_queue` view. It is ranked as it is read, so late rows and voids need no rewrite."""

from reliax.ranker.tables import REASON_COLUMNS
from reliax.warehouse.dialects import Dialect
from reliax.warehouse.views import view


@view(
    rank="Its place in the day's queue, from 1.",
    queue_value="The expected value of working down to this rank.",
)
def work_queue(sql: Dialect) -> str:
    """With a ranker, each day's riskiest accounts over all of its batches that were not voided."""
    # A batch kept no more than its own capacity, so the least of the day's is the one that all can fill.
    # The probability leads, since a day's late rows may be another ranker's.
    return f"""
        SELECT monitor, queue_date, rank, account_id, probability, decile, raw_score, queue_value,
            {", ".join(REASON_COLUMNS)}, reason_codes, route, guarantee, decision_id, ranker_id, batch
        FROM (
            SELECT q.*, ROW_NUMBER() OVER down AS rank, SUM(q.expected_value) OVER down AS queue_value,
                MIN(q.capacity) OVER (PARTITION BY q.monitor, q.queue_date) AS places
            FROM queued_accounts q
            WHERE EXISTS (SELECT 1 FROM current_batches b WHERE b.monitor = q.monitor AND b.batch = q.batch)
            WINDOW down AS (PARTITION BY q.monitor, q.queue_date
                ORDER BY q.probability DESC, q.raw_score DESC, q.account_id)
        ) ranked WHERE rank <= places"""
