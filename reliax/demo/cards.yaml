# The monitor of the simulated card lender that `reliax demo` made. Paths are relative to this file.
name: cards
timezone: Europe/London

decisions:
  path: decisions/*.csv
  id: application_id
  time: decided_at
  score: pd
  segment: channel
  expectations: cards.suite.json

features:
  numeric: [income, limit, debt_to_income, utilisation, months_on_file, recent_searches, missed_payments]
  categorical: [employment, housing]

audit: [age_band]

outcomes:
  path: outcomes/*.csv
  id: application_id
  horizon: horizon_days
  label: bad
  score_horizon: 90
