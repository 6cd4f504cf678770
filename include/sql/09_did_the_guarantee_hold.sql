-- Did the outcomes arrive, and did the guarantee hold?
-- Parameter: monitor. Each horizon's latest check, and every earlier one that found a breach.
-- `coverage` is over all bundles and days. `verdict` judges `current_coverage`: the current bundles' last year.
SELECT c.check_date, c.horizon_days, c.population, c.due, c.arrived,
    c.coverage, c.coverage_low, c.coverage_high, c.current_coverage, c.verdict
FROM outcome_checks c
WHERE c.monitor = :monitor AND (
    c.verdict = 'breach' OR c.check_date = (
        SELECT MAX(check_date) FROM outcome_checks
        WHERE monitor = c.monitor AND horizon_days = c.horizon_days))
ORDER BY c.check_date, c.horizon_days;
