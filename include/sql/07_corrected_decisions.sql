-- Which decisions were voided, by whom, and what replaced them?
-- Parameter: monitor. The `new_` columns are null where no resend has been scored.
SELECT was.decision_id, was.revision, was.batch, a.actor AS voided_by, a.reason AS void_reason,
    was.score, was.route, resent.score AS new_score, resent.route AS new_route, resent.batch AS new_batch
FROM audit_log a
JOIN evidence_history was ON was.monitor = a.monitor AND CAST(was.batch AS TEXT) = a.subject
LEFT JOIN (
    SELECT r.decision_id, r.revision, r.score, v.route, b.batch
    FROM records r
    JOIN batches b ON b.batch_id = r.batch_id
    JOIN verdicts v ON v.batch_id = r.batch_id AND v.verdict = r.verdict
    WHERE b.monitor = :monitor AND r.revision > 1
) resent ON resent.decision_id = was.decision_id AND resent.revision = was.revision + 1
WHERE a.monitor = :monitor AND a.action = 'void'
ORDER BY was.batch, was.position;
