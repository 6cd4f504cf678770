-- Which decisions were made while the guarantee was suspended, or waived?
-- Parameter: monitor. `reason` gives a suspension's cause. A waived decision was routed as usual.
SELECT decision_id, decided_at, guarantee, waived, route, reason, drift, bundle_id, batch
FROM evidence
WHERE monitor = :monitor AND (guarantee = 'suspended' OR waived)
    AND batch IN (SELECT batch FROM daily_routes WHERE monitor = :monitor AND guarantee <> 'active')
ORDER BY batch, position;
