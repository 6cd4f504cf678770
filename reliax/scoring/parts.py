from collections import namedtuple

Tally = namedtuple("Tally", "rows notices drift_counts bin_counts")
