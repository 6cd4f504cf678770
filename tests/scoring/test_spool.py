from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reliax.feeds import spool
from reliax.feeds.sources import list_sources
from reliax.scratch import Scratch
from tests.lender import Lender, day

row = st.tuples(st.text("ab0é", max_size=3), st.integers(0, 1))


@given(
    files=st.lists(st.lists(row, min_size=1, max_size=90), min_size=1, max_size=3),
    memory=st.integers(0, 60_000),
)
def test_a_days_rows_come_back_once_each_in_order_of_id(tmp_path_factory, files, memory):
    lender = Lender(tmp_path_factory.mktemp("spool"))
    template = lender.applicants(1, day(0))[0]
    for name, rows in enumerate(files):
        lender.send(
            [template | {"id": key, "at": f"{day(offset)} 09:00"} for key, offset in rows], f"file{name}"
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reliax.scratch.BYTES_IN_MEMORY", memory)
        scratch = Scratch()
    with scratch, pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "chunk_rows", lambda schema: 32)
        spooled, sources = (
            spool.Spool(scratch),
            list_sources(lender.monitor, lender.monitor.decisions),
        )
        for source in sources:
            spooled.add(lender.monitor, source)
        chunks = [
            chunk["decision_id"].to_pylist() for chunk in spooled.in_order([(s, day(0)) for s in sources])
        ]

    expected = sorted(key for rows in files for key, offset in rows if offset == 0)
    assert [key or "" for chunk in chunks for key in chunk] == expected
    assert all(before[-1] is None or before[-1] != after[0] for before, after in pairwise(chunks))
