"""Reading and validating what the lender sends."""
