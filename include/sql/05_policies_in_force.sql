-- Which policies have been in force, when, and for how many decisions?
-- Parameter: monitor. One row for each unbroken stretch of batches, so a return to a policy is a new row.
WITH numbered AS (
    SELECT batch, run_date, policy_id, mode, stored,
        ROW_NUMBER() OVER (ORDER BY batch) - ROW_NUMBER() OVER (PARTITION BY policy_id ORDER BY batch) AS stretch
    FROM current_batches
    WHERE monitor = :monitor
)
SELECT n.policy_id, n.mode, MIN(n.batch) AS first_batch, MAX(n.batch) AS last_batch,
    MIN(n.run_date) AS first_day, MAX(n.run_date) AS last_day, SUM(n.stored) AS decisions, p.settings
FROM numbered n
JOIN policies p ON p.monitor = :monitor AND p.policy_id = n.policy_id
GROUP BY n.policy_id, n.stretch, n.mode, p.settings
ORDER BY first_batch;
