def alike_days(lender, days, **population):
    """A thousand applicants a day, whose scores and outcomes repeat, so that no gate turns on luck."""
    cohorts = [lender.applicants(1_000, on, **population) for on in days]
    return [
        [row | {"pd": twin["pd"], "bad": twin["bad"]} for row, twin in zip(rows, cohorts[0], strict=True)]
        for rows in cohorts
    ]
