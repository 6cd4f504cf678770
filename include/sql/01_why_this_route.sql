-- Why did this decision get its route, and under which bundle and policy?
-- Parameters: monitor, decision_id. One row for each revision; `reason` is the first rule that fired.
SELECT e.decision_id, e.revision, e.voided, e.decided_at, e.route, e.reason, e.answer, e.lender_decision,
    e.guarantee, e.drift, e.score, e.prediction_set, e.bracket_low, e.bracket_high,
    e.input_check, e.input_p_value, e.batch, e.bundle_id, e.policy_id, e.mode,
    json(p.settings) ->> 'rule' AS policy_rule,
    json(p.settings) ->> 'coverage' AS coverage_target
FROM evidence_history e
JOIN policies p ON p.monitor = e.monitor AND p.policy_id = e.policy_id
WHERE e.monitor = :monitor AND e.decision_id = :decision_id
ORDER BY e.revision;
