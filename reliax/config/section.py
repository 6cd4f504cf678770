from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A block of the monitor file. Each setting's docstring is its entry in the reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )
