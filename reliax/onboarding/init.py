"""A first monitor file and suite, drafted from a sample of the lender's decisions and its loan tape."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from reliax.config import Policy
from reliax.config.feeds import MAX_FIELDS
from reliax.config.names import names_a_protected_attribute
from reliax.errors import ConfigError, FeedError, writing_to
from reliax.feeds.answers import APPROVED, BOOKED, WENT_BAD
from reliax.feeds.sources import file_source
from reliax.formatting import named
from reliax.methods.calibration import auc
from reliax.methods.scales import MIN_DEFAULTS, fit_scale
from reliax.onboarding.profile import Sample, SampleColumn, profile
from reliax.onboarding.suite import draft_suite
from reliax.onboarding.tape import BAD_FROM, Tape, first_year_labels, read_tape, shared, status_meaning
from reliax.recalibration.calibrate import low_default_note

_MAX_CATEGORIES, _MAX_GRADES = 200, 30
_ID = r"\b(id|uuid)\b|\b(key|ref|reference)$|^(application|app|decision|loan|account|acct) (no|num|number)$"
_TIME = r"\b(decided|decision|scored|applied|application|app|created|issued?)\b|^(date|time|timestamp|day)$"
_LABEL = r"\b(bad|default|defaulted|label|target|outcome|class)\b|^(y|(credit )?risk|(loan )?status)$"
_PROBABILITY = r"\b(pd|prob|proba|probability|prediction|pred)\b"
_POINTS = r"\b(points|pts|score|scorecard|rank)\b"
_GRADE = r"\b(grade|rating|(risk|score) (band|class|tier))\b"
# Someone else's score is one of the model's fields.
_OTHERS_SCORE = r"\b(bureau|fico|vantage|ext|external|experian|equifax|transunion|fraud|cut ?off)\b"
_OF_REPAYING = r"\b(0|good|repay|repaid|approve|non|no|not)\b"
_RATIO = r"util|ratio|rate|share|pct|percent|ltv|dti"
_EXPOSURE = r"^((loan|credit|funded|approved|original) )?(amount|amnt|amt|limit|limit bal|principal)$"
_EXPOSURE += r"|\b(exposure|ead)\b"
_SCORE_HORIZON = "Set the days that the score speaks of. No file shows that."
_STATED_SCALE = "scale: {points: 600, odds: 10, double_every: 40}"


@dataclass(frozen=True)
class Draft:
    text: str
    doubts: tuple[str, ...]
    suite: Path | None


def draft_monitor(
    sample_file: str,
    out: Path | None = None,
    encoding: str = "utf-8",
    tape_file: str | None = None,
    sheet: str | None = None,
) -> Draft:
    """Writes the draft to `out`, if that is given and does not exist, and a suite beside it."""
    try:
        "".encode(encoding)
    except LookupError:
        raise ConfigError(f"--encoding {encoding!r} is not an encoding such as utf-8 or cp1252") from None
    tape = profile(tape_file, encoding) if tape_file else None
    drafter = _Drafter(profile(sample_file, encoding, sheet), tape)
    name = re.sub(r"[^A-Za-z0-9]+", "_", (out or Path(sample_file)).name.partition(".")[0]).strip("_")
    name = name[:60] if re.search("[A-Za-z]", name[:1]) else "model"
    suite = out.with_suffix(".suite.json") if out else None
    drafter.put("name", name)
    drafter.put(
        "timezone", "UTC", "Set the business time zone, such as Europe/London. It decides each row's day."
    )
    drafter.decisions(_feed_path(sample_file, out, is_past=bool(drafter.label_columns and not tape_file)))
    if suite:
        drafter.lines += [
            "  # A Great Expectations suite, drafted beside this file. Read it, then remove the # below.",
            f"  # expectations: {_scalar(suite.name)}",
        ]
    fields = drafter.fields()
    if drafter.tape:
        drafter.tape_outcomes(drafter.tape, _feed_path(str(tape_file), out))
    else:
        drafter.labelled_outcomes()
    drafter.low_defaults()
    text = "\n".join(drafter.lines) + "\n"
    if out and suite:
        drafts = {out: text, suite: draft_suite(name, fields)}
        if taken := next(filter(Path.exists, drafts), None):
            raise ConfigError(f"{taken} already exists; choose another --out")
        for path, draft in drafts.items():
            with writing_to(path), path.open("x", encoding="utf-8") as file:
                file.write(draft)
    return Draft(text, tuple(drafter.doubts), suite)


class _Drafter:
    """Gives each column one role at most, and notes every doubt beside its setting."""

    def __init__(self, sample: Sample, tape: Sample | None) -> None:
        self.sample, self.unused = sample, list(sample.columns)
        self.lines = [
            "# Drafted by `reliax init`. Read each CHECK; `reliax schema --markdown` lists every setting."
        ]
        self.doubts: list[str] = []
        self.label_columns = self.take(_LABEL, _could_be_labels)
        self.times = self.take(_TIME, _could_date_decisions) or self.take("", _could_date_decisions)
        self.ids = self._take_ids(tape)
        self.tape = read_tape(tape, next(iter(self.ids), None)) if tape else None
        self.labels = self._labels()
        self.outputs: list[SampleColumn] = []
        self.probabilities = np.full(sample.rows, np.nan)

    def put(
        self, setting: str, value: str | Sequence[str] | Mapping[str, Any], doubt: str | None = None
    ) -> None:
        if doubt:
            self.doubt(setting, doubt)
        indent = "  " * setting.count(".")
        key = f"{indent}{setting.rpartition('.')[2]}:"
        if isinstance(value, str):
            self.lines.append(f"{key} {_scalar(value)}")
        elif isinstance(value, Mapping):
            self.lines += [key, *(f"{indent}  {_scalar(k)}: {v}".rstrip() for k, v in value.items())]
        else:
            self.lines += [key, *(f"{indent}  - {_scalar(item)}" for item in value)]

    def doubt(self, setting: str, doubt: str) -> None:
        self.doubts.append(f"{setting}: {doubt}")
        self.lines.append(f"{'  ' * setting.count('.')}# CHECK: {doubt}")

    def take(self, pattern: str, fits: Callable[[SampleColumn], object]) -> list[SampleColumn]:
        """The columns that could have a role, by their name and their values. The first gets it."""
        candidates = [c for c in self.unused if c.kind != "empty" and c.is_named(pattern) and fits(c)]
        if candidates:
            self.unused.remove(candidates[0])
        return candidates

    def role(self, setting: str, pattern: str, found: list[SampleColumn], default: str, lacking: str) -> None:
        if not found:
            self.put(setting, default, f"No column {lacking}. Add one with this name, or name yours.")
            return
        chosen, *others = (column.name for column in found)
        doubt = None if found[0].is_named(pattern) else f"{chosen!r} was chosen by its values alone."
        self.put(setting, chosen, f"It could also be {_listed(others)}." if others else doubt)

    def decisions(self, path: str) -> None:
        self.lines += ["", "# One row for each decision.", "decisions:"]
        self.put("decisions.path", path, "Point this at the files that will come, relative to this one.")
        self.role("decisions.id", _ID, self.ids, "decision_id", "identifies each row")
        self.role("decisions.time", _TIME, self.times, "decided_at", "holds the time of the decision")
        self._score()
        self._optional_roles()
        self._spelling("decisions", self.sample, self.times[:1], self.sample.columns)

    def fields(self) -> list[SampleColumn]:
        personal = [column for column in self.unused if names_a_protected_attribute(column.name)]
        audit = [column.name for column in personal if column.kind != "time" and 0 < len(column.words) <= 12]
        rest = [column for column in self.unused if column not in personal + self.outputs]
        numeric = [column for column in rest if column.kind == "number" and not _is_an_id(column)]
        few = min(_MAX_CATEGORIES, max(self.sample.rows // 2, 10))
        categorical = [column for column in rest if column.kind == "text" and column.distinct <= few]
        fields = numeric + categorical
        if not 1 <= len(fields) <= MAX_FIELDS:
            raise FeedError(
                f"{self.sample.source.name} has {len(fields):,} columns that could be fields; "
                f"a monitor needs from 1 to {MAX_FIELDS:,}"
            )
        self.lines.append("")
        self.doubt("features", "Keep only the fields that the model sees.")
        if left_out := [c.name for c in self.unused if c not in fields and c.name not in audit]:
            self.doubt(
                "features",
                f"Left out as ids, dates, scores, free text, personal or empty: {_listed(left_out)}.",
            )
        self.lines.append("features:")
        if numeric:
            codes = [column.name for column in numeric if column.whole and 2 < column.distinct <= 12]
            doubt = f"Few whole values, so perhaps categories: {_listed(codes)}." if codes else None
            self.put("features.numeric", [column.name for column in numeric], doubt)
        if categorical:
            self.put("features.categorical", [column.name for column in categorical])
        if special := {column.name: codes for column in numeric if (codes := _special_codes(column))}:
            listed = named([f"{' and '.join(codes)} in {name!r}" for name, codes in special.items()])
            doubt = f"These seem to be codes and not amounts: {listed}."
            self.put("features.special", {name: _inline(codes) for name, codes in special.items()}, doubt)
        if audit:
            self.lines.append("")
            self.put(
                "audit", audit, "These seem to be personal attributes. They are audited, and are not fields."
            )
        return fields

    def tape_outcomes(self, tape: Tape, path: str) -> None:
        self.lines += ["", "# The loan tape: one row for each loan and month.", "outcomes:"]
        self.put("outcomes.path", path, "Point this at the tapes that will come, past ones included.")
        joins = shared(tape.id, next(iter(self.ids), None))
        self.put(
            "outcomes.id", tape.id.name, None if joins else "None of these ids is in the decisions' sample."
        )
        self.put("outcomes.as_of", tape.as_of.name)
        if tape.days_past_due:
            self.put("outcomes.days_past_due", tape.days_past_due.name)
        if tape.status:
            self.put("outcomes.status", tape.status.name)
            doubt = "Each was guessed from its words, as days past due, `bad` or `closed`."
            if unknown := [text for text, meaning in tape.statuses.items() if meaning is None]:
                doubt += f" Fill in {_listed(unknown)}."
            meanings = {text: "" if meaning is None else meaning for text, meaning in tape.statuses.items()}
            self.put("outcomes.statuses", meanings, doubt)
        self._spelling("outcomes", tape.sample, [tape.as_of], filter(None, (tape.as_of, tape.days_past_due)))
        self.doubt("outcomes.bad_from", "This defines default as 90 days late within a year. Set your own.")
        self.lines += [f"  horizons: {list(BAD_FROM)}", f"  bad_from: {BAD_FROM}"]
        self.put("outcomes.score_horizon", "365", _SCORE_HORIZON)

    def labelled_outcomes(self) -> None:
        self.lines += ["", "# One row for each decision and horizon."]
        if not self.label_columns:
            self.doubt(
                "outcomes",
                "No label was found, so there is no guarantee. If you have a loan tape, add --tape FILE.",
            )
            settings = "path: outcomes/*.csv, id: id, horizon: horizon_days, label: bad, score_horizon: 365"
            self.lines.append(f"# outcomes: {{{settings}}}")
            return
        self.lines.append("outcomes:")
        self.put(
            "outcomes.path",
            "outcomes/*.csv",
            "Point this at the outcome files, and name their id and horizon columns.",
        )
        self.put("outcomes.id", self.ids[0].name if self.ids else "decision_id")
        self.put("outcomes.horizon", "horizon_days")
        label, names = self.label_columns[0], [column.name for column in self.label_columns]
        self.put(
            "outcomes.label",
            label.name,
            f"It must say whether the loan went bad later. Found: {_listed(names)}.",
        )
        meanings = _label_meanings(label)
        if not meanings:
            self.doubt("outcomes.bad_value", f"Set which of {_listed(sorted(label.words))} means bad.")
            self.lines.append("  # bad_value:")
        elif not label.words <= WENT_BAD.plain.keys():
            self.doubt("outcomes.bad_value", "These were guessed from their words.")
            for setting, meaning in (("bad_value", True), ("good_value", False), ("missing", None)):
                if listed := [text for text in label.texts if meanings.get(text.casefold()) is meaning]:
                    self.put(f"outcomes.{setting}", listed)
        self.put("outcomes.score_horizon", "365", _SCORE_HORIZON)
        self.doubt("outcomes.horizons", "The last must be the days that the label speaks of.")
        self.lines.append("  horizons: [30, 60, 90]")

    def low_defaults(self) -> None:
        scores, labels = self._labelled(self.probabilities)
        if len(labels) and (note := low_default_note(scores, labels.astype(np.int8), Policy())):
            self.lines.append("")
            self.doubt("policy", f"This is a low-default book. {note}")

    def _labelled(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and labels of the rows that have both."""
        known = ~np.isnan(self.labels + values)
        return values[known], self.labels[known]

    def _take_ids(self, tape: Sample | None) -> list[SampleColumn]:
        def joins(column: SampleColumn) -> bool:
            ids = (other for other in (tape.columns if tape else ()) if other.is_named(_ID))
            return any(shared(other, column) for other in ids)

        return (
            self.take(_ID, lambda column: _is_unique(column) and joins(column))
            or self.take(_ID, _is_unique)
            or self.take("", lambda column: column.kind == "text" and column.distinct == self.sample.rows)
        )

    def _labels(self) -> np.ndarray:
        """For each row, 1 if it went bad, 0 if not, and NaN if that is not known."""
        if self.tape and self.ids and self.times:
            return first_year_labels(self.tape, self.ids[0], self.times[0].days(self.times[0].cells))
        if not self.label_columns:
            return np.full(self.sample.rows, np.nan)
        meanings = _label_meanings(self.label_columns[0])
        return np.array([meanings.get(word, np.nan) for word in self.label_columns[0].lowered], float)

    def _falls_with_risk(self, column: SampleColumn) -> bool:
        scores, labels = self._labelled(column.numbers)
        ranking = auc(scores, labels) if labels.sum() >= MIN_DEFAULTS else None
        return column.is_named(_OF_REPAYING) if ranking is None else ranking < 0.5

    def _score(self) -> None:
        def is_share(column: SampleColumn) -> bool:
            return column.low >= 0 and column.high <= 1 and not column.whole

        def own(column: SampleColumn) -> bool:
            return not column.is_named(_OTHERS_SCORE)

        def is_grade(column: SampleColumn) -> bool:
            return 1 < len(column.words) <= _MAX_GRADES and (column.kind == "text" or column.whole)

        scores = f"{_PROBABILITY}|{_POINTS}"
        # Each guess in turn: a pattern for the name, a test of the values, and what the column then holds.
        guesses: list[tuple[str, Callable[[SampleColumn], object], str]] = [
            (scores, lambda c: own(c) and is_share(c) and not self._falls_with_risk(c), "pd"),
            (_PROBABILITY, lambda c: own(c) and is_share(c) and not c.is_named(_OF_REPAYING), "pd"),
            (scores, lambda c: own(c) and c.kind == "number" and c.distinct > 2, "points"),
            (f"{_GRADE}|{_POINTS}", lambda c: own(c) and is_grade(c), "grades"),
            (_POINTS, lambda c: c.kind == "number" and c.distinct > 2, "points"),
            ("", lambda c: is_share(c) and not c.is_named(_RATIO) and not self._falls_with_risk(c), "pd"),
        ]
        taken = ((self.take(pattern, fits), unit) for pattern, fits, unit in guesses)
        found, unit = next((guess for guess in taken if guess[0]), ([], ""))
        self.role(
            "decisions.score", f"{scores}|{_GRADE}", found, "pd", "holds a probability, points or a grade"
        )
        if unit == "grades":
            self._grades(found[0])
        elif unit == "points":
            doubt = f"Calibration will fit a scale to these. If you know theirs, state it: `{_STATED_SCALE}`."
            self.put("decisions.scale", {"fitted": "true"}, doubt)
            points, labels = self._labelled(found[0].numbers)
            if MIN_DEFAULTS <= labels.sum() < len(labels) and np.ptp(points):
                self.probabilities = fit_scale(points, labels).probability(found[0].numbers)
        elif found and self._falls_with_risk(found[0]):
            self.doubt(
                "decisions.score", "Higher scores go bad less often here. Are scores or labels reversed?"
            )
        elif found:
            self.probabilities = found[0].numbers
        # The model's other outputs, such as its grade or the chance of repaying, are not among its fields.
        outputs = f"{_PROBABILITY}|^(risk )?(grade|rating)$|^score band$"
        self.outputs = [
            column for column in self.unused if found and own(column) and column.is_named(outputs)
        ]

    def _grades(self, column: SampleColumn) -> None:
        grades, known = column.lowered, ~np.isnan(self.labels)
        spelled = {text.casefold(): text for text in column.texts}
        scale, doubt = (
            dict.fromkeys(sorted(spelled.values()), ""),
            "Fill in each grade's probability of default.",
        )
        if self.labels[known].sum() >= MIN_DEFAULTS:
            doubt = "These are the sample's own default rates. Put in your master scale."
            for place, (grade, text) in enumerate(spelled.items()):
                labels = self.labels[known & (grades == grade)]
                # One more loan at the book's rate keeps a grade with no defaults above 0. No two may tie.
                rate = round((labels.sum() + self.labels[known].mean()) / (len(labels) + 1), 4) + place * 1e-6
                self.probabilities[grades == grade] = rate
                scale[text] = f"{rate:.6f}".rstrip("0").ljust(3, "0")
        self.lines.append("  scale:")
        self.put("decisions.scale.grades", scale, doubt)

    def _optional_roles(self) -> None:
        if found := self.take("", lambda column: column.words and column.words <= APPROVED.plain.keys()):
            self.put("decisions.decision", found[0].name)
        elif found := self.take(r"^(decision|approved)$", lambda column: column.words):
            self.put(
                "decisions.decision", found[0].name, "Add `approve_value`: the value that means approve."
            )
        if found := self.take(r"\b(booked|funded)\b", lambda c: c.words and c.words <= BOOKED.plain.keys()):
            self.put("decisions.booked", found[0].name)
        for setting, pattern in (
            ("model_version", r"^((model|scorecard) )?version$"),
            ("segment", r"\bsegment$"),
            ("reason_codes", r"\breasons?( codes?)?$"),
        ):
            if found := self.take(pattern, lambda column: True):
                self.put(f"decisions.{setting}", found[0].name)
        # An amount may be one of the model's fields too, so it is not taken.
        if amount := next((c for c in self.unused if c.kind == "number" and c.is_named(_EXPOSURE)), None):
            self.put("decisions.exposure", amount.name)

    def _spelling(
        self, section: str, sample: Sample, times: list[SampleColumn], read: Iterable[SampleColumn]
    ) -> None:
        for time in times:
            if time.reads_two_ways:
                self.doubt(f"{section}.date_format", "The dates read two ways. Set '%d/%m/%Y' or '%m/%d/%Y'.")
                self.lines.append("  # date_format: '%d/%m/%Y'")
            elif time.date_format:
                self.put(f"{section}.date_format", time.date_format)
        if missing := {column.name: _inline(column.missing) for column in read if column.missing}:
            self.put(f"{section}.missing_in", missing, "These texts were found among numbers or times.")
        if sample.request.encoding != "utf-8":
            self.put(f"{section}.encoding", sample.request.encoding)
        if sample.request.sheet:
            self.put(f"{section}.sheet", sample.request.sheet)


