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

# What a setting names: one value, several or none.
Values = str | Sequence[str] | None


class UnclearAnswers(FeedError):
    """A column's values need a setting to say which is which."""


@dataclass(frozen=True)
class Question:
    """What a column answers, the words that make that plain, and the settings for other words."""

    yes: set[str]
    no: set[str]
    meanings: tuple[str, str]
    settings: tuple[str, str] | None = None
    strict: bool = False  # more than a stray cell with another word puts the whole file in doubt

    @property
    def plain(self) -> dict[str, bool]:
        return dict.fromkeys(self.yes, True) | dict.fromkeys(self.no, False)


WENT_BAD = Question(
    _YES | {"bad", "default", "defaulted"},
    _NO | {"good", "repaid", "paid"},
    ("bad", "repaid"),
    ("outcomes.bad_value", "outcomes.good_value"),
    strict=True,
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


def is_plain(question: Question, words: Counter[str], yes: Values, no: Values) -> bool:
    """Whether a part of a file, with these words, is enough to settle their meanings."""
    if question.settings is None or (yes and no and not question.strict):
        return True
    if bool(yes) != bool(no):
        return False
    meanings = _named(yes, no) or question.plain
    noes = sum(count for word, count in words.items() if meanings.get(word) is False)
    return words.keys() <= meanings.keys() and noes > question.strict * words.total() / 2


def settle(
    question: Question, words: Counter[str], origin: str, yes: Values = None, no: Values = None
) -> dict[str, bool]:
    """What each word means, given how often each is in the whole file. `origin` names the file and column."""
    meanings = _named(yes, no) or question.plain
    if question.settings is None:
        return meanings
    decided = Counter({word: count for word, count in words.items() if word not in _UNDECIDED})
    if bool(yes) != bool(no):
        return _with_other_answer(question, question.settings, decided, origin, meanings)
    unlisted = sum(count for word, count in decided.items() if word not in meanings)
    if question.strict:
        # Among 1 and 2 the 1 may well be the good one, and a stray 0 does not show otherwise.
        noes = sum(count for word, count in words.items() if meanings.get(word) is False)
        coded = any(word.lstrip("-").isdigit() for word in decided.keys() - meanings.keys())
        unclear = (coded or unlisted > 1) and not prevails(noes, unlisted)
    else:
        unclear = not yes and 2 * unlisted > words.total()
    if unclear and yes:
        raise UnclearAnswers(f"{origin} has {unlisted:,} cells with another value; {_advice(question)}")
    if unclear:
        raise UnclearAnswers(
            f"{origin} does not make plain which value means {question.meanings[0]}; "
            f"set `{question.settings[0]}`"
        )
    return meanings


def _named(yes: Values, no: Values) -> dict[str, bool]:
    return {
        canonical(value).casefold(): answer
        for values, answer in ((yes, True), (no, False))
        for value in ([values] if isinstance(values, str) else values or ())
    }


def _with_other_answer(
    question: Question, settings: tuple[str, str], words: Counter[str], origin: str, named: dict[str, bool]
) -> dict[str, bool]:
    """Only one answer is named, so the one other word in the file is the other answer."""
    plain, answer = question.plain, all(named.values())
    others = Counter({word: count for word, count in words.items() if word not in named})
    if named.items() <= plain.items() and any(plain.get(other) == (not answer) for other in others):
        return plain
    for other, count in others.most_common(1):
        if not prevails(count, others.total() - count):
            raise UnclearAnswers(f"{origin} has more than two values; {_advice(question)}")
        # "Approved" is not the opposite of an "A" that means approve. Codes and reversed words may be.
        if plain.get(other) == answer and not any(
            plain.get(word) == (not answer) or (word + other).lstrip("-").isdigit() for word in named
        ):
            raise UnclearAnswers(f"{origin} does not use the value in `{settings[0 if answer else 1]}`")
        named[other] = not answer
    return named


def _advice(question: Question) -> str:
    unknown = "a text for unknown goes under `missing`"
    if question.settings is None:
        return unknown
    form = "list every value under `{}` or `{}`, as in [A, B]" if question.strict else "set `{}` and `{}`"
    return f"{form.format(*question.settings)}; only {unknown}"


def prevails(count: int, against: int) -> bool:
    """A few stray cells do not put a file's spelling in doubt."""
    return count > 0 and count >= 20 * against


def parse_answers(
    cells: pa.Array, question: Question, meanings: dict[str, bool], missing: Sequence[str] = ()
) -> Parsed:
    """As booleans, null where blank."""
    why = "is neither {} nor {}; ".format(*question.meanings) + _advice(question)

    def parse(distinct: pa.Array) -> Parsed:
        parsed = parse_categories(distinct, missing)
        words = parsed.values.to_pylist()
        answers = [meanings.get(word.casefold()) if word else None for word in words]
        strange = np.array([bool(word) and word.casefold() not in meanings for word in words], bool)
        if parsed.unreadable is not None:
            strange |= parsed.unreadable
        return Parsed(pa.array(answers, pa.bool_()), strange, why)

    return each_distinct(as_text(cells) if pa.types.is_nested(cells.type) else cells, parse)
