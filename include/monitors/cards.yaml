# An example to copy or replace. No data comes with it, so its score DAG is red until `path` finds your
# decisions and `reliax calibrate` has fitted a bundle. `reliax demo` makes a monitor that has data.
# docs/monitor-file.md lists every setting, and `reliax init FILE` writes a first draft for your own
# decisions. Paths are relative to this file.
name: cards
timezone: Europe/London

decisions:
  path: cards/decisions/*.csv
  id: decision_id
  time: decided_at
  score: pd # the model's probability of default, from 0 to 1
  expectations: cards.suite.json # your own data checks, as a Great Expectations suite

features: # the model's inputs
  numeric: [limit, income]
  categorical: [product]

outcomes: # one row for each decision and horizon
  path: cards/outcomes/*.csv
  id: decision_id
  horizon: horizon_days
  label: bad
  score_horizon: 90

schedule:
  hour: 6 # the day before is scored at 06:00 in London
  shards: 2 # a large day is measured by both of docker-compose.yaml's workers
  approvers: [risk-lead]
