# reliax ranker train --data german.data --config include/rankers/german-credit.yaml
name: german-credit
description: >
  Statlog (German Credit Data), Hofmann 1994, UCI Machine Learning Repository, CC BY 4.0,
  DOI 10.24432/C5NC77. It holds 1,000 loans with no dates, each classed as a good or a bad risk.

# The published file has no header.
header: [checking_account, duration, credit_history, purpose, amount, savings, employment,
         instalment_rate, status_and_sex, guarantors, residence, property, age, other_plans, housing,
         credits_here, job, dependants, telephone, foreign_worker, class]

label: class
bad_value: 2

features:
  checking_account: {type: categorical, reason: Checking account status}
  savings: {type: categorical, reason: Savings and property}
  property: {type: categorical, reason: Savings and property}
  housing: {type: categorical, reason: Savings and property}
  credit_history: {type: categorical, reason: Credit history}
  other_plans: {type: categorical, reason: Other credit held}
  credits_here: {reason: Other credit held}
  duration: {risk: rises, reason: Long term}
  amount: {risk: rises, reason: Large loan}
  instalment_rate: {risk: rises, reason: High instalments for the income}
  purpose: {type: categorical, reason: Purpose of the loan}
  employment: {type: categorical, reason: Employment}
  job: {type: categorical, reason: Employment}
  guarantors: {type: categorical, reason: Guarantors and co-applicants}

protected:
  sex:
    column: status_and_sex
    codes: {A91: men, A92: women, A93: men, A94: men, A95: women}
  age:
    bands: [25, 35, 45, 55]
  foreign worker:
    column: foreign_worker
    codes: {A201: foreign, A202: not foreign}

# Smaller leaves suit 650 training rows.
champion: {leaf_rows: 20, leaves: 4}

# Illustrative amounts. Use your own.
economics: {loss: 3000, prevented: 0.1, cost: 100}
