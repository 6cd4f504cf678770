"""Where a monitor's tables are published."""

from pydantic import Field

from reliax.config.section import Section


class Publish(Section):
    """Keeps Delta tables up to date in your lakehouse."""

    to: str = Field(min_length=1)
    """A folder, relative to the monitor file, or an address such as `s3://lake/reliax`."""
    inputs: bool = False
    """Also publish applicants' fields and audited groups."""
