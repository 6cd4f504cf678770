"""The recalibration gate's refusals."""

from datetime import date

import sqlalchemy as sa

from reliax.recalibration.tables import recalibration_refusals as refusals


def store_refusal(connection: sa.Connection, monitor: str, occasion: str, day: date, **said: object) -> bool:
    """Says whether the occasion is a new one."""
    key = {"monitor": monitor, "occasion": occasion}
    last_date = connection.scalar(sa.select(refusals.c.last_date).filter_by(**key))
    if last_date is None:
        connection.execute(refusals.insert().values(**key, first_date=day, last_date=day, **said))
    elif day >= last_date:
        connection.execute(refusals.update().filter_by(**key).values(last_date=day, **said))
    return last_date is None
