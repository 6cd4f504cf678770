-- Does every received row have a record?
-- Parameter: monitor. Each batch's rows are counted afresh, and `unaccounted` should be 0.
-- Files' rows that no batch has taken yet follow, as `waiting`, `held` or `refused`. A refused file
-- stays listed after a sound one has replaced it.
WITH counted AS (
    SELECT b.batch, b.run_date, b.rows_read, b.already_stored,
        (SELECT COUNT(*) FROM records r WHERE r.batch_id = b.batch_id) AS recorded,
        (SELECT COUNT(*) FROM quarantine q WHERE q.monitor = b.monitor AND q.batch = b.batch) AS quarantined
    FROM batches b
    WHERE b.monitor = :monitor
)
SELECT run_date AS day, batch, 'taken' AS state, NULL AS source_file, rows_read AS received,
    recorded, quarantined, already_stored,
    rows_read - recorded - quarantined - already_stored AS unaccounted
FROM counted
UNION ALL
SELECT day, NULL, state, source_file, row_count, 0, 0, 0, row_count
FROM deliveries
WHERE monitor = :monitor AND state <> 'taken'
ORDER BY day NULLS LAST, batch NULLS LAST, source_file;
