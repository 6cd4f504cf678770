"""Column names in a table of parsed decisions, which every reader yields and every job takes.

decision_id     string                  score           float64
decided_at      timestamp[us, UTC]      day             date32, in the business time zone

and, where the monitor names them:

decision        "approve" or "decline"  booked          bool
model_version   string                  segment         string
reason_codes    string                  exposure        float64

then `feature(name)` for each field (float64 or string; null is missing) and `audited(name)` for
each audited attribute (string). A calibration table adds `label` (int8; null is unknown).

With `decisions.scale`, readers yield `points` (float64) or `grade` (string) and no `score`, which the source
of scores adds. One that scores accounts daily also adds `counted` (bool), and a `decision_id` is then the
account and the day.
"""

# Where a row came from and what is wrong with it. These are not part of its content.
PROVENANCE = ("source_file", "source_row", "problem", "raw")


def feature(name: str) -> str:
    return f"field:{name}"


def audited(name: str) -> str:
    return f"audit:{name}"
