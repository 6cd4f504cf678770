-- Which decisions were made in a period, and how was each routed?
-- Parameters: monitor, first_day, last_day. Late rows are included. The condition on `batch` keeps the
-- database to the batches that hold those days; without it, every record is read.
SELECT decision_id, decided_at, score, route, reason, answer, guarantee, bundle_id, policy_id, batch, run_date
FROM evidence
WHERE monitor = :monitor AND decision_date BETWEEN :first_day AND :last_day
    AND batch IN (
        SELECT batch FROM daily_routes
        WHERE monitor = :monitor AND decision_date BETWEEN :first_day AND :last_day)
ORDER BY batch, position;
