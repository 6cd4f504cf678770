-- When was the guarantee suspended, and who cleared, waived, rolled back, rejected or voided anything?
-- Parameter: monitor. `subject` is a bundle, or for a void the batch's number.
SELECT sequence, recorded_at, actor, action, subject, reason, details
FROM audit_log
WHERE monitor = :monitor AND action IN ('suspend', 'clear', 'waive', 'rollback', 'reject', 'void')
ORDER BY sequence;
