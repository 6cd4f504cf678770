"""What the first screen holds."""

from dataclasses import dataclass
from typing import Literal

from reliax.alerts.content import Option

# Each has its own icon as well as its own colour.
Tone = Literal["good", "caution", "bad", "unknown"]


@dataclass(frozen=True)
class Headline:
    """Is the guarantee in force? If not, why, and what is there to do?"""

    tone: Tone
    state: str  # a word or two, for the list of monitors
    title: str
    why: tuple[str, ...]
    steps: tuple[Option, ...] = ()


@dataclass(frozen=True)
class Tile:
    value: str
    note: str
    tone: Tone | None = None  # None for a figure that is neither good nor bad
