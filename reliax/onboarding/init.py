"""A first monitor file, drafted from a sample of the lender's data."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import yaml

from reliax.config.feeds import MAX_FIELDS
from reliax.config.ranker import names_a_protected_attribute, words
from reliax.errors import ConfigError, FeedError
from reliax.feeds.answers import APPROVED, BOOKED, WENT_BAD
from reliax.formatting import named
from reliax.onboarding.profile import Profile, Sample, profile

_MAX_CATEGORIES = 200
_ID = r"\b(id|uuid|key|ref|reference)$|^(application|decision|loan|account) (no|num|number)$"
_SCORE = r"\b(pd|prob|proba|probability|score|prediction|pred)\b"
_LABEL = r"\b(bad|default|defaulted|label|target|outcome|class)\b|^(y|(credit )?risk)$"


@dataclass(frozen=True)
class Draft:
    text: str
    doubts: tuple[str, ...]


def draft_monitor(sample_file: str, out: Path | None = None, encoding: str = "utf-8") -> Draft:
    """Writes the draft to `out`, if that is given and does not exist."""
    try:
        "".encode(encoding)
    except LookupError:
        raise ConfigError(f"--encoding {encoding!r} is not an encoding such as utf-8 or cp1252") from None
    drafter = _Drafter(profile(sample_file, encoding))
    name = re.sub(r"[^A-Za-z0-9]+", "_", (out or Path(sample_file)).name.partition(".")[0]).strip("_")
    drafter.lines += [
        "# Drafted by `reliax init`. Read each CHECK; `reliax schema --markdown` lists every setting."
    ]
    drafter.put("name", name[:60] if re.search("[A-Za-z]", name[:1]) else "model")
    drafter.put(
        "timezone", "UTC", "Set the business time zone, such as Europe/London. It decides each row's day."
    )
    label = drafter.take(_LABEL, lambda column: column.distinct <= 2, by_name_only=True)
    decision_id = drafter.decisions(_feed_path(Path(sample_file), out, labelled=bool(label)), encoding)
    drafter.fields(sample_file)
    drafter.outcomes(decision_id, label)
    draft = Draft("\n".join(drafter.lines) + "\n", tuple(drafter.doubts))
    if out:
        _write_new(out, draft.text)
    return draft


class _Drafter:
    """Gives each column one role at most, and notes every doubt beside its setting."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.unused = sample, list(sample.columns)
        self.lines: list[str] = []
        self.doubts: list[str] = []

    def put(self, setting: str, value: str | list[str], doubt: str | None = None) -> None:
        indent = "  " * setting.count(".")
        if doubt:
            self.doubt(setting, doubt)
        key = f"{indent}{setting.rpartition('.')[2]}:"
        if isinstance(value, str):
            self.lines.append(f"{key} {_scalar(value)}")
        else:
            self.lines += [key, *(f"{indent}  - {_scalar(item)}" for item in value)]

    def doubt(self, setting: str, doubt: str) -> None:
        self.doubts.append(f"{setting}: {doubt}")
        self.lines.append(f"{'  ' * setting.count('.')}# CHECK: {doubt}")

    def take(
        self, pattern: str, fits: Callable[[Profile], bool], by_name_only: bool = False
    ) -> list[Profile]:
        """The columns that could have a role, those whose name says so if any does. The first gets it."""
        fitting = [column for column in self.unused if column.kind != "empty" and fits(column)]
        matching = [column for column in fitting if re.search(pattern, words(column.name))]
        candidates = matching or ([] if by_name_only else fitting)
        if candidates:
            self.unused.remove(candidates[0])
        return candidates

    def role(self, setting: str, pattern: str, candidates: list[Profile], default: str, lacking: str) -> str:
        if not candidates:
            self.put(setting, default, f"No column {lacking}. Add one with this name, or name yours.")
            return default
        chosen, *others = (column.name for column in candidates)
        doubt = None if re.search(pattern, words(chosen)) else f"{chosen!r} was chosen by its values alone."
        self.put(setting, chosen, f"It could also be {_listed(others)}." if others else doubt)
        return chosen

    def decisions(self, path: str, encoding: str) -> str:
        self.lines += ["", "# One row for each decision.", "decisions:"]
        self.put("decisions.path", path, "Point this at the daily files, relative to this one.")
        when = r"\b(decided|decision|scored|applied|application|created)\b|^(date|time|timestamp|day)$"
        times = self.take(when, lambda column: column.kind == "time" and "birth" not in words(column.name))
        ids = self.take(_ID, lambda column: column.distinct >= 0.99 * self.sample.rows, by_name_only=True)
        ids = ids or self.take(
            _ID, lambda column: column.kind == "text" and column.distinct == self.sample.rows
        )
        scores = self.take(_SCORE, lambda column: column.low >= 0 and column.high <= 1 and not column.whole)
        decision_id = self.role("decisions.id", _ID, ids, "decision_id", "identifies each row")
        self.role("decisions.time", when, times, "decided_at", "holds the time of the decision")
        self.role("decisions.score", _SCORE, scores, "pd", "holds a probability of default, from 0 to 1")
        self._optional_roles()
        if times and times[0].reads_two_ways:
            self.doubt("decisions.date_format", "The dates read two ways. Set '%d/%m/%Y' or '%m/%d/%Y'.")
            self.lines.append("  # date_format: '%d/%m/%Y'")
        if missing := sorted({text for column in self.sample.columns for text in column.missing}):
            self.put("decisions.missing", missing, "These texts were found among numbers or times.")
        if encoding != "utf-8":
            self.put("decisions.encoding", encoding)
        return decision_id

    def _optional_roles(self) -> None:
        plain = APPROVED.yes | APPROVED.no
        found = self.take("", lambda column: bool(column.words) and column.words <= plain)
        if found:
            self.put("decisions.decision", found[0].name)
        elif found := self.take(
            r"^(decision|approved)$", lambda column: bool(column.words), by_name_only=True
        ):
            self.put(
                "decisions.decision", found[0].name, "Add `approve_value`: the value that means approve."
            )
        yes_or_no = BOOKED.yes | BOOKED.no
        if found := self.take(r"\b(booked|funded)\b", lambda column: bool(column.words & yes_or_no), True):
            self.put("decisions.booked", found[0].name)
        for setting, pattern in (
            ("model_version", r"^(model )?version$"),
            ("segment", r"\bsegment$"),
            ("reason_codes", r"\breasons?( codes?)?$"),
        ):
            if found := self.take(pattern, lambda column: True, by_name_only=True):
                self.put(f"decisions.{setting}", found[0].name)

    def fields(self, sample_file: str) -> None:
        personal = [column for column in self.unused if names_a_protected_attribute(column.name)]
        audit = [column.name for column in personal if 0 < len(column.words) <= 12]
        rest = [column for column in self.unused if column not in personal]
        numeric = [
            column for column in rest if column.kind == "number" and not re.search(_ID, words(column.name))
        ]
        categorical = [
            column.name
            for column in rest
            if column.kind == "text"
            and column.distinct <= min(_MAX_CATEGORIES, max(self.sample.rows // 2, 10))
        ]
        used = {*audit, *categorical, *(column.name for column in numeric)}
        if not 1 <= len(numeric) + len(categorical) <= MAX_FIELDS:
            raise FeedError(
                f"{sample_file} has {len(numeric) + len(categorical):,} columns that could be fields; "
                f"a monitor needs from 1 to {MAX_FIELDS:,}"
            )
        self.lines.append("")
        self.doubt("features", "Keep only the fields that the model sees.")
        if left_out := [column.name for column in self.unused if column.name not in used]:
            self.doubt(
                "features", f"Left out as ids, dates, free text, personal or empty: {_listed(left_out)}."
            )
        self.lines.append("features:")
        if numeric:
            codes = [column.name for column in numeric if column.whole and 2 < column.distinct <= 12]
            doubt = f"Few whole values, so perhaps categories: {_listed(codes)}." if codes else None
            self.put("features.numeric", [column.name for column in numeric], doubt)
        if categorical:
            self.put("features.categorical", categorical)
        if coded := [
            each.name for each in numeric if re.search(r"^-9+ | 9{3,}$", f"{each.low:.15g} {each.high:.15g}")
        ]:
            self.doubt(
                "features.special", f"Codes such as -9 or 999 belong under `special`: {_listed(coded)}."
            )
        if audit:
            self.lines.append("")
            self.put(
                "audit", audit, "These seem to be personal attributes. They are audited, and are not fields."
            )

    def outcomes(self, decision_id: str, labels: list[Profile]) -> None:
        self.lines.append("")
        start = len(self.lines)
        self.lines += ["# One row for each decision and horizon.", "outcomes:"]
        doubt = "Point this at the outcome files, and name their id and horizon columns."
        self.put("outcomes.path", "outcomes/*.csv", doubt if labels else None)
        self.put("outcomes.id", decision_id)
        self.put("outcomes.horizon", "horizon_days")
        if not labels:
            self.lines += ["  label: bad", "  score_horizon: 365"]
            self.lines[start + 1 :] = [f"# {line}" for line in self.lines[start + 1 :]]
            self.doubt(
                "outcomes", "No label was found. Without outcomes there is no guarantee, only monitoring."
            )
            return
        names = [column.name for column in labels]
        self.put(
            "outcomes.label",
            names[0],
            f"It must say whether the loan went bad later. Found: {_listed(names)}.",
        )
        if not labels[0].words <= WENT_BAD.yes | WENT_BAD.no:
            self.doubt("outcomes.bad_value", f"Set which of {_listed(sorted(labels[0].words))} means bad.")
            self.lines.append("  # bad_value:")
        self.put(
            "outcomes.score_horizon", "365", "Set the days that the score speaks of. No file shows that."
        )
        self.doubt("outcomes.horizons", "The last must be the days that the label speaks of.")
        self.lines.append("  horizons: [30, 60, 90]")


def _feed_path(sample: Path, out: Path | None, labelled: bool) -> str:
    """A sample with labels is calibration data. One without is taken for a day of the feed."""
    extension = "".join(
        sample.suffixes[-2:] if sample.suffix in (".gz", ".bz2", ".zst") else sample.suffixes[-1:]
    )
    if labelled or ":/" in str(sample):
        return f"decisions/*{extension}"
    name = re.sub(r"\d{4}[-_.]?\d\d[-_.]?\d\d", "*", sample.name)
    return Path(os.path.relpath(sample.parent / name, out.parent if out else ".")).as_posix()


def _scalar(text: str) -> str:
    if re.fullmatch(r"(\w|\.\./)[\w./*-]*", text) and text.lower() != "null":
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=2**30).strip()


def _listed(names: list[str]) -> str:
    return named([repr(name) for name in names])


def _write_new(out: Path, text: str) -> None:
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ConfigError(f"{out} already exists; choose another --out") from None
    except OSError as error:
        raise ConfigError(f"{out}: {error.strerror}") from None
