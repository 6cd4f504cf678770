# The monitor of the simulated loan book that `reliax demo` made. Paths are relative to this file.
name: loans
timezone: Europe/London

decisions:
  path: loans/decisions/*.csv
  id: application_id
  time: decided_on
  score: points
  scale: {points: 600, odds: 20, double_every: 40}
  decision: decision
  exposure: amount
  segment: channel

cutoff: 520

features:
  numeric: [bureau_score, debt_to_income, months_employed, recent_searches]
  categorical: [housing]

outcomes:
  path: loans/tapes/*.csv
  id: application_id
  as_of: month_end
  status: status
  statuses: {Current: 0, Late 30: 30, Late 60: 60, Late 90: 90, Charged Off: bad, Fully Paid: closed}
  horizons: [90, 180, 365]
  bad_from: {90: 30, 180: 60, 365: 90}
  score_horizon: 365
