"""The committee pack."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from reliax.config.section import Section


class Reporting(Section):
    """What reports show, and when a committee pack is written unasked."""

    smallest_group: NonNegativeInt = 10
    """Groups with fewer decisions or loans than this are suppressed in every report. 0 shows them all."""
    every: Literal["month", "quarter"] | None = None
    """Writes a pack for each such period, once it is over."""
    to: str = Field("packs", min_length=1)
    """Where those packs go: a folder, relative to this file, or an address such as `s3://risk/packs`."""
    formats: tuple[Literal["pdf", "xlsx", "html"], ...] = Field(("pdf", "xlsx"), min_length=1)
    """The files that make up each pack."""
    after_days: int = Field(5, ge=0, le=27)
    """The pack is as of this many days after the period's end, so that the last month's outcomes are in."""
    link: str | None = Field(None, pattern=r"^https?://\S+$")
    """The web address at which readers open that folder. The announcement links there."""