def _is_unique(column: SampleColumn) -> bool:
    return column.distinct >= 0.99 * len(column.cells)


def _is_an_id(column: SampleColumn) -> bool:
    """`DAYS_ID_PUBLISH` has the word, and is no id."""
    return column.is_named(_ID) and (_is_unique(column) or not column.is_named(r"\bid\b."))


def _could_date_decisions(column: SampleColumn) -> bool:
    return column.kind == "time" and not column.is_named("birth|dob")


def _could_be_labels(column: SampleColumn) -> bool:
    return bool(_label_meanings(column)) or (column.distinct <= 2 and not column.is_named("status"))


def _label_meanings(column: SampleColumn) -> dict[str, bool]:
    """Whether each word means bad, where that is plain or the words are those of finished loans."""
    if column.words <= WENT_BAD.plain.keys():
        return {word: WENT_BAD.plain[word] for word in column.words}
    ended = {word: m == "bad" for word in column.words if (m := status_meaning(word)) in ("bad", "closed")}
    return ended if len(set(ended.values())) == 2 else {}


def _special_codes(column: SampleColumn) -> list[str]:
    """Its least or greatest value, where that is a lone run of nines, or common and far from the rest."""
    values, counts = np.unique(column.numbers[np.isfinite(column.numbers)], return_counts=True)
    if len(values) < 3:
        return []
    codes = []
    for end, neighbour in ((0, 1), (-1, -2)):
        text, gap = f"{values[end]:.15g}", abs(values[end] - values[neighbour])
        nines = gap > 1 and re.fullmatch(r"-9+|9{3,}", text) and (end == -1 or values[neighbour] >= 0)
        common = counts[end] >= max(3, 0.01 * counts.sum()) and len(values) > 12
        if nines or (common and gap > 3 * np.ptp(values[1:-1])):
            codes.append(text)
    return codes


def _feed_path(sample_file: str, out: Path | None, is_past: bool = False) -> str:
    """A sample with labels is calibration data. Any other is taken for one delivery of its feed."""
    sample = Path(sample_file)
    if "://" in sample_file and not is_past:
        # Keys and signatures stay out of the monitor file.
        return file_source(sample_file).name
    if is_past:
        compressed = sample.suffix in (".gz", ".bz2", ".zst")
        return f"decisions/*{''.join(sample.suffixes[-2 if compressed else -1 :]).partition('?')[0]}"
    name = re.sub(r"(19|20)\d\d[-_.]?\d\d([-_.]?\d\d)?", "*", sample.name)
    return Path(os.path.relpath(sample.parent / name, out.parent if out else ".")).as_posix()


def _scalar(text: str) -> str:
    if re.fullmatch(r"(\w|\.\./)[\w./*-]*( [\w./*-]+)*", text) and text.lower() != "null":
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=2**30).strip()


def _inline(texts: Iterable[str]) -> str:
    return (
        "[" + ", ".join(text if re.fullmatch(r"-[\d.]*\d", text) else _scalar(text) for text in texts) + "]"
    )


def _listed(names: list[str]) -> str:
    return named([repr(name) for name in names])
