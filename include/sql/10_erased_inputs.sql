-- Whose inputs were erased, at whose request, and what has retention removed?
-- Parameter: monitor. `subject` is the decision's id, or for retention the last day that it removed.
SELECT sequence, recorded_at, actor, action, subject, reason,
    CASE action WHEN 'erase' THEN json_array_length(json(details) -> 'records')
        ELSE CAST(json(details) ->> 'records' AS INTEGER) END AS records,
    CASE action WHEN 'erase' THEN json_array_length(json(details) -> 'quarantined')
        ELSE CAST(json(details) ->> 'quarantined' AS INTEGER) END AS quarantined_rows
FROM audit_log
WHERE monitor = :monitor AND action IN ('erase', 'retention')
ORDER BY sequence;
