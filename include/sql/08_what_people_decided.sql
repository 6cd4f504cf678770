-- In gate mode, who decided the cases that went to a person, and how often against the model?
-- Parameter: monitor.
SELECT reviewer, route, COUNT(*) AS decided,
    SUM(CASE WHEN answer = 'approve' THEN 1 ELSE 0 END) AS approved,
    SUM(CASE WHEN answer <> model_answer THEN 1 ELSE 0 END) AS against_the_model,
    MIN(reviewed_at) AS first_review, MAX(reviewed_at) AS last_review
FROM current_reviews
WHERE monitor = :monitor
GROUP BY reviewer, route
ORDER BY reviewer, route;
