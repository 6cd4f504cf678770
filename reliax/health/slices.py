"""The book and its calibrations, cut by segment, model version and grade or band."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from reliax.config import Monitor
from reliax.health.reference import MAX_GRADES, Reference
from reliax.methods.counts import Counts
from reliax.methods.discrimination import best_cutoff
from reliax.methods.labels import UNKNOWN
from reliax.outcomes.book import RecentLoans
from reliax.scores import source_of

BLANK = "(blank)"
# Scores this close, as a share of their size, are one grade that was written with different rounding.
_ROUNDING = 1e-4
# A model with this share of a slice's decisions is its whole reference.
NEARLY_ALL = 0.98

Division = Literal["all", "segment", "version", "band"]


@dataclass(frozen=True)
class BookSlice:
    kind: Division
    code: int = 0
    column: str = ""
    group: str = ""

    @property
    def name(self) -> str:
        return "all" if self.kind == "all" else f"{self.column}={self.group}"


class SlicedBook:
    """`columns` adds to the book's a code for each division, and `model`: an index into `models`, or -1.

    A model goes by the id of its first bundle, whose calibration is its reference.
    """

    def __init__(
        self,
        monitor: Monitor,
        book: RecentLoans,
        model_of: Mapping[str, str],
        references: Mapping[str, Reference],
    ) -> None:
        self.monitor, self.book = monitor, book
        self.models, self.references = list(references), list(references.values())
        self.columns = dict(book.columns)
        self.slices: dict[Division, list[BookSlice]] = {}
        self._calibrations: dict[tuple[int, int | None, BookSlice], Counts | None] = {}
        self._weights: dict[str, np.ndarray] = {}

        models = [model_of.get(origin.bundle_id or "") for origin in book.origins]
        codes = [self.models.index(model) if model else -1 for model in models]
        self.columns["model"] = np.array(codes, np.int16)[book["origin"]]
        feed = monitor.decisions
        self._divide("segment", feed.segment, [origin.segment for origin in book.origins])
        version = source_of(monitor).version_name
        self._divide(
            "version",
            None if version == feed.segment else version,
            [origin.model_version for origin in book.origins],
        )
        self._cut_into_bands()
        self.columns["overridden"] = self._overrides()

    def split(self, rows: np.ndarray) -> Iterator[tuple[BookSlice, np.ndarray]]:
        """Each slice that has some of these rows, and which."""
        if len(rows):
            yield BookSlice("all"), rows
        for kind, slices in self.slices.items():
            codes = self.columns[kind].take(rows)
            order = np.argsort(codes, kind="stable")
            ends = codes.searchsorted(np.arange(len(slices), dtype=codes.dtype), "right", order).tolist()
            ordered = rows.take(order)
            for piece, start, end in zip(slices, [0, *ends], ends, strict=False):
                if end > start:
                    yield piece, ordered[start:end]

    def shares(self, rows: np.ndarray) -> dict[int, float]:
        """The models that scored these rows, the commonest first."""
        models = self.columns["model"].take(rows)
        counts = [int(np.count_nonzero(models == model)) for model in range(len(self.models))]
        found = sorted(((count, model) for model, count in enumerate(counts) if count), reverse=True)
        return {model: count / sum(counts) for count, model in found}

    def band_edges(self, model: int, piece: BookSlice) -> tuple[float | None, float | None]:
        return self._edges.get((model, piece.code), (None, None)) if piece.kind == "band" else (None, None)

    def calibration(
        self, shares: Mapping[int, float], horizon: int | None, piece: BookSlice
    ) -> Counts | None:
        """The slice's like among the calibration rows: all of them, or those with a label at `horizon`."""
        main = next(iter(shares), None)
        if main is None or shares[main] >= NEARLY_ALL:
            return None if main is None else self._calibration(main, horizon, piece)
        parts = [(share, self._calibration(model, horizon, piece)) for model, share in shares.items()]
        mixed = [(share, counts) for share, counts in parts if counts]
        if len(mixed) < len(parts):
            return None
        # Each model weighs as it does in the slice, and the whole has its effective sample size.
        size = 1 / sum(share**2 / counts.n for share, counts in mixed)
        columns = {
            name: np.concatenate([counts[name] for _, counts in mixed]) for name in mixed[0][1].columns
        }
        columns["weight"] = np.concatenate(
            [counts.weights * share * size / counts.n for share, counts in mixed]
        )
        order = np.argsort(columns["score"])
        return Counts({name: column[order] for name, column in columns.items()}, np.arange(len(order)))

    def weights(self, model: int, reference: Reference) -> np.ndarray:
        """For the rows of one of the model's calibrations."""
        if reference.id not in self._weights:
            rows = self.columns["model"] == model
            self._weights[reference.id] = reference.weights(self.book["score"][rows], self._are_loans[rows])
        return self._weights[reference.id]

    @cached_property
    def _are_loans(self) -> np.ndarray:
        """A feed that reports on declines too makes loans of them all."""
        lent, labelled = self.book["lent"], self.book["seen"] >= 0
        return lent | (2 * labelled[~lent].sum() * lent.sum() > labelled[lent].sum() * (~lent).sum())

    def _calibration(self, model: int, horizon: int | None, piece: BookSlice) -> Counts | None:
        if (key := (model, horizon, piece)) in self._calibrations:
            return self._calibrations[key]
        reference, whole = self.references[model], None
        if piece.kind != "all":
            whole = self._calibration(model, horizon, BookSlice("all"))
        elif horizon is None:
            scores = reference.bundle.scores[reference.order]
            whole = Counts({"score": scores}, np.arange(len(scores)))
        else:
            whole = reference.counts(horizon, self.weights(model, reference))
        found = whole
        if whole and piece.kind == "all":
            found = Counts({**whole.columns, "band": self._reference_bands[model]}, whole.rows)
        elif whole and piece.kind == "band":
            found = Counts(whole.columns, whole.rows[whole["band"] == piece.code])
        elif whole and piece.kind == "segment":
            names, of_all, of_labelled = reference.segments
            codes = (of_all if horizon is None else of_labelled)[whole.rows]
            found = (
                Counts(whole.columns, whole.rows[codes == names.index(piece.group)])
                if piece.group in names
                else None
            )
        self._calibrations[key] = found if found and found.n >= 1 else None
        return self._calibrations[key]

    def _divide(self, kind: Division, column: str | None, values: Sequence[str | None]) -> None:
        groups = [value or BLANK for value in values]
        places = {group: code for code, group in enumerate(sorted(set(groups)))}
        # NumPy sorts the narrowest codes fastest.
        codes = np.array([places[group] for group in groups], np.min_scalar_type(len(places)))
        self.columns[kind] = codes[self.book["origin"]]
        if column:
            self.slices[kind] = [BookSlice(kind, code, column, group) for group, code in places.items()]

    def _cut_into_bands(self) -> None:
        """Bands of the same number, and grades of the same name, are one slice whichever model gave them."""
        taken = self.monitor.decisions.segment, self.monitor.decisions.model_version
        # Decisions with no bundle are cut as the latest model's are.
        models = np.where(self.columns["model"] < 0, len(self.models) - 1, self.columns["model"])
        cuts, lowest = [], dict[tuple[str, str], float]()
        for model, reference in enumerate(self.references):
            rows = np.flatnonzero(models == model)
            column, bands, ends = _bands(reference, self.book["score"][rows])
            column = f"model_{column}" if column in taken else column
            cuts.append((rows, [(column, name) for name, _, _ in bands], bands, ends))
            for name, start, _ in bands:
                lowest.setdefault((column, name), int(name) if reference.grades is None else start)
        order = {key: code for code, key in enumerate(sorted(lowest, key=lambda key: (key[0], lowest[key])))}
        self.slices["band"] = [BookSlice("band", code, *key) for key, code in order.items()]
        self.columns["band"] = np.zeros(len(models), np.min_scalar_type(len(order)))
        self._edges: dict[tuple[int, int], tuple[float, float]] = {}
        self._reference_bands = []
        for model, (rows, keys, bands, ends) in enumerate(cuts):
            codes, reference = np.array([order[key] for key in keys], np.int16), self.references[model]
            self.columns["band"][rows] = codes[np.searchsorted(ends, self.book["score"][rows])]
            self._reference_bands.append(
                codes[np.searchsorted(ends, reference.bundle.scores[reference.order])]
            )
            self._edges |= {(model, order[key]): band[1:] for key, band in zip(keys, bands, strict=True)}

    def _overrides(self) -> np.ndarray:
        """Without a stated cut-off, each month, model and segment has the one that best fits it."""
        book, columns, cutoff = self.book, self.columns, self.monitor.cutoff
        overridden = np.full(len(book), UNKNOWN, np.int8)
        rows = np.flatnonzero(book["approved"] != UNKNOWN)
        if not len(rows):
            return overridden
        keys = [columns["model"][rows]]
        if cutoff is None:
            keys += [columns["segment"][rows], book["month"][rows].astype(np.int16)]
        order = np.lexsort(keys)
        starts = np.flatnonzero(np.any([np.diff(key[order]) for key in keys], axis=0)) + 1
        for group in np.split(rows[order], starts):
            scores, approved = book["score"][group], book["approved"][group] == 1
            if cutoff is None:
                highest = best_cutoff(scores, approved)
            else:
                bundle = self.references[columns["model"][group[0]]].bundle
                highest = source_of(self.monitor).probability_of(cutoff, bundle) * (1 + 1e-9)
            overridden[group] = approved != (scores <= highest)
        return overridden


def _bands(
    reference: Reference, scores: np.ndarray
) -> tuple[str, list[tuple[str, float, float]], np.ndarray]:
    """The column's name, each band's name and edges, and the scores at which all but the last end."""
    if (grades := reference.grades) is None:
        edges = [0.0, *reference.band_edges.tolist(), 1.0]
        bands = [(str(band + 1), edges[band], edges[band + 1]) for band in range(len(edges) - 1)]
        return "score_band", bands, reference.band_edges
    # A grade that the calibration happened to lack is still a grade.
    live = np.unique(scores.astype(np.float32)).astype(float)
    nearest = grades[np.searchsorted((grades[1:] + grades[:-1]) / 2, live)]
    unseen = live[np.abs(live - nearest) > _ROUNDING * nearest]
    levels = np.union1d(grades, unseen) if len(unseen) <= MAX_GRADES else grades
    scale = reference.bundle.scale
    bands = [((scale and scale.label(level)) or f"{level:.6g}", level, level) for level in levels.tolist()]
    return "grade", bands, (levels[1:] + levels[:-1]) / 2
