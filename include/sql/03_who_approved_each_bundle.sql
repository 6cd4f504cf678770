-- Who approved each bundle, and on what figures?
-- Parameter: monitor. A first calibration has no gates, and its actor is `reliax`.
SELECT promoted.subject AS bundle_id, promoted.actor AS approved_by, promoted.recorded_at AS approved_at,
    promoted.reason, json(promoted.details) ->> 'replaces' AS replaces,
    b.model_version, b.period_start, b.period_end, b.labelled_rows,
    proposed.recorded_at AS proposed_at,
    json(proposed.details) ->> 'gates' AS gates,
    json(proposed.details) ->> 'comparison' AS comparison
FROM audit_log promoted
JOIN bundles b ON b.monitor = promoted.monitor AND b.bundle_id = promoted.subject
LEFT JOIN audit_log proposed ON proposed.monitor = promoted.monitor AND proposed.action = 'propose'
    AND proposed.sequence = CAST(json(promoted.details) ->> 'proposal' AS INTEGER)
WHERE promoted.monitor = :monitor AND promoted.action = 'promote'
ORDER BY promoted.sequence;
