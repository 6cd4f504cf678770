"""Where the same accounts are scored day after day, a record's id is `ACCOUNT@YYYY-MM-DD`."""

import pyarrow as pa
import pyarrow.compute as pc

SEPARATOR = "@"
# As long as a date, so that a quarantined row can still be found by its account.
_NO_DAY = "unreadable"
SUFFIX_LENGTH = len(SEPARATOR + _NO_DAY)


def record_ids(accounts: pa.Array, days: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(accounts, days.cast(pa.string()).fill_null(_NO_DAY), SEPARATOR)


def accounts_of(ids: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return pc.utf8_slice_codeunits(ids, 0, -SUFFIX_LENGTH)
