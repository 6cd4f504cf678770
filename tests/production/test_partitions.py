from pathlib import Path

import pytest

from reliax.audit.verify import verify
from reliax.errors import WarehouseError
from reliax.warehouse.database import writing
from tests.lender import day, query
from tests.production.faults import assert_intact, state

MANUAL = Path(__file__).parents[2] / "docs" / "production.md"


@pytest.mark.parametrize("each_database", ["postgresql"], indirect=True)
def test_the_manuals_partitioning_changes_no_evidence(lender, elsewhere):
    with elsewhere():
        lender.begin()
        lender.score(day(0), day(1))
        clean = state()
    lender.begin()
    lender.score(day(0))
    exec(MANUAL.read_text().split("```python\n")[1].split("```")[0], {})
    lender.send(lender.days[0][:5], "resent")
    assert lender.score(day(0)).sealed.already_stored == 5
    lender.score(day(1))
    assert_intact(lender, clean)
    places = query(
        "SELECT CAST(CAST(tableoid AS regclass) AS text), count(*) FROM records GROUP BY 1 ORDER BY 1"
    )
    assert places == [("records_0", 119), ("records_1", 119)]

    with pytest.raises(WarehouseError, match="append-only"), writing() as connection:
        connection.exec_driver_sql("DELETE FROM records")
    with writing() as connection:
        connection.exec_driver_sql("UPDATE records_0 SET score = 0.5 WHERE position = 3")
    assert verify(lender.monitor).findings
