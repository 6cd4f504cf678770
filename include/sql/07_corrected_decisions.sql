-- Which decisions were voided, by whom, and what replaced them?
-- Parameter: monitor. The `new_` columns are null where no resend has been scored.
SELECT was.decision_id, was.revision, was.batch, a.actor AS voided_by, a.reason AS void_reason,
    was.score, was.route, resent.score AS new_score, v.route AS new_route, b.batch AS new_batch
FROM evidence_history was
JOIN audit_log a ON a.monitor = was.monitor AND a.action = 'void' AND a.subject = CAST(was.batch AS TEXT)
LEFT JOIN records resent ON resent.decision_id = was.decision_id AND resent.revision = was.revision + 1
    AND EXISTS (SELECT 1 FROM batches WHERE batch_id = resent.batch_id AND monitor = :monitor)
LEFT JOIN batches b ON b.batch_id = resent.batch_id
LEFT JOIN verdicts v ON v.batch_id = resent.batch_id AND v.verdict = resent.verdict
WHERE was.monitor = :monitor AND was.voided
ORDER BY was.batch, was.position;
