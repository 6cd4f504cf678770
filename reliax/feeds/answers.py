"""Columns with two answers: bad or repaid, approve or decline, yes or no."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reliax.errors import FeedError
from reliax.feeds.values import Parsed, as_text, canonical, each_distinct, parse_categories

_YES, _NO = {"1", "true", "t", "yes", "y"}, {"0", "false", "f", "no", "n"}
# These are never taken for the other of two values.
_UNDECIDED = {"na", "n/a", "#n/a", "nan", "null", "none", "unknown", "pending", "?", "-", ".", "\\n"}
_UNDECIDED |= {"refer", "referred", "review", "withdrawn"}


class UnclearAnswers(FeedError):
    """A column's values need a setting to say which is which."""


@dataclass(frozen=True)
class Question:
    """What a column answers, the words that make that plain, and the settings for other words."""

    yes: set[str]
    no: set[str]
    meanings: tuple[str, str]
    settings: tuple[str, str] | None = None


WENT_BAD = Question(
    _YES | {"bad", "default", "defaulted"},
    _NO | {"good", "repaid", "paid"},
    ("bad", "repaid"),
    ("outcomes.bad_value", "outcomes.good_value"),
)
# 1 and 0 are not plain here: a model's own 1 often means decline.
APPROVED = Question(
    {"approve", "approved", "accept", "accepted"},
    {"decline", "declined", "reject", "rejected", "deny", "denied", "refuse", "refused"},
    ("approve", "decline"),
    ("decisions.approve_value", "decisions.decline_value"),
)
BOOKED = Question(_YES | {"booked"}, _NO | {"not booked"}, ("yes", "no"))
CLOSED = Question(_YES | {"closed"}, _NO | {"open"}, ("yes", "no"))


def count_words(cells: pa.Array, missing: Sequence[str] = ()) -> Counter[str]:
    words: Counter[str] = Counter()
    counts = pc.value_counts(parse_categories(cells, missing).values.drop_null())
    for word, count in zip(counts.field(0).to_pylist(), counts.field(1).to_pylist(), strict=True):
        words[word.casefold()] += count
    return words


def is_plain(question: Question, words: Counter[str], yes_value: str | None, no_value: str | None) -> bool:
    """Whether a part of a file, with these words, is enough to settle their meanings."""
    if yes_value is not None or no_value is not None:
        return yes_value is not None and no_value is not None
    return question.settings is None or (
        words.keys() <= question.yes | question.no and bool(words.keys() & question.no)
    )


def settle(
    question: Question,
    words: Counter[str],
    origin: str,
    yes_value: str | None = None,
    no_value: str | None = None,
) -> dict[str, bool]:
    """What each word means, given how often each is in the whole file. `origin` names the file and column."""
    plain = dict.fromkeys(question.yes, True) | dict.fromkeys(question.no, False)
    named = {
        canonical(value).casefold(): answer
        for value, answer in ((yes_value, True), (no_value, False))
        if value is not None
    }
    if len(named) == 2 or question.settings is None:
        return named or plain
    strange = Counter({word: count for word, count in words.items() if word not in _UNDECIDED})
    if not named:
        unclear = sum(count for word, count in strange.items() if word not in plain)
        # Among 1 and 2, or 1 and -1, the 1 may well be the good one.
        if ("0" not in words and words.keys() & {"2", "-1"}) or 2 * unclear > words.total():
            raise UnclearAnswers(
                f"{origin} does not make plain which value means {question.meanings[0]}; "
                f"set `{question.settings[0]}`"
            )
        return plain
    [(word, answer)] = named.items()
    del strange[word]
    if plain.get(word) == answer and any(plain.get(other) == (not answer) for other in strange):
        return plain
    for other, count in strange.most_common(1):
        if not prevails(count, strange.total() - count):
            raise FeedError(
                f"{origin} has more than two values; set both `{question.settings[0]}` and "
                f"`{question.settings[1]}`, and list those that mean unknown under `missing`"
            )
        # "Approved" is not the opposite of an "A" that means approve. Codes and reversed words may be.
        if (
            plain.get(other) == answer
            and plain.get(word) != (not answer)
            and not (word + other).lstrip("-").isdigit()
        ):
            raise FeedError(f"{origin} does not use the value in `{question.settings[0 if answer else 1]}`")
        named[other] = not answer
    return named


def prevails(count: int, against: int) -> bool:
    """A few stray cells do not put a file's spelling in doubt."""
    return count > 0 and count >= 20 * against


def parse_answers(
    cells: pa.Array, question: Question, meanings: dict[str, bool], missing: Sequence[str] = ()
) -> Parsed:
    """As booleans, null where blank."""
    advice = "; set `{}` and `{}`".format(*question.settings) if question.settings else ""
    why = (
        "is neither {} nor {}".format(*question.meanings)
        + advice
        + "; a text for unknown goes under `missing`"
    )

    def parse(distinct: pa.Array) -> Parsed:
        parsed = parse_categories(distinct, missing)
        words = parsed.values.to_pylist()
        answers = [meanings.get(word.casefold()) if word else None for word in words]
        strange = np.array([bool(word) and word.casefold() not in meanings for word in words], bool)
        if parsed.unreadable is not None:
            strange |= parsed.unreadable
        return Parsed(pa.array(answers, pa.bool_()), strange, why)

    return each_distinct(as_text(cells) if pa.types.is_nested(cells.type) else cells, parse)
